"""A `Metric` in a form that kernels are specialised on: one tuple class for each fold.

A class's ``tile`` gives the folds between rows. Its ``bound`` takes one more gap into a lower bound
on a fold.
"""

import math
from typing import Any, NamedTuple

from numba.extending import overload

from gpuclust._backend import Array
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import INLINED, inlined
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.elementary import exp
from gpuclust._kernels.metric import Metric

_SCALE, _ROOT, _DECAY = range(3)
_POWER_COST = 24  # a division, a logarithm and an exponential, in multiply-adds


class _Fields(NamedTuple):
    finish: int
    scale: float
    p: float
    has_squares: bool


class Squares(_Fields):
    tile = staticmethod(lambda metric, panel, Y, first: tiles.squared_gaps(panel, Y, first))
    bound = staticmethod(lambda metric, total, gap: simd.fma(gap, gap, total))


class Absolute(_Fields):
    tile = staticmethod(lambda metric, panel, Y, first: tiles.absolute_gaps(panel, Y, first))
    bound = staticmethod(lambda metric, total, gap: total + simd.absolute(gap))


class Maximum(_Fields):
    tile = staticmethod(lambda metric, panel, Y, first: tiles.largest_gaps(panel, Y, first))
    bound = staticmethod(lambda metric, total, gap: simd.maximum(simd.absolute(gap), total))


class Power(_Fields):
    tile = staticmethod(lambda metric, panel, Y, first: tiles.p_norms(panel, Y, first, metric.p))
    bound = staticmethod(Maximum.bound)  # no p-norm is below the largest gap


class Unequal(_Fields):
    tile = staticmethod(lambda metric, panel, Y, first: tiles.unequal_counts(panel, Y, first))
    bound = staticmethod(lambda metric, total, gap: simd.where(gap == 0, total, total + 1))


_CLASSES = {kind.__name__.lower(): kind for kind in (Squares, Absolute, Maximum, Power, Unequal)}


def for_kernels(metric: Metric) -> _Fields:
    finish = {"scale": _SCALE, "root": _ROOT, "decay": _DECAY}[metric.finish]
    return _CLASSES[metric.accumulator](
        finish, float(metric.scale), float(metric.p), metric.accumulator == "squares"
    )


def pair_cost(metric: Metric, n_features: int) -> int:
    """Of one distance, in multiply-adds."""
    return n_features * (_POWER_COST if metric.accumulator == "power" else 1) + 16


def folded(metric: Any, panel: Array, Y: Array, first: int) -> Any:
    """The tile of folds between the panel and ``Y[first:]``. For kernels only."""


overload(folded, jit_options=INLINED, strict=False)(
    lambda metric, panel, Y, first: metric.instance_class.tile
)


def bounded(metric: Any, total: Any, gap: Any) -> Any:
    """The lower bound ``total``, raised by a column's ``gap``. For kernels only."""


overload(bounded, jit_options=INLINED, strict=False)(
    lambda metric, total, gap: metric.instance_class.bound
)


@inlined
def finished(metric: Any, folds: Any) -> Any:
    if metric.finish == _ROOT:
        return simd.sqrt(folds)
    return exp(folds * -metric.scale) if metric.finish == _DECAY else folds * metric.scale


@inlined
def finished_scalar(metric: Any, fold: float) -> Any:
    if metric.finish == _ROOT:
        return math.sqrt(fold)
    return math.exp(fold * -metric.scale) if metric.finish == _DECAY else fold * metric.scale
