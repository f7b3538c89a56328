"""The tile of distances that the Triton kernels share, in the dtype of the rows."""

from typing import Any

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, central_point
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import ready
from gpuclust._kernels.gpu.tiles import add_product, any_of, load_centred
from gpuclust._kernels.metric import Metric

TILE = 64, 32  # of float32; one of float64 is half as wide
# Up to this width a product saves little over differences, and nearly every tile has a pair for
# which it cancels.
NARROW = tl.constexpr(8)
# An entry below this share of |x|^2 + |y|^2 has lost too many bits to cancellation.
TRUSTED_SHARE = tl.constexpr(2.0**-5)


def tile_arguments(X: Array, Y: Array, metric: Metric) -> tuple[tuple[Array, ...], dict[str, Any]]:
    """What a kernel needs for `distance_tile`: its first seven arguments, and its constants."""
    arrays = ready(X), ready(Y), ready(central_point(Y))
    numbers = np.int64(len(X)), np.int64(len(Y)), np.float64(metric.scale), np.float64(metric.p)
    return (*arrays, *numbers), tile_constants(X, metric)


def tile_constants(X: Array, metric: Metric) -> dict[str, Any]:
    """Deeper steps than 16 columns, or wider tiles, spill registers."""
    sizes = {"D": X.shape[1], "BK": 16, "BM": TILE[0], "BN": TILE[1] * 4 // X.itemsize}
    return {**sizes, "FOLD": metric.accumulator, "FINISH": metric.finish}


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
    FOLD: tl.constexpr,
    FINISH: tl.constexpr,
    ANY_UNIT: tl.constexpr = False,
) -> tl.tensor:
    """With ``ANY_UNIT``, squares that leave float32's range are taken again in float64."""
    DTYPE: tl.constexpr = X.dtype.element_ty
    if FOLD == "squares":
        squares = squares_tile(X, i, i_live, Y, j, j_live, origin, D, BK)
        values = _finished(squares, scale.to(DTYPE), FINISH)
        if ANY_UNIT and tl.float32 == DTYPE:
            in_range = (squares > 2.0**-100) & (squares < 2.0**127)
            if any_of(i_live[:, None] & j_live[None, :] & ~in_range):
                exact = squared_gaps(X, i, i_live, Y, j, j_live, D, tl.float64)
                values = tl.where(in_range, values, _finished(exact, scale, FINISH).to(DTYPE))
    else:
        folds = tl.zeros((i.shape[0], j.shape[0]), DTYPE)
        for column in range(D):
            sizes = tl.abs(_gaps(X + column, i, i_live, Y + column, j, j_live, D, DTYPE))
            if FOLD == "absolute":
                folds += sizes
            elif FOLD == "unequal":
                folds += (sizes > 0).to(DTYPE)
            else:
                folds = tl.maximum(folds, sizes)
        if FOLD == "power":  # relative to the largest gap, so that no power overflows
            powers, largest = tl.zeros(folds.shape, DTYPE), tl.where(folds > 0, folds, 1.0)
            for column in range(D):
                sizes = tl.abs(_gaps(X + column, i, i_live, Y + column, j, j_live, D, DTYPE))
                powers += tl.exp(tl.log(sizes / largest) * p.to(DTYPE))
            folds *= tl.exp(tl.log(powers) / p.to(DTYPE))
        values = folds * scale.to(DTYPE)
    return values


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
    """Squared distances: from a product on tensor cores, and from differences where it cancels."""
    DTYPE: tl.constexpr = X.dtype.element_ty
    if D <= NARROW:
        squares = squared_gaps(X, i, i_live, Y, j, j_live, D, DTYPE)
    else:
        products = tl.zeros((i.shape[0], j.shape[0]), DTYPE)
        x_norms, y_norms = tl.zeros(i.shape, DTYPE), tl.zeros(j.shape, DTYPE)
        for start in range(0, D, BK):
            x = load_centred(X, origin, i, i_live, start + tl.arange(0, BK), D)
            y = load_centred(Y, origin, j, j_live, start + tl.arange(0, BK), D)
            products = add_product(products, x, tl.trans(y))
            x_norms += tl.sum(x * x, axis=1)
            y_norms += tl.sum(y * y, axis=1)
        norms = x_norms[:, None] + y_norms[None, :]
        squares = norms - 2 * products
        sound = squares > norms * TRUSTED_SHARE
        if any_of(i_live[:, None] & j_live[None, :] & ~sound):
            squares = tl.where(sound, squares, squared_gaps(X, i, i_live, Y, j, j_live, D, DTYPE))
    return squares


@jit
def squared_gaps(
    X: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    D: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    """Squared distances from differences."""
    squares = tl.zeros((i.shape[0], j.shape[0]), DTYPE)
    for column in tl.range(D, loop_unroll_factor=2):
        gaps = _gaps(X + column, i, i_live, Y + column, j, j_live, D, DTYPE)
        squares += gaps * gaps
    return squares


@jit
def _gaps(
    X: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    D: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    """Row 0 stands in for those that are not live, which is cheaper than masking each load."""
    left = tl.load(X + tl.where(i_live, i, 0) * D).to(DTYPE)
    return left[:, None] - tl.load(Y + tl.where(j_live, j, 0) * D).to(DTYPE)[None, :]


@jit
def _finished(squares: tl.tensor, scale: tl.tensor, FINISH: tl.constexpr) -> tl.tensor:
    values = squares * scale
    if FINISH == "root":
        values = tl.sqrt(squares)
    if FINISH == "decay":
        values = tl.exp(-values)
    return values
