"""The host's vector registers, and the LLVM idioms that `simd` and `tiles` are made of.

Each function emits IR through the llvmlite ``builder`` that it is given, and takes and returns IR
values.
"""

import platform
from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import config
from numba.core import cgutils, codegen


def _register_bits() -> int:
    """Return the width of the vector registers of the processor that Numba compiles for."""
    features = config.CPU_FEATURES
    if features is None:
        features = codegen.get_host_cpu_features()
    enabled = features.split(",")
    if "+avx512bw" in enabled:
        return 512
    return 256 if "+avx2" in enabled else 128


REGISTER_BITS = _register_bits()
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
CACHE_LINE = 64  # bytes

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


def shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Return the vector of the given lanes, numbered through ``first`` and then ``second``."""
    order = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(order))(order))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """Return a vector with the scalar in every lane."""
    vector = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT32(0))
    return shuffle(builder, vector, vector, [0] * lanes)


def halves(builder: Any, vector: Any) -> list[Any]:
    """Return the low and the high half of a vector."""
    half = vector.type.count // 2
    return [shuffle(builder, vector, vector, range(at, at + half)) for at in (0, half)]


def call(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    """Call the LLVM function of this name, whose result has the type ``returns``."""
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def prefetch(builder: Any, pointer: Any) -> None:
    """Start to load the cache line at ``pointer``, which need not be valid."""
    line = builder.bitcast(pointer, cgutils.voidptr_t)
    for_reading, into_l2, of_data = INT32(0), INT32(2), INT32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), line, for_reading, into_l2, of_data)


def forbid_unrolling(latch: Any) -> None:
    """Keep LLVM from unrolling the loop whose last block is ``latch``."""
    module = latch.module
    option = module.add_metadata(["llvm.loop.unroll.disable"])
    loop_id = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop_id.operands = loop_id, option  # LLVM knows a loop's options by their reference to itself
    latch.terminator.set_metadata("llvm.loop", loop_id)


def type_suffix(vector_type: Any) -> str:
    """Return the type as the names of LLVM intrinsics spell it, such as "v16f32"."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def lanewise(builder: Any, name: str, *args: Any) -> Any:
    """Call an LLVM intrinsic, such as sqrt, whose arguments and result have one vector type."""
    return call(builder, f"llvm.{name}.{type_suffix(args[0].type)}", args[0].type, *args)


def convert(builder: Any, vector: Any, element: Any) -> Any:
    """Return the vector with its lanes converted to the type ``element``."""
    source = vector.type.element
    target = ir.VectorType(element, vector.type.count)
    if source == element:
        return vector
    if isinstance(source, ir.IntType):
        return builder.sitofp(vector, target)
    if isinstance(element, ir.IntType):
        integers = builder.fptosi(vector, ir.VectorType(INT32, target.count))
        return builder.trunc(integers, target)
    widens = isinstance(element, ir.DoubleType)
    return builder.fpext(vector, target) if widens else builder.fptrunc(vector, target)


def int_min(builder: Any, left: Any, right: Any) -> Any:
    """Return the minimum of two signed integers."""
    return builder.select(builder.icmp_signed("<", left, right), left, right)


def lanes_below(builder: Any, count: Any, lanes: int) -> Any:
    """Return a mask in which the first ``count`` lanes are set."""
    capped = int_min(builder, count, INT64(lanes))
    positions = ir.VectorType(INT32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", positions, splat(builder, builder.trunc(capped, INT32), lanes))


class Memory:
    """A C-contiguous Numba array, indexed as if it were flat."""

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        self._context = context
        self._builder = builder
        self._array = context.make_array(array_type)(context, builder, value)
        self.element = context.get_data_type(array_type.dtype)
        self.shape = cgutils.unpack_tuple(builder, self._array.shape)

    def pointer(self, at: Any, count: Any = None) -> Any:
        """Return the address of item ``at``.

        With ``NUMBA_BOUNDSCHECK=1``, the ``count`` items from there must lie in the array.
        """
        builder = self._builder
        if self._context.enable_boundscheck:
            last = at if count is None else builder.add(at, builder.sub(count, INT64(1)))
            for index in (at, last):
                cgutils.do_boundscheck(self._context, builder, index, self._array.nitems)
        return builder.gep(self._array.data, [at], inbounds=True)

    def _vector_pointer(self, at: Any, lanes: int, count: Any) -> Any:
        """Return the address of the vector from item ``at``, of which ``count`` lanes are used."""
        vector_type = ir.VectorType(self.element, lanes)
        return self._builder.bitcast(self.pointer(at, count), vector_type.as_pointer())

    def item(self, at: Any) -> Any:
        """Return item ``at``."""
        return self._builder.load(self.pointer(at))

    def load(self, at: Any, lanes: int) -> Any:
        """Return ``lanes`` items from ``at`` as a vector. They need not be aligned."""
        return self._builder.load(self._vector_pointer(at, lanes, INT64(lanes)), align=1)

    def load_first(self, at: Any, lanes: int, count: Any) -> Any:
        """Return up to ``count`` items, then zeros. Memory beyond them is not touched."""
        builder = self._builder
        vector_type = ir.VectorType(self.element, lanes)
        touched = int_min(builder, count, INT64(lanes))
        return call(
            builder,
            f"llvm.masked.load.{type_suffix(vector_type)}.p0",
            vector_type,
            self._vector_pointer(at, lanes, touched),
            INT32(1),
            lanes_below(builder, count, lanes),
            vector_type(None),
        )

    def store(self, at: Any, vector: Any) -> None:
        """Write the vector from item ``at`` on, converted to the dtype of the array."""
        lanes = vector.type.count
        pointer = self._vector_pointer(at, lanes, INT64(lanes))
        self._builder.store(convert(self._builder, vector, self.element), pointer, align=1)
