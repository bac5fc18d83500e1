"""Periodic features and their gradients, each in one pass. Angles are in turns."""

import numpy as np
from numpy import float32

from tab_models.compiled.compiler import arithmetic, kernel, reassociating

_ONE, _QUARTER, _TURN = map(float32, (1, 0.25, 2 * np.pi))
_C3, _C5, _C7, _C9, _C11 = map(float32, (-1 / 6, 1 / 120, -1 / 5040, 1 / 362880, -1 / 39916800))


@arithmetic
def _cos(turns: float32) -> float32:
    """The sine of an angle within a quarter turn of 0, where six terms of its series are exact in float32."""
    angle = _TURN * (_QUARTER - abs(turns - np.rint(turns)))
    s = angle * angle
    return angle * (_ONE + s * (_C3 + s * (_C5 + s * (_C7 + s * (_C9 + s * _C11)))))


@kernel
def forward(x: np.ndarray, frequencies: np.ndarray, phases: np.ndarray, out: np.ndarray) -> int:
    """`x` is (columns, rows), `out` is (columns times waves, rows), and the others are (columns, waves)."""
    n_columns, n_waves = frequencies.shape
    for column in range(n_columns):
        for wave in range(n_waves):
            frequency, phase, at = frequencies[column, wave], phases[column, wave], column * n_waves + wave
            for row in range(x.shape[1]):
                out[at, row] = _cos(frequency * x[column, row] + phase)
    return 0


@reassociating
def backward(x: np.ndarray, frequencies: np.ndarray, phases: np.ndarray, gradients: tuple[np.ndarray, ...]) -> int:
    """Of `gradients`, read the output's, and write those of the frequencies and the phases."""
    (n_columns, n_waves), (of_out, of_frequencies, of_phases) = frequencies.shape, gradients
    for column in range(n_columns):
        for wave in range(n_waves):
            frequency, phase, at = frequencies[column, wave], phases[column, wave] + _QUARTER, column * n_waves + wave
            total = moment = float32(0)
            for row in range(x.shape[1]):
                gradient = of_out[at, row] * _cos(frequency * x[column, row] + phase)
                total, moment = total + gradient, moment + gradient * x[column, row]
            of_frequencies[column, wave], of_phases[column, wave] = _TURN * moment, _TURN * total
    return 0
