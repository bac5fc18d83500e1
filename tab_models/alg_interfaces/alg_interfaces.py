"""The contract between the benchmark and a model."""

import random
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol, final

import numpy as np

from tab_models.data.data import DictDataset, TensorInfo
from tab_models.data.preprocessing import DerivedFeatures
from tab_models.data.schema import PROBABILITIES, weakest
from tab_models.data.splits import Fold, Split
from tab_models.ensembling import Scores, score_folds
from tab_models.errors import PredictionError
from tab_models.metrics import defined_val_metric
from tab_models.metrics.classification import TINY
from tab_models.metrics.weighting import counted, of_rows

_SHARE_FOR_FITS = 0.9  # the rest is for scoring and storing


class Deadline:
    """Each fit gets an equal share of what is left when it begins."""

    def __init__(self, seconds: float, n_fits: int) -> None:
        self._end = self._own_end = time.monotonic() + _SHARE_FOR_FITS * seconds
        self._n_fits, self.was_reached = n_fits, False

    def begin_fit(self) -> None:
        now = time.monotonic()
        self._own_end, self._n_fits = now + (self._end - now) / self._n_fits, self._n_fits - 1

    def is_within(self, seconds: float) -> bool:
        is_near = time.monotonic() + seconds > self._own_end
        self.was_reached |= is_near
        return is_near


FitParams = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class FitContext:
    """What one fit should use, besides its rows."""

    val_metric: str
    seed: int = 0
    threads: int = 1
    device: str = "cpu"  # or "cuda", which is then the one GPU that this process sees
    gpu_share: float = 1.0  # of that GPU's memory; other jobs may have the rest
    fit_params: FitParams | None = None  # on a refit: what `merge_fit_params` made of the folds
    deadline: Deadline | None = None

    def is_out_of_time(self, seconds_needed: float = 0) -> bool:
        """Tell whether to stop now, to have so long left for predicting. A yes marks the result as cut short."""
        return self.deadline is not None and self.deadline.is_within(seconds_needed)

    @property
    def scratch(self) -> Path:
        """This fit's folder for a checkpoint. It survives a kill, and goes once the job's result is stored."""
        return scratch_folder()


class Fitted(Protocol):
    """A trained model. It may also have `fit_params`, a dictionary of plain values that is stored with the result.

    One that resumed from a checkpoint may have `earlier_seconds`, which are added to its fit time.
    A classifier whose logits stand for no probabilities has `classifier_output`: "margins" or "labels".
    """

    def predict(self, x: DictDataset, /) -> np.ndarray:
        """Return (rows, classes) logits, or (rows, 1) values."""


@dataclass(frozen=True)
class Evaluation:
    """The folds of one split, or its refits."""

    metrics: Scores
    y_preds: np.ndarray  # (models, all rows, outputs)
    fit_params: FitParams
    fit_time_s: float
    eval_time_s: float
    output: str  # the weakest that any of its models gave
    refusal: str | None = None  # the error of an estimator that could not take the table, and so got numbers


class AlgInterface:
    """A model with its parameters. Subclass it as a frozen dataclass and write `fit`, which must not change self."""

    version: ClassVar[int] = 1  # raise it when the same parameters start to give other results
    uses_validation: ClassVar[bool] = True  # if not, results stay valid under another validation metric
    libraries: ClassVar[tuple[str, ...]] = ()  # imported before the clock starts; their versions are stored
    takes_table: ClassVar[bool] = False  # it reads `to_df()` alone, so no features are derived from timestamps or text

    def fit(self, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
        """Train on one fold. `val` is None on a refit. Every class, numbered from 0, occurs in `train`."""
        raise NotImplementedError(f"{type(self).__name__} must define fit(train, val, ctx)")

    def accepts(self, task_type: str) -> bool:
        """Tell whether the model can do this type of task. Other tasks are left out, with a warning."""
        return True

    def takes_weights(self, task_type: str) -> bool:
        """Tell whether `fit` uses `train.weights`. If not, a run on a task with weights warns."""
        return False

    def check(self, task_types: Collection[str]) -> None:
        """Raise `InputError` for parameters that cannot work. Called once, before any job starts."""

    def merge_fit_params(self, per_fold: Sequence[FitParams | None]) -> FitParams:
        """Combine the `fit_params` of the folds into what is stored, and what a refit gets."""
        return {"sub_fit_params": list(per_fold)}

    @final
    def eval(
        self, ds: DictDataset, split: Split, metrics: Sequence[str], ctx: FitContext, scratch: Path | None = None
    ) -> dict[str, Evaluation]:
        """Fit and score one split, giving `cv` and perhaps `refit`. No other method of a model holds test labels."""
        ctx = with_defined_val_metric(ctx, ds, split.folds)
        if self.takes_table and ds.table:
            ds.table.load()
        results = {"cv": _evaluate(self, ds, split.folds, split.test, metrics, ctx, scratch and scratch / "cv")}
        if split.refits:
            ctx = replace(ctx, fit_params=results["cv"].fit_params)
            results["refit"] = _evaluate(
                self, ds, split.refits, split.test, metrics, ctx, scratch and scratch / "refit"
            )
        return results


def fit_model(model: AlgInterface, train: DictDataset, val: DictDataset | None, ctx: FitContext) -> Fitted:
    """Fit on the given features, and on those that timestamps and free text give."""
    val = val if val else None  # absent classes may have left no row
    if model.takes_table or not DerivedFeatures.apply_to(train):
        return model.fit(train, val, ctx)
    derive = DerivedFeatures(train, ctx.seed)
    return _FittedOnDerived(model.fit(derive(train), val and derive(val), ctx), derive)


class _FittedOnDerived:
    def __init__(self, fitted: Fitted, derive: DerivedFeatures) -> None:
        self._fitted, self._derive = fitted, derive
        for name in ("fit_params", "earlier_seconds", "classifier_output"):
            if hasattr(fitted, name):
                setattr(self, name, getattr(fitted, name))

    def predict(self, x: DictDataset) -> np.ndarray:
        return self._fitted.predict(self._derive(x))


def with_defined_val_metric(ctx: FitContext, ds: DictDataset, folds: Sequence[Fold]) -> FitContext:
    """All folds get one metric, since their curves are averaged. A model sees only the classes that it trains on."""

    def labels_of(rows: np.ndarray) -> np.ndarray:
        return counted(ds.y[rows], of_rows(ds.weights, rows))

    labels = (np.intersect1d(labels_of(fold.train), labels_of(fold.val)) for fold in folds if fold.val is not None)
    return replace(ctx, val_metric=defined_val_metric(ctx.val_metric, labels))


def _evaluate(
    model: AlgInterface,
    ds: DictDataset,
    folds: Sequence[Fold],
    test: np.ndarray,
    metrics: Sequence[str],
    ctx: FitContext,
    scratch: Path | None,
) -> Evaluation:
    start, fit_time_s, earlier_s, fit_params = time.perf_counter(), 0.0, 0.0, []
    predictions = np.empty((len(folds), len(ds), ds.get_n_classes() or 1), dtype=np.float32)
    outputs, refusal = [], None
    for j, fold in enumerate(folds):
        if ctx.deadline:
            ctx.deadline.begin_fit()
        with global_seed(fold.seed), scratch_in(scratch and scratch / str(j)):
            predictions[j], fitted, seconds = _fit_and_predict(model, ds, fold, replace(ctx, seed=fold.seed))
        fit_params.append(getattr(fitted, "fit_params", None))
        outputs.append(getattr(fitted, "classifier_output", PROBABILITIES))
        refusal = refusal or getattr(fitted, "refusal", None)
        fit_time_s, earlier_s = fit_time_s + seconds, earlier_s + getattr(fitted, "earlier_seconds", 0)
        del fitted
    output = weakest(outputs)
    scores = score_folds(predictions, ds, folds, test, metrics, output)
    eval_time_s = time.perf_counter() - start - fit_time_s
    merged = model.merge_fit_params(fit_params)
    return Evaluation(scores, predictions, merged, fit_time_s + earlier_s, eval_time_s, output, refusal)


def _fit_and_predict(
    model: AlgInterface, ds: DictDataset, fold: Fold, ctx: FitContext
) -> tuple[np.ndarray, Fitted | None, float]:
    """Return the predictions for all rows, the fitted model, and the fit's time."""
    classes = PresentClasses(ds, fold.train)
    if classes.n_outputs == 1 and ds.get_n_classes():  # one class leaves nothing to learn, and most libraries refuse
        return classes.widen(np.zeros((len(ds), 1))), None, 0.0
    train = classes.narrow(ds.take(fold.train))
    val = None if fold.val is None else classes.narrow(ds.take(fold.val))
    start = time.perf_counter()
    fitted = fit_model(model, train, val, ctx)
    seconds = time.perf_counter() - start
    del train, val
    predictions = checked_predictions(fitted.predict(classes.narrow(ds.without_labels())), len(ds), classes.n_outputs)
    return classes.widen(predictions), fitted, seconds


def checked_predictions(predictions: Any, n_rows: int, n_outputs: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = np.asarray(predictions, dtype=np.float32)
    if values.ndim == 1:
        values = values[:, None]
    if values.shape != (n_rows, n_outputs):
        raise PredictionError(f"the predictions have shape {np.shape(predictions)}, not {(n_rows, n_outputs)}")
    if n_outputs > 1:  # a logit of minus infinity is a probability of 0
        values = np.where(np.isneginf(values), values.max(axis=1, keepdims=True) + np.float32(np.log(TINY)), values)
    n_bad = np.count_nonzero(~np.isfinite(values).all(axis=1))
    if n_bad:
        raise PredictionError(f"the model predicted NaN or infinity for {n_bad} of {n_rows} rows")
    return values


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Seed the global generators, so that a model that uses them does not depend on the jobs before it."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    torch = sys.modules.get("torch")
    try:
        with torch.random.fork_rng(devices=[]) if torch else nullcontext():
            if torch:
                torch.manual_seed(seed)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class PresentClasses:
    """Renumbers the classes that occur in `train_rows` from 0, and maps predictions back. Regression passes through."""

    def __init__(self, ds: DictDataset, train_rows: np.ndarray) -> None:
        self._n_train = len(train_rows)
        self._seen = np.ones(1, dtype=bool)
        if ds.get_n_classes():
            self._seen = np.bincount(ds.y[train_rows, 0], minlength=ds.get_n_classes()) > 0
        self.n_outputs = int(self._seen.sum())

    def narrow(self, ds: DictDataset) -> DictDataset:
        """Return `ds` with the new class numbers, and without the labelled rows of absent classes."""
        if self._seen.all():
            return ds
        if "y" in ds.tensors:
            ds = ds.take(np.flatnonzero(self._seen[ds.y[:, 0]]))
            ds.tensors["y"] = (np.cumsum(self._seen) - 1).astype(np.int32)[ds.y]
        names = ds.names and replace(ds.names, labels=[ds.names.labels[c] for c in np.flatnonzero(self._seen)])
        return ds.changed(tensor_infos={**ds.tensor_infos, "y": TensorInfo(cat_sizes=[self.n_outputs])}, names=names)

    def widen(self, logits: np.ndarray) -> np.ndarray:
        """Add a column for each absent class, with the probability 1 / (training rows + classes)."""
        if self._seen.all():
            return logits
        share = 1 / (self._n_train + len(self._seen))
        n_absent = len(self._seen) - self.n_outputs
        absent = np.logaddexp.reduce(logits, axis=1, keepdims=True) + np.log(share / (1 - n_absent * share))
        widened = np.repeat(absent, len(self._seen), axis=1)
        widened[:, self._seen] = logits
        return widened


_current: list[Path | None] = [None]


def scratch_path() -> Path | None:
    """Like `scratch_folder`, without making it. Outside a job there is none."""
    return _current[-1]


def scratch_folder() -> Path:
    """Return this fit's folder. It survives a kill, a crash or a limit, and goes once the job's result is stored."""
    if (folder := _current[-1]) is None:
        raise RuntimeError("only a fit that tab_bench runs has a scratch folder")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def scratch_in(folder: Path | None) -> Iterator[None]:
    _current.append(folder)
    try:
        yield
    finally:
        _current.pop()


N_PREDICTIONS = 20


def time_model(model: AlgInterface, ds: DictDataset, split: Split, ctx: FitContext) -> tuple[float, float]:
    """Return the seconds of one fit on the first fold, and the mean of 20 predictions of the test rows."""
    fold = split.folds[0]
    ctx = with_defined_val_metric(ctx, ds, [fold])
    classes = PresentClasses(ds, fold.train)
    train, val = classes.narrow(ds.take(fold.train)), None if fold.val is None else classes.narrow(ds.take(fold.val))
    test = classes.narrow(ds.take(split.test).without_labels())
    if model.takes_table and ds.table:
        ds.table.load()
    with global_seed(fold.seed):
        start = time.perf_counter()
        fitted = fit_model(model, train, val, replace(ctx, seed=fold.seed))
        middle = time.perf_counter()
        for _ in range(N_PREDICTIONS):
            fitted.predict(test)
        return middle - start, (time.perf_counter() - middle) / N_PREDICTIONS
