"""Distances between frames, a register tile at a time.

BLAS would compute whole rectangles, of which a small block needs a fraction, and it has only products. Its rounding
may also depend on where a frame lies in the matrix, which breaks ties. Here two frames always give the same bits.

Frames with a large common offset are nearly parallel, and their cosine has hardly a digit left for the angle. Such
*close* frames are measured again, one pair at a time and in float64. Whether two are close depends on these two alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tab_bench.abx import kernels
from tab_bench.abx.kernels import (
    ANGULAR,
    EUCLIDEAN,
    IDENTICAL,
    KL,
    LANES,
    STRIP_ROWS,
    TILE_COLUMNS,
    TILE_ROWS,
    Frames,
    vectors,
)
from tab_bench.abx.kernels.vectors import Vector, absolute, as_float64, full, load, store, true_lanes, where
from tab_models.compiled.compiler import inlined, square_root

CLOSE = -1.0  # stands in for a distance until `close_distance` gives it
_Operands = Callable[[Any], list[Any]]  # the vectors of one side of a tile, at a position along the frames
_INDEX = ir.IntType(64)


def _sums(
    builder: Any,
    metric: Any,
    dim: Any,
    step: int,
    rows: _Operands,
    columns: _Operands,
    use: Callable[[list[Any], bool], None],
) -> None:
    """Emit one loop over `dim` for each kind of sum, and then `use` with a vector of sums for each row and column.

    `use` is also told whether the sums are dot products.
    The loops share no sum, since one that lacks registers would keep that in memory for the others too.
    """
    to_logarithms = builder.and_(builder.add(dim, _INDEX(LANES - 1)), _INDEX(-LANES))

    # These emit each term as it is asked for. All differences at once would not fit in the registers beside the sums.
    def products(at: Any) -> Iterator[Any]:
        across = columns(at)
        return ((a, b) for a in rows(at) for b in across)

    def differences(at: Any) -> Iterator[Any]:
        return (builder.fsub(a, b) for a, b in products(at))

    def squares(at: Any) -> Iterator[Any]:
        return ((difference, difference) for difference in differences(at))

    def gaps(at: Any) -> Iterator[Any]:  # unlike squares, these cannot underflow to 0
        sizes = (vectors.llvm_function(builder, "fabs", difference) for difference in differences(at))
        return ((size, ir.Constant(size.type, [1.0] * size.type.count)) for size in sizes)

    def divergences(at: Any) -> Iterator[Any]:
        return zip(differences(at), differences(builder.add(at, to_logarithms)), strict=True)

    end = builder.append_basic_block()
    loops = {factors: builder.append_basic_block() for factors in (products, squares, gaps, divergences)}
    choice = builder.switch(metric, loops[squares])
    choice.add_case(_INDEX(ANGULAR), loops[products])
    choice.add_case(_INDEX(IDENTICAL), loops[gaps])
    choice.add_case(_INDEX(KL), loops[divergences])
    for factors, block in loops.items():
        builder.position_at_end(block)
        at = builder.phi(_INDEX)
        sums, totals = [], []
        for first, second in factors(at):
            builder.position_at_start(block)
            sums.append(builder.phi(first.type))
            builder.position_at_end(block)
            totals.append(vectors.llvm_function(builder, "fmuladd", first, second, sums[-1]))
        following, done = builder.add(at, _INDEX(step)), builder.append_basic_block()
        for variable, value in ((at, following), *zip(sums, totals, strict=True)):
            variable.add_incoming(ir.Constant(value.type, None), choice.parent)
            variable.add_incoming(value, block)
        _keep_rolled(builder.cbranch(builder.icmp_signed("<", following, dim), block, done))
        builder.position_at_end(done)
        use(totals, factors is products)
        builder.branch(end)
    builder.position_at_end(end)


def _keep_rolled(branch: Any) -> None:
    """A tile fills the registers, and LLVM spills them if it unrolls the loop."""
    module = branch.module
    loop = ir.MDValue(module, [], str(len(module.metadata)))
    loop.operands = (loop, module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", loop)


def _add_lanes(builder: Any, sums: Sequence[Any]) -> Any:
    """Return one vector with the sum of each given vector's lanes, all added in the same order."""
    n = sums[0].type.count
    if len(sums) > n:
        return vectors.shuffle(builder, _add_lanes(builder, sums[:n]), _add_lanes(builder, sums[n:]), range(2 * n))
    while len(sums) > 1:
        half = len(sums) // 2
        kept, crossed = ([(lane ^ flip) + n * bool(lane & half) for lane in range(n)] for flip in (0, half))
        sums = [
            builder.fadd(vectors.shuffle(builder, a, b, kept), vectors.shuffle(builder, a, b, crossed))
            for a, b in zip(sums[:half], sums[half:], strict=True)
        ]
    return sums[0]


@intrinsic
def pair_tile(typing_context: Any, values: Any, row: Any, column: Any, dim: Any, metric: Any) -> Any:
    """Return the sums of `TILE_ROWS` frames from `row` on with `TILE_COLUMNS` frames from `column` on, row by row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(values)(context, builder, args[0])
        row, column, dim, metric = args[1:]
        width = builder.extract_value(array.shape, 1)
        vector = ir.VectorType(context.get_value_type(values.dtype), LANES * 32 // values.dtype.bitwidth)

        def frames(first: Any, n: int) -> _Operands:
            starts = [builder.gep(array.data, [builder.mul(builder.add(first, _INDEX(i)), width)]) for i in range(n)]
            return lambda at: [vectors.read(builder, builder.gep(start, [at]), vector) for start in starts]

        def inverse_lengths(first: Any, frame_of_lane: list[int]) -> Any:
            found = ir.Constant(ir.VectorType(vector.element, max(frame_of_lane) + 1), None)
            for i in range(found.type.count):
                at = builder.add(builder.mul(builder.add(first, _INDEX(i)), width), dim)
                found = builder.insert_element(found, builder.load(builder.gep(array.data, [at])), _INDEX(i))
            return vectors.shuffle(builder, found, found, frame_of_lane)

        def write(sums: list[Any], are_products: bool) -> None:
            totals = _add_lanes(builder, sums)
            if are_products and values.dtype == types.float32:
                of_rows = inverse_lengths(row, [lane // TILE_COLUMNS for lane in range(LANES)])
                of_columns = inverse_lengths(column, [lane % TILE_COLUMNS for lane in range(LANES)])
                totals = builder.fmul(totals, builder.fmul(of_rows, of_columns))
            builder.store(totals, tile)

        sides = frames(row, TILE_ROWS), frames(column, TILE_COLUMNS)
        tile = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))
        _sums(builder, metric, dim, vector.count, *sides, write)
        return builder.load(tile)

    return Vector(values.dtype)(values, *[types.intp] * 4), generate


def _panel_tile(n_columns: int) -> Any:
    @intrinsic
    def tile(typing_context: Any, values: Any, strip: Any, panel: Any, costs: Any, numbers: Any) -> Any:
        """Write to `costs` the sums of the frames at the offsets `strip` with those of the panel from `column` on."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            frames, listed, packed, out = (
                context.make_array(signature.args[i])(context, builder, args[i]) for i in range(4)
            )
            column, row_size, dim, metric = cgutils.unpack_tuple(builder, args[4])
            width, vector = builder.extract_value(packed.shape, 1), context.get_value_type(Vector(values.dtype))
            offsets = [builder.load(builder.gep(listed.data, [_INDEX(i)])) for i in range(STRIP_ROWS)]
            starts = [builder.gep(frames.data, [offset]) for offset in offsets]
            panel_frames = [builder.add(column, _INDEX(j)) for j in range(n_columns)]
            lanes = [builder.gep(packed.data, [builder.mul(j, width)]) for j in panel_frames]

            def rows(at: Any) -> list[Any]:
                return [vectors.repeat(builder, builder.load(builder.gep(start, [at]))) for start in starts]

            def columns(at: Any) -> list[Any]:
                at = builder.mul(at, _INDEX(LANES))
                return [vectors.read(builder, builder.gep(start, [at]), vector) for start in lanes]

            def write(sums: list[Any], are_products: bool) -> None:
                if are_products and values.dtype == types.float32:
                    inverse_lengths = product(rows(dim), columns(dim))
                    sums = [
                        builder.fmul(total, builder.fmul(of_row, of_column))
                        for total, (of_row, of_column) in zip(sums, inverse_lengths, strict=True)
                    ]
                for (i, j), total in zip(product(range(STRIP_ROWS), panel_frames), sums, strict=True):
                    at = builder.add(builder.mul(row_size, _INDEX(i)), builder.mul(j, _INDEX(LANES)))
                    vectors.write(builder, builder.gep(out.data, [at]), total)

            _sums(builder, metric, dim, 1, rows, columns, write)

        return types.void(values, strip, panel, costs, types.UniTuple(types.intp, 4)), generate

    return tile


narrow_tile, wide_tile = _panel_tile(1), _panel_tile(2)


@intrinsic
def _arccos_factor(typing_context: Any, x: Any) -> Any:
    """Return arccos(x) / (pi sqrt(1 - x)) for x from 0 to 1, to the last bits of its dtype, and exactly 1/2 at 0."""

    def slope(t: np.ndarray) -> np.ndarray:
        return (np.arccos(t) / np.pi / np.sqrt(1 - t) - 0.5) / t

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fit = np.polynomial.Chebyshev.interpolate(slope, 6 if x.dtype.bitwidth == 32 else 15, domain=[0, 1])
        coefficients = [0.5, *fit.convert(kind=np.polynomial.Polynomial).coef]
        result, *lower = (vectors.repeat(builder, context.get_constant(x.dtype, c)) for c in reversed(coefficients))
        for coefficient in lower:
            result = vectors.llvm_function(builder, "fmuladd", result, args[0], coefficient)
        return result

    return x(x), generate


@inlined
def finish(costs: np.ndarray, start: int, stop: int, metric: int) -> bool:
    """Turn sums into distances, or into `CLOSE`, and tell if any became that.

    In a loop of its panel_frames, their long chains of operations overlap.
    """
    close_lanes = 0
    if metric == ANGULAR:
        for at in range(start, stop, LANES):
            sums = load(costs, at)
            size = absolute(sums)
            half = vectors.root(1 - size) * _arccos_factor(size)
            is_close = are_close(sums, ANGULAR, costs.itemsize)
            store(costs, at, where(is_close, CLOSE, where(sums < 0, 1 - half, half)))
            close_lanes |= true_lanes(is_close)
    elif metric == IDENTICAL:
        for at in range(start, stop, LANES):
            sums = load(costs, at)
            store(costs, at, where(sums <= 0, sums, full(sums, 1)))
    elif metric == EUCLIDEAN:
        for at in range(start, stop, LANES):
            sums = load(costs, at)
            is_close = are_close(sums, EUCLIDEAN, costs.itemsize)
            store(costs, at, where(is_close, CLOSE, vectors.root(sums)))
            close_lanes |= true_lanes(is_close)
    else:
        for at in range(start, stop, LANES):
            sums = load(costs, at)
            is_close = are_close(sums, KL, costs.itemsize)
            store(costs, at, where(is_close, CLOSE, sums))
            close_lanes |= true_lanes(is_close)
    return close_lanes != 0


@inlined
def are_close(sums: Any, metric: int, itemsize: int) -> Any:
    """Tell for each of a tile's sums whether its frames are close."""
    if metric == ANGULAR:
        return 1 - absolute(sums) < (kernels.CLOSE_COSINE if itemsize == 4 else kernels.CLOSE_COSINE_FLOAT64)
    if metric == EUCLIDEAN and itemsize == 4:
        return sums < kernels.CLOSE_SQUARE
    if metric == KL and itemsize == 4:
        return sums < kernels.CLOSE_DIVERGENCE
    return sums < -np.inf  # none


@inlined
def close_distance(frames: Frames, metric: int, first_row: int, second_row: int) -> float:
    first, second = frames.values[np.uintp(first_row)], frames.values[np.uintp(second_row)]
    if _are_equal(first, second, frames.dim):  # the usual case in quantised features
        return 0.0
    if metric == ANGULAR:
        return _angle(first, second, frames.dim)
    if metric == EUCLIDEAN:
        return square_root(_squared_gap(first, 1.0, second, 1.0, frames.dim))
    return _divergence(first, second, frames.dim)


@inlined
def _angle(first: np.ndarray, second: np.ndarray, dim: int) -> float:
    """Return the angle over pi of nearly parallel or opposite frames, from the chord between their directions."""
    first_scale, second_scale = _inverse_length(first, dim), _inverse_length(second, dim)
    squared_chord = _squared_gap(first, first_scale, second, second_scale, dim)
    if squared_chord < 1:
        return _small_angle(squared_chord)
    squared_chord = _squared_gap(first, first_scale, second, -second_scale, dim)
    if squared_chord < 1:
        return 1 - _small_angle(squared_chord)
    return 1.0  # one of them is ABXpy's frame of zeros, which has no unit length


@inlined
def _inverse_length(frame: np.ndarray, dim: int) -> float:
    return np.float64(frame[dim]) + np.float64(frame[dim + 1]) if frame.itemsize == 4 else 1.0


@inlined
def _small_angle(squared_chord: float) -> float:
    """Return 2 arcsin(chord / 2) / pi, by its series."""
    if squared_chord < kernels.LEAST_CHORD**2:
        return 0.0
    series = 1 + squared_chord * (1 / 24 + squared_chord * (3 / 640))
    return square_root(squared_chord) * series * (1 / math.pi)


@inlined
def _are_equal(first: np.ndarray, second: np.ndarray, dim: int) -> bool:
    gaps = full(first, 0)
    for at in range(0, dim, LANES):
        gaps = gaps + absolute(load(first, at) - load(second, at))
    return not true_lanes(full(first, 0) < gaps)


@inlined
def _squared_gap(first: np.ndarray, first_scale: float, second: np.ndarray, second_scale: float, dim: int) -> float:
    total = as_float64(full(first, 0))
    for at in range(0, dim, LANES):
        gaps = as_float64(load(first, at)) * first_scale - as_float64(load(second, at)) * second_scale
        total = total + gaps * gaps
    return vectors.sum_of_lanes(total)


@inlined
def _divergence(first: np.ndarray, second: np.ndarray, dim: int) -> float:
    """The stored logarithms of near values cancel. Half their difference is artanh(ratio), whose series does not."""
    to_logarithms = (dim + LANES - 1) // LANES * LANES
    total = as_float64(full(first, 0))
    for at in range(0, dim, LANES):
        p, q = as_float64(load(first, at)), as_float64(load(second, at))
        ratio = (p - q) / (p + q + 2 * kernels.KL_EPSILON)
        by_series = ratio * (1 + ratio * ratio * (1 / 3 + ratio * ratio * (1 / 5)))
        by_logarithms = as_float64(load(first, to_logarithms + at) - load(second, to_logarithms + at))
        total = total + (p - q) * where(absolute(ratio) < 0.1, by_series, by_logarithms)
    return vectors.sum_of_lanes(total)
