"""A step of AdamW in one pass."""

import numpy as np
from numpy import float32

from tab_models.compiled.compiler import arithmetic, square_root


@arithmetic
def step(state: np.ndarray, ends: np.ndarray, shared: np.ndarray, by_group: np.ndarray) -> int:
    """The arguments are those of `optimizer.step_in_torch`."""
    beta1, beta2, epsilon, one, start = shared[0], shared[1], shared[2], float32(1), 0
    for group in range(len(ends)):
        kept, rate, span = by_group[group, 0], by_group[group, 1], slice(start, ends[group])
        weights, mean, square, gradient = state[0][span], state[1][span], state[2][span], state[3][span]
        for i in range(len(weights)):
            mean[i] += (one - beta1) * (gradient[i] - mean[i])
            square[i] += (one - beta2) * (gradient[i] * gradient[i] - square[i])
            weights[i] = kept * weights[i] - rate * mean[i] / (square_root(square[i]) + epsilon)
            gradient[i] = 0
        start = ends[group]
    return 0
