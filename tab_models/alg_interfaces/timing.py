"""How long a model takes to fit and to predict."""

import time
from dataclasses import replace

from tab_models.alg_interfaces.absent_classes import PresentClasses
from tab_models.alg_interfaces.alg_interfaces import (
    AlgInterface,
    FitContext,
    fit_model,
    global_seed,
    with_defined_val_metric,
)
from tab_models.data.data import DictDataset
from tab_models.data.splits import Split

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
