"""The networks' compiled loops for the CPU: activations with dropout, periodic features, and Adam's step.

Each takes one pass of plain arithmetic, which vectorises. This imports numba, so nothing imports it at run time.
"""

from collections.abc import Callable

import numpy as np
from numpy import float32, int32, uint32

from tab_models.compiled.compiler import arithmetic, kernel, reassociating, square_root

_Function = Callable[[float32], tuple[float32, float32]]  # gives the value and the slope
_ZERO, _QUARTER, _ONE, _TWO, _FOUR, _TURN = map(float32, (0, 0.25, 1, 2, 4, 2 * np.pi))
_SELU_SCALE, _SELU_DEPTH = float32(1.0507009873554805), float32(1.7580993408473766)
_FAR = float32(20)  # beyond this, SELU and Mish are straight lines in float32
_LOG2_E, _LN_2 = float32(np.log2(np.e)), float32(np.log(2))
_EXP2, _EXP3, _EXP4, _EXP5, _EXP6 = map(float32, (1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720))
_SIN3, _SIN5, _SIN7, _SIN9, _SIN11 = map(float32, (-1 / 6, 1 / 120, -1 / 5040, 1 / 362880, -1 / 39916800))


@arithmetic
def _exp(x: float32) -> float32:
    """2^k e^r, with r so small that six terms of its series are exact in float32."""
    x = min(max(x, -_FAR), _FAR)
    k = np.rint(x * _LOG2_E)
    r = x - k * _LN_2
    series = _ONE + r * (_ONE + r * (_EXP2 + r * (_EXP3 + r * (_EXP4 + r * (_EXP5 + r * _EXP6)))))
    return series * int32((int32(k) + 127) << 23).view(float32)


@arithmetic
def _relu(x: float32) -> tuple[float32, float32]:
    return (x, _ONE) if x > 0 else (_ZERO, _ZERO)


@arithmetic
def _selu(x: float32) -> tuple[float32, float32]:
    below = _SELU_DEPTH * _exp(x)
    return (_SELU_SCALE * x, _SELU_SCALE) if x > 0 else (below - _SELU_DEPTH, below)


@arithmetic
def _mish(x: float32) -> tuple[float32, float32]:
    """With e = exp(x) and n = e (e + 2), tanh(softplus(x)) is n / (n + 2), and its slope is 4 e (1 + e) / (n + 2)²."""
    e = _exp(x)
    n = e * (e + _TWO)
    inverse = _ONE / (n + _TWO)
    return x * n * inverse, n * inverse + x * (_FOUR * e * inverse) * ((_ONE + e) * inverse)


@arithmetic
def _is_kept(counter: uint32, threshold: int) -> np.bool_:
    """A hash stands in for a random number, so the backward pass needs no stored mask. It is MurmurHash3's mixer."""
    word = uint32((counter ^ (counter >> uint32(16))) * uint32(0x85EBCA6B))
    word = uint32((word ^ (word >> uint32(13))) * uint32(0xC2B2AE35))
    return word >= uint32(threshold)


@arithmetic
def _forward(f: _Function, x: np.ndarray, mix: np.ndarray, seed: int, threshold: int, out: np.ndarray) -> None:
    n_rows, width = x.shape
    gain = float32(2**32 / (2**32 - threshold))
    for i in range(n_rows):
        for j in range(width):
            value = f(x[i, j])[0]
            value += (_ONE - mix[j]) * (x[i, j] - value)
            out[i, j] = value * (gain if _is_kept(uint32(seed + i * width + j), threshold) else _ZERO)


@arithmetic
def _backward(
    f: _Function, x: np.ndarray, mix: np.ndarray, seed: int, threshold: int, gradients: tuple[np.ndarray, ...]
) -> None:
    n_rows, width = x.shape
    of_out, of_x, of_mix = gradients
    gain = float32(2**32 / (2**32 - threshold))
    for i in range(n_rows):
        for j in range(width):
            value, slope = f(x[i, j])
            gradient = of_out[i, j] * (gain if _is_kept(uint32(seed + i * width + j), threshold) else _ZERO)
            of_mix[j] += gradient * (value - x[i, j])
            of_x[i, j] = gradient * (slope + (_ONE - mix[j]) * (_ONE - slope))


@kernel
def activate_forward(function: int, x: np.ndarray, mix: np.ndarray, seed: int, threshold: int, out: np.ndarray) -> int:
    """Write x + mix (f(x) - x) after dropout. `x` and `out` are (rows, units), and `mix` is (units,).

    `function` counts along `network.ACTIVATIONS`. A unit drops if its 32 random bits are under `threshold`.
    """
    if function == 0:
        _forward(_relu, x, mix, seed, threshold, out)
    elif function == 1:
        _forward(_selu, x, mix, seed, threshold, out)
    else:
        _forward(_mish, x, mix, seed, threshold, out)
    return 0


@kernel
def activate_backward(
    function: int, x: np.ndarray, mix: np.ndarray, seed: int, threshold: int, gradients: tuple[np.ndarray, ...]
) -> int:
    """Of `gradients`, read the output's, write that of x, and add to that of the mix."""
    if function == 0:
        _backward(_relu, x, mix, seed, threshold, gradients)
    elif function == 1:
        _backward(_selu, x, mix, seed, threshold, gradients)
    else:
        _backward(_mish, x, mix, seed, threshold, gradients)
    return 0


@arithmetic
def _cos(turns: float32) -> float32:
    """The sine of an angle within a quarter turn of 0, where six terms of its series are exact in float32."""
    angle = _TURN * (_QUARTER - abs(turns - np.rint(turns)))
    s = angle * angle
    return angle * (_ONE + s * (_SIN3 + s * (_SIN5 + s * (_SIN7 + s * (_SIN9 + s * _SIN11)))))


@kernel
def waves_forward(x: np.ndarray, frequencies: np.ndarray, phases: np.ndarray, out: np.ndarray) -> int:
    """`x` is (columns, rows), `out` is (columns times waves, rows), and the others are (columns, waves), in turns."""
    n_columns, n_waves = frequencies.shape
    for column in range(n_columns):
        for wave in range(n_waves):
            frequency, phase, at = frequencies[column, wave], phases[column, wave], column * n_waves + wave
            for row in range(x.shape[1]):
                out[at, row] = _cos(frequency * x[column, row] + phase)
    return 0


@reassociating
def waves_backward(
    x: np.ndarray, frequencies: np.ndarray, phases: np.ndarray, gradients: tuple[np.ndarray, ...]
) -> int:
    """Of `gradients`, read the output's, and write those of the frequencies and the phases."""
    n_columns, n_waves = frequencies.shape
    of_out, of_frequencies, of_phases = gradients
    for column in range(n_columns):
        for wave in range(n_waves):
            frequency, phase = frequencies[column, wave], phases[column, wave] + _QUARTER
            at = column * n_waves + wave
            total = moment = float32(0)
            for row in range(x.shape[1]):
                gradient = of_out[at, row] * _cos(frequency * x[column, row] + phase)
                total, moment = total + gradient, moment + gradient * x[column, row]
            of_frequencies[column, wave], of_phases[column, wave] = _TURN * moment, _TURN * total
    return 0


@arithmetic
def adam_step(state: np.ndarray, ends: np.ndarray, shared: np.ndarray, by_group: np.ndarray) -> int:
    """The arguments are those of `training.step_in_torch`."""
    beta1, beta2, epsilon = shared[0], shared[1], shared[2]
    start = 0
    for group in range(len(ends)):
        kept, rate = by_group[group, 0], by_group[group, 1]
        span = slice(start, ends[group])
        weights, mean, square, gradient = state[0][span], state[1][span], state[2][span], state[3][span]
        for i in range(len(weights)):
            mean[i] += (_ONE - beta1) * (gradient[i] - mean[i])
            square[i] += (_ONE - beta2) * (gradient[i] * gradient[i] - square[i])
            weights[i] = kept * weights[i] - rate * mean[i] / (square_root(square[i]) + epsilon)
            gradient[i] = 0
        start = ends[group]
    return 0
