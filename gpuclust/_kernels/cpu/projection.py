"""Rows are centred or scaled as they are read, so no copy of them is made on the way."""

import math
from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import simd, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.queues import fetch_next_panel, line_up_next
from gpuclust._kernels.cpu.simd import DOUBLES, LANES, lanes_for
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS


def project(X: Array, origin: Array, axes: Array, shift: Array | float = 0.0) -> Array:
    scores = np.empty((len(X), len(axes)), X.dtype)
    padded = np.pad(axes, ((0, round_up(len(axes), COLUMNS) - len(axes)), (0, 0)))
    inputs = frozen(X), frozen(origin), frozen(padded), np.full(len(axes), shift, X.dtype)

    def fill(start: int, stop: int) -> None:
        panel, spill = (
            tiles.new_panel(X.shape[1], X.dtype),
            aligned((len(padded), lanes_for(X.dtype)), X.dtype),
        )
        _fill_scores(scores, *inputs, start, stop, panel, spill, np.empty(LANES, np.int32))

    over_spans(fill, len(X), balanced_span(len(X), (len(axes) + 16) * X.shape[1], LANES))
    return scores


@kernel
def _fill_scores(
    scores: Array,
    X: Array,
    origin: Array,
    axes: Array,
    shift: Array,
    start: int,
    stop: int,
    panel: Array,
    spill: Array,
    queue: Array,
) -> None:
    lanes, width = simd.lanes_of(panel), X.shape[1]
    for first in range(start, stop, lanes):
        line_up_next(queue, first, stop)
        tiles.pack(panel, X, queue, 0, origin, 1.0)
        fetch_next_panel(X, first)
        for block in range(0, len(axes), COLUMNS):
            tiles.spill(
                spill, block, tiles.products(panel, 0, axes, block * width, width, 1, width)
            )
        for lane in range(min(lanes, stop - first)):
            for j in range(scores.shape[1]):
                scores[np.uint64(first + lane), j] = spill[j, lane] + shift[j]


def directions(points: Array) -> Array:
    points, units = frozen(points), np.empty(points.shape, points.dtype)
    span = balanced_span(len(points), 32 * (points.shape[1] + 8))
    over_spans(lambda start, stop: _fill_directions(units, points, start, stop), len(points), span)
    return units


@kernel
def _fill_directions(units: Array, points: Array, start: int, stop: int) -> None:
    width = points.shape[1]
    for i in range(start, stop):
        unit, square = 1.0, _scaled_square(points, i, 1.0)
        if not 2.0**-600 < square < 2.0**600:
            unit = 2.0**-600 if square > 1 else 2.0**600
            square = _scaled_square(points, i, unit)
        scale = 1 / math.sqrt(square) if square else 0.0
        for column in range(width):
            units[i, column] = points[i, column] * unit * scale


@inlined
def _scaled_square(points: Array, i: int, unit: float) -> Any:
    width, squares = points.shape[1], simd.zero_doubles()
    for column in range(0, width, DOUBLES):
        x = simd.load_doubles(points, i * width + column, width - column) * unit
        squares = simd.fma(x, x, squares)
    return simd.total(squares)
