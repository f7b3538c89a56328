"""What a tile adds to its totals at each column: IR for vectors ``x`` and scalars ``y``."""

from typing import Any

from llvmlite import ir

from gpuclust._kernels.cpu.vector import llvm
from gpuclust._kernels.cpu.vector.elementary import emit_exp, emit_log
from gpuclust._kernels.cpu.vector.llvm import INT32, IS_X86, REGISTER_BITS
from gpuclust._kernels.cpu.vector.simd import LANES


def add_product(builder: Any, total: Any, x: Any, y: Any) -> Any:
    return llvm.lanewise(builder, "fmuladd", x, llvm.splat(builder, y, x.type.count), total)


def add_squared_gap(builder: Any, total: Any, x: Any, y: Any, scale: Any = None) -> Any:
    gap = builder.fsub(x, llvm.splat(builder, y, x.type.count))
    if scale is not None:
        gap = builder.fmul(gap, llvm.splat(builder, scale, x.type.count))
    return llvm.lanewise(builder, "fmuladd", gap, gap, total)


def add_int16_pair_products(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Each int32 lane holds two int16: x86 multiplies and adds both in one instruction."""
    register = ir.VectorType(INT32, LANES // 2)
    shorts = ir.VectorType(ir.IntType(16), LANES)
    right = builder.bitcast(llvm.splat(builder, y, register.count), shorts)

    def products(left: Any) -> Any:
        if IS_X86:
            name = {512: "avx512.pmaddw.d.512", 256: "avx2.pmadd.wd", 128: "sse2.pmadd.wd"}
            return llvm.call(builder, f"llvm.x86.{name[REGISTER_BITS]}", register, left, right)
        wide = builder.mul(*(builder.sext(v, ir.VectorType(INT32, LANES)) for v in (left, right)))
        return builder.add(*(llvm.shuffle(builder, wide, wide, range(i, LANES, 2)) for i in (0, 1)))

    low, high = (products(builder.bitcast(half, shorts)) for half in llvm.halves(builder, x))
    return builder.add(total, llvm.shuffle(builder, low, high, range(LANES)))


def _gap_size(builder: Any, x: Any, y: Any) -> Any:
    return llvm.lanewise(builder, "fabs", builder.fsub(x, llvm.splat(builder, y, x.type.count)))


def add_gap_size(builder: Any, total: Any, x: Any, y: Any) -> Any:
    return builder.fadd(total, _gap_size(builder, x, y))


def keep_largest_gap(builder: Any, total: Any, x: Any, y: Any) -> Any:
    size = _gap_size(builder, x, y)
    return builder.select(builder.fcmp_ordered(">", size, total), size, total)


def count_unequal(builder: Any, total: Any, x: Any, y: Any) -> Any:
    equal = builder.fcmp_ordered("==", x, llvm.splat(builder, y, x.type.count))
    return builder.select(equal, total, builder.fadd(total, x.type([1.0] * x.type.count)))


def add_gap_power(p: Any, largest: Any, builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Relative to the largest gap, so that no power overflows. Gives NaN if that is 0."""
    logarithm = emit_log(builder, builder.fdiv(_gap_size(builder, x, y), largest))
    return builder.fadd(total, emit_exp(builder, builder.fmul(logarithm, p)))


def p_norm(builder: Any, p: Any, largest: Any, powers: Any) -> Any:
    # `emit_exp` takes no positive argument, so divide by the root's reciprocal.
    shrink = emit_exp(builder, builder.fneg(builder.fdiv(emit_log(builder, powers), p)))
    is_zero = builder.fcmp_ordered("==", largest, largest.type(None))
    return builder.select(is_zero, largest, builder.fdiv(largest, shrink))
