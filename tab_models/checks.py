"""`check_alg`: the faults of a model that would spoil a benchmark, found on small generated tables."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import (
    AlgInterface,
    FitContext,
    Fitted,
    checked_predictions,
    domain_of,
    fit_model,
    global_seed,
)
from tab_models.applies import Size
from tab_models.data.data import DictDataset, TensorInfo
from tab_models.metrics import DEFAULT_VAL_METRICS
from tab_models.metrics.classification import softmax
from tab_models.registry import make_model

_KINDS = {"binary": 2, "multiclass": 3, "regression": 0}
_N_ROWS, _N_FEATURES = 220, 4
_ENDS_OF_PARTS = (120, 160)  # of the training and the validation rows, out of `_N_ROWS`
_LARGEST_TRIED = {"rows": 2000, "features": 500, "classes": 50}  # a higher limit would take too long
_UNSEEN = 4  # a category that no training row has


class AlgCheckError(AssertionError):
    """A model has failed `check_alg`.

    Attributes
    ----------
    faults : dict
        What went wrong in each failed check, under its name, such as "seed (binary)".
    """

    def __init__(self, faults: Mapping[str, str]) -> None:
        super().__init__("".join(f"\n- {check}: {fault}" for check, fault in faults.items()))
        self.faults = dict(faults)


def check_alg(model: Any, params: Mapping[str, Any] | None = None, *, input: str = "auto") -> list[str]:
    """Fit a model on small generated tables, and look for faults that would spoil a benchmark.

    The checks follow what the model declares. The tables stay within its `applies`, and it must work at those limits.

    Parameters
    ----------
    model : str, class or instance
        A built-in name, `module:Class`, an estimator or an `AlgInterface`.
    params : mapping, optional
        Its parameters.
    input : {"auto", "array", "dataframe"}
        What an estimator gets.

    Returns
    -------
    list of str
        The checks that it has passed, such as "seed (binary)".

    Raises
    ------
    AlgCheckError
        With every check that it has failed.
    """
    made = make_model(model, params or {}, input)
    passed, faults = [], {}
    trials, domain = {}, domain_of(made)
    for kind, n_classes in _KINDS.items():
        usual = Size(_N_ROWS, _N_FEATURES, n_classes)
        for applies in domain.limits[usual.task_type]:
            limits = {name.removeprefix("max_"): most for name, most in applies.items() if most}
            size = usual._replace(**{name: min(most, getattr(usual, name)) for name, most in limits.items()})
            if size.classes == n_classes:
                trials[kind] = _Trial(made.for_task(size.task_type), size, limits)
    task_types = sorted({trial.size.task_type for trial in trials.values()})
    made.check(task_types)
    made.fetch_weights(task_types)
    for kind, trial in trials.items():
        for name, check in _checks_for(trial).items():
            try:
                check(trial)
                passed.append(f"{name} ({kind})")
            except Exception as error:
                faults[f"{name} ({kind})"] = str(error) if isinstance(error, _FaultError) else repr(error)
                if name == "shape":  # the others need these predictions
                    break
    if faults:
        raise AlgCheckError(faults)
    return passed


class _FaultError(Exception):
    """A check has found its fault."""


class _Trial:
    """One type of task. Its classes differ in size, and first occur in another order than that of their numbers."""

    def __init__(self, model: AlgInterface, size: Size, limits: Mapping[str, int]) -> None:
        rng = np.random.default_rng(0)
        n, n_features, n_classes = size
        usual_shares = {0: [1 / 3] * 3, 2: [0.3, 0.7], 3: [0.25, 0.6, 0.15]}
        shares = usual_shares.get(n_classes) or [1 / n_classes] * n_classes
        groups = rng.choice(len(shares), n, p=shares)
        groups[: len(shares)] = np.arange(len(shares))[::-1]
        numbers = 4 * np.eye(3)[groups % 3] + rng.normal(size=(n, 3))
        y = groups if n_classes else 50 + numbers @ [3, -2, 1]
        codes = rng.integers(1, _UNSEEN, (n, int(n_features > 1)))
        numbers = np.c_[numbers, rng.normal(size=(n, n_features))][:, : n_features - codes.shape[1]]
        infos = {
            "x_cont": TensorInfo([numbers.shape[1]]),
            "x_cat": TensorInfo(cat_sizes=[_UNSEEN + 1] * codes.shape[1]),
            "y": TensorInfo(cat_sizes=[n_classes]),
        }
        ds = DictDataset({"x_cont": numbers, "x_cat": codes, "y": y}, infos)
        ends = [n * end // _N_ROWS for end in _ENDS_OF_PARTS]
        self.train, self.val, self.test = map(ds.take, np.split(np.arange(n), ends))
        self.model, self.size, self.limits, self.n_classes = model, size, limits, n_classes
        self.fitted: Fitted
        self.predictions: np.ndarray

    def fit(self, train: DictDataset, val: DictDataset | None, fit_params: Any = None) -> Fitted:
        ctx = FitContext(val_metric=DEFAULT_VAL_METRICS[train.task_type], seed=7, fit_params=fit_params)
        with global_seed(ctx.seed):
            return fit_model(self.model, _copy(train), val and _copy(val), ctx)

    def outputs(self, fitted: Fitted, x: DictDataset) -> np.ndarray:
        x = _copy(x).without_labels()
        x.x_cont.flags.writeable = x.x_cat.flags.writeable = False  # as a task's mapped files are
        return checked_predictions(fitted.predict(x), len(x), self.n_classes or 1)

    def predict(self, fitted: Fitted, x: DictDataset) -> np.ndarray:
        """Return probabilities, or values in units of the target's spread."""
        outputs = self.outputs(fitted, x)
        return softmax(outputs) if self.n_classes else outputs / self.train.y.std()


def _copy(ds: DictDataset) -> DictDataset:
    return ds.take(np.arange(len(ds)))


def _with_gaps(ds: DictDataset) -> DictDataset:
    ds = _copy(ds)
    ds.x_cont[::4, 0] = ds.x_cont[5:6] = np.nan
    ds.x_cat[::5] = 0
    return ds


def _shape(trial: _Trial) -> None:
    trial.fitted = trial.fit(trial.train, trial.val)
    trial.predictions = trial.predict(trial.fitted, trial.test)


def _logits(trial: _Trial) -> None:
    outputs = trial.outputs(trial.fitted, trial.test)
    if outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-3):
        raise _FaultError("it predicts probabilities. Return logits, such as their logarithms.")


def _order(trial: _Trial) -> None:
    y, predicted = trial.test.y[:, 0], trial.predictions
    if not trial.n_classes:
        if abs(predicted.mean() - y.mean() / trial.train.y.std()) > 2:
            raise _FaultError("its values are far from the targets. Is a scaling of y not undone?")
        return
    orders = list(itertools.permutations(range(trial.n_classes)))
    accuracies = [np.mean(predicted[:, order].argmax(axis=1) == y) for order in orders]
    if max(accuracies) > accuracies[0] + 0.2:
        raise _FaultError(f"its columns fit the classes better in the order {orders[int(np.argmax(accuracies))]}.")


def _seed(trial: _Trial) -> None:
    if not np.allclose(trial.predict(trial.fit(trial.train, trial.val), trial.test), trial.predictions, atol=1e-6):
        raise _FaultError("two fits with one seed differ. Take all randomness from ctx.seed or random_state.")


def _independence(trial: _Trial) -> None:
    among_others = _copy(trial.test)
    among_others.x_cont[10:] = 3 * among_others.x_cont[10:] + 5
    rows = np.arange(len(trial.test))
    backwards, alone = rows[:20][::-1], rows[:4][-1:]
    batches = [(among_others, rows[:10]), (trial.test.take(backwards), backwards), (trial.test.take(alone), alone)]
    for x, rows in batches:
        if not np.allclose(trial.predict(trial.fitted, x)[: len(rows)], trial.predictions[rows], atol=1e-3):
            raise _FaultError(
                "a row's prediction depends on the other rows, or on chance. Fit all scaling in fit(), and turn "
                "off dropout and batch statistics to predict."
            )


def _unseen_category(trial: _Trial) -> None:
    x = _copy(trial.test)
    x.x_cat[::2] = _UNSEEN
    trial.predict(trial.fitted, x)


def _gaps_in_test(trial: _Trial) -> None:
    trial.predict(trial.fitted, _with_gaps(trial.test))


def _gaps_in_training(trial: _Trial) -> None:
    train, val = _with_gaps(trial.train), _with_gaps(trial.val)
    train.x_cont[:, 2:3] = 1  # and a constant column
    trial.predict(trial.fit(train, val), _with_gaps(trial.test))


def _refit(trial: _Trial) -> None:
    fit_params = trial.model.merge_fit_params([getattr(trial.fitted, "fit_params", None)])
    trial.predict(trial.fit(trial.train, None, fit_params), trial.test)


def _weights(trial: _Trial) -> None:
    train, val = (ds.changed(weights=1.0 + np.arange(len(ds)) % 3) for ds in (trial.train, trial.val))
    trial.predict(trial.fit(train, val), trial.test)


def _at_limit(name: str, trial: _Trial) -> None:
    largest = _Trial(trial.model, trial.size._replace(**{name: trial.limits[name]}), trial.limits)
    largest.predict(largest.fit(largest.train, largest.val), largest.test)


def _checks_for(trial: _Trial) -> dict[str, Callable[[_Trial], None]]:
    """Return the checks that every model gets, and one for each thing that this one declares."""
    checks = {name: check for name, check in _CHECKS.items() if trial.n_classes or check is not _logits}
    if trial.model.takes_weights(trial.size.task_type):
        checks["row weights"] = _weights
    for name, most in trial.limits.items():
        is_for_other_kind = name == "classes" and trial.n_classes == 2
        if getattr(trial.size, name) < most <= _LARGEST_TRIED[name] and not is_for_other_kind:
            checks[f"{most} {name}"] = partial(_at_limit, name)
    return checks


_CHECKS: dict[str, Callable[[_Trial], None]] = {
    "shape": _shape,
    "logits": _logits,
    "class order or scale": _order,
    "seed": _seed,
    "independent rows": _independence,
    "unseen category": _unseen_category,
    "missing values in test rows": _gaps_in_test,
    "missing values in training rows": _gaps_in_training,
    "refit": _refit,
}
