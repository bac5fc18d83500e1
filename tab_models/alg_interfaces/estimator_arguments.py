"""Getting the rows' weights and groups to the parts of an estimator that take them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tab_models.alg_interfaces.estimator_parts import is_search, library_of
from tab_models.data.data import DictDataset
from tab_models.errors import InputError

WEIGHTS, GROUPS = "sample_weight", "groups"


def fit_arguments(estimator: Any, train: DictDataset, weights: np.ndarray | None) -> dict[str, Any]:
    """Return the keywords for `estimator.fit`. An inner cross-validation that needs groups is given its folds."""
    arguments = {}
    weights_keyword = keyword_for(estimator, WEIGHTS) if weights is not None else None
    if weights_keyword:
        arguments[weights_keyword] = weights
    if train.table is None:
        return arguments
    group = train.column_names.group
    groups = train.table.columns([group])[group].to_numpy() if group else None
    for part in _fitted_on_all_rows(estimator):
        if _needs_groups(getattr(part, "cv", None)):
            if groups is None:
                raise InputError(f"{type(part.cv).__name__} needs groups. Import the table with --group.")
            part.cv = list(part.cv.split(train.x_cont, train.y[:, 0], groups))
    groups_keyword = keyword_for(estimator, GROUPS) if groups is not None else None
    if groups_keyword:
        arguments[groups_keyword] = groups
    return arguments


def keyword_for(estimator: Any, argument: str) -> str | None:
    """Return the keyword of `fit` under which `argument` reaches the model inside, or None if that cannot take it."""
    from sklearn import get_config
    from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
    from sklearn.utils.validation import has_fit_parameter

    if get_config()["enable_metadata_routing"] and isinstance(get_routing_for_object(estimator), MetadataRouter):
        return argument if get_routing_for_object(estimator).consumes("fit", [argument]) else None
    if library_of(estimator) != "sklearn":
        return argument if has_fit_parameter(estimator, argument) else None
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        keyword = keyword_for(last, argument)
        return keyword and f"{name}__{keyword}"
    if is_search(estimator):
        return keyword_for(estimator.estimator, argument)
    if getattr(estimator, "regressor", None) is not None:
        return keyword_for(estimator.regressor, argument)
    if argument != WEIGHTS:
        return None
    members = _members(estimator)
    if all(keyword_for(member, argument) == argument for member in members):
        return argument if hasattr(estimator, "estimators") or has_fit_parameter(estimator, argument) else None
    return None


def _members(estimator: Any) -> list[Any]:
    """Return the models inside a vote, a stack or a calibration. Those pass weights on under no other keyword."""
    if type(estimator).__name__ == "CalibratedClassifierCV" and estimator.estimator is not None:
        return [estimator.estimator]
    return [member for _, member in getattr(estimator, "estimators", []) if member != "drop"]


def _fitted_on_all_rows(estimator: Any) -> Iterator[Any]:
    yield estimator
    if library_of(estimator) != "sklearn" or hasattr(estimator, "cv"):
        return
    named = getattr(estimator, "steps", None) or getattr(estimator, "estimators", [])
    for inner in (*(part for _, part in named), getattr(estimator, "regressor", None)):
        if hasattr(inner, "fit"):
            yield from _fitted_on_all_rows(inner)


def _needs_groups(splitter: Any) -> bool:
    if not hasattr(splitter, "get_metadata_routing"):
        return False
    return bool(splitter.get_metadata_routing().consumes("split", [GROUPS]))
