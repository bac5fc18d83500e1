"""The work of the `algs` commands: describing, tagging, renaming, removing, copying and restoring an algorithm."""

import errno
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tab_bench.data.common import Names, check_name, select_names
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import ConfigDriftError, DamagedFileError, InputError, count, unknown, warn
from tab_bench.fileio.atomic import copy_files, staged_folder, write_file
from tab_bench.fileio.store_files import canonical, plain
from tab_bench.store.alg_folder import (
    TAGS_FILE,
    list_algs,
    list_names,
    read_config,
    read_identity,
    read_tags,
    write_tags,
)
from tab_bench.store.columns import AlgResults, SeriesResults
from tab_bench.store.failures import read_failures
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.moving import (
    SetAside,
    Swap,
    move_alg,
    name_in_config,
    places_of,
    refuse_former_names,
    remove_without_note,
    swap_folders,
)
from tab_bench.store.origin import SameCode, algorithm_differences, code_digest, copy_declarations, differences
from tab_bench.store.runners import Runner, require_idle
from tab_bench.store.staleness import model_mixture, origins_of, protocol_mixture
from tab_bench.store.store import Store
from tab_bench.store.summaries import Summariser

_BOOKKEEPING = ("alg_name", "pred_params_name", "wrapper_class_name")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_alg(paths: Paths, alg: str) -> None:
    names = list_names(paths)
    if alg not in names:
        raise unknown("algorithm", alg, names)


def describe_alg(store: Store, alg: str) -> dict[str, Any]:
    paths = store.paths
    results = store.scan_with_summaries(alg, with_values=False)
    identity, config = read_identity(paths, alg), read_config(paths, alg)
    foreign_params = {key: value for key, value in config.items() if key not in _BOOKKEEPING}
    return {
        "name": alg,
        "model": identity.get("model") or config.get("wrapper_class_name"),
        "version": identity.get("version"),
        "params": plain(identity["params"] if identity else foreign_params),
        "tags": read_tags(paths, alg),
        "n_tasks": len({series.task for series in results.done}),
        "done": len(results),
        "failed": len(read_failures(paths, alg)),
        "results": [
            {"task": str(series.task), "n_cv": series.n_cv, "split_type": series.split_type, "splits": by_split.splits}
            for series, by_split in results.done.items()
        ],
    }


def describe_algs(paths: Paths, patterns: Names, tags: Sequence[str]) -> list[dict[str, Any]]:
    """Describe the algorithms that match, without their single results. With `tags`, keep those that have one."""
    store = Store(paths)
    algs = [describe_alg(store, name) for name in select_names("algorithm", patterns, list_names(paths))]
    known = sorted({tag for alg in algs for tag in alg["tags"]})
    for tag in tags:
        if tag not in known:
            raise unknown("tag", tag, known)
    store.save_cache()
    for alg in algs:
        del alg["results"]
    return [alg for alg in algs if not tags or set(tags) & set(alg["tags"])]


def tag_algs(
    paths: Paths, pattern: str, *, add: Sequence[str], remove: Sequence[str], replace: bool
) -> dict[str, list[str]]:
    """Change the tags of the algorithms that match, and return those that each has now."""
    names = select_names("algorithm", pattern, list_algs(paths))  # not those that were only timed
    if not (add or remove or replace):
        raise InputError("name the tags to add, or those to remove with --remove.")
    tagged = {}
    for name in names:
        kept = [] if replace else read_tags(paths, name)
        tagged[name] = [tag for tag in dict.fromkeys([*kept, *add]) if tag not in remove]
        write_tags(paths, name, tagged[name])
    return tagged


def copy_algs(paths: Paths, patterns: Names, *, to: Paths, name: str | None) -> list[dict[str, Any]]:
    """Copy the algorithms that match. All are checked before the first is written."""
    algs = select_names("algorithm", patterns, list_names(paths))
    if name is not None and len(algs) > 1:
        raise InputError(f"--as gives one name, but {len(algs)} algorithms are chosen.")
    source, target = Store(paths, use_cache=False), Store(to, use_cache=False)  # damage must not travel
    copies = [AlgCopy(source, alg, target, alg if name is None else name) for alg in algs]
    return [copy.apply() for copy in copies]


def algs_to_remove(paths: Paths, patterns: Sequence[str]) -> dict[str, int]:
    """Return the algorithms that match, each with the number of its results."""
    names = list_names(paths)
    refuse_former_names(paths, patterns, names)
    return {name: count_results(paths, name) for name in select_names("algorithm", patterns, names)}


def rename_alg(paths: Paths, old: str, new: str) -> None:
    require_alg(paths, old)
    if check_name("an algorithm", new) in list_names(paths):
        raise InputError(f"there is an algorithm {new} already. Remove it first, or choose another name.")
    for place in places_of(paths, new):
        if place.is_dir():
            raise InputError(f"{place} is in the way. Delete it, or choose another name.")
    with changing(paths, old, new):
        move_alg(paths, old, new)


def remove_algs(paths: Paths, algs: Sequence[str]) -> None:
    try:
        with changing(paths, *algs):
            for alg in algs:
                move_alg(paths, alg, None)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        require_idle(paths, *algs)  # a full disk has no room for a lease, and is when people remove things
        for alg in algs:
            remove_without_note(paths, alg)


def count_results(paths: Paths, alg: str) -> int:
    with suppress(DamagedFileError):  # damage is no reason to keep it
        return len(Store(paths).scan_with_summaries(alg, with_values=False))
    return len(Store(paths).scan(alg, with_values=False))


@contextmanager
def changing(paths: Paths, *algs: str) -> Iterator[None]:
    """Refuse algorithms that are running, and keep runs of them from starting meanwhile."""
    require_idle(paths, *algs)
    with Runner(paths, dict.fromkeys(algs, "being changed")):
        yield


# Copying


class AlgCopy:
    """Copies an algorithm with its results. Making one checks everything, and `apply` writes.

    Results that the target has already stay. Each folder appears whole, so a copy that was stopped can be repeated.
    """

    def __init__(self, source: Store, alg: str, target: Store, name: str) -> None:
        self._source, self._alg = source, alg
        self._target, self.name = target, check_name("an algorithm", name)
        if source.paths.alg(alg).resolve() == target.paths.alg(name).resolve():
            raise InputError("name another store with --to, or another name with --as.")
        require_idle(target.paths, name)
        self._require_same_algorithm()
        found, self._present = source.scan_with_summaries(alg), target.scan(name)
        self._require_same_model(found)
        self._tasks = sorted({series.task for series in found.done})
        for task in self._tasks:
            self._require_same_data(task)
        self._series = list(found.done)
        self._keys = [key for series, results in found.done.items() for key in self._copyable(series, results)]
        n_left = len(found) - len(self._keys) + len(found.unfinished)
        if n_left:
            warn(f"{alg}: left out {count(n_left, 'result')} that {'is' if n_left == 1 else 'are'} stale or damaged.")

    def apply(self) -> dict[str, Any]:
        source, target = self._source.paths, self._target.paths
        target.prepare_for_writing()
        with changing(target, self.name):
            new_tasks = [task for task in self._tasks if task.exists_task(source) and not task.exists_task(target)]
            for task in new_tasks:
                _copy(source.tasks_task(task), target.tasks_task(task), stage_in=target.tasks())
            if source.alg(self._alg).exists() and not target.alg(self.name).exists():
                with staged_folder(target.alg(self.name)) as folder:
                    copy_files(source.alg(self._alg), folder)
                    name_in_config(folder, self.name)
            copy_declarations(source.alg(self._alg), target.alg(self.name))
            n_results = self._copy_results()
            self._copy_costs_and_times()
        return {"old": self._alg, "new": self.name, "n_results": n_results, "tasks": list(map(str, new_tasks))}

    def _copy_results(self) -> int:
        source, target = self._source.paths, self._target.paths
        for task, n_cv in {(key.series.task, key.series.n_cv) for key in self._keys}:
            if not source.results_alg_task(task, self._alg, n_cv).exists():  # only the summary is left of them
                _copy(source.summary_alg_task(task, self._alg, n_cv), target.summary_alg_task(task, self.name, n_cv))
        n_results = 0
        for key in self._keys:
            there = key.of_alg(self.name)
            if key.folder(source).exists() and not self._present.is_done(there):
                _copy(key.folder(source), there.folder(target), replace=there in self._present.unfinished)
                n_results += 1
        summariser = Summariser(self._target, self.name)
        for series in self._series:
            summariser.refresh(series.task, series.n_cv)
        summariser.report()
        return n_results

    def _require_same_algorithm(self) -> None:
        source, target = self._source.paths, self._target.paths
        if self.name not in list_algs(target):
            return
        ours, theirs = read_identity(source, self._alg), read_identity(target, self.name)
        if bool(ours) != bool(theirs):
            changes = ["another tool wrote one of the two"]
        elif ours:
            changes = algorithm_differences(canonical(theirs), canonical(ours))
        else:
            changes = differences(_settings(target, self.name), _settings(source, self._alg))
        if changes:
            raise ConfigDriftError(
                f"{target.base()} has another {self.name} ({', '.join(changes)}). Give the copy a name with --as."
            )

    def _require_same_model(self, found: AlgResults) -> None:
        same_code = SameCode(self._source.paths.alg(self._alg), self._target.paths.alg(self.name))
        mixture = model_mixture(found.origins | self._present.origins, same_code)
        if self._present.done and mixture:
            raise ConfigDriftError(
                f"{self.name} in {self._target.paths.base()} would have results {mixture}. "
                "Give the copy a name with --as."
            )

    def _require_same_data(self, task: TaskDescription) -> None:
        ours, theirs = self._source.task_info(task), self._target.task_info(task)
        if ours is None or theirs is None:
            return
        here, there = _data_of(ours, self._source.paths), _data_of(theirs, self._target.paths)
        shared = [canonical({key: side[key] for key in here.keys() & there.keys()}) for side in (there, here)]
        changes = differences(*shared)
        if changes:
            parts = ", ".join(change.partition(":")[0] for change in changes)
            raise ConfigDriftError(
                f"{self._target.paths.base()} has other data under the name {task} ({parts} differ)."
            )

    def _copyable(self, series: Series, results: SeriesResults) -> list[ResultKey]:
        """Return the results that are not stale, unless they could not be ranked with those of the target."""
        base = self._target.paths.base()
        current = results.only(set(results) - self._source.stale_splits(series, results))
        if self._source.task_info(series.task) is None and self._target.on_other_rows(series, current):
            raise ConfigDriftError(f"{base} has other data under the name {series.task}.")
        present = self._present.done.get(series._replace(alg=self.name))
        mixture = present and protocol_mixture(current.origins | present.origins)
        if mixture:
            raise ConfigDriftError(
                f"{base} has results of {self.name} on {series.task} from another protocol, and would then have them "
                f"{mixture}. Give the copy a name with --as."
            )
        return [ResultKey(series, split) for split in current]

    def _copy_costs_and_times(self) -> None:
        source, target = self._source.paths, self._target.paths
        costs, their_costs = source.alg_costs(self._alg), target.alg_costs(self.name)
        if costs.exists() and not their_costs.exists():
            write_file(their_costs, costs.read_bytes())
        for times, their_times in zip(source.all_times_alg(self._alg), target.all_times_alg(self.name), strict=True):
            for folder in times.glob("[!.]*/[!.]*"):
                if TaskDescription(folder.parent.name, folder.name) in self._tasks:
                    _copy(folder, their_times / folder.relative_to(times))


def _copy(folder: Path, target: Path, *, replace: bool = False, stage_in: Path | None = None) -> None:
    if replace or not target.exists():
        with staged_folder(target, replace=replace, stage_in=stage_in) as staged:
            copy_files(folder, staged)


def _settings(paths: Paths, alg: str) -> str:
    return json.dumps({key: value for key, value in read_config(paths, alg).items() if key != "alg_name"}, default=str)


def _data_of(info: TaskInfo, paths: Paths) -> dict[str, Any]:
    """A store that is published for its summaries has no arrays, and then only the sizes can be compared."""
    columns = {name: tensor.to_dict() for name, tensor in info.tensor_infos.items()}
    data = {"task_type": info.task_type, "n_samples": info.n_samples, "columns": columns}
    with suppress(DamagedFileError):
        data |= info.data_identity(paths)
    return data | {"default_split_idx": info.default_split_idx, "max_n_trainval": info.max_n_trainval, **info.guides}


# Restoring


class Restored(NamedTuple):
    alg: str
    restored: int
    set_aside: int


def restore_alg(paths: Paths, alg: str) -> Restored:
    """Bring back the results that were last set aside, and set aside those in their way."""
    check_name("an algorithm", alg)
    names = list_names(paths)
    if _last_set_aside(paths, alg) is None and alg not in names:
        raise unknown("algorithm", alg, names)
    _require_set_aside(paths, alg)
    with changing(paths, alg):
        source, earlier = _require_set_aside(paths, alg)  # again, now that nothing else can change it
        present = Store(paths, use_cache=False).scan(alg)
        incoming = [key for key, _ in earlier.items()]
        outgoing = _in_the_way(present, earlier, SameCode(paths.alg(alg), source.place_of(paths.alg(alg))))
        _carry_over(paths, alg, source)
        summaries = sorted({(key.series.task, key.series.n_cv) for key in (*incoming, *outgoing)})
        times = list(_times_in(paths, alg, source))
        # Summaries leave first: one that outlived its results would be read in their place.
        leaving = [paths.summary_alg_task(task, alg, n_cv) for task, n_cv in summaries]
        leaving += [*(key.folder(paths) for key in outgoing), *times, paths.alg(alg)]
        arriving = [paths.alg(alg), *times, *(key.folder(paths) for key in incoming)]

        target = SetAside(paths)
        target.mark_as_latest(alg)
        swap = Swap(
            alg=alg,
            source=source.folder.name,
            target=target.folder.name,
            incoming=[source.relative(folder) for folder in arriving],
            outgoing=[target.relative(folder) for folder in leaving if folder.exists()],
            failures=list(_outdated_failures(paths, alg, earlier)),
        )
        swap_folders(paths, swap)
        summariser = Summariser(Store(paths, use_cache=False), alg)
        for task, n_cv in summaries:
            summariser.refresh(task, n_cv)
    return Restored(alg, len(incoming), len(outgoing))


def _require_set_aside(paths: Paths, alg: str) -> tuple[SetAside, AlgResults]:
    found = _last_set_aside(paths, alg)
    if found is None:
        raise InputError(f"no results of {alg} have been set aside by --rerun, so there is nothing to restore.")
    return found


def _last_set_aside(paths: Paths, alg: str) -> tuple[SetAside, AlgResults] | None:
    """What `verify --fix` has set aside is damaged, and comes without the algorithm's folder."""
    oldest_first = sorted(SetAside.all_in(paths), key=lambda aside: aside.order(alg))
    for aside in reversed(oldest_first):
        if aside.place_of(paths.alg(alg)).is_dir():
            results = Store(Paths(aside.folder), use_cache=False).scan(alg)
            if results.done:
                return aside, results
    return None


def _in_the_way(present: AlgResults, earlier: AlgResults, same_code: SameCode) -> list[ResultKey]:
    """Return the results that have the place of an earlier one, or that could not be ranked with those."""
    by_series = {series: results.origins for series, results in earlier.done.items()}
    origins = earlier.origins
    other_models = {origin for origin in present.origins if not origins or model_mixture({*origins, origin}, same_code)}
    keys = [key for key in present.unfinished if earlier.is_done(key)]
    for key, result in present.items():
        has_other_protocol = protocol_mixture(by_series.get(key.series, set()) | origins_of([result]))
        if earlier.is_done(key) or result.origin in other_models or has_other_protocol:
            keys.append(key)
    return keys


def _carry_over(paths: Paths, alg: str, source: SetAside) -> None:
    """Tags belong to the name, and declarations to results that may stay."""
    copy_declarations(paths.alg(alg), source.place_of(paths.alg(alg)))
    if (paths.alg(alg) / TAGS_FILE).exists():
        write_tags(Paths(source.folder), alg, read_tags(paths, alg))


def _times_in(paths: Paths, alg: str, source: SetAside) -> Iterator[Path]:
    for folder in paths.all_times_alg(alg):
        place = source.place_of(folder)
        yield from (folder / task.relative_to(place) for task in sorted(place.glob("[!.]*/[!.]*")))


def _outdated_failures(paths: Paths, alg: str, earlier: AlgResults) -> Iterator[str]:
    """Failures of the model that leaves must not count against the one that comes back."""
    codes = {code_digest(origin.algorithm, origin.code) for origin in earlier.origins}
    for key, failure in read_failures(paths, alg).items():
        if earlier.is_done(key) or failure.conditions is None or failure.conditions.code not in codes:
            yield f"{key.relative().removeprefix(f'{alg}/')}.json"
