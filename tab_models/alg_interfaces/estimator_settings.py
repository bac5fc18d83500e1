"""The seed, threads and class weights that a fit gives each part of an estimator."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tab_models.alg_interfaces.estimator_parts import (
    constructor_defaults,
    declared_params,
    is_catboost,
    library_of,
    parts,
    takes_any_argument,
)
from tab_models.data.schema import Level

SEED_PARAMS = ("random_state", "random_seed", "seed")
THREAD_PARAMS = ("n_jobs", "thread_count", "num_threads", "num_thread", "n_threads", "nthreads", "nthread")
_CATBOOST_PARAMS = ("random_state", "thread_count", "allow_writing_files")
_GENERATORS: dict[type, Callable[[int], Any]] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
}


def configure(
    estimator: Any, seed: int, threads: int, labels: Sequence[Level] = (), classes: Sequence[Level] = ()
) -> None:
    """Give each part its threads, and a seed unless the user chose one.

    `labels` are the user's, and `classes` what `y` holds for them: the same, or their numbers.
    """
    for position, part in enumerate(parts(estimator)):
        declared = declared_params(part)
        current = getattr(part, "__dict__", {}) if declared is None else declared
        defaults = _settable(part, current, declared or {})
        changes = _seed(part, current, defaults, seed + position) | _threads(part, defaults, threads)
        changes |= _class_weights(current, labels, classes)
        if "allow_writing_files" in defaults and current.get("allow_writing_files") is None:
            changes["allow_writing_files"] = False  # CatBoost would write into the current folder
        if declared is not None and hasattr(part, "set_params"):
            part.set_params(**changes)
        else:
            for name, value in changes.items():
                object.__setattr__(part, name, value)


def _settable(part: Any, current: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that a part has, with their defaults."""
    defaults = constructor_defaults(type(part))
    if takes_any_argument(type(part)):  # it may not pass its base's arguments on
        defaults = {name: value for name, value in defaults.items() if name in current}
    # A synonym that came through **kwargs would win against the named parameter.
    unnamed = [*declared, *(_CATBOOST_PARAMS if is_catboost(part) else ())]
    return {**dict.fromkeys(unnamed), **defaults}


def _seed(part: Any, current: Mapping[str, Any], defaults: Mapping[str, Any], seed: int) -> dict[str, Any]:
    names = [name for name in SEED_PARAMS if name in defaults]
    is_chosen = any(current.get(name) is not None and current[name] != defaults[name] for name in names)
    if not names or is_chosen:
        return {}
    for name, value in getattr(part, "__dict__", {}).items():  # the constructor may have used the seed already
        if type(value) in _GENERATORS:
            vars(part)[name] = _GENERATORS[type(value)](seed)
    return {names[0]: seed}


def _threads(part: Any, defaults: Mapping[str, Any], threads: int) -> dict[str, Any]:
    names = [name for name in THREAD_PARAMS if name in defaults]
    if not names:
        return {}
    # Only the innermost parts run in parallel, so that the counts do not multiply.
    _, *inner_parts = parts(part)
    if any(name in THREAD_PARAMS for inner in inner_parts for name in constructor_defaults(type(inner))):
        threads = 1
    if type(part).__name__ == "LogisticRegression":  # its n_jobs has no effect, and is deprecated
        threads = 1
    # To scikit-learn, None is one thread, and some of its estimators warn about any other value.
    return dict.fromkeys(names, None if threads == 1 and library_of(part) == "sklearn" else threads)


def _class_weights(current: Mapping[str, Any], labels: Sequence[Level], classes: Sequence[Level]) -> dict[str, Any]:
    """Weights may go by label, or else by class number."""
    changes = {}
    for name in ("class_weight", "class_weights"):
        weights = current.get(name)
        for keys in (labels, range(len(labels))):
            if isinstance(weights, dict) and all(key in keys for key in weights):
                class_of = dict(zip(keys, classes, strict=True))
                changes[name] = {class_of[key]: weight for key, weight in weights.items()}
                break
    return changes
