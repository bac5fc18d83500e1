"""Intervals and tests from an estimate and its values with each speaker, or other unit, left out in turn."""

import math
from collections.abc import Sequence

FEW_UNITS = 10


def standard_error(left_out: Sequence[float]) -> float:
    n, mean = len(left_out), math.fsum(left_out) / len(left_out)
    return math.sqrt((n - 1) / n * math.fsum((value - mean) ** 2 for value in left_out))


def rate_interval(rate: float, left_out: Sequence[float], confidence: float) -> tuple[float, float]:
    """Return Student's interval on the logit scale, where errors that differ much by speaker are less skewed."""
    reach = t_quantile(confidence, len(left_out) - 1) * standard_error(left_out)
    if math.isnan(reach):
        return reach, reach
    if not 0 < rate < 1:
        return max(0, rate - reach), min(1, rate + reach)
    factor = math.exp(min(reach / (rate * (1 - rate)), 100))
    return rate / (rate + (1 - rate) * factor), rate / (rate + (1 - rate) / factor)


def difference_test(difference: float, left_out: Sequence[float], confidence: float) -> tuple[float, float, float]:
    """Return the ends of the interval, and the two-sided p-value against no difference."""
    error, dof = standard_error(left_out), len(left_out) - 1
    if math.isnan(reach := t_quantile(confidence, dof) * error):
        return reach, reach, reach
    p_value = max(0, 1 - _t_mass(math.atan2(abs(difference), error * math.sqrt(dof)), dof))
    return max(-1, difference - reach), min(1, difference + reach), p_value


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
