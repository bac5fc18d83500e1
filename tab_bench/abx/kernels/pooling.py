"""One vector for each item."""

import numpy as np

from tab_models.compiled.compiler import kernel


@kernel
def weighted_means(raw: np.ndarray, starts: np.ndarray, stops: np.ndarray, weights: np.ndarray, out: np.ndarray) -> int:
    """Average each item's frames into its row of `out`, which is zero. `weights` has the items' weights end to end."""
    at = 0
    for item in range(len(starts)):
        mean = out[item]
        total_weight = 0.0
        for row in range(starts[item], stops[item]):
            frame, weight = raw[row], weights[at]
            for k in range(len(frame)):
                mean[k] += weight * frame[k]
            total_weight += weight
            at += 1
        for k in range(len(mean)):
            mean[k] /= total_weight
    return 0
