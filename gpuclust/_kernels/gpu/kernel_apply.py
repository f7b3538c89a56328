"""Reductions of distances on the GPU.

Each program keeps the results for one block of rows of X in registers, and goes through the rows of
Y a tile at a time. It writes only its own cells, so there are no atomics.
"""

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, constant, namespace
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.metrics import distance_tile, tile_arguments
from gpuclust._kernels.gpu.tiles import INF, add_product_in_float64, ceil_div, row_range
from gpuclust._kernels.metric import Metric

# This changes only speed.
_VECTORS_PER_PROGRAM = 16  # the fewest that tensor cores take


def kernel_apply(X: Array, Y: Array, V: Array, metric: Metric) -> Array:
    """Return ``distances(X, Y, metric) @ V`` as an (n_samples, n_vectors) float64 array."""
    n_vectors = V.shape[1]
    product = namespace(X).empty((len(X), n_vectors))
    arguments, constants = tile_arguments(X, Y, metric)
    arguments += (ready(V), product, np.int64(n_vectors))
    programs = ceil_div(len(X), constants["BM"]) * ceil_div(n_vectors, _VECTORS_PER_PROGRAM)
    launch(_multiply, programs, *arguments, **constants, BV=_VECTORS_PER_PROGRAM)
    return product


def label_reductions(X: Array, Y: Array, starts: Array, metric: Metric) -> Array:
    """Return the (3, n_labels, n_samples) sum, min and max of the distances to each label."""
    n_labels = len(starts) - 1
    reductions = namespace(X).empty((3, n_labels, len(X)))
    arguments, constants = tile_arguments(X, Y, metric)
    arguments += (constant(starts.astype(np.int64), X), reductions, np.int64(n_labels))
    programs = ceil_div(len(X), constants["BM"]) * n_labels
    launch(_reduce_by_label, programs, *arguments, **constants)
    return reductions


@jit
def _multiply(
    X: tl.tensor,
    Y: tl.tensor,
    origin: tl.tensor,
    n_samples: tl.tensor,
    n_others: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    V: tl.tensor,
    product: tl.tensor,
    n_vectors: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    FINISH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BV: tl.constexpr,
) -> None:
    """Fill one (BM, BV) tile of the product."""
    tiles_across = tl.cdiv(n_vectors, BV)
    i = row_range(tl.program_id(0) // tiles_across, BM)
    i_live = i < n_samples
    columns = row_range(tl.program_id(0) % tiles_across, BV)
    columns_live = (columns < n_vectors)[None, :]

    total = tl.zeros((BM, BV), tl.float64)
    for start in range(0, n_others, BN):
        j = start + tl.arange(0, BN).to(tl.int64)
        j_live = j < n_others
        values = distance_tile(
            X, i, i_live, Y, j, j_live, origin, scale, p, D, BK, ACCUMULATOR, FINISH
        )
        values = tl.where(j_live[None, :], values, 0.0)
        mask = j_live[:, None] & columns_live
        vectors = tl.load(V + j[:, None] * n_vectors + columns[None, :], mask=mask, other=0.0)
        total = add_product_in_float64(total, values, vectors)
    cells = product + i[:, None] * n_vectors + columns[None, :]
    tl.store(cells, total, mask=i_live[:, None] & columns_live)


@jit
def _reduce_by_label(
    X: tl.tensor,
    Y: tl.tensor,
    origin: tl.tensor,
    n_samples: tl.tensor,
    n_others: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    starts: tl.tensor,
    reductions: tl.tensor,
    n_labels: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    FINISH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Write the sum, min and max of the distances from one block of X to one label's rows of Y."""
    i = row_range(tl.program_id(0) // n_labels, BM)
    i_live = i < n_samples
    label = tl.program_id(0) % n_labels
    stop = tl.load(starts + label + 1)

    total = tl.zeros((BM,), tl.float64)
    minimum = tl.full((BM,), INF, X.dtype.element_ty)
    maximum = tl.zeros((BM,), X.dtype.element_ty)
    for start in range(tl.load(starts + label), stop, BN):
        j = start + tl.arange(0, BN).to(tl.int64)
        j_live = j < stop
        values = distance_tile(
            X, i, i_live, Y, j, j_live, origin, scale, p, D, BK, ACCUMULATOR, FINISH
        )
        in_label = j_live[None, :]
        total += tl.sum(tl.where(in_label, values, 0.0), axis=1).to(tl.float64)
        maximum = tl.maximum(maximum, tl.max(tl.where(in_label, values, 0.0), axis=1))
        minimum = tl.minimum(minimum, tl.min(tl.where(in_label, values, INF), axis=1))

    sums = reductions + label * n_samples
    minima = reductions + (n_labels + label) * n_samples
    maxima = reductions + (2 * n_labels + label) * n_samples
    tl.store(sums + i, total, mask=i_live)
    tl.store(minima + i, minimum.to(tl.float64), mask=i_live)
    tl.store(maxima + i, maximum.to(tl.float64), mask=i_live)
