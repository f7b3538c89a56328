"""Reductions of distances: each program takes a block of X across its share of Y."""

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, constant, namespace
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.metrics import distance_tile, tile_arguments
from gpuclust._kernels.gpu.tiles import INF, add_product_in_float64, ceil_div, row_range
from gpuclust._kernels.metric import Metric

_VECTORS = 16  # columns of V to a program


def kernel_apply(X: Array, Y: Array, V: Array, metric: Metric) -> Array:
    xp, count = namespace(X), V.shape[1]
    product = xp.empty((len(X), count))
    arguments, constants = tile_arguments(X, Y, metric)
    programs = ceil_div(len(X), constants["BM"]) * ceil_div(count, _VECTORS)
    extra = ready(V), product, np.int64(count)
    launch(_multiply, programs, *arguments, *extra, **constants, BV=_VECTORS)
    return product


def label_reductions(X: Array, Y: Array, starts: Array, metric: Metric) -> Array:
    count = len(starts) - 1
    reduced = namespace(X).empty((3, count, len(X)))
    arguments, constants = tile_arguments(X, Y, metric)
    extra = constant(starts.astype(np.int64), X), reduced, np.int64(count)
    launch(_reduce, ceil_div(len(X), constants["BM"]) * count, *arguments, *extra, **constants)
    return reduced


@jit
def _multiply(
    X: tl.tensor,
    Y: tl.tensor,
    origin: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    V: tl.tensor,
    product: tl.tensor,
    count: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    FOLD: tl.constexpr,
    FINISH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BV: tl.constexpr,
) -> None:
    across = tl.cdiv(count, BV)
    i, columns = row_range(tl.program_id(0) // across, BM), row_range(tl.program_id(0) % across, BV)
    wanted = (columns < count)[None, :]
    total = tl.zeros((BM, BV), tl.float64)
    for start in range(0, m, BN):
        j = start + tl.arange(0, BN).to(tl.int64)
        values = distance_tile(X, i, i < n, Y, j, j < m, origin, scale, p, D, BK, FOLD, FINISH)
        values = tl.where((j < m)[None, :], values, 0.0)
        mask = (j < m)[:, None] & wanted
        vectors = tl.load(V + j[:, None] * count + columns[None, :], mask=mask, other=0.0)
        total = add_product_in_float64(total, values, vectors)
    tl.store(product + i[:, None] * count + columns[None, :], total, mask=(i < n)[:, None] & wanted)


@jit
def _reduce(
    X: tl.tensor,
    Y: tl.tensor,
    origin: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    starts: tl.tensor,
    reduced: tl.tensor,
    count: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    FOLD: tl.constexpr,
    FINISH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    i, label = row_range(tl.program_id(0) // count, BM), tl.program_id(0) % count
    stop = tl.load(starts + label + 1)
    total, most = tl.zeros((BM,), tl.float64), tl.zeros((BM,), X.dtype.element_ty)
    least = tl.full((BM,), INF, X.dtype.element_ty)
    for start in range(tl.load(starts + label), stop, BN):
        j = start + tl.arange(0, BN).to(tl.int64)
        values = distance_tile(X, i, i < n, Y, j, j < stop, origin, scale, p, D, BK, FOLD, FINISH)
        own = (j < stop)[None, :]
        total += tl.sum(tl.where(own, values, 0.0), axis=1).to(tl.float64)
        most = tl.maximum(most, tl.max(tl.where(own, values, 0.0), axis=1))
        least = tl.minimum(least, tl.min(tl.where(own, values, INF), axis=1))
    tl.store(reduced + label * n + i, total, mask=i < n)
    tl.store(reduced + (count + label) * n + i, least.to(tl.float64), mask=i < n)
    tl.store(reduced + (2 * count + label) * n + i, most.to(tl.float64), mask=i < n)
