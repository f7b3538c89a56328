"""The tile routine that all CPU kernels share: a panel of rows against a few columns.

A panel holds one vector's worth of rows, transposed, so that each row has a lane and reductions
over columns never cross lanes. A tile is ``COLUMNS`` vectors that stay in registers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuclust._backend import Array
from gpuclust._kernels.cpu import folds
from gpuclust._kernels.cpu.compiler import aligned, inlined, round_up
from gpuclust._kernels.cpu.vector import llvm
from gpuclust._kernels.cpu.vector.llvm import INT64, IS_X86, REGISTER_BITS, Memory
from gpuclust._kernels.cpu.vector.simd import LANES, Vector, intrinsic, lanes_for, lanes_of, store

# Half of the registers hold the tile. x86 has 16 of them before AVX-512.
COLUMNS = 4 if IS_X86 and REGISTER_BITS < 512 else 8


def new_panel(depth: int, dtype: Any) -> Array:
    """Room for `pack` to write rows of ``depth`` items."""
    return aligned((round_up(depth, LANES // 2), lanes_for(dtype)), dtype)


def _transposed(builder: Any, square: list[Any]) -> list[Any]:
    """Swap ever smaller off-diagonal blocks of a square of registers."""
    side = len(square)
    for block in (side >> level for level in range(1, side.bit_length())):
        upper = [lane + side - block if lane & block else lane for lane in range(side)]
        lower = [lane + block for lane in upper]
        for row in (row for row in range(side) if not row & block):
            pair = square[row], square[row + block]
            square[row] = llvm.shuffle(builder, *pair, upper)
            square[row + block] = llvm.shuffle(builder, *pair, lower)
    return square


@intrinsic
def pack(typing: Any, panel: Any, X: Any, rows: Any, at: Any, origin: Any, scale: Any) -> Any:
    """Fill the panel with ``X[rows[at:]]``, as ``(x - origin) * scale`` unless those are None."""
    lanes = Vector(panel.dtype).lanes
    side = lanes // 2

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source, queue = (
            Memory(context, builder, signature.args[i], args[i]) for i in range(3)
        )
        width = source.shape[1]
        with (
            cgutils.for_range_slice(builder, INT64(0), INT64(lanes), INT64(side)) as (lane, _),
            cgutils.for_range_slice(builder, INT64(0), width, INT64(side)) as (column, _),
        ):
            left = builder.sub(width, column)
            square = []
            for offset in range(side):
                row = queue.item(builder.add(builder.add(args[3], lane), INT64(offset)))
                start = builder.add(builder.mul(builder.zext(row, INT64), width), column)
                square.append(source.load_first(start, side, left))
            if origin != types.none:
                centre = Memory(context, builder, origin, args[4]).load_first(column, side, left)
                factor = llvm.splat(builder, context.cast(builder, args[5], scale, X.dtype), side)
                square = [builder.fmul(builder.fsub(x, centre), factor) for x in square]
            square = [llvm.convert(builder, x, target.element) for x in square]
            for offset, vector in enumerate(_transposed(builder, square)):
                line = builder.mul(builder.add(column, INT64(offset)), INT64(lanes))
                target.store(builder.add(line, lane), vector)

    return types.void(panel, X, rows, types.int64, origin, scale), lower


def _fold(
    builder: Any,
    steps: list[Callable[..., Any]],
    panel: Memory,
    panel_at: Any,
    operands: list[Memory],
    starts: list[Any],
    stride: Any,
    depth: Any,
) -> list[Any]:
    """For each start, ``total = step(total, panel[t], *operands[start + t * stride])`` over t."""
    lanes = 2 * REGISTER_BITS // (64 if panel.element == ir.DoubleType() else 32)
    zeros = ir.VectorType(panel.element, lanes)(None)
    totals = [cgutils.alloca_once_value(builder, zeros) for _ in starts]
    with cgutils.for_range(builder, depth) as loop:
        x = panel.load(builder.add(panel_at, builder.mul(loop.index, INT64(lanes))), lanes)
        for step, start, total in zip(steps, starts, totals, strict=True):
            at = builder.add(start, builder.mul(loop.index, stride))
            items = [operand.item(at) for operand in operands]
            builder.store(step(builder, builder.load(total), x, *items), total)
    return [builder.load(total) for total in totals]


def _tile_routine(step: Callable[..., Any], then_p_norm: bool = False) -> Any:
    """Build ``tile(panel, Y, first, p)``, which folds ``step`` over the panel and ``Y[first:]``.

    Y is a table, or a tuple of tables of one shape. Past its end, its last row stands in.
    """

    def typer(typing: Any, panel: Any, Y: Any, first: Any, p: Any = None) -> Any:
        tile = types.UniTuple(Vector(panel.dtype), COLUMNS)
        several = isinstance(Y, types.BaseTuple)

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kinds, values = (
                (Y, cgutils.unpack_tuple(builder, args[1])) if several else ([Y], [args[1]])
            )
            tables = [Memory(context, builder, *table) for table in zip(kinds, values, strict=True)]
            count, depth = tables[0].shape
            last = builder.sub(count, INT64(1))
            rows = [builder.add(args[2], INT64(offset)) for offset in range(COLUMNS)]
            starts = [builder.mul(llvm.lesser(builder, row, last), depth) for row in rows]
            source = Memory(context, builder, panel, args[0])
            inputs = source, INT64(0), tables, starts, INT64(1), depth
            totals = _fold(builder, [step] * COLUMNS, *inputs)
            if then_p_norm:
                power = llvm.splat(builder, args[3], tile.dtype.lanes)
                steps = [partial(folds.add_gap_power, power, largest) for largest in totals]
                pairs = zip(totals, _fold(builder, [*steps], *inputs), strict=True)
                totals = [folds.p_norm(builder, power, *pair) for pair in pairs]
            return context.make_tuple(builder, tile, totals)

        return tile(
            panel, Y, types.int64, panel.dtype if then_p_norm else types.Omitted(None)
        ), lower

    return intrinsic(typer)


@intrinsic
def products(
    typing: Any, panel: Any, panel_at: Any, Y: Any, at: Any, apart: Any, stride: Any, depth: Any
) -> Any:
    """Column c sums, over t, the panel's vector t times ``Y[at + c * apart + t * stride]``."""
    tile = types.UniTuple(Vector(panel.dtype), COLUMNS)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, table = (
            Memory(context, builder, panel, args[0]),
            Memory(context, builder, Y, args[2]),
        )
        starts = [builder.add(args[3], builder.mul(args[4], INT64(c))) for c in range(COLUMNS)]
        totals = _fold(
            builder, [folds.add_product] * COLUMNS, source, args[1], [table], starts, *args[5:]
        )
        return context.make_tuple(builder, tile, totals)

    return tile(panel, types.int64, Y, *[types.int64] * 4), lower


squared_gaps = _tile_routine(folds.add_squared_gap)  # a second table scales each gap
int16_products = _tile_routine(folds.add_int16_pair_products)
absolute_gaps = _tile_routine(folds.add_gap_size)
largest_gaps = _tile_routine(folds.keep_largest_gap)
unequal_counts = _tile_routine(folds.count_unequal)
p_norms = _tile_routine(folds.keep_largest_gap, then_p_norm=True)


@intrinsic
def column_of(typing: Any, tile: Any, index: Any) -> Any:
    """``tile[index]``, for loops short and fixed enough to be unrolled. Otherwise use `spill`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spilled = cgutils.alloca_once_value(builder, args[0])
        return builder.load(builder.gep(spilled, [INT64(0), args[1]], inbounds=True))

    return tile.dtype(tile, types.int64), lower


@inlined
def spill(buffer: Array, at: int, tile: Any) -> None:
    """Store the tile's vectors one after the other, from vector number ``at``."""
    for offset in range(COLUMNS):
        store(buffer, (at + offset) * lanes_of(buffer), column_of(tile, offset))
