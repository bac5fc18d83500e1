"""Intervals and tests from an estimate and its values with each speaker, or other unit, left out in turn."""

import math
from collections.abc import Sequence
from functools import cache

FEW_UNITS = 10
# A few units often make most of a difference, and a small sample lacks them: it looks even, and too near to zero.
# So a difference counts as at least this skewed away from zero. A log-normal with a sigma of 0.7 has this skewness.
_LEAST_SKEWNESS = 3
_ROUNDING = 1e-13


def rate_interval(rate: float, left_out: Sequence[float], confidence: float) -> tuple[float, float]:
    """Return an interval on the logit scale, where errors that differ much by speaker are less skewed.

    It is NaN if all units have the same error, such as none: that does not tell how much other units would differ.
    """
    error, lean = _error_and_lean(left_out)
    if math.isnan(error) or error < _ROUNDING:
        return math.nan, math.nan
    t = t_quantile(confidence, len(left_out) - 1)
    below, above = error * _reach(t, -lean), error * _reach(t, lean)
    if not 0 < rate < 1:
        return max(0, rate - below), min(1, rate + above)
    down, up = (math.exp(min(reach / (rate * (1 - rate)), 100)) for reach in (below, above))
    return rate / (rate + (1 - rate) * down), rate / (rate + (1 - rate) / up)


def difference_test(difference: float, left_out: Sequence[float], confidence: float) -> tuple[float, float, float]:
    """Return the ends of the interval, and the p-value: one minus the confidence at which it just reaches 0."""
    if difference < 0:
        low, high, p_value = difference_test(-difference, [-value for value in left_out], confidence)
        return -high, -low, p_value
    error, lean = _error_and_lean(left_out)
    if math.isnan(error):
        return math.nan, math.nan, math.nan
    dof = len(left_out) - 1
    t = t_quantile(confidence, dof)
    least_lean = _LEAST_SKEWNESS / (6 * math.sqrt(len(left_out)))
    high = difference + error * _reach(t, max(lean, least_lean))
    low = difference - error * _reach(t, -lean)
    if low < 0:
        # The true difference may be negative, and then skewed that way. Only the part beyond zero grows, so the
        # interval holds zero exactly when the test says so.
        low *= _reach(t, max(-lean, least_lean)) / _reach(t, -lean)
    return max(-1, low), min(1, high), _p_value(difference, error, max(0, -lean), dof)


def _p_value(size: float, error: float, lean: float, dof: int) -> float:
    """Return the chance beyond the t for which `error * _reach(t, lean)` is `size`."""
    rest = max(0, size - lean * error)
    # The root of a quadratic, as a fraction that holds for an error of 0 too.
    angle = math.atan2(2 * rest, (error + math.sqrt(error**2 + 8 * lean * rest * error)) * math.sqrt(dof))
    return max(0, 1 - _t_mass(angle, dof))


def _error_and_lean(left_out: Sequence[float]) -> tuple[float, float]:
    """Return the standard error, and the skewness of the units' influences over 6 sqrt(n)."""
    n, mean = len(left_out), math.fsum(left_out) / len(left_out)
    squares, cubes = (math.fsum((mean - value) ** power for value in left_out) for power in (2, 3))
    skewness = n * math.sqrt(n - 1) / (n - 2) * cubes / squares**1.5 if n > 2 and squares > 1e-30 else 0
    return math.sqrt((n - 1) / n * squares), skewness / (6 * math.sqrt(n))


def _reach(t: float, lean: float) -> float:
    """Return how many standard errors an interval reaches to one side. A long tail adds the Cornish-Fisher term."""
    return t + max(0, lean) * (2 * t**2 + 1)


@cache
def t_quantile(confidence: float, dof: int) -> float:
    """Return the t with `confidence` between -t and t. Importing SciPy for it would take as long as most scorings."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_mass(middle, dof) < confidence else (low, middle)
    return math.sqrt(dof) * math.tan(low)


def _t_mass(angle: float, dof: int) -> float:
    """Return P(|T| < sqrt(dof) tan(angle)), by the finite series for whole degrees of freedom."""
    cosine, total = math.cos(angle), 0.0
    term = cosine if dof % 2 else 1.0
    for k in range(dof % 2 + 1, dof, 2):
        total, term = total + term, term * cosine**2 * k / (k + 1)
    return 2 / math.pi * (angle + math.sin(angle) * total) if dof % 2 else math.sin(angle) * total
