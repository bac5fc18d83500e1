"""The one reader of errors from stored results: which metric they are ranked by, and which of their values count."""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tab_bench.data.metric_choice import ONE_MINUS_R2, RANKING_METRICS, MetricOption, builtin_fits, metrics_by_kind
from tab_bench.errors import InputError, some, unknown
from tab_bench.scores.scores import ABSENT, RESULT
from tab_bench.scores.selection import PARTS, Selection
from tab_bench.store.columns import Columns
from tab_bench.store.results import Layout, Shape, StoredResult
from tab_models.metrics import NEED_TWO_CLASSES, metric_names, task_type_of

# A model must not lose for lack of probabilities alone. So all are ranked by what the plainest one gives.
_WITHOUT_PROBABILITIES = {
    "labels": {"binary": "1-balanced_accuracy", "multiclass": "1-balanced_accuracy"},
    "margins": {"multiclass": "1-auc_ovr"},
}
_LAST_RESORT = {"binary": "class_error", "multiclass": "class_error"}  # a script may have stored nothing else
_MODELS = {"bag": ("cv", None), "single": ("cv", 1), "refit": ("refit", None)}

ShapesByAlg = Mapping[str, Collection[Shape]]


class Errors(NamedTuple):
    """Floats for one result, or arrays for many. NaN where a value is not stored, or undefined."""

    error: Any
    val: Any
    accuracy: Any


class Variant(NamedTuple):
    """Which of an algorithm's models make one row of a ranking: a single one, the bag, or the refitted ones."""

    name: str
    mode: str  # cv or refit
    n_models: int | None  # None for the mean prediction of all the mode's models
    part: str

    def read(self, columns: Columns, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """Return an array of the type `RESULT` for these results, and which of them hold the metric."""
        assert columns.values is not None
        results = np.full(len(columns.rows), np.array(ABSENT, RESULT))
        holds_metric = np.zeros(len(results), bool)
        for layout, positions in columns.by_layout():
            rows = columns.rows[positions]
            errors = self._errors(layout, columns.values, rows["start"], metric)
            if errors is None:
                continue
            holds_metric[positions] = True
            for name, values in errors._asdict().items():
                results[name][positions] = values
            results["seconds"][positions] = self._seconds(layout, rows["fit_seconds"], rows["refit_seconds"])
        results["failed"] = holds_metric & np.isnan(results["error"])
        return results, holds_metric

    def errors(self, result: StoredResult, metric: str) -> Errors | None:
        """Like `read`, for one result. Return None if it does not hold the metric."""
        errors = self._errors(result.layout, np.frombuffer(result.packed_values), np.zeros(1, int), metric)
        return errors and Errors._make(values.item() for values in errors)

    def seconds(self, result: StoredResult) -> float:
        fit, refit = np.array([result.fit_seconds, result.refit_seconds], float)
        return float(self._seconds(result.layout, fit, refit))

    def lack(self, metric: str) -> str:
        """Say what a result lacks that does not hold the metric, in words that follow "3 results"."""
        part = "" if self.part == "test" else f"{PARTS[self.part].lower()} "
        return f"without {part}{metric} of a refit" if self.mode == "refit" else f"without {part}{metric}"

    def _errors(self, layout: Layout, values: np.ndarray, starts: np.ndarray, metric: str) -> Errors | None:
        """The values of each result begin at one of `starts`."""
        power = 1
        if metric == ONE_MINUS_R2 and all(key.metric != metric for key in layout):
            metric, power = "nrmse", 2

        def positions(part: str, name: str) -> list[int]:
            return _positions(layout, self.mode, self.n_models, part, name)

        def mean(places: list[int], power: int = 1) -> np.ndarray:
            if not places:
                return np.full(len(starts), math.nan)
            with np.errstate(all="ignore"):  # errors may be infinite
                total = sum((values[starts + place] ** power for place in places), np.zeros(len(starts)))
                return total / len(places)

        of_error = positions(self.part, metric)
        if not of_error:
            return None
        error = mean(of_error, power)
        # Other tools store a perfect value for rows of one class. Their AUC gives that away.
        of_auc = positions(self.part, "1-auc_ovr")
        if of_auc and metric in NEED_TWO_CLASSES:
            error[np.isnan(mean(of_auc))] = math.nan
        return Errors(error, mean(positions("val", metric), power), 1 - mean(positions(self.part, "class_error")))

    def _seconds(self, layout: Layout, fit: np.ndarray, refit: np.ndarray) -> np.ndarray:
        """A single model is charged its share. A refit is charged the folds too, whose settings it takes over."""
        share = 1 / (_n_models(layout, self.mode) or 1) if self.n_models == 1 else 1
        return share * refit + fit if self.mode == "refit" else share * fit


def variants_of(alg: str, shapes: Iterable[Shape], selection: Selection) -> list[Variant]:
    """`--models all` gives a row for each, under pytabkit's names."""
    if selection.models != "all":
        return [Variant(alg, *_MODELS[selection.models], selection.part)]
    n_refit = max((_n_models(shape.layout, "refit") for shape in shapes), default=0)
    variants = [Variant(f"{alg} [bag-{n}]", "cv", n, selection.part) for n in sorted({1, selection.n_folds})]
    if n_refit:
        variants += [Variant(f"{alg} [ens-{n}]", "refit", n, selection.part) for n in sorted({1, n_refit})]
    return variants


def choose_metrics(option: MetricOption, shapes: Mapping[str, ShapesByAlg]) -> tuple[dict[str, str], list[str]]:
    """Return a metric for each type of table, and a note where the usual one had to give way. `shapes` are by type."""
    held = {kind: _held(shape for of_alg in by_alg.values() for shape in of_alg) for kind, by_alg in shapes.items()}
    anywhere = set().union(*held.values())

    def fits(metric: str, kind: str) -> bool:
        if metric == ONE_MINUS_R2:
            return kind == "regression"
        if task_type_of(metric):
            return builtin_fits(metric, kind)
        if metric not in anywhere:
            raise unknown("metric", metric, sorted({*anywhere, *metric_names(), ONE_MINUS_R2}))
        return metric in held.get(kind, {metric})

    chosen, notes = metrics_by_kind(option, dict.fromkeys(RANKING_METRICS, ""), fits), []
    for kind in chosen:
        if not chosen[kind]:
            chosen[kind], note = default_metric(kind, shapes.get(kind, {}))
            if note:
                notes.append(note)
        if held.get(kind) and chosen[kind] not in held[kind]:
            raise InputError(
                f"no result on a {kind} task holds {chosen[kind]}. They have: {', '.join(sorted(held[kind]))}. "
                "Add it with `tab-bench rescore`."
            )
    return chosen, notes


def default_metric(kind: str, shapes: ShapesByAlg) -> tuple[str, str | None]:
    """Return the metric for results on one type of table, and why if it is not the usual one."""
    metric, reason = RANKING_METRICS[kind], None
    for output, metrics in _WITHOUT_PROBABILITIES.items():
        plain = [alg for alg, of_alg in shapes.items() if _gives(output, of_alg)]
        if plain and kind in metrics:
            metric, reason = metrics[kind], f"there are no probabilities from {some(plain)}"
            break
    lacking = [alg for alg, of_alg in shapes.items() if any(metric not in _held([shape]) for shape in of_alg)]
    if lacking and kind in _LAST_RESORT:
        metric, reason = _LAST_RESORT[kind], f"results of {some(lacking)} lack {metric}"
    return metric, reason and f"The {kind} tasks are ranked by {metric}, since {reason}."


def _gives(output: str, shapes: Iterable[Shape]) -> bool:
    return any(shape.origin and shape.origin.output == output for shape in shapes)


def _held(shapes: Iterable[Shape]) -> set[str]:
    names = {key.metric for layout in {shape.layout for shape in shapes} for key in layout}
    return names | {ONE_MINUS_R2} if "nrmse" in names else names


@lru_cache(maxsize=1024)
def _positions(layout: Layout, mode: str, n_models: int | None, part: str, metric: str) -> list[int]:
    """Return the places of the values whose mean is the error. Only single models have other than test errors."""
    n_stored = _n_models(layout, mode)
    if not n_stored:
        return []
    prefixes = {
        "test": (mode, "test", str(n_models or n_stored), "0"),
        "train": (mode, "train", "1"),
        "val": ("cv", "val", "1"),  # refits have no validation rows
    }
    prefix = prefixes[part]
    return [place for place, key in enumerate(layout) if key.metric == metric and key[: len(prefix)] == prefix]


def _n_models(layout: Layout, mode: str) -> int:
    return max((int(key.n_models) for key in layout if key.mode == mode and key.n_models.isdecimal()), default=0)
