"""What a user's estimator is given: the table and its labels as in a notebook, or numbers if it needs them."""

import inspect
import re
from dataclasses import dataclass
from typing import Any

from tab_models.alg_interfaces.estimator_parts import declared_params, library_of, parts, steps, tags
from tab_models.data.schema import ColumnNames, Content, Level

INPUTS = ("auto", "array", "dataframe")
TABLE, NUMBERS = "table", "numbers"

_KNOWN_LIBRARIES = {"sklearn", "lightgbm", "xgboost", "catboost"}
_ENCODERS = {"OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}
_NAMING_CATEGORIES = ("cat_features", "text_features", "categorical_features", "categorical_feature")
_REFUSED_IN_NAMES = re.compile(r'[\[\]{}<>":,]')  # by LightGBM or XGBoost


@dataclass(frozen=True)
class Offer:
    """One way to hand an estimator its rows."""

    features: str  # TABLE or NUMBERS
    has_labels: bool  # else `y` holds class numbers from 0


def offers(estimator: Any, input: str, names: ColumnNames | None) -> list[Offer]:
    """Return what to give an estimator, and what to try next if it refuses that. `names` is None without a table.

    There is more than one offer only for code whose needs cannot be seen from outside.
    """
    if names is None:
        return [Offer(TABLE if wants_frame(estimator, input) else NUMBERS, has_labels=False)]
    labellings = _labellings(estimator, names.labels)
    return [Offer(form, has_labels) for form in _forms(estimator, input, names) for has_labels in labellings]


def describe_offers(offered: list[Offer], is_classification: bool) -> str:
    """Return words that follow "gets"."""
    words = {TABLE: "the DataFrame", NUMBERS: "encoded numbers"}
    first, last = offered[0], offered[-1]
    text = words[first.features]
    if is_classification:
        text += " with the original labels" if first.has_labels else " with class numbers from 0"
    return text if first.features == last.features else f"{text}, or if it refuses that, {words[last.features]}"


def wants_frame(estimator: Any, input: str) -> bool:
    return input == "dataframe" or (input == "auto" and bool(column_transformers(estimator)))


def column_transformers(estimator: Any) -> list[Any]:
    from sklearn.compose import ColumnTransformer

    return [part for part in parts(estimator) if isinstance(part, ColumnTransformer)]


def takes_nan(estimator: Any) -> bool:
    for step in steps(estimator):
        if type(step).__name__.endswith("Imputer"):
            return True
        declared = tags(step)
        if not (declared and declared.input_tags.allow_nan):
            return False
    return True


def _forms(estimator: Any, input: str, names: ColumnNames) -> list[str]:
    if input == "array":
        return [NUMBERS]
    if wants_frame(estimator, input) or _handles_columns(steps(estimator)[0]):
        return [TABLE]
    has_fatal_gaps = Content.GAPS in names.contents and not takes_nan(estimator)
    if all(map(_is_predictable, parts(estimator))):
        return [NUMBERS] if has_fatal_gaps else _forms_for_library(estimator, names)
    # Arithmetic on text fails aloud, but on NaN it gives nonsense in silence.
    is_bare = len(steps(estimator)) == 1
    if is_bare and has_fatal_gaps and Content.OTHER not in names.contents:
        return [NUMBERS, TABLE]
    return [TABLE, NUMBERS]


def _forms_for_library(estimator: Any, names: ColumnNames) -> list[str]:
    has_booster = any(library_of(part) in ("lightgbm", "xgboost") for part in parts(estimator))
    if Content.OTHER in names.contents or (has_booster and any(map(_REFUSED_IN_NAMES.search, names.columns))):
        return [NUMBERS]
    if Content.CATEGORIES not in names.contents:
        return [TABLE]
    return [TABLE, NUMBERS] if _reads_category_dtype(steps(estimator)[0]) else [NUMBERS]


def _handles_columns(step: Any) -> bool:
    """Tell whether a first step is made for the user's own columns."""
    params = declared_params(step) or {}
    names_categories = any(isinstance(params.get(name), list | tuple) for name in _NAMING_CATEGORIES)
    return names_categories or library_of(step) == "skrub" or type(step).__name__ in _ENCODERS


def _is_predictable(part: Any) -> bool:
    """Tell whether it is known to work on numbers."""
    return library_of(part) in _KNOWN_LIBRARIES and type(part).__name__ not in (*_ENCODERS, "FunctionTransformer")


def _reads_category_dtype(step: Any) -> bool:
    params = declared_params(step) or {}
    is_asked_to = params.get("enable_categorical") is True or params.get("categorical_features") == "from_dtype"
    return is_asked_to or library_of(step) == "lightgbm"


def _labellings(estimator: Any, labels: list[Level]) -> list[bool]:
    kinds = {type(label) for label in labels}
    if not labels or (kinds == {int} and labels == list(range(len(labels)))):
        return [True]
    # scikit-learn refuses fractions and mixtures as classes, and XGBoost all but numbers from 0.
    if len(kinds) > 1 or float in kinds or any(library_of(part) == "xgboost" for part in parts(estimator)):
        return [False]
    unknown = [part for part in parts(estimator) if library_of(part) not in _KNOWN_LIBRARIES and _predicts(part)]
    if not unknown:
        return [True]
    return [True, False] if all(map(_keeps_classes, unknown)) else [False]


def _predicts(part: Any) -> bool:
    return hasattr(type(part), "predict") or hasattr(type(part), "predict_proba")


def _keeps_classes(part: Any) -> bool:
    """A classifier without `classes_` cannot say which of its columns is which label, and may test for `y == 1`."""
    methods = [value for cls in type(part).__mro__ for value in vars(cls).values() if inspect.isfunction(value)]
    is_set = any("classes_" in inspect.unwrap(method).__code__.co_names for method in methods)
    return is_set or hasattr(type(part), "classes_")
