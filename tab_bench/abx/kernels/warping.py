"""DTW and the edit distance, one row at a time, for `LANES` pairs of items at once.

`state` holds three vectors for each column of the last row: the cost of the best path, and its length under either
order of the two items. The cost is symmetric, but a tie between the two moves that are not diagonal is not.
"""

import numpy as np

from tab_bench.abx.kernels.layout import EDITS, LANES, MEAN_COST
from tab_bench.abx.kernels.vectors import full, load, minimum, store, where
from tab_models.compiled.compiler import inlined, kernel

STATE = 3 * LANES


@inlined
def restart(state: np.ndarray, n_columns: int, alignment: int) -> None:
    for j in range(n_columns):
        store(state, j * STATE, full(state, j + 1 if alignment == EDITS else np.inf))


@inlined
def advance(state: np.ndarray, row: int, costs: np.ndarray, at: int, n_columns: int, alignment: int) -> None:
    """Take in the frame distances of one more row, which are the vectors of `costs` from `at` on."""
    if alignment == EDITS:
        diagonal, left = full(state, row), full(state, row + 1)
        for j in range(n_columns):
            up = load(state, j * STATE)
            left = minimum(diagonal + load(costs, at + j * LANES), minimum(left, up) + 1)
            store(state, j * STATE, left)
            diagonal = up
        return
    diagonal, left = full(state, np.inf if row else 0), full(state, np.inf)
    diagonal_steps = diagonal_back = left_steps = left_back = full(state, 0)
    for j in range(n_columns):
        here = j * STATE
        up, up_steps, up_back = load(state, here), load(state, here + LANES), load(state, here + 2 * LANES)
        is_diagonal = diagonal <= minimum(left, up)
        left_steps = where(is_diagonal, diagonal_steps, where(left <= up, left_steps, up_steps)) + 1
        left_back = where(is_diagonal, diagonal_back, where(up <= left, up_back, left_back)) + 1
        left = minimum(left, minimum(diagonal, up)) + load(costs, at + j * LANES)
        store(state, here, left)
        store(state, here + LANES, left_steps)
        store(state, here + 2 * LANES, left_back)
        diagonal, diagonal_steps, diagonal_back = up, up_steps, up_back


@inlined
def outcome(state: np.ndarray, lane: int, n_columns: int, alignment: int) -> tuple[float, float]:
    """Return one pair's distance as it was computed, and with rows and columns swapped."""
    here = np.uintp((n_columns - 1) * STATE + lane)
    cost = state[here]
    if alignment == MEAN_COST:
        return cost / state[here + np.uintp(LANES)], cost / state[here + np.uintp(2 * LANES)]
    return cost, cost


@kernel
def warp_matrix(matrix: np.ndarray, alignment: int, costs: np.ndarray, state: np.ndarray, out: np.ndarray) -> int:
    """Align by one given matrix of frame distances."""
    n_rows, n_columns = matrix.shape
    restart(state, n_columns, alignment)
    for i in range(n_rows):
        for j in range(n_columns):
            store(costs, j * LANES, full(costs, matrix[i, j]))
        advance(state, i, costs, 0, n_columns, alignment)
    out[0], out[1] = outcome(state, 0, n_columns, alignment)
    return 0
