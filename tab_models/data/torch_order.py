"""torch's shuffle and sort order without torch. pytabkit's splits depend on both, row for row."""

import numpy as np

# torch sorts stably outside these lengths, and by an introsort between them.
_INSERTION_SORT_LENGTH = 16
_RADIX_SORT_LENGTH = 32768


def randperm(n: int, seed: int) -> np.ndarray:
    """Return `torch.randperm(n)` under a CPU generator with this seed."""
    draws = np.random.RandomState(seed % 2**32).randint(0, 2**32, max(n - 1, 0), dtype=np.uint32)
    positions = np.arange(len(draws))
    partners = positions + draws % (n - positions)
    order = np.arange(n, dtype=np.int64)
    view = order.data  # a memoryview swaps as fast as a list, without one object per row
    for i, j in enumerate(partners.data):
        view[i], view[j] = view[j], view[i]
    return order


def argsort(keys: np.ndarray) -> np.ndarray:
    """Return `torch.argsort(keys)`, which leaves equal keys in an order of its own."""
    if len(keys) >= _RADIX_SORT_LENGTH:
        return np.argsort(keys, kind="stable")
    values, positions = keys.tolist(), list(range(len(keys)))
    ranges = [(0, len(keys))]
    while ranges:
        low, high = ranges.pop()
        if high - low > _INSERTION_SORT_LENGTH:
            cut = _partition(values, positions, low, high)
            ranges += [(low, cut), (cut, high)]
    return np.array(positions, dtype=np.int64)[np.argsort(values, kind="stable")]


def _partition(values: list[int], positions: list[int], low: int, high: int) -> int:
    """Partition [low, high) in place around a median of three, and return where the upper part starts."""

    def swap(i: int, j: int) -> None:
        values[i], values[j] = values[j], values[i]
        positions[i], positions[j] = positions[j], positions[i]

    a, b, c = low + 1, low + (high - low) // 2, high - 1
    if values[a] < values[b]:
        median = b if values[b] < values[c] else c if values[a] < values[c] else a
    else:
        median = a if values[a] < values[c] else c if values[b] < values[c] else b
    swap(low, median)
    pivot, i, j = values[low], low + 1, high
    while True:
        while values[i] < pivot:
            i += 1
        j -= 1
        while values[j] > pivot:
            j -= 1
        if i >= j:
            return i
        swap(i, j)
        i += 1
