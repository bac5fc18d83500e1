"""Frame distances and DTW with torch, for batches of padded pairs. The cells and the counting stay on the CPU."""

import math
from typing import Any

import numpy as np

from tab_bench.abx import kernels
from tab_bench.abx.indexing import ordered, run_bounds
from tab_bench.abx.kernels import ANGULAR, EDITS, EUCLIDEAN, IDENTICAL, KL, MEAN_COST, Frames, Pairs, Rule, padded
from tab_bench.errors import InputError
from tab_models.errors import missing_extra

try:
    import torch
except ModuleNotFoundError:
    raise missing_extra("a device other than the CPU", "torch") from None

_CPU_BYTES = 64 << 20


class TorchEngine:
    """`device` is `cuda`, `cuda:N`, or `torch-cpu`, which runs the same code without a GPU."""

    def __init__(self, device: str, rule: Rule) -> None:
        self._rule, self._device = rule, torch.device("cpu" if device == "torch-cpu" else device)
        self._frames: Frames | None = None  # those that are on the device, as `_values`
        self._values = torch.empty(0)
        self._budget = _CPU_BYTES
        if self._device.type == "cuda":
            if int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
                found = f"torch {torch.__version__} finds no GPU {device!r}"
                raise InputError(f"{found}. Leave out the device to use the CPU.")
            self._budget = torch.cuda.mem_get_info(self._device.index)[0] // 4

    def measure_pairs(self, frames: Frames, pairs: Pairs, out: np.ndarray) -> None:
        if not len(pairs.first):
            return
        if self._frames is not frames:
            self._values = torch.empty(0)  # frees the device's memory first
            self._frames, self._values = frames, _on_device(frames, self._rule.metric, self._device)
        # Pairs of a batch are padded to its longest, so they are sorted into classes of length a factor of 1.4 apart.
        classes = np.ceil(2 * np.log2(np.maximum(frames.length, 1))).astype(np.int64)
        order = ordered(classes[pairs.first], classes[pairs.second])
        edges = run_bounds(classes[pairs.first[order]], classes[pairs.second[order]])
        with torch.autocast(self._device.type, enabled=False):
            for alike in np.split(order, edges[1:-1]):
                self._measure_alike(frames, self._values, Pairs(*(column[alike] for column in pairs)), out)

    def _measure_alike(self, frames: Frames, values: torch.Tensor, pairs: Pairs, out: np.ndarray) -> None:
        n, m = (int(frames.length[items].max()) for items in (pairs.first, pairs.second))
        pair_bytes = values.element_size() * ((n + m) * (values.shape[1] + 16) + n * m * 6)
        if self._rule.metric != ANGULAR:
            pair_bytes += values.element_size() * 3 * m * values.shape[1]
        dtype = torch.float32 if frames.values.dtype == np.float32 else torch.float64
        start = 0
        while start < len(pairs.first):
            size = max(1, self._budget // pair_bytes)
            first, second, forward, backward = (column[start : start + size] for column in pairs)
            try:
                x, n_x = _gather(frames, values, first, n)
                y, n_y = _gather(frames, values, second, m)
                costs = _frame_distances(x, y, frames.dim, self._rule.metric).to(dtype)
                found = _align(costs, n_x, n_y, self._rule.alignment)
            except torch.cuda.OutOfMemoryError:
                if size == 1:
                    raise MemoryError(f"the GPU has no room for two items of {n} and {m} frames") from None
                self._budget //= 2
                continue
            out[forward], reverse = found.cpu().numpy()
            out[backward[backward >= 0]] = reverse[backward >= 0]
            start += size


def _gather(frames: Frames, values: torch.Tensor, items: np.ndarray, n: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return (items, n, width) frames, padded with each item's last, and the items' lengths."""
    start, length = (torch.from_numpy(column[items]).to(values.device) for column in (frames.start, frames.length))
    return values[start[:, None] + torch.minimum(torch.arange(n, device=values.device), length[:, None] - 1)], length


def _on_device(frames: Frames, metric: int, device: torch.device) -> torch.Tensor:
    """Return the frames on the device. For the angular distance they become unit vectors in float64.

    A float32 cosine says little about a small angle. A float32 product also follows settings of the whole process,
    such as TF32, which are not ours to change.
    """
    values = torch.from_numpy(frames.values).to(device)
    if metric != ANGULAR:
        return values
    directions = values[:, : frames.dim].to(torch.float64, copy=True)
    lengths = torch.linalg.vector_norm(directions, dim=1, keepdim=True)
    return directions.div_(torch.where(lengths > 0, lengths, 1))


def _frame_distances(x: torch.Tensor, y: torch.Tensor, dim: int, metric: int) -> torch.Tensor:
    """Return (pairs, n, m) distances for (pairs, n, width) and (pairs, m, width) frames."""
    if metric == ANGULAR:
        cosines = torch.bmm(x, y.transpose(1, 2))
        distances = cosines.arccos() / math.pi
        is_close = 1 - cosines.abs() < kernels.CLOSE_COSINE_FLOAT64
    else:
        sums = torch.stack([_sums(frame, y, dim, metric) for frame in torch.split(x, 1, dim=1)], dim=1)
        if metric == IDENTICAL:
            return sums
        distances = sums if metric == KL else sums.sqrt()
        if x.dtype == torch.float64:
            return distances
        is_close = sums < (kernels.CLOSE_DIVERGENCE if metric == KL else kernels.CLOSE_SQUARE)
    step = math.ceil(y.shape[0] * y.shape[1] / 8)  # then its float64 copies take no more memory than `y`
    for places in torch.split(is_close.nonzero(), step):
        pair, row, column = places.T
        found = _close_distances(x[pair, row, :dim].double(), y[pair, column, :dim].double(), metric)
        distances[pair, row, column] = found.to(distances.dtype)
    return distances


def _sums(frame: torch.Tensor, y: torch.Tensor, dim: int, metric: int) -> torch.Tensor:
    """These go by differences, since expanding them into products would cancel digits."""
    if metric == IDENTICAL:
        return (frame[..., :dim] != y[..., :dim]).any(dim=2).to(y.dtype)
    gaps = frame - y
    others = gaps[..., padded(dim) : padded(dim) + dim] if metric == KL else gaps[..., :dim]
    return (gaps[..., :dim] * others).sum(dim=2)


def _close_distances(x: torch.Tensor, y: torch.Tensor, metric: int) -> torch.Tensor:
    """Return the distance between each row of `x` and the same row of `y`, in a way that holds for close frames."""
    if metric == KL:
        gaps = (x - y).abs()
        return (gaps * torch.log1p(gaps / (torch.minimum(x, y) + kernels.KL_EPSILON))).sum(dim=1) / 2
    apart = torch.linalg.vector_norm(x - y, dim=1)
    if metric == EUCLIDEAN:
        return apart
    together = torch.linalg.vector_norm(x + y, dim=1)
    apart, together = (torch.where(chord < kernels.LEAST_CHORD, 0, chord) for chord in (apart, together))
    return 2 * torch.atan2(apart, together) / math.pi


def _align(costs: torch.Tensor, n_rows: torch.Tensor, n_columns: torch.Tensor, alignment: int) -> torch.Tensor:
    """Return (2, pairs): each distance, and that with rows and columns swapped. One step fills an antidiagonal."""
    n_pairs, n, m = costs.shape
    costs = costs.permute(1, 2, 0).flip(1).contiguous()
    # Each is (cost, path length, swapped path length) by row and pair. Row 0 is the border above the matrix.
    before, last = costs.new_full((2, 3, n + 1, n_pairs), math.inf)
    before[:, 0] = 0
    if alignment == EDITS:
        last[0, :2] = 1
    found = costs.new_zeros((3, n_pairs))
    pairs = torch.arange(n_pairs, device=costs.device)
    ends = n_rows + n_columns - 2  # each pair's last antidiagonal
    for k in range(n + m - 1):
        low, high = max(0, k - m + 1), min(n, k + 1)
        here = costs.diagonal(m - 1 - k).T
        diagonal, up, left = before[:, low:high], last[:, low:high], last[:, low + 1 : high + 1]
        new: Any = torch.full_like(last, math.inf)
        entries, side = new[:, low + 1 : high + 1], torch.minimum(left[0], up[0])
        if alignment == EDITS:
            new[0, 0] = new[0, k + 2 : k + 3] = k + 2
            entries[0] = torch.minimum(diagonal[0] + here, side + 1)
        else:
            steps = torch.where(left[0] <= up[0], left[1], up[1])
            swapped_steps = torch.where(up[0] <= left[0], up[2], left[2])
            entries[0] = torch.minimum(diagonal[0], side) + here
            entries[1:] = torch.where(diagonal[0] <= side, diagonal[1:], torch.stack([steps, swapped_steps])) + 1
        found = torch.where(ends == k, new[:, n_rows, pairs], found)
        before, last = last, new
    return found[0] / found[1:] if alignment == MEAN_COST else found[0].expand(2, -1)
