"""Drawing the parameters of one step of a random search."""

import math
import zlib
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from tab_models.errors import InputError, unknown

_Draw = Callable[[float, Any, Any], float]


def _log_between(u: float, low: float, high: float) -> float:
    return low * (high / low) ** u


# Each maps a uniform number from 0 to 1, and the two ends.
_RANGES: dict[str, _Draw] = {
    "uniform": lambda u, low, high: low + u * (high - low),
    "log_uniform": _log_between,
    "int": lambda u, low, high: low + int(u * (high - low + 1)),
    "log_int": lambda u, low, high: int(_log_between(u, low, high + 1)),
    "log_rounded": lambda u, low, high: round(_log_between(u, low, high)),
}


def draw(space: Mapping[str, Any], seed: int, step: int) -> dict[str, Any]:
    """A parameter's value depends on the seed, the step and its name, and on no other parameter or step."""
    values = {}
    for name, entry in space.items():
        rng = np.random.default_rng([seed, step, zlib.crc32(str(name).encode())])
        entry = entry.tolist() if isinstance(entry, np.ndarray) else entry
        try:
            values[name] = _value({"choice": entry} if isinstance(entry, list | range) else entry, rng, is_top=True)
        except InputError as error:
            raise InputError(f"the space of {name}: {error}") from None
    return values


def _value(entry: Any, rng: np.random.Generator, is_top: bool = False) -> Any:
    if hasattr(entry, "rvs"):  # one of scipy's distributions
        return np.asarray(entry.rvs(random_state=rng)).item()
    if not isinstance(entry, Mapping):
        return entry
    if "choice" in entry and entry.keys() <= {"choice", "weights"}:
        return _value(_choice(entry["choice"], entry.get("weights"), rng), rng)
    if len(entry) == 1 and (kind := next(iter(entry))) in _RANGES:
        value = _RANGES[kind](rng.random(), *_ends(kind, entry[kind]))
        return value if isinstance(value, int) else float(f"{value:.6g}")  # machines differ in the last digits
    if is_top:
        raise unknown("distribution", ", ".join(map(str, entry)), [*_RANGES, "choice"])
    return dict(entry)


def _choice(values: Any, weights: Any, rng: np.random.Generator) -> Any:
    if not isinstance(values, list | tuple | range) or not values:
        raise InputError(f"a choice needs a list of values, got {values!r}.")
    weights = [1] * len(values) if weights is None else weights
    is_list = isinstance(weights, list | tuple) and len(weights) == len(values)
    if not (is_list and all(_is_number(w) and w >= 0 for w in weights) and sum(weights) > 0):
        raise InputError(f"weights must be {len(values)} numbers of at least 0 and not all 0, got {weights!r}.")
    return values[np.searchsorted(np.cumsum(weights), rng.random() * sum(weights), "right")]


def _ends(kind: str, ends: Any) -> tuple[Any, Any]:
    is_whole, is_log = kind.endswith("int"), kind.startswith("log")
    is_pair = isinstance(ends, list | tuple) and len(ends) == 2 and all(map(_is_number, ends))
    if not (is_pair and ends[0] <= ends[1] and (ends[0] > 0 or not is_log)) or (
        is_whole and not all(isinstance(end, Integral) for end in ends)
    ):
        wanted = f"{'whole ' * is_whole}numbers{' above 0' * is_log}"
        raise InputError(f"{kind} takes [low, high], two {wanted}, got {ends!r}.")
    return ends[0], ends[1]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
