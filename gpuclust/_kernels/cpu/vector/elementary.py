"""Vector exp and log, to within a few units in the last place."""

import math
from typing import Any

from llvmlite import ir

from gpuclust._kernels.cpu.vector import llvm
from gpuclust._kernels.cpu.vector.simd import unary

# ln 2 in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058e-4


class _Floats:
    """IR for one vector type, where Python numbers stand for constant vectors."""

    def __init__(self, builder: Any, vector_type: Any) -> None:
        self.builder, self.type = builder, vector_type
        self.single = isinstance(vector_type.element, ir.FloatType)
        bits, self.mantissa, self.bias = (32, 23, 127) if self.single else (64, 52, 1023)
        self.whole_type = ir.VectorType(ir.IntType(bits), vector_type.count)

    def real(self, value: Any) -> Any:
        return self.type([value] * self.type.count) if isinstance(value, float) else value

    def whole(self, value: int) -> Any:
        return self.whole_type([value] * self.type.count)

    def fma(self, *operands: Any) -> Any:
        return llvm.lanewise(self.builder, "fmuladd", *map(self.real, operands))

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        result: Any = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            result = self.fma(result, x, coefficient)
        return result


def emit_exp(builder: Any, x: Any) -> Any:
    """For arguments up to 0. Results near underflow are exactly 0, as subnormals are slow."""
    f = _Floats(builder, x.type)
    # Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
    rounder = f.real(1.5 * 2.0**f.mantissa + f.bias)
    rounded = f.fma(x, 1 / math.log(2), rounder)
    doublings = builder.fsub(rounded, rounder)
    rest = f.fma(doublings, -_LN2_LOW, f.fma(doublings, -_LN2_HIGH, x))
    series = [1 / math.factorial(power) for power in range(8 if f.single else 14)]
    power = builder.shl(builder.bitcast(rounded, f.whole_type), f.whole(f.mantissa))
    vanishes = builder.fcmp_ordered("<", x, f.real(-70.0 if f.single else -660.0))
    power = builder.select(vanishes, f.real(0.0), builder.bitcast(power, f.type))
    rest = builder.select(vanishes, f.real(0.0), rest)
    return builder.fmul(f.polynomial(rest, series), power)


def emit_log(builder: Any, x: Any) -> Any:
    """For finite arguments from 0. Zero and subnormals give minus infinity; NaN stays NaN."""
    f = _Floats(builder, x.type)
    # x = 2^e m with m between sqrt(1/2) and sqrt(2), and log m = 2 artanh((m - 1) / (m + 1)).
    bits = builder.bitcast(x, f.whole_type)
    low_end = builder.bitcast(f.real(math.sqrt(0.5)), f.whole_type)
    exponent = builder.ashr(builder.sub(bits, low_end), f.whole(f.mantissa))
    m = builder.bitcast(builder.sub(bits, builder.shl(exponent, f.whole(f.mantissa))), f.type)
    s = builder.fdiv(builder.fsub(m, f.real(1.0)), builder.fadd(m, f.real(1.0)))
    series = [2 / (2 * power + 1) for power in range(5 if f.single else 11)]
    rest = builder.fmul(s, f.polynomial(builder.fmul(s, s), series))
    result = f.fma(builder.sitofp(exponent, f.type), math.log(2), rest)
    is_normal = builder.fcmp_ordered(">=", x, f.real(2.0 ** (1 - f.bias)))
    return builder.select(is_normal, result, builder.fadd(x, f.real(-math.inf)))


exp, log = unary(emit_exp), unary(emit_log)
