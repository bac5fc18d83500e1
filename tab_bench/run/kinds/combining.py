"""Jobs that select among stored results, or average their predictions. They fit nothing."""

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np

from tab_bench.data.paths import Paths
from tab_bench.data.tasks import TaskDescription, TaskInfo
from tab_bench.errors import DamagedFileError
from tab_bench.run.config import RunConfig
from tab_bench.run.derived import Derived, Ensemble
from tab_bench.run.job_kind import JobKind, Setup
from tab_bench.run.jobs import BlockedError, Job
from tab_bench.run.kinds.tabular import split_setup, table_obstacle
from tab_bench.store.index import ResultIndex
from tab_bench.store.keys import ResultKey
from tab_bench.store.result_manager import ResultManager, read_other, read_predictions
from tab_bench.store.stored import StoredResult, inputs_digest, read_result
from tab_models.data.data import DictDataset
from tab_models.data.splits import Split
from tab_models.ensembling import as_averaged, as_predictions, greedy_weights
from tab_models.metrics import score
from tab_models.metrics.folds import score_folds


@dataclass(frozen=True)
class Combining(JobKind):
    rule: Derived
    members: tuple[str, ...] = ()
    declined: frozenset[TaskDescription] = frozenset()  # by every member

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def setup_key(self) -> Hashable:
        return True  # as a model that uses the validation rows

    @property
    def libraries(self) -> tuple[str, ...]:
        return ()

    def obstacle(self, paths: Paths, info: TaskInfo, config: RunConfig) -> str | None:
        return table_obstacle(info, config, lambda _: info.task_desc not in self.declined)

    def setup(self, paths: Paths, info: TaskInfo, config: RunConfig) -> Setup:
        return split_setup(paths, info, config, uses_validation=True)

    def inputs(self, key: ResultKey) -> list[ResultKey]:
        return [key._replace(series=key.series._replace(alg=member)) for member in self.members]

    def evaluate(self, job: Job, table: Callable[[], DictDataset]) -> tuple[dict[str, bytes], dict[str, Any]]:
        recipe, start, index = job.recipe, time.perf_counter(), ResultIndex(job.recipe.paths, use_cache=False)
        found = {key.series.alg: _usable_result(index, key) for key in self.inputs(job.key)}
        if not (present := {name: result for name, result in found.items() if result}):
            raise BlockedError(f"all of its {len(found)} members failed on this split")
        members = _Members(job, present, table)
        if isinstance(self.rule, Ensemble):
            result = members.averaged(self.members, self.rule.steps)
        else:
            result = members.selected(self.members)
        left_out = [name for name in found if name not in present]
        for mode, other in result.other_dict.items():
            other["fit_params"] |= {"left_out": left_out} if left_out else {}
            other |= {name: members.seconds(mode, name) for name in ("fit_time_s", "eval_time_s")}
        result.other_dict["cv"]["fit_time_s"] += time.perf_counter() - start
        if not recipe.config.save_y_pred:
            result.y_preds_cv = result.y_preds_refit = None
        limits = [limit for own in present.values() if own.origin and (limit := own.origin.time_limit)]
        record: dict[str, Any] = {
            "members": self.members,
            "inputs": inputs_digest(found.values()),
            "left_out": left_out,
        }
        record |= {"splitter": asdict(recipe.config.splitter_for(recipe.info)), "cut_at": min(limits, default=None)}
        return result.to_files(recipe.config.y_pred_format), record


def _usable_result(index: ResultIndex, key: ResultKey) -> StoredResult | None:
    with suppress(DamagedFileError):
        result = read_result(str(key.folder(index.paths)), key.series.n_cv)
        return None if index.stale_splits(key.series, {key.split: result}) else result
    return None


class _Members:
    """The results that one job is made from."""

    def __init__(self, job: Job, results: Mapping[str, StoredResult], table: Callable[[], DictDataset]) -> None:
        self._job, self._results, self._config, self._table = job, results, job.recipe.config, table
        self._metric = self._config.val_metric_for(job.recipe.info)
        self._modes = ["cv", "refit"] if self._config.n_refit else ["cv"]
        self._others = {name: read_other(self._folder(name)) for name in results}

    @cached_property
    def _rows(self) -> tuple[DictDataset, Split]:
        ds = self._table()
        return ds, self._config.splitter_for(self._job.recipe.info).split(ds, self._job.split)

    def seconds(self, mode: str, name: str) -> float:
        return sum(other.get(mode, {}).get(name) or 0 for other in self._others.values())

    def selected(self, order: Sequence[str]) -> ResultManager:
        errors = {name: self._val_error(name) for name in self._results}
        best = min(errors, key=lambda name: np.nan_to_num(errors[name], nan=np.inf, posinf=np.inf))
        source, result = ResultManager.load(self._folder(best)), ResultManager()
        for mode in self._modes:
            chosen = {"best_alg_idx": order.index(best), "best_alg_name": best}
            fit_params = {**chosen, "sub_fit_params": self._fit_params(best, mode)}
            values = {"metrics": source.metrics_dict[mode], "y_preds": getattr(source, f"y_preds_{mode}")}
            result.add_results(mode == "cv", {**values, "fit_params": fit_params})
        return result

    def averaged(self, order: Sequence[str], steps: int) -> ResultManager:
        ds, split = self._rows
        y_val = ds.y[np.concatenate([fold.val for fold in split.folds])]
        on_val = [as_averaged(np.concatenate(self._on_val(name)), ds.task_type) for name in self._results]
        weights = dict(
            zip(self._results, greedy_weights(on_val, y_val, self._metric, ds.task_type, steps), strict=True)
        )
        result, metrics = ResultManager(), self._config.metrics_for(self._job.recipe.info)
        for mode, folds in zip(self._modes, (split.folds, split.refits), strict=False):
            parts = (n * as_averaged(self._predictions(name, mode), ds.task_type) for name, n in weights.items() if n)
            y_preds = as_predictions(reduce(np.add, parts) / np.float32(sum(weights.values())), ds.task_type)
            fit_params = {
                "alg_weights": [weights.get(name, 0) for name in order],
                "sub_fit_params": [self._fit_params(name, mode) for name in order],
            }
            scores = score_folds(y_preds, ds, folds, split.test, metrics)
            result.add_results(mode == "cv", {"metrics": scores, "y_preds": y_preds, "fit_params": fit_params})
        return result

    def _on_val(self, name: str) -> list[np.ndarray]:
        ds, split = self._rows
        by_fold = [own[fold.val] for own, fold in zip(self._predictions(name, "cv"), split.folds, strict=True)]
        # pytabkit does not store its split fractions, and under others these rows could be training or test rows.
        metric = "cross_entropy" if ds.get_n_classes() else "rmse"
        stored = self._results[name].values().get(("cv", "val", "1", "0", metric))
        if self._results[name].origin is None and stored is not None:
            computed = score(by_fold[0], ds.y[split.folds[0].val], [metric], ds.task_type)[metric]
            if not math.isclose(stored, computed, rel_tol=1e-3, abs_tol=1e-5):
                raise ValueError(f"{name} was validated on other rows. Give the protocol that it was run with")
        return by_fold

    def _val_error(self, name: str) -> Any:
        values = self._results[name].values()
        errors = [values.get(("cv", "val", "1", str(j), self._metric)) for j in range(self._config.n_cv)]
        if None in errors:  # the member was not scored by this metric
            ds, split = self._rows
            pairs = zip(self._on_val(name), split.folds, strict=True)
            errors = [score(own, ds.y[fold.val], [self._metric], ds.task_type)[self._metric] for own, fold in pairs]
        return np.mean(np.array(errors))

    def _predictions(self, name: str, mode: str) -> np.ndarray:
        if (y_preds := read_predictions(self._folder(name), mode)) is None:
            raise ValueError(f"{name} keeps no predictions")
        return y_preds

    def _fit_params(self, name: str, mode: str) -> Any:
        return self._others.get(name, {}).get(mode, {}).get("fit_params")

    def _folder(self, name: str) -> Path:
        return ResultKey(self._job.recipe.series._replace(alg=name), self._job.split).folder(self._job.recipe.paths)
