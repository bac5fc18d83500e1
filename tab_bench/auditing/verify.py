"""`verify`: checking every file of a store against the files around it, and with `--fix` repairing what can be.

It reads the files themselves, and holds the index to them. A check that fails raises `DamagedFileError`.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tab_bench.auditing.recomputing import Recomputer, predictions_of
from tab_bench.data.common import SplitType, select_names
from tab_bench.data.paths import (
    CELLS_FILE,
    CONFIG_FILE,
    METRICS_FILE,
    OTHER_FILE,
    PREDICTION_FILES,
    RECORD_FILE,
    SUMMARY_FILE,
    TIMES_FILE,
    Paths,
)
from tab_bench.data.task_files import INFO_FILES
from tab_bench.data.tasks import TaskCollection, TaskDescription, finish_imports, list_collections, select_tasks
from tab_bench.errors import DamagedFileError, count
from tab_bench.fileio.store_files import digest, reading, stamp, subfolders, with_unix_lines
from tab_bench.fileio.yaml_files import read_yaml
from tab_bench.store.admin.leftovers import clear, find_leftovers
from tab_bench.store.alg_folder import (
    IDENTITY_FILE,
    TAGS_FILE,
    WRAPPER_FILE,
    list_algs,
    list_names,
    read_config,
    read_identity,
    read_tags,
)
from tab_bench.store.columns import AlgResults, read_summary
from tab_bench.store.index import fold_folders
from tab_bench.store.keys import ResultKey, Series
from tab_bench.store.moving import SetAside
from tab_bench.store.origin import algorithm_differences
from tab_bench.store.race_plans import race_folders, read_plan
from tab_bench.store.results import ResultManager, StoredResult, ValueKey, read_result, read_times
from tab_bench.store.runners import live_runners, require_idle
from tab_bench.store.store import Store
from tab_bench.store.summaries import Summariser
from tab_models.data.splits import GuidedSplitter, Splitter, splitter_from
from tab_models.metrics import task_type_of


class SummaryKey(NamedTuple):
    """What one summary covers."""

    alg: str
    task: TaskDescription
    n_cv: int

    @classmethod
    def of(cls, key: ResultKey) -> "SummaryKey":
        return cls(key.series.alg, key.series.task, key.series.n_cv)

    def folder(self, paths: Paths) -> Path:
        return paths.summary_alg_task(self.task, self.alg, self.n_cv)


@dataclass
class Repairs:
    """The problems that `--fix` can put right, by what it must act on."""

    results: dict[ResultKey, DamagedFileError] = field(default_factory=dict)
    summaries: dict[SummaryKey, DamagedFileError] = field(default_factory=dict)
    times: dict[Path, DamagedFileError] = field(default_factory=dict)
    indexes: dict[str, DamagedFileError] = field(default_factory=dict)  # by algorithm
    outdated: set[SummaryKey] = field(default_factory=set)  # summaries that only lack results, as after a kill

    @property
    def problems(self) -> list[DamagedFileError]:
        return [*self.results.values(), *self.summaries.values(), *self.times.values(), *self.indexes.values()]


@dataclass
class Verification:
    checked: int = 0  # result folders
    recomputed: int = 0  # those whose predictions were scored
    problems: list[DamagedFileError] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    repairs: Repairs = field(default_factory=Repairs)
    fixed: list[dict[str, str]] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """What is worth knowing, and no problem."""
        n_outdated = len(self.repairs.outdated)
        if not n_outdated:
            return self.remarks
        return [*self.remarks, f"summaries that lack finished results: {n_outdated:,}. `run` or --fix writes them"]

    def to_dict(self) -> dict[str, Any]:
        problems = [{"path": problem.path, "problem": problem.problem} for problem in self.problems]
        counts = {"checked": self.checked, "recomputed": self.recomputed}
        return {**counts, "problems": problems, "notes": self.notes, "fixed": self.fixed}


def verify(paths: Paths, tasks: Iterable[str] | None = None, algs: Iterable[str] | None = None) -> Verification:
    return _Verifier(paths, set(select_tasks(paths, tasks)) if tasks else None).run(algs)


def repair(paths: Paths, tasks: Iterable[str] | None, algs: Iterable[str] | None) -> Verification:
    """Verify, and move what is damaged to `set_aside/`. Damaged tasks and algorithm folders remain problems."""
    aside, fixed = SetAside(paths), []

    def note(path: str | Path, action: str) -> None:
        fixed.append({"path": str(path), "action": action})

    if not live_runners(paths):  # leftovers go first: one may hold a folder that is missing from its place
        for leftover in list(find_leftovers(paths)):
            clear(paths, leftover, aside)
            note(leftover.path, f"cleared a leftover {leftover.kind}")
    found = verify(paths, tasks, algs)
    repairs = found.repairs
    untrue = {*repairs.summaries, *map(SummaryKey.of, repairs.results)}
    to_rebuild = sorted(untrue | repairs.outdated)
    require_idle(paths, *{summary.alg for summary in to_rebuild})

    for summary in untrue:  # before the results: a summary that outlived them would stand in for them
        aside.move(summary.folder(paths))
    for key, problem in repairs.results.items():
        aside.move(key.folder(paths))
        note(problem.path, f"set the result aside ({problem.problem.rstrip('.')})")
    for folder, problem in repairs.times.items():
        aside.move(folder)
        note(problem.path, f"set the times aside ({problem.problem})")
    store = Store(paths, use_cache=False)
    for summary in to_rebuild:
        Summariser(store, summary.alg).refresh(summary.task, summary.n_cv)
        folder = summary.folder(paths)
        note(folder, "rebuilt the summary" if folder.exists() else "set the summary aside")
    for alg, problem in repairs.indexes.items():
        paths.alg_cache(alg).unlink(missing_ok=True)
        note(problem.path, "deleted the index, which the next command writes anew")

    if aside.folder.exists():
        found.remarks.append(f"what was set aside is in {aside.folder}")
    if repairs.results:
        found.remarks.append(f"the next `run` repeats {count(len(repairs.results), 'job')}")
    solved = set(repairs.problems)
    unsolved = [problem for problem in found.problems if problem not in solved]
    return replace(found, problems=unsolved, fixed=fixed, repairs=Repairs())


class _Verifier:
    def __init__(self, paths: Paths, chosen: set[TaskDescription] | None) -> None:
        self._paths, self._chosen = paths, chosen
        self._store = Store(paths, use_cache=False)
        self._recomputer = Recomputer(paths)
        self._found = Verification()
        self._sound_tasks: set[TaskDescription] = set()
        self._notes: Counter[str] = Counter()  # how many results each one holds for

    def run(self, algs: Iterable[str] | None) -> Verification:
        names = select_names("algorithm", algs, list_names(self._paths))
        self._check_tasks()
        with_folders = set(list_algs(self._paths))
        for alg in names:
            if alg in with_folders:
                self._check_alg(alg)
            self._check_times(alg)
            for folder in race_folders(self._paths, alg):
                with self._checking():
                    read_plan(folder)
        self._found.remarks += [f"{count(n, 'result')}: {note}" for note, n in self._notes.items()]
        self._note_leftovers()
        return self._found

    @contextmanager
    def _checking(self, repairs: dict[Any, DamagedFileError] | None = None, key: Any = None) -> Iterator[None]:
        """Record damage as a problem, and if `--fix` can mend it, under `key` in `repairs`."""
        try:
            yield
        except DamagedFileError as problem:
            self._found.problems.append(problem)
            if repairs is not None:
                repairs[key] = problem

    def _note_leftovers(self) -> None:
        remarks = self._found.remarks
        runner = next(iter(live_runners(self._paths).values()), None)
        if runner:
            remarks.append(f"leftovers were not looked for, since {runner} is at work")
            return
        by_kind = defaultdict(list)
        for kind, path in find_leftovers(self._paths):
            by_kind[kind].append(path)
        for kind, leftovers in by_kind.items():
            remarks.append(f"{count(len(leftovers), f'leftover {kind}')}, such as {leftovers[0]}. --fix clears that")

    def _is_chosen(self, task: TaskDescription) -> bool:
        return self._chosen is None or task in self._chosen

    def _check_tasks(self) -> None:
        paths = self._paths
        finish_imports(paths)
        sources = subfolders(paths.tasks())
        tasks = [TaskDescription(source, name) for source in sources for name in subfolders(paths.task_source(source))]
        for task in filter(self._is_chosen, tasks):
            with self._checking():
                if _check_task(paths, task):
                    self._sound_tasks.add(task)
        if self._chosen is None:
            for name in list_collections(paths):
                with self._checking():
                    _check_collection(paths, name)
        strays = (path for path in paths.tasks().glob("[!.]*/*") if path.is_file())
        self._found.remarks += [f"{path} is no task, and pytabkit fails on it" for path in strays]

    def _check_alg(self, alg: str) -> None:
        identity = None
        with self._checking():
            identity = _check_alg_folder(self._paths, alg)
        was_running = self._is_running(alg)
        results = self._store.scan(alg).only(lambda series: self._is_chosen(series.task))
        self._check_unfinished(results)
        sound = set()
        for key, result in results.items():
            self._found.checked += 1
            with self._checking(self._found.repairs.results, key), self._unless_replaced(key, result):
                self._check_result(key, result, identity)
                sound.add(key)
        if was_running or self._is_running(alg):
            self._found.remarks.append(f"{alg} is running, so its summaries were not checked")
            return
        with self._checking():
            self._check_mixture(alg, results, sound)
        with self._checking(self._found.repairs.indexes, alg):
            self._check_index(alg, results, sound)
        self._check_summaries(alg, results, sound)

    def _check_unfinished(self, results: AlgResults) -> None:
        for key, problem in results.unfinished.items():
            if not self._is_chosen(key.series.task):
                continue
            self._found.checked += 1
            if [path.name for path in key.folder(self._paths).glob("*")] == ["tmp"]:
                self._notes["begun by pytabkit and not finished"] += 1
            else:
                self._found.problems.append(problem)
                self._found.repairs.results[key] = problem

    def _check_mixture(self, alg: str, results: AlgResults, sound: set[ResultKey]) -> None:
        """Report what a ranking would refuse. Damaged and stale results have been reported already."""
        current = {}
        for series, by_split in results.done.items():
            whole = by_split.only([split for split in by_split if ResultKey(series, split) in sound])
            stale = self._store.stale_splits(series, whole) if series.task in self._sound_tasks else set()
            if set(whole) - stale:
                current[series] = whole.only(set(whole) - stale)
        by_reason = defaultdict(list)
        for series, reason in self._store.mixed_series(alg, current).items():
            by_reason[reason].append(series)
        for reason, mixed in by_reason.items():
            folder = self._paths.results() / (str(mixed[0]) if len(mixed) == 1 else alg)
            self._found.problems.append(DamagedFileError(folder, f"it has results {reason}. Run it with --rerun."))

    def _check_index(self, alg: str, results: AlgResults, sound: set[ResultKey]) -> None:
        """The index does not notice a file that is changed in place, as when a backup is copied over it."""
        path = self._paths.alg_cache(alg)
        if not path.exists():
            return
        for key, indexed in Store(self._paths).scan(alg).items():
            if key in sound and indexed != results.done[key.series][key.split]:
                raise DamagedFileError(path, f"this index differs from {key.folder(self._paths)}. --fix deletes it.")

    def _check_summaries(self, alg: str, results: AlgResults, sound: set[ResultKey]) -> None:
        repairs = self._found.repairs
        # A summary can hold only the splits before the first gap.
        unlisted = sound & {
            ResultKey(series, split)
            for series, splits in results.done.items()
            for place, split in enumerate(splits)
            if place == split
        }
        for task, n_cv, _ in fold_folders(f"{self._paths.result_summaries() / alg}/"):
            if self._is_chosen(task):
                summary = SummaryKey(alg, task, n_cv)
                with self._checking(repairs.summaries, summary):
                    unlisted -= self._check_summary(summary, results, sound)
        repairs.outdated |= set(map(SummaryKey.of, unlisted)) - repairs.summaries.keys()

    def _check_summary(self, summary: SummaryKey, results: AlgResults, sound: set[ResultKey]) -> set[ResultKey]:
        """Return the results that it lists."""
        path = summary.folder(self._paths) / SUMMARY_FILE
        listed = {
            ResultKey(Series(*summary, split_type), split): entry
            for split_type, by_split in read_summary(path).items()
            for split, entry in by_split.items()
        }
        if not listed and ResultKey(Series(*summary, SplitType.RANDOM), 0) in sound:
            raise DamagedFileError(path, "it lists no result")
        for key, entry in listed.items():
            folder = key.folder(self._paths)
            if key in sound:
                _check_summary_entry(path, entry, results.done[key.series][key.split], folder)
            elif not folder.exists():
                self._notes["in a summary, but without a folder"] += 1
        return set(listed)

    def _check_times(self, alg: str) -> None:
        for top in self._paths.all_times_alg(alg):
            for path in sorted(top.glob(f"[!.]*/[!.]*/{TIMES_FILE}")):
                if self._is_chosen(TaskDescription(path.parent.parent.name, path.parent.name)):
                    with self._checking(self._found.repairs.times, path.parent):
                        read_times(path.parent)

    def _is_running(self, alg: str) -> bool:
        return any(alg in runner.algs for runner in live_runners(self._paths).values())

    @contextmanager
    def _unless_replaced(self, key: ResultKey, listed: StoredResult) -> Iterator[None]:
        """Files of two results seem not to belong together if a runner replaces the folder while it is read."""
        folder = key.folder(self._paths)
        before = stamp(folder)
        try:
            yield
        except DamagedFileError:
            if before and stamp(folder) == before and read_result(str(folder), key.series.n_cv) == listed:
                raise

    def _check_result(self, key: ResultKey, result: StoredResult, identity: str | None) -> None:
        folder, task = key.folder(self._paths), key.series.task
        info = self._store.task_info(task) if task in self._sound_tasks else None
        has_splits = info is not None and info.task_kind.has_splits
        splitter = _check_record(folder, key, identity, has_splits=has_splits) if result.origin else None
        loaded = ResultManager.load(folder)
        _check_copy_of_other(folder, loaded.other_dict)
        predictions = predictions_of(loaded)
        if info and self._store.on_other_rows(key.series, {key.split: result}):
            raise DamagedFileError(folder, f"stale: it came from other rows than {task} has now. Run it with --rerun.")
        if info and self._store.stale_splits(key.series, {key.split: result}):
            self._notes["stale, since a member has changed. The next `run` renews that"] += 1
        _check_contents(folder, result, info.task_type if info else None, predictions)
        if info is None:
            self._notes["not recomputed, since the task's arrays are absent or damaged"] += 1
        elif not has_splits:
            error = result.values().get(ValueKey("cv", "test", "1", "0", str(info.task_kind.metric)), math.nan)
            info.task_kind.check_result(info, folder, error)
            self._found.recomputed += 1
        elif predictions:
            self._found.recomputed += 1
            note = self._recomputer.check(key, result.values(), predictions, splitter)
            if note:
                self._notes[note] += 1


def _check_task(paths: Paths, desc: TaskDescription) -> bool:
    """Tell whether the task has its arrays. A store that is published for its summaries may leave them out."""
    folder = paths.tasks_task(desc)
    if not desc.exists_task(paths):
        raise DamagedFileError(folder / INFO_FILES[0], "the file is missing")
    desc.check_descriptions(paths)
    info = desc.load_info(paths)
    if info.array_digests or desc.has_arrays(paths):
        info.load_task(paths)
    elif info.task_kind.has_splits:
        return False
    info.data_identity(paths, check=True)
    return True


def _check_collection(paths: Paths, name: str) -> None:
    for desc in TaskCollection.from_name(name, paths).task_descs:
        if not paths.tasks_task(desc).exists():
            raise DamagedFileError(paths.task_collection(name), f"it lists {desc}, which is not in the store")


def _check_alg_folder(paths: Paths, alg: str) -> str | None:
    """Return the identity that the algorithm's results should have, if we wrote its folder."""
    folder = paths.alg(alg)
    is_ours = (folder / IDENTITY_FILE).exists()
    has_source = is_ours and "sub_algs" not in read_config(paths, alg)  # a selection or ensemble has none of its own
    for name in (TAGS_FILE, CONFIG_FILE, "src") if has_source else (TAGS_FILE, CONFIG_FILE):
        if not (folder / name).exists():
            raise DamagedFileError(folder / name, "it is missing")
    read_tags(paths, alg)
    owner = str(read_config(paths, alg).get("alg_name", alg))
    # pytabkit may add a suffix to the name, and a folder that was renamed by hand keeps its old one.
    if not alg.startswith(owner) and owner in (path.name for path in paths.algs().iterdir()):
        raise DamagedFileError(folder / CONFIG_FILE, f"it belongs to the algorithm {owner}")
    if (folder / WRAPPER_FILE).exists() and not (folder / WRAPPER_FILE).read_bytes().endswith(b"."):
        raise DamagedFileError(folder / WRAPPER_FILE, "the file is cut")  # every pickle ends in a full stop
    return json.dumps(read_identity(paths, alg)) if is_ours else None


def _check_record(
    folder: Path, key: ResultKey, identity: str | None, *, has_splits: bool
) -> Splitter | GuidedSplitter | None:
    """Check a result of ours against its `run.json`, and return the splitter that it was made with, if any."""
    path = folder / RECORD_FILE
    with reading(path):
        record = json.loads(path.read_bytes())
        if record["key"] != key.to_dict():
            raise DamagedFileError(path, f"it belongs to another result: {json.dumps(record['key'])}")
        changes = algorithm_differences(identity, json.dumps(record["algorithm"])) if identity else []
        if changes:
            raise DamagedFileError(path, f"it belongs to another algorithm ({', '.join(changes)})")
        recorded = {**record["files"]}
        splitter = splitter_from(record["splitter"]) if has_splits else None
    for name in (METRICS_FILE, OTHER_FILE, CELLS_FILE, *PREDICTION_FILES.values()):
        if name in recorded or (folder / name).exists():
            path = folder / name
            with reading(path):
                earlier = record.get("earlier_metrics") if name == METRICS_FILE else None  # `rescore` may be under way
                if _digests(path).isdisjoint((recorded.get(name), earlier)):
                    raise DamagedFileError(path, "this is not the file that the job wrote: it was changed or swapped")
    return splitter


def _digests(path: Path) -> set[str]:
    """Return the file's digest, and for text also the one that it had before git changed its line ends."""
    content = path.read_bytes()
    if path.name in (METRICS_FILE, CELLS_FILE):
        return {digest(content), digest(with_unix_lines(content))}
    return {digest(content)}


def _check_contents(
    folder: Path, result: StoredResult, task_type: str | None, predicted_modes: Collection[str]
) -> None:
    """Check what can be seen without rescoring, whoever wrote the result."""
    for metric in sorted({key.metric for key in result.layout}):
        if task_type and task_type_of(metric) not in (None, task_type):
            raise DamagedFileError(folder / METRICS_FILE, f"it holds {metric}, which is no metric for {task_type}")
    modes = {key.mode for key in result.layout}
    for mode, name in PREDICTION_FILES.items():
        if predicted_modes and mode in modes and mode not in predicted_modes:
            raise DamagedFileError(folder / name, "the file is missing")


def _check_copy_of_other(folder: Path, other: Mapping[str, Any]) -> None:
    """pytabkit writes `other.yaml` beside `other.msgpack.gz`. Their fit times show whether they belong together."""
    path = folder / "other.yaml"
    if path.exists():
        with reading(path):
            times = {(content.get("cv") or {}).get("fit_time_s") for content in (read_yaml(path), other)}
        if len(times - {None}) > 1:
            raise DamagedFileError(folder / OTHER_FILE, "it disagrees with other.yaml. Was one of them swapped?")


def _check_summary_entry(path: Path, listed: StoredResult, result: StoredResult, folder: Path) -> None:
    stored = result.values()
    for key, value in listed.values().items():
        if repr(stored.get(key)) != repr(value):
            raise DamagedFileError(path, f"{'/'.join(key)} differs from that in {folder}")
