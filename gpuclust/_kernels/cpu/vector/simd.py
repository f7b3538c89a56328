"""Explicit vectors for Numba, whose auto-vectoriser cannot keep a tile in registers.

A vector is two of the host's registers wide. Arithmetic and comparisons work lane by lane, and
scalars broadcast. Arrays are C-contiguous and indexed as if flat.

Apart from `lanes_for` and `unary`, only kernels can call these functions. Most are Numba
intrinsics: each is given a typing context and the types of its arguments, and returns its signature
and a function ``lower`` that emits its IR. Its docstring says what a kernel gets from calling it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

from gpuclust._kernels.cpu.vector import llvm
from gpuclust._kernels.cpu.vector.llvm import CACHE_LINE, INT32, INT64, REGISTER_BITS, Memory

VECTOR_BITS = 2 * REGISTER_BITS
LANES = VECTOR_BITS // 32  # in a vector of float32, which no other vector exceeds
DOUBLES = REGISTER_BITS // 64  # in one register of float64, as `load_doubles` gives

intrinsic: Callable[[Callable[..., Any]], Any] = numba_intrinsic


def lanes_for(dtype: Any) -> int:
    """Return how many items of a NumPy dtype make a vector."""
    return int(VECTOR_BITS // (8 * np.dtype(dtype).itemsize))


class Vector(types.Type):
    """The Numba type of a vector, which has the full width unless ``lanes`` is given."""

    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype = dtype
        self.lanes = lanes or VECTOR_BITS // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


class _VectorModel(models.PrimitiveModel):
    """Tells Numba that a `Vector` is an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


register_model(Vector)(_VectorModel)


def _vector_among(kinds: Any) -> Any:
    """Return the first of these Numba types that is a `Vector`, or None."""
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _broadcast(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Return the IR values, of the Numba types ``kinds``, with each scalar made a vector."""
    vector = _vector_among(kinds)
    vectors = []
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, Vector):
            vectors.append(value)
        else:
            scalar = context.cast(builder, value, kind, vector.dtype)
            vectors.append(llvm.splat(builder, scalar, vector.lanes))
    return vectors


def _define(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    """Teach Numba a two-argument function on vectors, from ``emit(builder, left, right)``."""

    def result_type(left: Any, right: Any) -> Any:
        vector = _vector_among((left, right))
        return Vector(types.boolean, vector.lanes) if vector and gives_mask else vector

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_broadcast(context, builder, signature.args, args))

    type_callable(function)(lambda context: result_type)
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *kinds)(lower)


def _comparison(symbol: str) -> Callable[..., Any]:
    """Return the emitter of the mask ``left <symbol> right``, which is false for NaN."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        if isinstance(left.type.element, ir.IntType):
            return builder.icmp_signed(symbol, left, right)
        return builder.fcmp_ordered(symbol, left, right)

    return emit


def _selection(symbol: str) -> Callable[..., Any]:
    """Return the emitter of ``a if a <symbol> b else b``, lane by lane."""
    return lambda builder, a, b: builder.select(_comparison(symbol)(builder, a, b), a, b)


def minimum(left: Any, right: Any) -> Any:
    """Return the minimum in each lane, and ``right`` where either is NaN."""


def maximum(left: Any, right: Any) -> Any:
    """Return the maximum in each lane, and ``right`` where either is NaN."""


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.iadd, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.lt, _comparison("<"), gives_mask=True)
_define(operator.gt, _comparison(">"), gives_mask=True)
_define(operator.eq, _comparison("=="), gives_mask=True)
_define(minimum, _selection("<"))
_define(maximum, _selection(">"))


def unary(emit: Callable[[Any, Any], Any]) -> Any:
    """Build a function of one vector for kernels, from ``emit(builder, x)``, which gives its IR."""

    def typer(typing: Any, vector: Any) -> Any:
        return vector(vector), lambda context, builder, _, args: emit(builder, *args)

    return intrinsic(typer)


absolute = unary(lambda builder, x: llvm.lanewise(builder, "fabs", x))
sqrt = unary(lambda builder, x: llvm.lanewise(builder, "sqrt", x))
rint = unary(lambda builder, x: llvm.lanewise(builder, "rint", x))


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return ``left * right + addend``, in one instruction where the host has it."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _broadcast(context, builder, signature.args, args)
        return llvm.lanewise(builder, "fmuladd", *operands)

    return _vector_among((left, right, addend))(left, right, addend), lower


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Return ``chosen`` in the lanes where the mask is set, and ``other`` in the rest."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_broadcast(context, builder, signature.args[1:], args[1:]))

    return _vector_among((chosen, other))(mask, chosen, other), lower


@intrinsic
def full(typing: Any, scalar: Any) -> Any:
    """Return a vector of the scalar's own type, with it in every lane."""
    vector = Vector(scalar)
    return vector(scalar), lambda _, builder, __, args: llvm.splat(builder, args[0], vector.lanes)


@intrinsic
def zero_doubles(typing: Any) -> Any:
    """Return zeros of the type that `load_doubles` gives."""
    vector = Vector(types.float64, DOUBLES)
    return vector(), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def zeros_like(typing: Any, array: Any) -> Any:
    """Return a vector of zeros in the array's dtype."""
    vector = Vector(array.dtype)
    return vector(array), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def to_float32(typing: Any, vector: Any) -> Any:
    """Return the vector with its lanes converted to float32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return llvm.convert(builder, args[0], ir.FloatType())

    return Vector(types.float32, vector.lanes)(vector), lower


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Return the sum of the lanes, added pairwise."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,) = args
        while value.type.count > 1:
            value = builder.fadd(*llvm.halves(builder, value))
        return builder.extract_element(value, INT32(0))

    return vector.dtype(vector), lower


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Return a mask as an integer, with lane 0 in the lowest bit."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), INT64)

    return types.int64(mask), lower


@intrinsic
def lowest_bit(typing: Any, flags: Any) -> Any:
    """Return the position of the lowest set bit of an integer."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), lower


@intrinsic
def lanes_of(typing: Any, array: Any) -> Any:
    """Return how many of the array's items make a vector."""
    return types.int64(array), lambda *_: INT64(Vector(array.dtype).lanes)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """Return the vector of items from ``at``."""
    vector = Vector(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return Memory(context, builder, array, args[0]).load(args[1], vector.lanes)

    return vector(array, types.int64), lower


@intrinsic
def load_first(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """Return up to ``count`` items from ``at``, then zeros. No other item is read."""
    vector = Vector(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return Memory(context, builder, array, args[0]).load_first(args[1], vector.lanes, args[2])

    return vector(array, types.int64, types.int64), lower


@intrinsic
def load_doubles(typing: Any, array: Any, at: Any, count: Any) -> Any:
    """Return what `load_first` does, but as ``DOUBLES`` lanes of float64."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = Memory(context, builder, array, args[0]).load_first(args[1], DOUBLES, args[2])
        return llvm.convert(builder, items, ir.DoubleType())

    return Vector(types.float64, DOUBLES)(array, types.int64, types.int64), lower


@intrinsic
def gather(typing: Any, array: Any, indexes: Any) -> Any:
    """Return the items at a vector of indexes, none of which is negative."""
    vector = Vector(array.dtype, indexes.lanes)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = Memory(context, builder, array, args[0])
        result = context.get_value_type(vector)(None)
        for lane in map(INT32, range(vector.lanes)):
            at = builder.zext(builder.extract_element(args[1], lane), INT64)
            result = builder.insert_element(result, memory.item(at), lane)
        return result

    return vector(array, indexes), lower


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    """Write the lanes from ``at`` on, converted to the array's dtype."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        Memory(context, builder, array, args[0]).store(args[1], args[2])

    return types.void(array, types.int64, vector), lower


def _update(combine: Callable[..., Any]) -> Any:
    """Build ``update(array, at, vector)``, which combines the lanes into the items from ``at``.

    The lanes are first converted to the array's dtype, so float32 vectors can add to float64 sums.
    """

    def typer(typing: Any, array: Any, at: Any, vector: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
            memory = Memory(context, builder, array, args[0])
            new = llvm.convert(builder, args[2], memory.element)
            memory.store(args[1], combine(builder, new, memory.load(args[1], vector.lanes)))

        return types.void(array, types.int64, vector), lower

    return intrinsic(typer)


add_to = _update(ir.IRBuilder.fadd)
store_min = _update(_selection("<"))
store_max = _update(_selection(">"))


@intrinsic
def prefetch_rows(typing: Any, X: Any, row: Any, count: Any) -> Any:
    """Start to bring ``X[row:row + count]`` into the cache.

    The processor does that unasked only for rows that are read in order.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(X)(context, builder, args[0])
        stride = builder.extract_value(array.strides, 0)
        size = builder.mul(stride, args[2])
        data = builder.bitcast(array.data, cgutils.voidptr_t)
        start = builder.gep(data, [builder.mul(args[1], stride)])
        with cgutils.for_range_slice(builder, INT64(0), size, INT64(CACHE_LINE)) as (offset, _):
            llvm.prefetch(builder, builder.gep(start, [offset]))

    return types.void(X, types.int64, types.int64), lower


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start to bring item ``at`` into the cache. It may lie past the end of the array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        llvm.prefetch(builder, builder.gep(data, [args[1]]))

    return types.void(array, types.int64), lower
