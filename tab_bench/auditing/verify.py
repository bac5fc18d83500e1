"""Checking every file of a store, and recomputing metrics from stored predictions."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.auditing.recomputing import RowMeans, SizeSearch, mismatches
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
from tab_bench.data.tasks import Task, TaskCollection, TaskDescription, finish_imports, list_collections, select_tasks
from tab_bench.errors import DamagedFileError, count
from tab_bench.fileio.store_files import digest, reading, stamp, subfolders, with_unix_lines
from tab_bench.fileio.yaml_files import read_yaml
from tab_bench.scores.task_facts import default_splitter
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
from tab_bench.store.origin import algorithm_differences, differences
from tab_bench.store.race_plans import race_folders, read_plan
from tab_bench.store.results import ResultManager, StoredResult, ValueKey, read_result, read_times
from tab_bench.store.runners import live_runners, require_idle
from tab_bench.store.store import Store
from tab_bench.store.summaries import Summariser
from tab_models.data.splits import GuidedSplitter, Splitter, splitter_from
from tab_models.metrics import task_type_of

Fold = tuple[str, TaskDescription, int]  # what one summary covers: an algorithm, a task and a number of folds


@dataclass
class Repairs:
    """What `--fix` can put right."""

    results: dict[ResultKey, DamagedFileError] = field(default_factory=dict)
    summaries: dict[Fold, DamagedFileError] = field(default_factory=dict)
    times: dict[Path, DamagedFileError] = field(default_factory=dict)
    outdated: set[Fold] = field(default_factory=set)  # summaries that only lack results, as after a kill


@dataclass
class Verdict:
    checked: int = 0  # result folders
    recomputed: int = 0  # those whose predictions were scored
    problems: list[DamagedFileError] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    repairs: Repairs = field(default_factory=Repairs)
    fixed: list[dict[str, str]] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        n_outdated = len(self.repairs.outdated)
        lacking = f"summaries that lack finished results: {n_outdated:,}. `run` or --fix writes them"
        return self.remarks + [lacking] * bool(n_outdated)

    def to_dict(self) -> dict[str, Any]:
        problems = [{"path": problem.path, "problem": problem.problem} for problem in self.problems]
        counts = {"checked": self.checked, "recomputed": self.recomputed}
        return {**counts, "problems": problems, "notes": self.notes, "fixed": self.fixed}


def verify(paths: Paths, tasks: Iterable[str] | None = None, algs: Iterable[str] | None = None) -> Verdict:
    return _Verifier(paths, set(select_tasks(paths, tasks)) if tasks else None).run(algs)


class _Verifier:
    def __init__(self, paths: Paths, chosen: set[TaskDescription] | None) -> None:
        self._paths, self._chosen = paths, chosen
        self._index, self._verdict = Store(paths, use_cache=False), Verdict()
        self._sound_tasks: set[TaskDescription] = set()
        self._notes: Counter[str] = Counter()
        self._found_splitters: dict[Series, Splitter] = {}
        self._load_task = lru_cache(maxsize=1)(lambda desc: desc.load_info(paths).load_task(paths, with_names=False))

    def run(self, algs: Iterable[str] | None) -> Verdict:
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
        self._verdict.remarks += [f"{count(n, 'result')}: {note}" for note, n in self._notes.items()]
        self._note_leftovers()
        return self._verdict

    @contextmanager
    def _checking(self, repairs: dict[Any, DamagedFileError] | None = None, key: Any = None) -> Iterator[None]:
        try:
            yield
        except DamagedFileError as problem:
            self._verdict.problems.append(problem)
            if repairs is not None:
                repairs[key] = problem

    def _note_leftovers(self) -> None:
        runners = live_runners(self._paths)
        if runners:
            self._verdict.remarks.append(
                f"leftovers were not looked for, since {next(iter(runners.values()))} is at work"
            )
            return
        by_kind: dict[str, list[Path]] = {}
        for kind, path in find_leftovers(self._paths):
            by_kind.setdefault(kind, []).append(path)
        for kind, found in by_kind.items():
            self._verdict.remarks.append(
                f"{count(len(found), f'leftover {kind}')}, such as {found[0]}. --fix clears that"
            )

    def _is_chosen(self, task: TaskDescription) -> bool:
        return self._chosen is None or task in self._chosen

    def _check_tasks(self) -> None:
        paths = self._paths
        finish_imports(paths)
        descs = [
            TaskDescription(s, name) for s in subfolders(paths.tasks()) for name in subfolders(paths.task_source(s))
        ]
        for desc in filter(self._is_chosen, descs):
            with self._checking():
                if check_task(paths, desc):
                    self._sound_tasks.add(desc)
        for name in list_collections(paths) if self._chosen is None else ():
            with self._checking():
                check_collection(paths, name)
        strays = (path for path in paths.tasks().glob("[!.]*/*") if path.is_file())
        self._verdict.remarks += [f"{path} is no task, and pytabkit fails on it" for path in strays]

    def _check_alg(self, alg: str) -> None:
        identity = None
        with self._checking():
            identity = check_alg(self._paths, alg)
        was_running, repairs = self._is_running(alg), self._verdict.repairs
        results, sound = self._index.scan(alg), set()
        for key, problem in results.unfinished.items():
            if self._is_chosen(key.series.task):
                self._verdict.checked += 1
                if [path.name for path in key.folder(self._paths).glob("*")] == ["tmp"]:
                    self._notes["begun by pytabkit and not finished"] += 1
                else:
                    self._verdict.problems.append(problem)
                    repairs.results[key] = problem
        for key, result in results.items():
            if self._is_chosen(key.series.task):
                self._verdict.checked += 1
                with self._checking(repairs.results, key), self._unless_replaced(key, result):
                    self._check_result(key, result, identity)
                    sound.add(key)
        for series, splits in results.done.items():
            protocols = sorted({origin.protocol for _, origin, _ in splits.shapes if origin})
            if protocols[1:] and self._is_chosen(series.task) and not was_running:
                changes = ", ".join(differences(*protocols[:2]))
                mixed = f"its splits come from different protocols ({changes}). Run it with --rerun."
                self._verdict.problems.append(DamagedFileError(self._paths.results() / str(series), mixed))
        if was_running or self._is_running(alg):
            self._verdict.remarks.append(f"{alg} is running, so its summaries were not checked")
            return
        # A summary can hold only the splits before the first gap.
        unlisted = {
            ResultKey(series, i)
            for series, splits in results.done.items()
            for i, split in enumerate(splits)
            if i == split
        }
        unlisted &= sound
        for task, n_cv, _ in fold_folders(f"{self._paths.result_summaries() / alg}/"):
            if self._is_chosen(task):
                with self._checking(repairs.summaries, (alg, task, n_cv)):
                    unlisted -= self._check_summary(Series(alg, task, n_cv, SplitType.RANDOM), results, sound)
        repairs.outdated |= {key.series[:3] for key in unlisted} - repairs.summaries.keys()

    def _check_times(self, alg: str) -> None:
        for top in self._paths.all_times_alg(alg):
            for path in sorted(top.glob(f"[!.]*/[!.]*/{TIMES_FILE}")):
                if self._is_chosen(TaskDescription(*path.parts[-3:-1])):
                    with self._checking(self._verdict.repairs.times, path.parent):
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

    def _check_summary(self, series: Series, results: AlgResults, sound: set[ResultKey]) -> set[ResultKey]:
        """Return the results that it lists."""
        path = self._paths.summary_alg_task(series.task, series.alg, series.n_cv) / SUMMARY_FILE
        summary, keys = read_summary(path), set()
        if not summary and ResultKey(series, 0) in sound:
            raise DamagedFileError(path, "it lists no result")
        for split_type, splits in summary.items():
            for split, listed in splits.items():
                key = ResultKey(series._replace(split_type=split_type), split)
                keys.add(key)
                if key in sound:
                    check_summary_entry(path, listed, results.done[key.series][split], key.folder(self._paths))
                elif not key.folder(self._paths).exists():
                    self._notes["in a summary, but without a folder"] += 1
        return keys

    def _check_result(self, key: ResultKey, result: StoredResult, identity: str | None) -> None:
        folder, task = key.folder(self._paths), key.series.task
        splitter = check_record(folder, key, identity) if result.origin else None
        loaded = ResultManager.load(folder)
        check_copy_of_other(folder, loaded.other_dict)
        predictions = {mode: p for mode in PREDICTION_FILES if (p := getattr(loaded, f"y_preds_{mode}")) is not None}
        info = self._index.task_info(task) if task in self._sound_tasks else None
        if info and self._index.on_other_rows(key.series, {key.split: result}):
            raise DamagedFileError(folder, f"stale: it came from other rows than {task} has now. Run it with --rerun.")
        if info and self._index.stale_splits(key.series, {key.split: result}):
            self._notes["stale, since a member has changed. The next `run` renews that"] += 1
        check_contents(folder, result, info.task_type if info else None, predictions)
        if info is None:
            self._notes["not recomputed, since the task's arrays are absent or damaged"] += 1
        elif not info.task_kind.has_splits:
            error = result.values().get(("cv", "test", "1", "0", str(info.task_kind.metric)), math.nan)
            info.task_kind.check_result(info, folder, error)
            self._verdict.recomputed += 1
        elif predictions:
            self._recompute(key, result.values(), predictions, self._load_task(task), splitter)

    def _recompute(
        self,
        key: ResultKey,
        values: Mapping[ValueKey, float],
        predictions: dict[str, np.ndarray],
        task: Task,
        splitter: Splitter | GuidedSplitter | None,
    ) -> None:
        folder, ds, series = key.folder(self._paths), task.ds, key.series
        n_models = {"cv": series.n_cv, "refit": len({k[3] for k in values if k[0] == "refit"})}
        for mode, y_preds in predictions.items():
            outputs = (ds.get_n_classes(),) if ds.get_n_classes() else y_preds.shape[2:3] or (1,)
            expected = (n_models[mode], len(ds), *outputs)
            if y_preds.shape != expected:
                path = folder / (PREDICTION_FILES[mode] if (folder / PREDICTION_FILES[mode]).exists() else OTHER_FILE)
                raise DamagedFileError(path, f"the predictions have shape {y_preds.shape}, not {expected}")
            predictions[mode] = y_preds.astype(np.float32)
        first = (
            splitter
            or self._found_splitters.get(series)
            or default_splitter(task.task_info, series.split_type, series.n_cv)
        )
        first = replace(first, n_refit=n_models["refit"])
        wrong = list(mismatches(values, predictions, ds, first.split(ds, key.split)))
        self._verdict.recomputed += 1
        if wrong and not (
            splitter is None
            and isinstance(first, Splitter)
            and "cv" in predictions
            and self._explain(key, values, predictions, task, first)
        ):
            more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
            raise DamagedFileError(
                folder / METRICS_FILE, f"{wrong[0]}{more}. Was this file or the predictions swapped?"
            )

    def _explain(
        self,
        key: ResultKey,
        values: Mapping[ValueKey, float],
        predictions: dict[str, np.ndarray],
        task: Task,
        first: Splitter,
    ) -> bool:
        """Look for what pytabkit may have done otherwise without recording it."""
        ds, n_cv = task.ds, key.series.n_cv
        means = RowMeans(values, predictions["cv"], ds)
        search = SizeSearch(means, key.split, first) if first.shuffle and means.names else None
        for splitter in itertools.chain([first], search or ()):
            split = splitter.split(ds, key.split)
            wrong = list(mismatches(values, predictions, ds, split))
            if not wrong:
                self._found_splitters[key.series] = splitter
                return True
            moved_folds = {m.key[3] for m in wrong if m.key[4] == "cross_entropy"}
            only_folds_differ = len(moved_folds) > 1 and all(m.key[0] == "cv" and m.key[1] != "test" for m in wrong)
            if only_folds_differ and all(
                RowMeans(values, predictions["cv"], ds, j).add_up(split, j) for j in range(n_cv)
            ):
                self._notes["the folds hold other rows than ours, as under another version of torch"] += 1
                return True
        if first.shuffle and not (search and search.is_conclusive):
            self._notes["not confirmed: its metrics cannot tell other split fractions from damage"] += 1
            return True
        return False


def repair(paths: Paths, tasks: Iterable[str] | None, algs: Iterable[str] | None) -> Verdict:
    """Return the verdict on the repaired store. Damaged tasks and algorithm folders remain problems."""
    aside, fixed = SetAside(paths), []
    # Leftovers go first: one may hold a folder that is missing from its place.
    for leftover in [] if live_runners(paths) else list(find_leftovers(paths)):
        clear(paths, leftover, aside)
        fixed.append({"path": str(leftover.path), "action": f"cleared a leftover {leftover.kind}"})
    verdict = verify(paths, tasks, algs)
    repairs = verdict.repairs
    untrue = {*repairs.summaries, *(key.series[:3] for key in repairs.results)}
    folds = sorted(untrue | repairs.outdated)
    require_idle(paths, *{alg for alg, _, _ in folds})
    for alg, task, n_cv in untrue:  # before the results: a summary that outlived them would stand in for them
        aside.move(paths.summary_alg_task(task, alg, n_cv))
    for key, problem in repairs.results.items():
        aside.move(key.folder(paths))
        fixed.append({"path": problem.path, "action": f"set the result aside ({problem.problem.rstrip('.')})"})
    for folder, problem in repairs.times.items():
        aside.move(folder)
        fixed.append({"path": problem.path, "action": f"set the times aside ({problem.problem})"})
    index = Store(paths, use_cache=False)
    for alg, task, n_cv in folds:
        Summariser(index, alg).refresh(task, n_cv)
        folder = paths.summary_alg_task(task, alg, n_cv)
        fixed.append(
            {"path": str(folder), "action": "rebuilt the summary" if folder.exists() else "set the summary aside"}
        )
        with suppress(FileNotFoundError):
            paths.alg_cache(alg).unlink()
    solved = {*repairs.results.values(), *repairs.summaries.values(), *repairs.times.values()}
    verdict.problems = [problem for problem in verdict.problems if problem not in solved]
    verdict.fixed, repairs.outdated = fixed, set()
    verdict.remarks += [f"what was set aside is in {aside.folder}"] if aside.folder.exists() else []
    verdict.remarks += [f"the next `run` repeats {count(len(repairs.results), 'job')}"] if repairs.results else []
    return verdict


def check_task(paths: Paths, desc: TaskDescription) -> bool:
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


def check_collection(paths: Paths, name: str) -> None:
    for desc in TaskCollection.from_name(name, paths).task_descs:
        if not paths.tasks_task(desc).exists():
            raise DamagedFileError(paths.task_collection(name), f"it lists {desc}, which is not in the store")


def check_alg(paths: Paths, alg: str) -> str | None:
    """Return the identity that the algorithm's results should have, if we wrote its folder."""
    folder = paths.alg(alg)
    is_ours = (folder / IDENTITY_FILE).exists()
    has_source = is_ours and "sub_algs" not in read_config(paths, alg)  # a selection or ensemble has none of its own
    for name in (TAGS_FILE, CONFIG_FILE, *["src"] * has_source):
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


def check_record(folder: Path, key: ResultKey, identity: str | None) -> Splitter | GuidedSplitter | None:
    """Check a result of ours against its `run.json`, and return the splitter that it was made with, if any."""
    path = folder / RECORD_FILE
    with reading(path):
        record = json.loads(path.read_bytes())
        if record["key"] != key.to_dict():
            raise DamagedFileError(path, f"it belongs to another result: {json.dumps(record['key'])}")
        if identity and (changes := algorithm_differences(identity, json.dumps(record["algorithm"]))):
            raise DamagedFileError(path, f"it belongs to another algorithm ({', '.join(changes)})")
        recorded = {**record["files"]}
        splitter = None if CELLS_FILE in recorded else splitter_from(record["splitter"])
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


def check_contents(folder: Path, result: StoredResult, task_type: str | None, predicted_modes: Collection[str]) -> None:
    """Check what can be seen without rescoring, whoever wrote the result."""
    for metric in sorted({key[4] for key in result.layout}) if task_type else ():
        if task_type_of(metric) not in (None, task_type):
            raise DamagedFileError(folder / METRICS_FILE, f"it holds {metric}, which is no metric for {task_type}")
    for mode in sorted({key[0] for key in result.layout} & PREDICTION_FILES.keys()) if predicted_modes else ():
        if mode not in predicted_modes:
            raise DamagedFileError(folder / PREDICTION_FILES[mode], "the file is missing")


def check_copy_of_other(folder: Path, other: Mapping[str, Any]) -> None:
    """pytabkit writes `other.yaml` beside `other.msgpack.gz`. Their fit times show whether they belong together."""
    path = folder / "other.yaml"
    if path.exists():
        with reading(path):
            times = [(content.get("cv") or {}).get("fit_time_s") for content in (read_yaml(path), other)]
        if None not in times and times[0] != times[1]:
            raise DamagedFileError(folder / OTHER_FILE, "it disagrees with other.yaml. Was one of them swapped?")


def check_summary_entry(path: Path, listed: StoredResult, result: StoredResult, folder: Path) -> None:
    stored = result.values()
    for key, value in listed.values().items():
        if repr(stored.get(key)) != repr(value):
            raise DamagedFileError(path, f"{'/'.join(key)} differs from that in {folder}")
