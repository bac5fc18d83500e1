"""Which of a result's stored values is its error: that of a single model, of the bag, or of the refitted models."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tab_bench.data.metric_choice import ONE_MINUS_R2, RANKING_METRICS, MetricOption, builtin_fits, metrics_by_kind
from tab_bench.errors import InputError, some, unknown
from tab_bench.scores.selection import PARTS, Selection
from tab_bench.store.results import Layout, Shape, StoredResult
from tab_models.metrics import NEED_TWO_CLASSES


class Errors(NamedTuple):
    """NaN where a value is not stored, or undefined."""

    error: float
    val: float
    accuracy: float


@dataclass
class Variant:
    """One row of a ranking. Without `n_models`, it is the mean prediction of all the mode's models."""

    name: str
    mode: str  # cv or refit
    n_models: int | None
    part: str

    def __post_init__(self) -> None:
        self._searched: tuple[Layout | None, str] = None, ""
        self._positions: dict[str, list[int]] = {}
        self._power = 1

    def errors(self, result: StoredResult, metric: str) -> Errors | None:
        """Return None if the result does not hold the metric."""
        if result.layout is not self._searched[0] or metric != self._searched[1]:  # results share a few layouts
            self._search(result.layout, metric)
        if not self._positions["error"]:
            return None
        error = self._mean(result, "error", self._power)
        # Other tools store a perfect value for rows of one class. Their AUC gives that away.
        if self._positions["auc"] and math.isnan(self._mean(result, "auc")):
            error = math.nan
        return Errors(error, self._mean(result, "val", self._power), 1 - self._mean(result, "class_error"))

    def seconds(self, by_mode: Mapping[str, float], result: StoredResult) -> float:
        """A single model is charged its share. A refit is charged the folds too, whose settings it takes over."""
        share = 1 / (_n_models(result.layout, self.mode) or 1) if self.n_models == 1 else 1
        return share * by_mode.get(self.mode, math.nan) + (by_mode.get("cv", math.nan) if self.mode == "refit" else 0)

    def lack(self, metric: str) -> str:
        part = "" if self.part == "test" else f"{PARTS[self.part].lower()} "
        return f"without {part}{metric}" + " of a refit" * (self.mode == "refit")

    def _mean(self, result: StoredResult, name: str, power: int = 1) -> float:
        positions = self._positions[name]
        return sum([result.value(i) ** power for i in positions]) / len(positions) if positions else math.nan

    def _search(self, layout: Layout, metric: str) -> None:
        self._searched, self._power = (layout, metric), 1
        if metric == ONE_MINUS_R2 and all(key[4] != metric for key in layout):
            metric, self._power = "nrmse", 2
        n_models = str(self.n_models or _n_models(layout, self.mode))
        # Only single models have training and validation errors, which are averaged. Refits have no validation rows.
        starts = {
            "test": (self.mode, "test", n_models, "0"),
            "train": (self.mode, "train", "1"),
            "val": ("cv", "val", "1") if _n_models(layout, self.mode) else (self.mode,),
        }

        def positions(part: str, name: str) -> list[int]:
            start = starts[part]
            return [i for i, key in enumerate(layout) if key[4] == name and key[: len(start)] == start]

        self._positions = {
            "error": positions(self.part, metric),
            "val": positions("val", metric),
            "class_error": positions(self.part, "class_error"),
            "auc": positions(self.part, "1-auc_ovr") if metric in NEED_TWO_CLASSES else [],
        }


def variants_of(alg: str, results: Iterable[StoredResult], selection: Selection) -> list[Variant]:
    """`all` gives a row for each, under pytabkit's names."""
    if selection.models != "all":
        mode, n_models = {"bag": ("cv", None), "single": ("cv", 1), "refit": ("refit", None)}[selection.models]
        return [Variant(alg, mode, n_models, selection.part)]
    layouts = {id(result.layout): result.layout for result in results}.values()
    sizes = {"cv": selection.n_folds, "refit": max((_n_models(layout, "refit") for layout in layouts), default=0)}
    return [
        Variant(f"{alg} [{word}-{n}]", mode, n, selection.part)
        for mode, word in (("cv", "bag"), ("refit", "ens"))
        for n in sorted({1, sizes[mode]})
        if sizes[mode]
    ]


def _n_models(layout: Layout, mode: str) -> int:
    return max((int(key[2]) for key in layout if key[0] == mode and key[2].isdecimal()), default=0)


# A model must not lose for lack of probabilities alone. So all are ranked by what the plainest one gives.
_WITHOUT_PROBABILITIES = {
    "labels": {"binary": "1-balanced_accuracy", "multiclass": "1-balanced_accuracy"},
    "margins": {"multiclass": "1-auc_ovr"},
}
_LAST_RESORT = {"binary": "class_error", "multiclass": "class_error"}  # a script may have stored nothing else

ShapesByAlg = Mapping[str, Collection[Shape]]


def choose_metrics(option: MetricOption, results: Mapping[str, ShapesByAlg]) -> tuple[dict[str, str], list[str]]:
    """Return a metric for each kind, and a note where the usual one had to give way. `results` are by kind."""
    from tab_models.metrics import metric_names, task_type_of

    held = {kind: _held(shape for shapes in by_alg.values() for shape in shapes) for kind, by_alg in results.items()}
    anywhere = set().union(*held.values())

    def fits(metric: str, kind: str) -> bool:
        if metric == ONE_MINUS_R2:
            return kind == "regression"
        if task_type_of(metric):
            return builtin_fits(metric, kind)
        if metric not in anywhere:
            raise unknown("metric", metric, sorted({*anywhere, *metric_names(), ONE_MINUS_R2}))
        return metric in held.get(kind, {metric})

    asked_for = metrics_by_kind(option, dict.fromkeys(RANKING_METRICS, ""), fits)
    chosen, notes = {}, []
    for kind, metric in asked_for.items():
        chosen[kind], note = (metric, None) if metric else default_metric(kind, results.get(kind, {}))
        if note:
            notes.append(note)
        if held.get(kind) and chosen[kind] not in held[kind]:
            raise InputError(
                f"no result on a {kind} task holds {chosen[kind]}. They have: {', '.join(sorted(held[kind]))}. "
                "Add it with `tab-bench rescore`."
            )
    return chosen, notes


def default_metric(kind: str, results: ShapesByAlg) -> tuple[str, str | None]:
    """Return the metric for these results on one kind of task, and why if it is not the usual one."""
    metric, reason = RANKING_METRICS[kind], None
    for output, metrics in _WITHOUT_PROBABILITIES.items():
        plain = [alg for alg, shapes in results.items() if _gives(output, shapes)]
        if plain and kind in metrics:
            metric, reason = metrics[kind], f"there are no probabilities from {some(plain)}"
            break
    lacking = [alg for alg, shapes in results.items() if any(metric not in _held([shape]) for shape in shapes)]
    if lacking and kind in _LAST_RESORT:
        metric, reason = _LAST_RESORT[kind], f"results of {some(lacking)} lack {metric}"
    return metric, reason and f"The {kind} tasks are ranked by {metric}, since {reason}."


def _gives(output: str, shapes: Iterable[Shape]) -> bool:
    return any(origin is not None and origin.output == output for _, origin, _ in shapes)


def _held(shapes: Iterable[Shape]) -> set[str]:
    layouts = {id(layout): layout for layout, _, _ in shapes}  # results share a few
    names = {key[4] for layout in layouts.values() for key in layout}
    return names | {ONE_MINUS_R2} if "nrmse" in names else names
