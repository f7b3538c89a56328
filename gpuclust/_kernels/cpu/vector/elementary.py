"""Vector exp, log and asin, to within a few units in the last place.

`exp`, `log` and `asin` are for kernels. `emit_exp` and `emit_log` give IR, for other intrinsics.
"""

import math
from typing import Any, NamedTuple

from llvmlite import ir

from gpuclust._kernels.cpu.vector import llvm
from gpuclust._kernels.cpu.vector.simd import unary


class _Format(NamedTuple):
    """An IEEE floating-point format, and the approximations that suit its precision."""

    bits: int
    mantissa_bits: int
    exponent_bias: int
    exp_terms: int
    log_terms: int
    min_exp_argument: float


# These change results.
# Each series has enough terms for its truncation error to be below the format's rounding. Below the
# minimum argument exp gives 0, early enough that products of its results are seldom subnormal.
_FLOAT32 = _Format(32, 23, 127, exp_terms=8, log_terms=5, min_exp_argument=-70.0)
_FLOAT64 = _Format(64, 52, 1023, exp_terms=14, log_terms=11, min_exp_argument=-660.0)
# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058e-4


class _Emitter:
    """Emits IR for one type of float vector, where Python numbers stand for constant vectors."""

    def __init__(self, builder: Any, vector_type: Any) -> None:
        self.builder = builder
        self.float_type = vector_type
        self.format = _FLOAT32 if isinstance(vector_type.element, ir.FloatType) else _FLOAT64
        self.int_type = ir.VectorType(ir.IntType(self.format.bits), vector_type.count)

    def floats(self, value: Any) -> Any:
        """Return a Python float as a constant vector, and a vector as it is."""
        if isinstance(value, float):
            return self.float_type([value] * self.float_type.count)
        return value

    def ints(self, value: int) -> Any:
        """Return a constant vector of integers as wide as the floats."""
        return self.int_type([value] * self.int_type.count)

    def fma(self, left: Any, right: Any, addend: Any) -> Any:
        """Emit ``left * right + addend``."""
        return llvm.lanewise(self.builder, "fmuladd", *map(self.floats, (left, right, addend)))

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        """Emit the polynomial with these coefficients, the constant first, by Horner's rule."""
        result: Any = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            result = self.fma(result, x, coefficient)
        return result


def emit_exp(builder: Any, x: Any) -> Any:
    """Emit exp(x) for a vector of arguments up to 0.

    With x = n ln 2 + r for a whole n, this is 2^n times the Taylor series of exp(r). Results near
    underflow are exactly 0, as subnormals are slow.
    """
    emit = _Emitter(builder, x.type)
    mantissa_bits = emit.format.mantissa_bits
    # Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
    rounder = emit.floats(1.5 * 2.0**mantissa_bits + emit.format.exponent_bias)
    rounded = emit.fma(x, 1 / math.log(2), rounder)
    n = builder.fsub(rounded, rounder)
    r = emit.fma(n, -_LN2_LOW, emit.fma(n, -_LN2_HIGH, x))
    two_to_n = builder.shl(builder.bitcast(rounded, emit.int_type), emit.ints(mantissa_bits))

    zeros = emit.floats(0.0)
    vanishes = builder.fcmp_ordered("<", x, emit.floats(emit.format.min_exp_argument))
    two_to_n = builder.select(vanishes, zeros, builder.bitcast(two_to_n, emit.float_type))
    r = builder.select(vanishes, zeros, r)
    series = [1 / math.factorial(power) for power in range(emit.format.exp_terms)]
    return builder.fmul(emit.polynomial(r, series), two_to_n)


def emit_log(builder: Any, x: Any) -> Any:
    """Emit log(x) for a vector of finite arguments from 0.

    With x = 2^n m for an m between sqrt(1/2) and sqrt(2), this is n ln 2 plus the series of
    2 artanh(s), where s = (m - 1) / (m + 1). Zero and subnormals give -inf, and NaN stays NaN.
    """
    emit = _Emitter(builder, x.type)
    mantissa_bits = emit.ints(emit.format.mantissa_bits)
    bits = builder.bitcast(x, emit.int_type)
    min_m_bits = builder.bitcast(emit.floats(math.sqrt(0.5)), emit.int_type)
    n = builder.ashr(builder.sub(bits, min_m_bits), mantissa_bits)
    m = builder.bitcast(builder.sub(bits, builder.shl(n, mantissa_bits)), emit.float_type)

    ones = emit.floats(1.0)
    s = builder.fdiv(builder.fsub(m, ones), builder.fadd(m, ones))
    series = [2 / (2 * power + 1) for power in range(emit.format.log_terms)]
    log_m = builder.fmul(s, emit.polynomial(builder.fmul(s, s), series))
    result = emit.fma(builder.sitofp(n, emit.float_type), math.log(2), log_m)

    smallest_normal = emit.floats(2.0 ** (1 - emit.format.exponent_bias))
    is_normal = builder.fcmp_ordered(">=", x, smallest_normal)
    return builder.select(is_normal, result, builder.fadd(x, emit.floats(-math.inf)))


def _emit_asin(builder: Any, x: Any) -> Any:
    """Emit asin(x), as a call of the C library for each lane."""
    name = "asin" if x.type.element == ir.DoubleType() else "asinf"
    for lane in map(llvm.INT32, range(x.type.count)):
        angle = llvm.call(builder, name, x.type.element, builder.extract_element(x, lane))
        x = builder.insert_element(x, angle, lane)
    return x


asin = unary(_emit_asin)
exp = unary(emit_exp)
log = unary(emit_log)
