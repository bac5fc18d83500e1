"""An activation with its dropout, and their gradients, each in one pass. All is plain arithmetic, which vectorises."""

from collections.abc import Callable

import numpy as np
from numpy import float32, int32, uint32

from tab_models.compiled.compiler import arithmetic, kernel

_Function = Callable[[float32], tuple[float32, float32]]  # gives the value and the slope
_ZERO, _ONE, _TWO, _FOUR = map(float32, (0, 1, 2, 4))
_SELU_SCALE, _SELU_DEPTH = float32(1.0507009873554805), float32(1.7580993408473766)
_FAR = float32(20)  # beyond this, SELU and Mish are straight lines in float32
_LOG2_E, _LN_2 = float32(np.log2(np.e)), float32(np.log(2))
_C2, _C3, _C4, _C5, _C6 = map(float32, (1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720))


@arithmetic
def _exp(x: float32) -> float32:
    """2^k e^r, with r so small that six terms of its series are exact in float32."""
    x = min(max(x, -_FAR), _FAR)
    k = np.rint(x * _LOG2_E)
    r = x - k * _LN_2
    series = _ONE + r * (_ONE + r * (_C2 + r * (_C3 + r * (_C4 + r * (_C5 + r * _C6)))))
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
    (n_rows, width), (of_out, of_x, of_mix) = x.shape, gradients
    gain = float32(2**32 / (2**32 - threshold))
    for i in range(n_rows):
        for j in range(width):
            value, slope = f(x[i, j])
            gradient = of_out[i, j] * (gain if _is_kept(uint32(seed + i * width + j), threshold) else _ZERO)
            of_mix[j] += gradient * (value - x[i, j])
            of_x[i, j] = gradient * (slope + (_ONE - mix[j]) * (_ONE - slope))


@kernel
def forward(function: int, x: np.ndarray, mix: np.ndarray, seed: int, threshold: int, out: np.ndarray) -> int:
    """`function` counts along `operations.ACTIVATIONS`. A unit drops if its 32 random bits are under `threshold`."""
    if function == 0:
        _forward(_relu, x, mix, seed, threshold, out)
    elif function == 1:
        _forward(_selu, x, mix, seed, threshold, out)
    else:
        _forward(_mish, x, mix, seed, threshold, out)
    return 0


@kernel
def backward(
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
