"""A scikit-learn scorer or a user's function as a metric: calling it, and turning its value into an error."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from tab_models.data.data import DictDataset
from tab_models.data.schema import KINDS, MARGINS, PROBABILITIES, kind_of
from tab_models.errors import InputError
from tab_models.metrics import weighting
from tab_models.metrics.classification import METRICS, softmax
from tab_models.metrics.weighting import Weights

if TYPE_CHECKING:
    import pandas as pd

# The first three are methods of a scikit-learn estimator. With "either", a model's margins stand in for probabilities.
Response = Literal["predict", "predict_proba", "decision_function", "either", "plain"]

_MOST_TRIAL_ROWS = 5000
_DOUBT = 1e-3  # keeps trial predictions off the edges, such as the logarithm of 0
_NEARLY_ONE = 0.01
_SAME_VALUE = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class Scorer:
    """A function of true and predicted values, and how to call it."""

    name: str
    function: Callable[..., Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    response: Response = "plain"  # class numbers with all probabilities, or targets with values
    higher_is_better: bool | None = None  # None leaves it to a trial
    is_error_in_doubt: bool = False  # where the trial cannot tell
    kinds: tuple[str, ...] = KINDS
    uses_positive: bool = False
    is_standard: bool = False  # one of scikit-learn's names. `name` is then that of its error.
    code: str = ""  # a digest of the function, which a run or a ranking adds

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return parameters_of(self.function)

    @property
    def takes_rows(self) -> bool:
        return "rows" in self.parameters and "rows" not in self.options

    @property
    def needs_pos_label(self) -> bool:
        return "pos_label" in self.parameters and self.parameters["pos_label"].default is inspect.Parameter.empty

    def is_fair_to(self, output: str) -> bool:
        """Tell whether a classifier with this kind of output gives all that the function asks for."""
        takes_margins = self.response in ("either", "decision_function")
        return output == PROBABILITIES or self.response == "predict" or (output == MARGINS and takes_margins)


class Trial(NamedTuple):
    """What a function gave on a task for good and bad predictions, and so how its value becomes an error."""

    values: tuple[float, ...]
    sign: int = 1
    offset: int = 0


class Measure(str):
    """The name of a metric that is not built in. It carries its function, so no name is ever looked up in a module.

    `on` tries it on a task, and returns the name of the error, such as `1-f1_score` or `neg_profit`. `at` points that
    to the rows that are scored next. Text that is made from a `Measure` is only a label.
    """

    scorer: Scorer
    trial: Trial | None
    ds: DictDataset | None
    rows: np.ndarray | None  # of `ds`; None is all

    def __new__(cls, scorer: Scorer, trial: Trial | None = None) -> Measure:
        is_turned = trial and trial.sign < 0 and not scorer.is_standard
        prefix = ("1-" if trial and trial.offset else "neg_") if is_turned else ""
        measure = super().__new__(cls, prefix + scorer.name)
        measure.scorer, measure.trial, measure.ds, measure.rows = scorer, trial, None, None
        return measure

    def __reduce__(self) -> tuple[Any, ...]:
        return Measure, (self.scorer, self.trial)  # without any rows

    def on(self, ds: DictDataset) -> Measure | None:
        """Return the metric for this task, or None if it does not fit."""
        if self.ds is ds:
            return self
        if kind_of(ds.get_n_classes()) not in self.scorer.kinds:
            return None
        values = _Call(self.scorer, ds, _trial_rows(ds)).trial_values()
        return Measure(self.scorer, _judged(self.scorer, values)).at(ds) if values else None

    def at(self, ds: DictDataset | None, rows: np.ndarray | None = None) -> Measure:
        measure = Measure(self.scorer, self.trial)
        measure.ds, measure.rows = ds, rows
        return measure

    def error(self, predictions: np.ndarray, y: np.ndarray, weights: Weights, output: str) -> float:
        """Return NaN where the rows themselves leave the metric undefined, as when they have one class."""
        assert self.ds is not None and self.trial is not None, f"{self} is not tied to a task"
        if np.isnan(predictions).any() or (weights is not None and not weights.any()):
            return math.nan
        try:
            value = self._call.value(predictions, y, weights, output)
        except InputError:
            if self._call.is_defined_on(y, weights):
                raise
            return math.nan
        return math.nan if value is None else self.trial.offset + self.trial.sign * value

    def is_defined(self) -> bool:
        """Tell whether predictions for its rows can have an error at all."""
        return self._call.is_defined_on(*self._call.truth)

    @cached_property
    def _call(self) -> _Call:
        assert self.ds is not None
        return _Call(self.scorer, self.ds, np.arange(len(self.ds)) if self.rows is None else self.rows)


def on_task(metrics: Iterable[str], ds: DictDataset) -> list[str]:
    """Return the metrics under the names of their errors, without the functions that skip this task."""
    tried = (metric.on(ds) if isinstance(metric, Measure) else metric for metric in metrics)
    return list(dict.fromkeys(metric for metric in tried if metric))


def at_rows(metric: str, ds: DictDataset, rows: np.ndarray | None = None) -> str:
    """Tell a function which rows of a task it scores next. A built-in metric needs only their targets."""
    if not isinstance(metric, Measure):
        return metric
    tried = metric if metric.trial else metric.on(ds)
    if tried is None:
        raise InputError(f"the metric {metric} does not fit this task.")
    return tried.at(ds, rows)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # some compiled functions do not tell
        return {}


@dataclass(eq=False)
class _Call:
    """Calls a function for some rows of a task."""

    scorer: Scorer
    ds: DictDataset
    rows: np.ndarray

    @property
    def truth(self) -> tuple[np.ndarray, Weights]:
        return self.ds.y[self.rows], weighting.of_rows(self.ds.weights, self.rows)

    def value(self, predictions: np.ndarray, y: np.ndarray, weights: Weights, output: str) -> float | None:
        """Return None if the function does. Rows of weight 0 are left out."""
        is_counted = np.ones(len(y), bool) if weights is None else weights > 0
        options = dict(self.scorer.options)
        if weights is not None:
            options["sample_weight"] = weights[is_counted]
        if self.scorer.takes_rows:
            if len(y) != len(self.rows):
                raise InputError(f"the metric {self.scorer.name} takes `rows`, so it scores only the validation rows.")
            options["rows"] = self._frame[is_counted].copy()
        predictions, y = predictions[is_counted].astype(np.float64), y[is_counted, 0]
        if self.ds.get_n_classes():
            y_true, y_pred, of_classes = self._classes_and_response(y, predictions, output)
            options = of_classes | options
        else:
            offset = self.ds.column_names.target_offset
            y_true, y_pred = y.astype(np.float64) + offset, predictions[:, 0] + offset
        if self.scorer.needs_pos_label:
            options.setdefault("pos_label", None)  # this task has none
        try:
            with warnings.catch_warnings(action="ignore"):  # such as for a precision without any predicted positive
                value = self.scorer.function(y_true, y_pred, **options)
        except Exception as error:
            raise self._failure(f"{type(error).__name__}: {error}") from error
        if value is None:
            return None
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise self._failure(f"it returned a {type(value).__name__}, and not one number")
        number = float(np.asarray(value).item())
        if math.isnan(number):
            raise self._failure("it returned NaN")
        return number

    def is_defined_on(self, y: np.ndarray, weights: Weights) -> bool:
        try:
            return self.value(self._sure_of(y), y, weights, PROBABILITIES) is not None
        except InputError:
            return False

    def trial_values(self) -> tuple[float, ...]:
        """Return the value for right predictions, then those for wrong ones; or nothing if the task is skipped."""
        y, weights = self.truth
        right = self.value(self._sure_of(y), y, weights, PROBABILITIES)
        if right is None:
            return ()
        shuffled, n_classes = np.random.default_rng(0).permutation(y), self.ds.get_n_classes()
        values = [right]
        for wrong in (shuffled, (y + 1) % n_classes if n_classes else shuffled + y.std()):
            try:
                value = self.value(self._sure_of(wrong), y, weights, PROBABILITIES)
            except InputError:
                continue
            values += [] if value is None else [value]
        return tuple(values)

    def _sure_of(self, y: np.ndarray) -> np.ndarray:
        """Return the predictions of a model that is all but sure of these targets."""
        n_classes = self.ds.get_n_classes()
        if n_classes:
            return np.log(np.where(y == np.arange(n_classes), 1, _DOUBT / n_classes))
        return y + _DOUBT * (y.mean() - y.astype(np.float64))

    def _classes_and_response(
        self, y: np.ndarray, logits: np.ndarray, output: str
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Return the true classes, the predictions, and the function's options that name classes."""
        scorer, labels, positive = self.scorer, self._labels, self.ds.positive_class
        options: dict[str, Any] = {}
        if scorer.uses_positive and positive is not None and "pos_label" in scorer.parameters:
            options["pos_label"] = labels[positive].item()
        if scorer.response == "plain":
            return y, softmax(logits), options
        if scorer.response == "predict":
            return labels[y], labels[logits.argmax(axis=1)], options

        wants_margins = scorer.response == "decision_function" or (scorer.response == "either" and output == MARGINS)
        order = np.argsort(labels)  # scikit-learn's order of the columns
        if "labels" in scorer.parameters and scorer.function.__module__.startswith("sklearn."):
            options["labels"] = labels[order]  # some may be absent from these rows
        if len(labels) > 2:
            return labels[y], (logits if wants_margins else softmax(logits))[:, order], options
        default = scorer.parameters["pos_label"].default if "pos_label" in scorer.parameters else None
        pos_label = (options | dict(scorer.options)).get("pos_label", default)
        column = labels.tolist().index(pos_label) if pos_label in labels.tolist() else order[-1]
        response = logits[:, column] - logits[:, 1 - column] if wants_margins else softmax(logits)[:, column]
        return labels[y], response, options

    @cached_property
    def _labels(self) -> np.ndarray:
        """What the function knows each class as."""
        scorer = self.scorer
        if scorer.is_standard and scorer.uses_positive and self.ds.positive_class == 0:
            return np.array([1, 0])  # some have no `pos_label`, and take 1 for positive
        if scorer.is_standard or scorer.response == "plain":
            return np.arange(self.ds.get_n_classes())
        return np.array(self.ds.column_names.labels)

    @cached_property
    def _frame(self) -> pd.DataFrame:
        return (self.ds.table.whole() if self.ds.table else self.ds.to_df()).iloc[self.rows]

    def _failure(self, cause: str) -> InputError:
        scorer, hints = self.scorer, []
        if self.ds.weights is not None and "sample_weight" not in scorer.parameters:
            hints.append("This task has row weights, so it must also take sample_weight.")
        elif scorer.takes_rows and cause.startswith(("KeyError", "AttributeError")):
            hints.append("`rows` lacks the columns that the import dropped.")
        elif scorer.response == "plain":
            hints.append(
                "It gets class numbers with probabilities of shape (rows, classes), or targets with values. "
                "For predicted labels, wrap it in scikit-learn's make_scorer. Return None to skip a task."
            )
        cause = " ".join(cause.split()).rstrip(".")
        return InputError(" ".join([f"the metric {scorer.name} failed ({cause}).", *hints]))


def _trial_rows(ds: DictDataset) -> np.ndarray:
    """Return a sample of the rows that count, with every class in it."""
    rows = weighting.counted(np.arange(len(ds)), ds.weights)
    sample = np.random.default_rng(0).permutation(rows)[:_MOST_TRIAL_ROWS]
    if not ds.get_n_classes():
        return np.sort(sample)
    _, first_of_class = np.unique(ds.y[rows, 0], return_index=True)
    return np.union1d(sample, rows[first_of_class])


def _judged(scorer: Scorer, values: tuple[float, ...]) -> Trial:
    """A score whose best is 1 is taken from 1. Any other changes its sign."""
    if scorer.is_standard:
        return Trial(values, -1 if scorer.higher_is_better else 1, int(scorer.name.startswith("1-")))
    if not _is_higher_better(scorer, values):
        return Trial(values)
    is_name_free = f"1-{scorer.name}" not in (*METRICS, "1-r2")
    return Trial(values, sign=-1, offset=int(abs(values[0] - 1) < _NEARLY_ONE and is_name_free))


def _is_higher_better(scorer: Scorer, values: tuple[float, ...]) -> bool:
    right, *wrong = values
    differing = [value for value in wrong if not math.isclose(value, right, rel_tol=_SAME_VALUE)]
    found = None
    if differing and min(differing) > right:
        found = False
    elif wrong and differing == wrong and max(wrong) < right:
        found = True
    declared = scorer.higher_is_better
    if declared is None and found is None and not scorer.is_error_in_doubt:
        raise InputError(
            f"right and wrong predictions do not show whether a higher {scorer.name} is better. "
            "Say so with scikit-learn's make_scorer(function, greater_is_better=...)."
        )
    if declared is not None and found not in (None, declared) and differing == wrong:
        raise InputError(
            f"the scorer {scorer.name} has greater_is_better={declared}, so it prefers wrong predictions to right "
            f"ones ({wrong[0]:.4g} to {right:.4g}). Make it with greater_is_better={found}."
        )
    return bool(found if declared is None else declared)
