"""From costs or a wanted precision to a threshold: chosen on validation rows, and reported on test rows."""

import math
import sys
from dataclasses import asdict, dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from tab_bench.data.tasks import TaskInfo
from tab_bench.errors import InputError
from tab_bench.options import Must, check_fields
from tab_bench.ranking import stats
from tab_bench.ranking.row_errors import RowError
from tab_bench.scores.predictions import HeldOut, Predicted
from tab_bench.scores.task_facts import blocks_of
from tab_models.data.data import DictDataset
from tab_models.data.schema import Level
from tab_models.metrics.classification import softmax
from tab_models.metrics.weighting import effective_share

Cost = Annotated[float, Must("a number above 0", gt=0, le=sys.float_info.max)]
_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True)
class DecisionRule:
    """What the threshold between two classes should achieve. A rule with nothing given is false, and sets none.

    Parameters
    ----------
    cost_fp, cost_fn : float, optional
        The costs of a false positive and of a false negative. If only one is given, the other is 1.
    precision : float, optional
        The least share of the positive predictions that must be right. Without costs, recall is then made largest.
    """

    cost_fp: Cost | None = None
    cost_fn: Cost | None = None
    precision: Annotated[float, Must("a number above 0 and up to 1, such as 0.9", gt=0, le=1)] | None = None

    def __post_init__(self) -> None:
        check_fields(self)

    def __bool__(self) -> bool:
        return self.has_costs or self.precision is not None

    @property
    def has_costs(self) -> bool:
        return self.cost_fp is not None or self.cost_fn is not None

    def costs_of(self, false_positives: np.ndarray, false_negatives: np.ndarray) -> np.ndarray:
        return (self.cost_fp or 1.0) * false_positives + (self.cost_fn or 1.0) * false_negatives

    def check(self, info: TaskInfo) -> None:
        """Refuse a task that has no threshold. Call this before any fit."""
        if self and info.kind != "binary":
            raise InputError(f"costs and a precision need two classes, but {info.task_desc} is a {info.kind} task.")


class Estimate(NamedTuple):
    """A value with its 95 % interval. What the rows cannot show is NaN."""

    value: float
    low: float
    high: float

    def to_dict(self) -> dict[str, float | None]:
        return {name: None if math.isnan(value) else value for name, value in self._asdict().items()}

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "undefined"
        return f"{self.value:.3g}" + ("" if math.isnan(self.low) else f" ({self.low:.3g} to {self.high:.3g})")


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A threshold, and how it did on test rows, which played no part in its choice."""

    rule: DecisionRule
    positive: Level
    threshold: float  # the least probability that gives the positive class
    n_test: int
    precision: Estimate
    recall: Estimate
    cost: Estimate | None  # for each row; None without costs

    def to_dict(self) -> dict[str, Any]:
        estimates = {"precision": self.precision, "recall": self.recall, "cost": self.cost}
        plain = {
            "rule": asdict(self.rule),
            "positive": self.positive,
            "threshold": self.threshold,
            "n_test": self.n_test,
        }
        return plain | {name: estimate and estimate.to_dict() for name, estimate in estimates.items()}

    def __str__(self) -> str:
        aims = ["the least cost"] if self.rule.has_costs else []
        aims += [f"a precision of {self.rule.precision:g}"] if self.rule.precision else []
        cost = f", cost for each row {self.cost}" if self.cost else ""
        return (
            f"It predicts {self.positive!r} from a probability of {self.threshold:.3g} on, "
            f"which gave {' at '.join(aims)} on validation rows.\n"
            f"On {self.n_test:,} test rows (95 % intervals): precision {self.precision}, recall {self.recall}{cost}."
        )


def decide(rule: DecisionRule, ds: DictDataset, held_out: HeldOut) -> Decision:
    """Choose the threshold on the validation predictions of a task with two classes, and judge it on the test rows."""
    positive = ds.positive_class
    assert positive is not None
    threshold = _best_threshold(rule, _Rows.of(ds, held_out.val, positive))
    test = _Rows.of(ds, held_out.test, positive)
    is_called = test.probabilities >= threshold
    costs = rule.costs_of(is_called & ~test.is_positive, ~is_called & test.is_positive)
    return Decision(
        rule=rule,
        positive=ds.column_names.labels[positive],
        threshold=threshold,
        n_test=len(is_called),
        precision=_share(test.is_positive, test, among=is_called),
        recall=_share(is_called, test, among=test.is_positive),
        cost=_mean_cost(costs, test) if rule.has_costs else None,
    )


class _Rows(NamedTuple):
    """The rows that count, which are those with a weight."""

    probabilities: np.ndarray  # of the positive class
    is_positive: np.ndarray
    weights: np.ndarray
    blocks: np.ndarray

    @classmethod
    def of(cls, ds: DictDataset, predicted: Predicted, positive: int) -> "_Rows":
        rows = predicted.rows
        weights = np.ones(len(rows)) if ds.weights is None else ds.weights[rows] / ds.weights.max()
        probabilities = softmax(predicted.values.astype(np.float64))[:, positive]
        parts = probabilities, ds.y[rows, 0] == positive, weights, blocks_of(ds, rows)
        return cls(*(part[weights > 0] for part in parts))


def _best_threshold(rule: DecisionRule, val: _Rows) -> float:
    if val.is_positive.all() or not val.is_positive.any():
        raise InputError("the validation rows have one class, so they cannot choose a threshold. Run more folds.")
    negated, places = np.unique(-val.probabilities, return_inverse=True)
    falling = -negated
    # Candidate i calls the rows with the i highest probabilities positive. It lies midway to the next one.
    thresholds = np.r_[np.nextafter(1, 2), (falling[:-1] + falling[1:]) / 2, 0]
    hits = np.r_[0, np.bincount(places, val.weights * val.is_positive).cumsum()]
    false_alarms = np.r_[0, np.bincount(places, val.weights * ~val.is_positive).cumsum()]
    misses = hits[-1] - hits
    losses = rule.costs_of(false_alarms, misses) if rule.has_costs else misses
    if rule.precision is not None:
        precisions = np.r_[0, hits[1:] / (hits + false_alarms)[1:]]
        is_precise = precisions >= rule.precision - _ROUNDING
        if not is_precise.any():
            raise InputError(
                f"no threshold reaches a precision of {rule.precision:g} on the validation rows. "
                f"The highest is {math.floor(1000 * precisions.max()) / 1000:g}. Ask for less, or use a better model."
            )
        losses = np.where(is_precise, losses, np.inf)
    return float(thresholds[losses.argmin()])


def _mean_with_luck(values: np.ndarray, weights: np.ndarray, blocks: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the weighted mean, and a deviation for each block. Their squares sum to the mean's variance."""
    mean = float(np.average(values, weights=weights))
    _, blocks = np.unique(blocks, return_inverse=True)
    sums = np.bincount(blocks, weights * (values - mean)) / weights.sum()
    return mean, sums * math.sqrt(len(sums) / max(len(sums) - 1, 1))


def _share(is_so: np.ndarray, test: _Rows, among: np.ndarray) -> Estimate:
    """Wilson's interval, for as many independent rows as the weights, groups and periods leave."""
    if not among.any():
        return Estimate(math.nan, math.nan, math.nan)
    weights = test.weights[among]
    share, deviations = _mean_with_luck(is_so[among], weights, test.blocks[among])
    n_rows = effective_share(weights) * len(weights)
    if deviations.any():
        n_rows = min(n_rows, share * (1 - share) / np.square(deviations).sum())
    spread = float(stats.t_quantile(np.array(max(len(np.unique(test.blocks)) - 1, 1)))) ** 2 / n_rows
    middle, reach = share + spread / 2, math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return Estimate(share, max((middle - reach) / (1 + spread), 0), min((middle + reach) / (1 + spread), 1))


def _mean_cost(costs: np.ndarray, test: _Rows) -> Estimate:
    if not len(costs):
        return Estimate(math.nan, math.nan, math.nan)
    mean, deviations = _mean_with_luck(costs, test.weights, test.blocks)
    return Estimate(mean, *RowError("cost", mean, deviations, max(len(deviations) - 1, 1)).interval())
