"""A `Gauge` in a form that kernels are specialised on: one tuple class for each fold.

A class's ``tile`` gives the folds between rows. Its ``bound`` takes one more gap into a lower bound
on a fold.
"""

import math
from typing import Any, NamedTuple

from numba.extending import overload

from gpuclust._backend import Array
from gpuclust._kernels.cpu import simd, tiles
from gpuclust._kernels.cpu.compiler import INLINED, inlined
from gpuclust._kernels.cpu.elementary import exp
from gpuclust._kernels.gauge import Gauge

_SCALE, _ROOT, _DECAY = range(3)
_POWER_COST = 24  # a division, a logarithm and an exponential, in multiply-adds


class _Fields(NamedTuple):
    finish: int
    scale: float
    p: float
    has_squares: bool


class Squares(_Fields):
    tile = staticmethod(lambda gauge, panel, Y, first: tiles.squared_gaps(panel, Y, first))
    bound = staticmethod(lambda gauge, total, gap: simd.fma(gap, gap, total))


class Absolute(_Fields):
    tile = staticmethod(lambda gauge, panel, Y, first: tiles.absolute_gaps(panel, Y, first))
    bound = staticmethod(lambda gauge, total, gap: total + simd.absolute(gap))


class Maximum(_Fields):
    tile = staticmethod(lambda gauge, panel, Y, first: tiles.largest_gaps(panel, Y, first))
    bound = staticmethod(lambda gauge, total, gap: simd.maximum(simd.absolute(gap), total))


class Power(_Fields):
    tile = staticmethod(lambda gauge, panel, Y, first: tiles.p_norms(panel, Y, first, gauge.p))
    bound = staticmethod(Maximum.bound)  # no p-norm is below the largest gap


class Unequal(_Fields):
    tile = staticmethod(lambda gauge, panel, Y, first: tiles.unequal_counts(panel, Y, first))
    bound = staticmethod(lambda gauge, total, gap: simd.where(gap == 0, total, total + 1))


_CLASSES = {kind.__name__.lower(): kind for kind in (Squares, Absolute, Maximum, Power, Unequal)}


def for_kernels(gauge: Gauge) -> _Fields:
    finish = {"scale": _SCALE, "root": _ROOT, "decay": _DECAY}[gauge.finish]
    return _CLASSES[gauge.fold](finish, float(gauge.scale), float(gauge.p), gauge.fold == "squares")


def pair_cost(gauge: Gauge, n_features: int) -> int:
    """Of one distance, in multiply-adds."""
    return n_features * (_POWER_COST if gauge.fold == "power" else 1) + 16


def folded(gauge: Any, panel: Array, Y: Array, first: int) -> Any:
    """The tile of folds between the panel and ``Y[first:]``. For kernels only."""


overload(folded, jit_options=INLINED, strict=False)(
    lambda gauge, panel, Y, first: gauge.instance_class.tile
)


def bounded(gauge: Any, total: Any, gap: Any) -> Any:
    """The lower bound ``total``, raised by a column's ``gap``. For kernels only."""


overload(bounded, jit_options=INLINED, strict=False)(
    lambda gauge, total, gap: gauge.instance_class.bound
)


@inlined
def finished(gauge: Any, folds: Any) -> Any:
    if gauge.finish == _ROOT:
        return simd.sqrt(folds)
    return exp(folds * -gauge.scale) if gauge.finish == _DECAY else folds * gauge.scale


@inlined
def finished_scalar(gauge: Any, fold: float) -> Any:
    if gauge.finish == _ROOT:
        return math.sqrt(fold)
    return math.exp(fold * -gauge.scale) if gauge.finish == _DECAY else fold * gauge.scale
