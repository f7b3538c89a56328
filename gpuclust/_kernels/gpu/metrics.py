"""Every `Metric` on the GPU: the tile of distances that the Triton kernels share.

A tile lies between the rows ``X[i]`` and ``Y[j]``, for two vectors of indexes, and has their dtype.
Its entries mean nothing where ``i_live`` or ``j_live`` is false.
"""

from typing import Any

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, central_point
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import ready
from gpuclust._kernels.gpu.tiles import add_product, any_of, load_centred
from gpuclust._kernels.metric import MIN_DENOMINATOR, TRUSTED_FRACTION, Metric

# These change results, by rounding.
# Up to this many features a product saves little over differences, and nearly every tile has a pair
# for which it cancels.
FEW_FEATURES = tl.constexpr(8)
_TRUSTED_FRACTION = tl.constexpr(TRUSTED_FRACTION)
_MIN_DENOMINATOR = tl.constexpr(MIN_DENOMINATOR)
# Outside this range a float32 sum of squares may have lost terms to underflow, or overflowed.
_MIN_FLOAT32_SQUARE = tl.constexpr(2.0**-100)
_MAX_FLOAT32_SQUARE = tl.constexpr(2.0**127)
# The sizes of a tile set the order of sums. Larger ones spill registers.
TILE = 64, 32  # rows and columns in float32; a tile of float64 has half the columns
_FEATURES_PER_STEP = 16


def tile_arguments(X: Array, Y: Array, metric: Metric) -> tuple[tuple[Array, ...], dict[str, Any]]:
    """Return the first seven arguments of a kernel that calls `distance_tile`, and its constants.

    They are X, Y, origin, n_samples, n_others, scale and p.
    """
    arrays = ready(X), ready(Y), ready(central_point(Y))
    lengths = np.int64(len(X)), np.int64(len(Y))
    parameters = np.float64(metric.scale), np.float64(metric.p)
    return (*arrays, *lengths, *parameters), tile_constants(X, metric)


def tile_constants(X: Array, metric: Metric) -> dict[str, Any]:
    """Return the constants of a kernel that calls `distance_tile` on these rows, by name."""
    tile_rows, float32_columns = TILE
    return {
        "D": X.shape[1],
        "BK": _FEATURES_PER_STEP,
        "BM": tile_rows,
        "BN": float32_columns * 4 // X.itemsize,
        "ACCUMULATOR": metric.accumulator,
        "FINISH": metric.finish,
    }


@jit
def distance_tile(
    X: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    FINISH: tl.constexpr,
    ANY_UNIT: tl.constexpr = False,
) -> tl.tensor:
    """Return the tile of distances under the metric that ``ACCUMULATOR`` and ``FINISH`` name.

    ``origin`` is a point near the rows, about which products are taken. With ``ANY_UNIT``, sums of
    squares that leave the range of float32 are recomputed in float64.
    """
    DTYPE: tl.constexpr = X.dtype.element_ty
    if ACCUMULATOR == "squares":
        squares = squares_tile(X, i, i_live, Y, j, j_live, origin, D, BK)
        values = _finish(squares, scale.to(DTYPE), FINISH)
        if ANY_UNIT and tl.float32 == DTYPE:
            in_range = (squares > _MIN_FLOAT32_SQUARE) & (squares < _MAX_FLOAT32_SQUARE)
            if any_of(i_live[:, None] & j_live[None, :] & ~in_range):
                exact = squared_differences(X, i, i_live, Y, j, j_live, D, tl.float64)
                values = tl.where(in_range, values, _finish(exact, scale, FINISH).to(DTYPE))
    elif ACCUMULATOR == "canberra" or (ACCUMULATOR == "bray_curtis" or ACCUMULATOR == "jaccard"):
        values = _ratios_tile(X, i, i_live, Y, j, j_live, D, ACCUMULATOR) * scale.to(DTYPE)
    else:
        totals = tl.zeros((i.shape[0], j.shape[0]), DTYPE)
        for feature in range(D):
            magnitudes = tl.abs(_differences(X, i, i_live, Y, j, j_live, feature, D, DTYPE))
            if ACCUMULATOR == "absolute":
                totals += magnitudes
            elif ACCUMULATOR == "unequal":
                totals += (magnitudes > 0).to(DTYPE)
            else:
                totals = tl.maximum(totals, magnitudes)
        if ACCUMULATOR == "power":  # relative to the largest difference, so that no power overflows
            largest = tl.where(totals > 0, totals, 1.0)
            powers = tl.zeros(totals.shape, DTYPE)
            for feature in range(D):
                magnitudes = tl.abs(_differences(X, i, i_live, Y, j, j_live, feature, D, DTYPE))
                powers += tl.exp(tl.log(magnitudes / largest) * p.to(DTYPE))
            totals *= tl.exp(tl.log(powers) / p.to(DTYPE))
        values = totals * scale.to(DTYPE)
    return values


@jit
def _ratios_tile(
    X: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    D: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
) -> tl.tensor:
    """Return the tile of Canberra, Bray-Curtis or Jaccard distances."""
    totals = tl.zeros((i.shape[0], j.shape[0]), X.dtype.element_ty)
    denominators = totals
    for feature in range(D):
        x = _load_feature(X, i, i_live, feature, D)[:, None]
        y = _load_feature(Y, j, j_live, feature, D)[None, :]
        if ACCUMULATOR == "canberra":
            totals += _ratio(tl.abs(x - y), tl.abs(x) + tl.abs(y))
        elif ACCUMULATOR == "bray_curtis":
            totals += tl.abs(x - y)
            denominators += tl.abs(x + y)
        else:
            totals += ((x != 0) ^ (y != 0)).to(totals.dtype)
            denominators += ((x != 0) | (y != 0)).to(totals.dtype)
    if ACCUMULATOR != "canberra":
        totals = _ratio(totals, denominators)
    return totals


@jit
def _ratio(numerators: tl.tensor, denominators: tl.tensor) -> tl.tensor:
    """Divide values that are not negative, with 0 / 0 as 0 and no infinite result."""
    denominators = tl.maximum(denominators, numerators * _MIN_DENOMINATOR)
    return numerators / tl.where(denominators > 0, denominators, 1.0)


@jit
def squares_tile(
    X: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    origin: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
) -> tl.tensor:
    """Return the tile of squared distances.

    It comes from |x|^2 - 2 x.y + |y|^2 on tensor cores, and from differences where that cancels.
    """
    DTYPE: tl.constexpr = X.dtype.element_ty
    if D <= FEW_FEATURES:
        squares = squared_differences(X, i, i_live, Y, j, j_live, D, DTYPE)
    else:
        products = tl.zeros((i.shape[0], j.shape[0]), DTYPE)
        x_norms = tl.zeros(i.shape, DTYPE)
        y_norms = tl.zeros(j.shape, DTYPE)
        for start in range(0, D, BK):
            x = load_centred(X, origin, i, i_live, start + tl.arange(0, BK), D)
            y = load_centred(Y, origin, j, j_live, start + tl.arange(0, BK), D)
            products = add_product(products, x, tl.trans(y))
            x_norms += tl.sum(x * x, axis=1)
            y_norms += tl.sum(y * y, axis=1)
        norms = x_norms[:, None] + y_norms[None, :]
        squares = norms - 2 * products
        accurate = squares > norms * _TRUSTED_FRACTION
        if any_of(i_live[:, None] & j_live[None, :] & ~accurate):
            recomputed = squared_differences(X, i, i_live, Y, j, j_live, D, DTYPE)
            squares = tl.where(accurate, squares, recomputed)
    return squares


@jit
def squared_differences(
    X: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    D: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    """Return the tile of squared distances, from differences in ``DTYPE``."""
    squares = tl.zeros((i.shape[0], j.shape[0]), DTYPE)
    for feature in tl.range(D, loop_unroll_factor=2):
        differences = _differences(X, i, i_live, Y, j, j_live, feature, D, DTYPE)
        squares += differences * differences
    return squares


@jit
def _differences(
    X: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    feature: tl.tensor,
    D: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    """Return the tile of differences in one feature, in ``DTYPE``."""
    x = _load_feature(X, i, i_live, feature, D).to(DTYPE)
    y = _load_feature(Y, j, j_live, feature, D).to(DTYPE)
    return x[:, None] - y[None, :]


@jit
def _load_feature(
    X: tl.tensor, rows: tl.tensor, live: tl.tensor, feature: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """Return ``X[rows, feature]``."""
    # Row 0 stands in for those that are not live, which is cheaper than masking each load.
    return tl.load(X + feature + tl.where(live, rows, 0) * D)


@jit
def _finish(squares: tl.tensor, scale: tl.tensor, FINISH: tl.constexpr) -> tl.tensor:
    """Apply the metric's finish to a tile of squared distances."""
    values = squares * scale
    if FINISH == "root":
        values = tl.sqrt(squares)
    if FINISH == "decay":
        values = tl.exp(-values)
    if FINISH == "arc":
        values = _arc(tl.minimum(squares, 4.0))
    return values


@jit
def _arc(squared_chords: tl.tensor) -> tl.tensor:
    """Return the angles between unit vectors. Triton's language has no arcsine.

    Each angle is halved four times, after which the arctangent's series converges quickly.
    """
    tangents = tl.sqrt(squared_chords) / (2 + tl.sqrt(4 - squared_chords))  # of a quarter
    for _ in tl.static_range(2):
        tangents /= 1 + tl.sqrt(1 + tangents * tangents)
    series = tl.zeros(tangents.shape, tangents.dtype)
    for term in tl.static_range(11, -1, -1):
        coefficient = tl.full((), 1 / (2 * term + 1), tangents.dtype)
        series = coefficient - tangents * tangents * series
    return 16 * tangents * series
