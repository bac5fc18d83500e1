"""Distances between frames, a register tile at a time.

BLAS would compute whole rectangles, of which a small block needs a fraction, and it has only products. Its rounding
may also depend on where a frame lies in the matrix, which breaks ties. Here two frames always give the same bits.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tab_bench.abx.kernels import vectors
from tab_bench.abx.kernels.compiler import inlined
from tab_bench.abx.kernels.layout import ANGULAR, EUCLIDEAN, IDENTICAL, KL, LANES, STRIP_ROWS, TILE_COLUMNS, TILE_ROWS
from tab_bench.abx.kernels.vectors import Vector, absolute, full, root, where

_Operands = Callable[[Any], list[Any]]  # the vectors of one side of a tile, at a position along the frames
_INDEX = ir.IntType(64)


def _sums(builder: Any, metric: Any, dim: Any, step: int, rows: _Operands, columns: _Operands, shape: Any) -> list[Any]:
    """Emit one loop over `dim` for each kind of sum, and return a vector of sums for each row and column."""
    n_sums, vector = shape
    sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in range(n_sums)]
    to_logarithms = builder.and_(builder.add(dim, _INDEX(LANES - 1)), _INDEX(-LANES))

    def differences(at: Any) -> list[Any]:
        return [builder.fsub(a, b) for a, b in products(at)]

    def products(at: Any) -> list[Any]:
        across = columns(at)
        return [(a, b) for a in rows(at) for b in across]

    def squares(at: Any) -> list[Any]:
        return [(difference, difference) for difference in differences(at)]

    def divergences(at: Any) -> list[Any]:
        return list(zip(differences(at), differences(builder.add(at, to_logarithms)), strict=True))

    end = builder.append_basic_block()
    loops = {factors: builder.append_basic_block() for factors in (products, squares, divergences)}
    choice = builder.switch(metric, loops[squares])
    choice.add_case(_INDEX(ANGULAR), loops[products])
    choice.add_case(_INDEX(KL), loops[divergences])
    for factors, block in loops.items():
        builder.position_at_end(block)
        with cgutils.for_range_slice(builder, _INDEX(0), dim, _INDEX(step)) as (at, _):
            for total, pair in zip(sums, factors(at), strict=True):
                builder.store(vectors.llvm_function(builder, "fmuladd", *pair, builder.load(total)), total)
        builder.branch(end)
    builder.position_at_end(end)
    return [builder.load(total) for total in sums]


def _add_lanes(builder: Any, sums: Sequence[Any]) -> Any:
    """Return one vector with the sum of each given vector's lanes, all added in the same order."""
    n = sums[0].type.count
    for _ in range(n.bit_length() - 1):
        sums = [
            builder.fadd(*(vectors.shuffle(builder, a, b, range(odd, 2 * n, 2)) for odd in (0, 1)))
            for a, b in zip(sums[::2], sums[1::2], strict=True)
        ]
    return sums[0] if len(sums) == 1 else vectors.shuffle(builder, sums[0], sums[1], range(2 * n))


@intrinsic
def pair_tile(typing_context: Any, values: Any, row: Any, column: Any, dim: Any, metric: Any) -> Any:
    """Return the sums of `TILE_ROWS` frames from `row` on with `TILE_COLUMNS` frames from `column` on, row by row."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(values)(context, builder, args[0])
        width = builder.extract_value(array.shape, 1)
        vector = ir.VectorType(context.get_value_type(values.dtype), LANES * 32 // values.dtype.bitwidth)

        def frames(first: Any, n: int) -> _Operands:
            starts = [builder.gep(array.data, [builder.mul(builder.add(first, _INDEX(i)), width)]) for i in range(n)]
            return lambda at: [vectors.read(builder, builder.gep(start, [at]), vector) for start in starts]

        sides = frames(args[1], TILE_ROWS), frames(args[2], TILE_COLUMNS)
        return _add_lanes(builder, _sums(builder, args[4], args[3], vector.count, *sides, (LANES, vector)))

    return Vector(values.dtype)(values, *[types.intp] * 4), generate


@intrinsic
def panel_tile(typing_context: Any, values: Any, strip: Any, panel: Any, column: Any, dim: Any, metric: Any) -> Any:
    """Return a vector of sums for each frame that `strip` lists, with the `LANES` frames in `panel[column]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        frames, listed, packed = (context.make_array(signature.args[i])(context, builder, args[i]) for i in range(3))
        width, vector = builder.extract_value(frames.shape, 1), context.get_value_type(Vector(values.dtype))
        numbers = [builder.load(builder.gep(listed.data, [_INDEX(i)])) for i in range(STRIP_ROWS)]
        starts = [builder.gep(frames.data, [builder.mul(number, width)]) for number in numbers]
        lanes = builder.gep(packed.data, [builder.mul(args[3], builder.extract_value(packed.shape, 1))])

        def rows(at: Any) -> list[Any]:
            return [vectors.repeat(builder, builder.load(builder.gep(start, [at]))) for start in starts]

        def columns(at: Any) -> list[Any]:
            return [vectors.read(builder, builder.gep(lanes, [builder.mul(at, _INDEX(LANES))]), vector)]

        sums = _sums(builder, args[5], args[4], 1, rows, columns, (STRIP_ROWS, vector))
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(Vector(values.dtype), STRIP_ROWS)(values, strip, panel, *[types.intp] * 3), generate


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


@intrinsic
def _epsilon(typing_context: Any, x: Any) -> Any:
    epsilon = float(np.finfo(x.dtype.name).eps)
    return types.float64(x), lambda context, *_: context.get_constant(types.float64, epsilon)


@inlined
def frame_distances(sums: Any, metric: int) -> Any:
    if metric == ANGULAR:
        size = absolute(sums)
        # Rounding leaves the cosine of equal frames a few steps from 1, and arccos would magnify that 4,000 times.
        half = where(1 - size <= 2 * _epsilon(sums), 0, root(1 - size) * _arccos_factor(size))
        return where(sums < 0, 1 - half, half)
    if metric == EUCLIDEAN:
        return root(sums)
    if metric == IDENTICAL:
        return where(sums <= 0, sums, full(sums, 1))
    return sums * 0.5
