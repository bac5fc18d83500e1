"""What one algorithm still has to do. Planning only reads; `apply` makes the first change to the store."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import ConfigDriftError, DamagedFileError, about, count, warn
from tab_bench.fileio.atomic import write_file
from tab_bench.fileio.packed import canonical, digest
from tab_bench.run.alg_folder import read_config, read_tags, write_tags
from tab_bench.run.algs import Algorithm
from tab_bench.run.config import Limits, RunConfig
from tab_bench.run.drift import find_drift
from tab_bench.run.failures import Failure, read_failures
from tab_bench.run.index import AlgResults, ResultIndex
from tab_bench.run.jobs import Job, Recipe
from tab_bench.run.keys import ResultKey, Series
from tab_bench.run.origin import algorithm_differences, differences
from tab_bench.run.set_aside import SetAside
from tab_bench.run.summaries import write_summaries


class AlgPlan:
    """Sorts the requested jobs of one name into those to run, those that are done, and those that failed before."""

    def __init__(self, index: ResultIndex, name: str, algorithm: Algorithm) -> None:
        self.name, self.algorithm = name, algorithm
        self.jobs: dict[ResultKey, Job] = {}
        self.skipped: set[ResultKey] = set()
        self.failed: dict[ResultKey, Failure] = {}
        self.tags: list[str] | None = None
        self.extra_files: dict[str, bytes] = {}
        self._index, self._paths = index, index.paths
        self._recipes: dict[Series, Recipe] = {}
        self._stale: set[ResultKey] = set()
        self._stored = index.scan(name)
        self._failures = read_failures(self._paths, name)
        self._foreign_config = _foreign_config(self._paths, name)

    def require_same(self, algorithm: Algorithm) -> None:
        if changes := algorithm_differences(canonical(self.algorithm.identity), canonical(algorithm.identity)):
            raise ConfigDriftError(f"{self.name} was already added with other parameters ({', '.join(changes)}).")

    def add(
        self,
        tasks: Sequence[tuple[TaskInfo, Mapping[str, Any]]],
        config: RunConfig,
        limits: Limits,
        *,
        rerun: bool,
        retry: bool,
    ) -> None:
        """Plan the splits of `config` on each (task, identity of its data)."""
        recipes = [self._recipe(info, data, config, limits) for info, data in tasks]
        drift = find_drift(recipes, self._stored, self._foreign_config)
        if drift.stale - self._stale and not rerun:
            raise drift.error(self.name)
        self._stale |= drift.stale
        for recipe in recipes:
            self._recipes[recipe.series] = recipe
            for split in recipe.setup.splits:
                self._add_job(recipe, ResultKey(recipe.series, split), rerun, retry)
        if drift.n_other_code and not rerun:
            warn(
                f"{self.name}: its source has changed, so {count(drift.n_other_code, 'finished result')} came from "
                "other code. They are kept; --rerun replaces them."
            )
        if drift.n_unverified and not rerun:
            warn(
                f"{self.name}: {count(drift.n_unverified, 'stored result')} from pytabkit count as done, but are "
                "unverified: they do not say which model and split fractions made them."
            )

    def apply(self) -> None:
        """Set stale results aside, and write `algs/<name>`."""
        paths, aside = self._paths, SetAside(self._paths)
        kept = [result for key, result in self._stored.items() if key not in self._stale and key not in self.jobs]
        keep_config = bool(self._foreign_config) and any(result.origin is None for result in kept)
        if self.jobs and (self._stale or (self._foreign_config and not keep_config)) and paths.alg(self.name).exists():
            aside.copy(paths.alg(self.name))
        # Summaries go first: one that outlived its results would be read in their place.
        for series in {key.series for key in self._stale}:
            aside.move(paths.summary_alg_task(series.task, self.name, series.n_cv))
        for key in self._stale:
            aside.move(key.folder(paths))
        if self._stale:
            warn(f"{self.name}: moved {count(len(self._stale), 'stale result')} to {aside.folder}.")
        with suppress(OSError):  # a cache is no reason to refuse a read-only store
            for path, content in (item for r in self._recipes.values() for item in r.setup.cache_files.items()):
                write_file(path, content)
        code = next(iter(self._recipes.values())).code
        for failure in self._failures.values():
            if failure.code != code:
                failure.path(paths).unlink(missing_ok=True)
        tags = self.tags if self.tags is not None else read_tags(paths, self.name) or ["default"]
        if self.jobs or not paths.alg(self.name).exists():
            self.algorithm.save(paths, self.name, tags, self.extra_files, keep_config)
        elif self.tags is not None:
            write_tags(paths, self.name, tags)

    def finish(self) -> None:
        """Write the summaries, and say if the results now come from several library versions."""
        stored = self._index.scan(self.name) if self.jobs else self._stored
        touched: Iterable[Series] = [*self._recipes, *(key.series for key in self._stale)]
        write_summaries(self._paths, self.name, stored, [(series.task, series.n_cv) for series in touched])
        if self.jobs and (changes := self._version_changes(stored)):
            warn(f"{self.name}: its results come from different versions ({', '.join(changes)}).")

    def _recipe(self, info: TaskInfo, data: Mapping[str, Any], config: RunConfig, limits: Limits) -> Recipe:
        kind, sources = self.algorithm.kind, self.algorithm.sources
        with about(self.name):
            setup = kind.setup(self._paths, info, config)
        series = Series(self.name, info.task_desc, setup.n_cv, setup.split_type)
        record = {
            "algorithm": self.algorithm.identity,
            "protocol": setup.protocol,
            "data": data,
            "source_hash": sources.own_hash,
            "own_sources": {name: digest(sources.files[name]) for name in sources.own_files},
        }
        added = self._recipes.get(series)
        if added and (changes := differences(canonical(added.record["protocol"]), canonical(record["protocol"]))):
            raise ConfigDriftError(f"{self.name} was already added with another protocol ({', '.join(changes)}).")
        libraries = frozenset([*kind.libraries, *sources.libraries])
        return Recipe(series, self._paths, info, kind, setup, config, limits, libraries, record)

    def _add_job(self, recipe: Recipe, key: ResultKey, rerun: bool, retry: bool) -> None:
        if key in self.jobs:
            return
        self.skipped.discard(key)
        self.failed.pop(key, None)
        is_done, failure = self._stored.is_done(key) and key not in self._stale, self._failures.get(key)
        if is_done and not rerun and not (failure and failure.was_rerun):
            self.skipped.add(key)
        elif failure and not (rerun or retry) and (failure.code, failure.setting) == (recipe.code, recipe.setting):
            self.failed[key] = failure
        else:
            self.jobs[key] = Job(recipe, key.split, replace=is_done or key in self._stored.unfinished)

    def _version_changes(self, stored: AlgResults) -> list[str]:
        old, new = (
            {result.origin.versions for key, result in stored.items() if result.origin and (key in self.jobs) == is_new}
            for is_new in (False, True)
        )
        changes = {line for before in old for after in new for line in differences(before, after)}
        return sorted(line for line in changes if "(not set)" not in line)


def _foreign_config(paths: Paths, alg: str) -> dict[str, Any]:
    try:
        config = read_config(paths, alg)
    except DamagedFileError:  # half-written; it is written anew
        return {}
    return {} if "tab_bench_fingerprint" in config else config
