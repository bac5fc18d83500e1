"""Copying an algorithm with its results. Each folder appears whole, so a copy that was stopped can be repeated."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tab_bench.data.common import check_name
from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import ConfigDriftError, DamagedFileError, InputError, count, warn
from tab_bench.fileio.atomic import copy_files, staged_folder, write_file
from tab_bench.fileio.store_files import canonical
from tab_bench.store.admin.alg_admin import changing
from tab_bench.store.alg_folder import list_algs, read_config, read_identity
from tab_bench.store.index import AlgResults, ResultIndex
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.mixing import model_mixture, origins_of
from tab_bench.store.origin import algorithm_differences, differences
from tab_bench.store.pending import name_in_config
from tab_bench.store.same_code import SameCode, copy_declarations
from tab_bench.store.state.runners import require_idle
from tab_bench.store.stored import StoredResult
from tab_bench.store.summaries import Summariser


class AlgCopy:
    """Making one checks everything, and `apply` writes. Results that the target has already stay as they are."""

    def __init__(self, source: ResultIndex, alg: str, target: ResultIndex, name: str) -> None:
        self._source, self._alg, self._target, self.name = source, alg, target, check_name("an algorithm", name)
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
        self._keys = [key for series, own in found.done.items() for key in self._copyable(series, own)]
        if n_left := sum(map(len, found.done.values())) - len(self._keys) + len(found.unfinished):
            warn(f"{alg}: left out {count(n_left, 'result')} that {'is' if n_left == 1 else 'are'} stale or damaged.")

    def apply(self) -> dict[str, Any]:
        source, target, n_results = self._source.paths, self._target.paths, 0
        target.prepare_for_writing()
        with changing(target, self.name):
            tasks = [task for task in self._tasks if task.exists_task(source) and not task.exists_task(target)]
            for task in tasks:
                _copy(source.tasks_task(task), target.tasks_task(task), stage_in=target.tasks())
            if source.alg(self._alg).exists() and not target.alg(self.name).exists():
                with staged_folder(target.alg(self.name)) as folder:
                    copy_files(source.alg(self._alg), folder)
                    name_in_config(folder, self.name)
            copy_declarations(source.alg(self._alg), target.alg(self.name))
            for series in {key.series for key in self._keys}:  # a summary may stand in for its results
                if not source.results_alg_task(series.task, self._alg, series.n_cv).exists():
                    folders = (p.summary_alg_task(series.task, n, series.n_cv) for p, n in self._sides())
                    _copy(*folders)
            for key in self._keys:
                there = key._replace(series=key.series._replace(alg=self.name))
                if key.folder(source).exists() and not self._present.is_done(there):
                    _copy(key.folder(source), there.folder(target), replace=there in self._present.unfinished)
                    n_results += 1
            summariser = Summariser(self._target, self.name)
            for series in self._series:
                summariser.refresh(series.task, series.n_cv)
            summariser.report()
            self._copy_costs_and_times()
        return {"old": self._alg, "new": self.name, "n_results": n_results, "tasks": list(map(str, tasks))}

    def _sides(self) -> list[tuple[Paths, str]]:
        return [(self._source.paths, self._alg), (self._target.paths, self.name)]

    def _require_same_algorithm(self) -> None:
        target = self._target.paths
        if self.name not in list_algs(target):
            return
        ours, theirs = (read_identity(*side) for side in self._sides())
        if bool(ours) != bool(theirs):
            changes = ["another tool wrote one of the two"]
        elif ours:
            changes = algorithm_differences(canonical(theirs), canonical(ours))
        else:
            changes = differences(*(_settings(*side) for side in reversed(self._sides())))
        if changes:
            raise ConfigDriftError(
                f"{target.base()} has another {self.name} ({', '.join(changes)}). Give the copy a name with --as."
            )

    def _require_same_model(self, found: AlgResults) -> None:
        origins = origins_of(result for _, result in (*found.items(), *self._present.items()))
        mixture = model_mixture(origins, SameCode(*(paths.alg(name) for paths, name in self._sides())))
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
        if changes := differences(*shared):
            parts = ", ".join(change.partition(":")[0] for change in changes)
            raise ConfigDriftError(
                f"{self._target.paths.base()} has other data under the name {task} ({parts} differ)."
            )

    def _copyable(self, series: Series, results: Mapping[int, StoredResult]) -> Iterator[ResultKey]:
        present: Mapping[int, StoredResult] = self._present.done.get(series._replace(alg=self.name), {})
        stale = self._source.stale_splits(series, results)
        fresh = {split: result for split, result in results.items() if split not in stale}
        if self._source.task_info(series.task) is None and self._target.on_other_rows(series.task, fresh):
            raise ConfigDriftError(f"{self._target.paths.base()} has other data under the name {series.task}.")
        protocols = sorted({r.origin.protocol for r in (*fresh.values(), *present.values()) if r.origin})
        if present and len(protocols) > 1:
            raise ConfigDriftError(
                f"{self._target.paths.base()} has results of {self.name} on {series.task} from another protocol "
                f"({', '.join(differences(*protocols[:2]))}). Give the copy a name with --as."
            )
        return (ResultKey(series, split) for split in fresh)

    def _copy_costs_and_times(self) -> None:
        costs, their_costs = (paths.alg_costs(name) for paths, name in self._sides())
        if costs.exists() and not their_costs.exists():
            write_file(their_costs, costs.read_bytes())
        for times, their_times in zip(*(paths.all_times_alg(name) for paths, name in self._sides()), strict=True):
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
