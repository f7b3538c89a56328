"""Each row is measured and scaled while it is in cache."""

import math
from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import frozen, inlined, kernel
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import DOUBLES


def l2_normalize(points: Array) -> Array:
    return cosine_coordinates(points, np.zeros(points.shape[1]), points.dtype, points.size)


def cosine_coordinates(X: Array, origin: Array, dtype: Any, job_values: int) -> Array:
    inputs = np.empty((len(X), len(origin)), dtype), frozen(X), frozen(origin)
    span = balanced_span(len(X), 32 * (X.shape[1] + 8))
    over_spans(lambda start, stop: _fill_directions(*inputs, start, stop), len(X), span)
    return inputs[0]


@kernel
def _fill_directions(units: Array, points: Array, origin: Array, start: int, stop: int) -> None:
    width = points.shape[1]
    for i in range(start, stop):
        unit, square = 1.0, _scaled_square(points, i, 1.0)
        if not 2.0**-600 < square < 2.0**600:
            unit = 2.0**-600 if square > 1 else 2.0**600
            square = _scaled_square(points, i, unit)
        scale = 1 / math.sqrt(square) if square else 0.0
        for column in range(width):
            units[i, column] = points[i, column] * unit * scale - origin[column]
        if len(origin) > width:
            units[i, width] = (square == 0) - origin[width]


@inlined
def _scaled_square(points: Array, i: int, unit: float) -> Any:
    width, squares = points.shape[1], simd.zero_doubles()
    for column in range(0, width, DOUBLES):
        x = simd.load_doubles(points, i * width + column, width - column) * unit
        squares = simd.fma(x, x, squares)
    return simd.total(squares)
