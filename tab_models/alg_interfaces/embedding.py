"""Any object with `fit_transform`, or `fit` and `transform`, as an embedding of a table's rows."""

from typing import Any, Final

import numpy as np

from tab_models.alg_interfaces.alg_interfaces import global_seed
from tab_models.alg_interfaces.estimator_inputs import wants_frame
from tab_models.alg_interfaces.estimator_interface import check_values
from tab_models.alg_interfaces.estimator_parts import estimator_type, parts, steps, tags, unfitted_copy
from tab_models.alg_interfaces.estimator_settings import configure
from tab_models.data.data import DictDataset
from tab_models.data.preprocessing import Encoder
from tab_models.errors import InputError


def transforms(estimator: Any) -> bool:
    return hasattr(estimator, "fit_transform") or (hasattr(estimator, "fit") and hasattr(estimator, "transform"))


def only_transforms(estimator: Any) -> bool:
    """Tell a transformer from a model that can transform too. What a clusterer predicts are no classes."""
    kind = estimator_type(estimator)
    predicts = hasattr(estimator, "predict") or hasattr(estimator, "predict_proba") or kind
    return transforms(estimator) and (not predicts or kind in ("clusterer", "transformer"))


def check_transformer(transformer: Any) -> None:
    if not transforms(transformer):
        raise InputError(f"{type(transformer).__name__} is no transformer: it needs fit() and transform().")
    for part in parts(transformer):
        check_values(part)
    for step in steps(transformer):
        if (declared := tags(step)) and declared.target_tags.required:
            raise InputError(f"{type(step).__name__} learns from labels. ABX tests every row, so it gives out none.")


def embed(transformer: Any, input: str, ds: DictDataset, seed: int, threads: int) -> np.ndarray:
    """Fit a copy on all rows, without labels. It gets them as an estimator does, but NaN only if it has an imputer."""
    transformer = unfitted_copy(transformer)
    if wants_frame(transformer, input):
        x = ds.to_df()
    else:
        imputes = any(type(part).__name__.endswith("Imputer") for part in parts(transformer))
        numbers: Final = "raw" if imputes else "filled"
        x = Encoder(ds, categories="one-hot", numbers=numbers, dtype=np.float64)(ds)
    configure(transformer, seed, threads)
    with global_seed(seed):
        if hasattr(transformer, "fit_transform"):
            rows = transformer.fit_transform(x)
        else:
            transformer.fit(x)
            rows = transformer.transform(x)
    rows = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows, np.float64)
    if rows.ndim not in (1, 2) or len(rows) != len(ds):
        raise InputError(f"the transformer gave shape {rows.shape} for {len(ds)} rows")
    return rows
