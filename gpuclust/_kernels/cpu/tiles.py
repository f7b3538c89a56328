"""The tile routines that all CPU kernels share: a panel of rows against a few other rows.

A *panel* holds one vector's worth of rows, transposed: its vector t is feature t of all of them.
So each row has a lane, and reductions over features never cross lanes. A *tile* is the part of a
table between a panel and ``COLUMNS`` other rows. It is ``COLUMNS`` vectors, which stay in registers
while a *step* accumulates one feature after another into each.

The routines are Numba intrinsics, which emit LLVM IR, and only kernels can call them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import aligned, inlined, round_up
from gpuclust._kernels.cpu.vector import llvm
from gpuclust._kernels.cpu.vector.llvm import INT32, INT64, IS_X86, REGISTER_BITS, Memory
from gpuclust._kernels.cpu.vector.simd import (
    LANES,
    VECTOR_BITS,
    Vector,
    intrinsic,
    lanes_for,
    lanes_of,
    store,
)

# ``step(builder, total, x, y)`` emits the new total, from a panel's vector x and a scalar y.
Step = Callable[..., Any]

# These change only speed.
_HAS_FEW_REGISTERS = IS_X86 and REGISTER_BITS < 512  # 16, where others have 32
COLUMNS = 4 if _HAS_FEW_REGISTERS else 8  # so that half of the registers hold the tile

_PMADDWD = {512: "avx512.pmaddw.d.512", 256: "avx2.pmadd.wd", 128: "sse2.pmadd.wd"}


def new_panel(n_features: int, dtype: Any) -> Array:
    """Return a panel for `pack` to fill, with the features padded to whole registers."""
    return aligned((round_up(n_features, LANES // 2), lanes_for(dtype)), dtype)


@intrinsic
def pack(typing: Any, panel: Any, X: Any, rows: Any, at: Any, origin: Any, scale: Any) -> Any:
    """Fill the panel with ``X[rows[at:]]``, as ``(x - origin) * scale`` unless those are None."""
    lanes = Vector(panel.dtype).lanes
    side = lanes // 2  # rows are transposed in squares of one register to a side

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target = Memory(context, builder, panel, args[0])
        source = Memory(context, builder, X, args[1])
        indexes = Memory(context, builder, rows, args[2])
        n_features = source.shape[1]
        with (
            cgutils.for_range_slice(builder, INT64(0), INT64(lanes), INT64(side)) as (lane, _),
            cgutils.for_range_slice(builder, INT64(0), n_features, INT64(side)) as (feature, _),
        ):
            n_left = builder.sub(n_features, feature)
            square = []
            for offset in range(side):
                row = indexes.item(builder.add(builder.add(args[3], lane), INT64(offset)))
                start = builder.add(builder.mul(builder.zext(row, INT64), n_features), feature)
                square.append(source.load_first(start, side, n_left))
            if origin != types.none:
                centre = Memory(context, builder, origin, args[4]).load_first(feature, side, n_left)
                factor = llvm.splat(builder, context.cast(builder, args[5], scale, X.dtype), side)
                square = [builder.fmul(builder.fsub(x, centre), factor) for x in square]
            square = [llvm.convert(builder, x, target.element) for x in square]
            for offset, vector in enumerate(_transpose(builder, square)):
                line = builder.mul(builder.add(feature, INT64(offset)), INT64(lanes))
                target.store(builder.add(line, lane), vector)

    return types.void(panel, X, rows, types.int64, origin, scale), lower


def _transpose(builder: Any, square: list[Any]) -> list[Any]:
    """Transpose a square of registers in place, by swapping ever smaller off-diagonal blocks."""
    side = len(square)
    for level in range(1, side.bit_length()):
        block = side >> level
        upper = [lane + side - block if lane & block else lane for lane in range(side)]
        lower = [lane + block for lane in upper]
        for row in range(side):
            if not row & block:
                pair = square[row], square[row + block]
                square[row] = llvm.shuffle(builder, *pair, upper)
                square[row + block] = llvm.shuffle(builder, *pair, lower)
    return square


def _accumulate(
    builder: Any,
    steps: Sequence[Step],
    panel: Memory,
    panel_at: Any,
    operands: list[Memory],
    starts: list[Any],
    stride: Any,
    depth: Any,
) -> list[Any]:
    """Emit the loop that computes a tile, and return its vectors.

    Each column has a step and a start. Its total begins at 0, and for each t below ``depth`` it
    becomes ``step(total, panel[t], *operands[start + t * stride])``.
    """
    lanes = VECTOR_BITS // (64 if panel.element == ir.DoubleType() else 32)
    zeros = ir.VectorType(panel.element, lanes)(None)
    totals = [cgutils.alloca_once_value(builder, zeros) for _ in starts]
    with cgutils.for_range(builder, depth) as loop:
        x = panel.load(builder.add(panel_at, builder.mul(loop.index, INT64(lanes))), lanes)
        for step, start, total in zip(steps, starts, totals, strict=True):
            at = builder.add(start, builder.mul(loop.index, stride))
            items = [operand.item(at) for operand in operands]
            builder.store(step(builder, builder.load(total), x, *items), total)
        latch = builder.block
    # A difference takes a register, so with two steps in flight a total may be left on the stack.
    if _HAS_FEW_REGISTERS and steps[0] not in (_add_product, _add_int16_pair_products):
        llvm.forbid_unrolling(latch)
    return [builder.load(total) for total in totals]


def tile_routine(step: Step, second_pass: Callable[..., list[Any]] | None = None) -> Any:
    """Build ``tile(panel, Y, first)``, which accumulates ``step`` over the panel and ``Y[first:]``.

    Y is an (n_others, n_features) array, or a tuple of such arrays whose items all go to the step.
    Past its end, its last row stands in.

    With a ``second_pass``, the routine takes a number p as well, and its result is that of
    ``second_pass(builder, accumulate, totals, p)``. There ``accumulate(steps)`` goes over the same
    rows again, with one step for each column.
    """

    def typer(typing: Any, panel: Any, Y: Any, first: Any, p: Any = None) -> Any:
        tile = types.UniTuple(Vector(panel.dtype), COLUMNS)

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if isinstance(Y, types.BaseTuple):
                arrays = zip(Y, cgutils.unpack_tuple(builder, args[1]), strict=True)
                operands = [Memory(context, builder, *array) for array in arrays]
            else:
                operands = [Memory(context, builder, Y, args[1])]
            n_others, n_features = operands[0].shape
            last = builder.sub(n_others, INT64(1))
            rows = [builder.add(args[2], INT64(offset)) for offset in range(COLUMNS)]
            starts = [builder.mul(llvm.int_min(builder, row, last), n_features) for row in rows]
            source = Memory(context, builder, panel, args[0])

            def accumulate(steps: Sequence[Step]) -> list[Any]:
                return _accumulate(
                    builder, steps, source, INT64(0), operands, starts, INT64(1), n_features
                )

            totals = accumulate([step] * COLUMNS)
            if second_pass is not None:
                exponent = llvm.splat(builder, args[3], tile.dtype.lanes)
                totals = second_pass(builder, accumulate, totals, exponent)
            return context.make_tuple(builder, tile, totals)

        p_type = types.Omitted(None) if second_pass is None else panel.dtype
        return tile(panel, Y, types.int64, p_type), lower

    return intrinsic(typer)


def _add_squared_difference(builder: Any, total: Any, x: Any, y: Any, scale: Any = None) -> Any:
    """Emit ``total + (x - y) ** 2``, with the difference times ``scale`` if that is given."""
    difference = builder.fsub(x, llvm.splat(builder, y, x.type.count))
    if scale is not None:
        difference = builder.fmul(difference, llvm.splat(builder, scale, x.type.count))
    return llvm.lanewise(builder, "fmuladd", difference, difference, total)


def _add_product(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Emit ``total + x * y``."""
    return llvm.lanewise(builder, "fmuladd", x, llvm.splat(builder, y, x.type.count), total)


def _add_int16_pair_products(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Emit ``total + x0 * y0 + x1 * y1``, where each int32 of x and y holds two int16."""
    register = ir.VectorType(INT32, LANES // 2)
    shorts = ir.VectorType(ir.IntType(16), LANES)
    right = builder.bitcast(llvm.splat(builder, y, register.count), shorts)

    def pair_products(left: Any) -> Any:
        if IS_X86:  # which does it in one instruction
            return llvm.call(builder, f"llvm.x86.{_PMADDWD[REGISTER_BITS]}", register, left, right)
        widened = ir.VectorType(INT32, LANES)
        terms = builder.mul(builder.sext(left, widened), builder.sext(right, widened))
        even = llvm.shuffle(builder, terms, terms, range(0, LANES, 2))
        odd = llvm.shuffle(builder, terms, terms, range(1, LANES, 2))
        return builder.add(even, odd)

    low, high = (pair_products(builder.bitcast(half, shorts)) for half in llvm.halves(builder, x))
    return builder.add(total, llvm.shuffle(builder, low, high, range(LANES)))


# Squared Euclidean distances. If Y is a pair of arrays, the second scales each difference.
squared_differences = tile_routine(_add_squared_difference)
# Dot products of int16 rows, which the panel and Y hold two features to an int32.
int16_products = tile_routine(_add_int16_pair_products)


@intrinsic
def products(
    typing: Any, panel: Any, panel_at: Any, Y: Any, at: Any, spacing: Any, stride: Any, depth: Any
) -> Any:
    """Return a tile of a matrix product, for any layout of Y.

    Column c is the sum, over t below ``depth``, of the panel's vector t from ``panel_at`` times the
    item ``Y[at + c * spacing + t * stride]``.
    """
    tile = types.UniTuple(Vector(panel.dtype), COLUMNS)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = Memory(context, builder, panel, args[0])
        operand = Memory(context, builder, Y, args[2])
        starts = [builder.add(args[3], builder.mul(args[4], INT64(c))) for c in range(COLUMNS)]
        steps = [_add_product] * COLUMNS
        totals = _accumulate(builder, steps, source, args[1], [operand], starts, args[5], args[6])
        return context.make_tuple(builder, tile, totals)

    index = types.int64
    return tile(panel, index, Y, index, index, index, index), lower


@intrinsic
def column_of(typing: Any, tile: Any, index: Any) -> Any:
    """Return ``tile[index]``, in a loop that is short and fixed enough to be unrolled.

    In any other loop the tile cannot stay in registers, so use `spill`.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spilled = cgutils.alloca_once_value(builder, args[0])
        return builder.load(builder.gep(spilled, [INT64(0), args[1]], inbounds=True))

    return tile.dtype(tile, types.int64), lower


@inlined
def spill(buffer: Array, at: int, tile: Any) -> None:
    """Store the tile's vectors in ``buffer``, one after the other, from vector number ``at``."""
    for offset in range(COLUMNS):
        store(buffer, (at + offset) * lanes_of(buffer), column_of(tile, offset))
