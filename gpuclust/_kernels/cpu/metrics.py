"""Every `Metric` on the CPU: its accumulator as a tile routine, and its finish.

Each accumulator has a tuple class of its own. Numba specialises a kernel on the class of its
argument, so the inner loops never branch on the metric.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gpuclust._backend import Array
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import inlined, method
from gpuclust._kernels.cpu.vector import llvm, simd
from gpuclust._kernels.cpu.vector.elementary import asin, emit_exp, emit_log, exp
from gpuclust._kernels.metric import MIN_DENOMINATOR, Metric

# These change only speed. They are costs in multiply-adds, by which work is split among threads.
# One feature of a p-norm takes a division, a logarithm and an exponential.
_FEATURE_COSTS = {"power": 24, "canberra": 6, "bray_curtis": 3, "jaccard": 3}
_FIXED_COST = 16  # of finishing and storing one distance

_SCALE, _ROOT, _DECAY, _ARC = range(4)
_FINISHES = {"scale": _SCALE, "root": _ROOT, "decay": _DECAY, "arc": _ARC}


def _magnitude(builder: Any, x: Any, y: Any) -> Any:
    """Emit ``|x - y|``, for a vector x and a scalar y."""
    return llvm.lanewise(builder, "fabs", builder.fsub(x, llvm.splat(builder, y, x.type.count)))


def _add_magnitude(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Emit ``total + |x - y|``."""
    return builder.fadd(total, _magnitude(builder, x, y))


def _keep_max_magnitude(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Emit ``max(total, |x - y|)``."""
    magnitude = _magnitude(builder, x, y)
    return builder.select(builder.fcmp_ordered(">", magnitude, total), magnitude, total)


def _count_unequal(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Emit ``total + 1`` where x and y differ, and ``total`` elsewhere."""
    equal = builder.fcmp_ordered("==", x, llvm.splat(builder, y, x.type.count))
    return builder.select(equal, total, builder.fadd(total, x.type([1.0] * x.type.count)))


def _add_relative_power(p: Any, largest: Any, builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Emit ``total + (|x - y| / largest) ** p``, which is NaN where ``largest`` is 0."""
    logarithm = emit_log(builder, builder.fdiv(_magnitude(builder, x, y), largest))
    return builder.fadd(total, emit_exp(builder, builder.fmul(logarithm, p)))


def _p_norms_from_maxima(
    builder: Any, accumulate: Callable[..., list[Any]], maxima: list[Any], p: Any
) -> list[Any]:
    """Emit a tile of p-norms, as a second pass after the tile of largest differences.

    Powers are taken relative to the largest difference, so that none overflows.
    """
    sums_of_powers = accumulate([partial(_add_relative_power, p, largest) for largest in maxima])
    norms = []
    for largest, powers in zip(maxima, sums_of_powers, strict=True):
        # `emit_exp` takes no positive argument, so divide by the reciprocal of the p-th root.
        reciprocal = emit_exp(builder, builder.fneg(builder.fdiv(emit_log(builder, powers), p)))
        is_zero = builder.fcmp_ordered("==", largest, largest.type(None))
        norms.append(builder.select(is_zero, largest, builder.fdiv(largest, reciprocal)))
    return norms


def _ratio(builder: Any, numerator: Any, denominator: Any) -> Any:
    """Emit the ratio of two vectors that are not negative, with 0 / 0 as 0 and none infinite."""
    floor = builder.fmul(numerator, numerator.type([MIN_DENOMINATOR] * numerator.type.count))
    is_above = builder.fcmp_ordered(">", denominator, floor)
    ratio = builder.fdiv(numerator, builder.select(is_above, denominator, floor))
    is_zero = builder.fcmp_ordered("==", numerator, numerator.type(None))
    return builder.select(is_zero, numerator, ratio)


def _add_relative_magnitude(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Emit ``total + |x - y| / (|x| + |y|)``."""
    sizes = (llvm.lanewise(builder, "fabs", v) for v in (x, llvm.splat(builder, y, x.type.count)))
    return builder.fadd(total, _ratio(builder, _magnitude(builder, x, y), builder.fadd(*sizes)))


def _add_magnitude_of_sum(builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Emit ``total + |x + y|``."""
    return _add_magnitude(builder, total, x, builder.fneg(y))


def _count_not_zero(combine: str, builder: Any, total: Any, x: Any, y: Any) -> Any:
    """Emit ``total + 1`` where ``x != 0`` and ``y != 0`` combine, by "xor" or "or_", to true."""
    vectors = x, llvm.splat(builder, y, x.type.count)
    flags = (builder.fcmp_unordered("!=", vector, x.type(None)) for vector in vectors)
    counts = builder.select(
        getattr(builder, combine)(*flags), x.type([1.0] * x.type.count), x.type(None)
    )
    return builder.fadd(total, counts)


def _divided_by(
    step: tiles.Step,
    builder: Any,
    accumulate: Callable[..., list[Any]],
    numerators: list[Any],
    _: Any,
) -> list[Any]:
    """Emit a tile of ratios, as a second pass in which ``step`` accumulates the denominators."""
    denominators = accumulate([step] * len(numerators))
    return [_ratio(builder, *pair) for pair in zip(numerators, denominators, strict=True)]


_absolute_sums = tiles.tile_routine(_add_magnitude)
_absolute_maxima = tiles.tile_routine(_keep_max_magnitude)
_p_norms = tiles.tile_routine(_keep_max_magnitude, second_pass=_p_norms_from_maxima)
_unequal_counts = tiles.tile_routine(_count_unequal)
_canberra = tiles.tile_routine(_add_relative_magnitude)
_bray_curtis = tiles.tile_routine(_add_magnitude, partial(_divided_by, _add_magnitude_of_sum))
_jaccard = tiles.tile_routine(
    partial(_count_not_zero, "xor"), partial(_divided_by, partial(_count_not_zero, "or_"))
)


class _KernelMetric(NamedTuple):
    """A `Metric` as kernels take it.

    A subclass implements `accumulate_tile` as its ``tile``, and `bounded` as its ``bound``.
    """

    finish: int
    scale: float
    p: float
    has_squares: bool


class Squares(_KernelMetric):
    """The sum of squared differences."""

    @staticmethod
    def tile(metric: Any, panel: Array, Y: Array, first: int) -> Any:
        return tiles.squared_differences(panel, Y, first)

    @staticmethod
    def bound(metric: Any, total: Any, difference: Any) -> Any:
        return simd.fma(difference, difference, total)


class Absolute(_KernelMetric):
    """The sum of absolute differences."""

    @staticmethod
    def tile(metric: Any, panel: Array, Y: Array, first: int) -> Any:
        return _absolute_sums(panel, Y, first)

    @staticmethod
    def bound(metric: Any, total: Any, difference: Any) -> Any:
        return total + simd.absolute(difference)


class Maximum(_KernelMetric):
    """The largest absolute difference."""

    @staticmethod
    def tile(metric: Any, panel: Array, Y: Array, first: int) -> Any:
        return _absolute_maxima(panel, Y, first)

    @staticmethod
    def bound(metric: Any, total: Any, difference: Any) -> Any:
        return simd.maximum(simd.absolute(difference), total)


class Power(_KernelMetric):
    """The p-norm of the differences."""

    @staticmethod
    def tile(metric: Any, panel: Array, Y: Array, first: int) -> Any:
        return _p_norms(panel, Y, first, metric.p)

    bound = staticmethod(Maximum.bound)  # no p-norm is below the largest difference


class Unequal(_KernelMetric):
    """The number of features that differ."""

    @staticmethod
    def tile(metric: Any, panel: Array, Y: Array, first: int) -> Any:
        return _unequal_counts(panel, Y, first)

    @staticmethod
    def bound(metric: Any, total: Any, difference: Any) -> Any:
        return simd.where(difference == 0, total, total + 1)


class Canberra(_KernelMetric):
    """The sum of relative differences."""

    @staticmethod
    def tile(metric: Any, panel: Array, Y: Array, first: int) -> Any:
        return _canberra(panel, Y, first)

    @staticmethod
    def bound(metric: Any, total: Any, difference: Any) -> Any:
        return total  # a difference alone does not bound a ratio


class BrayCurtis(_KernelMetric):
    """The sum of absolute differences, over that of absolute sums."""

    @staticmethod
    def tile(metric: Any, panel: Array, Y: Array, first: int) -> Any:
        return _bray_curtis(panel, Y, first, metric.p)

    bound = staticmethod(Canberra.bound)


class Jaccard(_KernelMetric):
    """The features that only one row has, over those that either has."""

    @staticmethod
    def tile(metric: Any, panel: Array, Y: Array, first: int) -> Any:
        return _jaccard(panel, Y, first, metric.p)

    bound = staticmethod(Canberra.bound)


_ACCUMULATORS: dict[str, type[_KernelMetric]] = {
    "squares": Squares,
    "absolute": Absolute,
    "maximum": Maximum,
    "power": Power,
    "unequal": Unequal,
    "canberra": Canberra,
    "bray_curtis": BrayCurtis,
    "jaccard": Jaccard,
}


def for_kernels(metric: Metric) -> _KernelMetric:
    """Return the metric as the tuple that kernels take."""
    return _ACCUMULATORS[metric.accumulator](
        finish=_FINISHES[metric.finish],
        scale=float(metric.scale),
        p=float(metric.p),
        has_squares=metric.accumulator == "squares",
    )


def pair_cost(metric: Metric, n_features: int) -> int:
    """Return the cost of one distance, in multiply-adds."""
    return n_features * _FEATURE_COSTS.get(metric.accumulator, 1) + _FIXED_COST


@method("tile")
def accumulate_tile(metric: Any, panel: Array, Y: Array, first: int) -> Any:
    """Return the tile of unfinished totals between the panel and ``Y[first:]``."""


@method("bound")
def bounded(metric: Any, total: Any, difference: Any) -> Any:
    """Return the lower bound ``total``, raised by one more feature's difference."""


@inlined
def finish_vector(metric: Any, totals: Any) -> Any:
    """Apply the metric's finish to a vector of totals."""
    if metric.finish == _ROOT:
        return simd.sqrt(totals)
    if metric.finish == _DECAY:
        return exp(totals * -metric.scale)
    if metric.finish == _ARC:
        return 2 * asin(simd.minimum(simd.sqrt(totals) * 0.5, 1.0))
    return totals * metric.scale


@inlined
def finish_scalar(metric: Any, total: float) -> Any:
    """Apply the metric's finish to one total."""
    if metric.finish == _ROOT:
        return math.sqrt(total)
    if metric.finish == _DECAY:
        return math.exp(total * -metric.scale)
    if metric.finish == _ARC:
        return 2 * math.asin(min(math.sqrt(total) / 2, 1.0))
    return total * metric.scale
