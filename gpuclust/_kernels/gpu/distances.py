"""Distances on the GPU: the table, a tile to each program, or one chosen entry for each row."""

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, namespace
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.metrics import distance_tile, tile_arguments
from gpuclust._kernels.gpu.tiles import ceil_div, exact_paired_squares, features_per_step, row_range
from gpuclust._kernels.metric import EUCLIDEAN, Metric

# This changes only speed.
PAIRED_ROWS = 32  # to a program


def distances(X: Array, Y: Array, metric: Metric = EUCLIDEAN) -> Array:
    """Return the (n_samples, n_others) table, in the dtype of the rows."""
    table = namespace(X).empty((len(X), len(Y)), dtype=X.dtype)
    arguments, constants = tile_arguments(X, Y, metric)
    programs = ceil_div(len(X), constants["BM"]) * ceil_div(len(Y), constants["BN"])
    launch(_fill_table, programs, *arguments, table, **constants)
    return table


def paired_squared_distances(X: Array, Y: Array, labels: Array) -> Array:
    """Return the (n_samples,) float64 values of |X[i] - Y[labels[i]]|^2."""
    n_samples, n_features = X.shape
    squares = namespace(X).empty(n_samples)
    launch(
        _fill_paired,
        ceil_div(n_samples, PAIRED_ROWS),
        *(ready(X), ready(Y, np.float64), ready(labels, np.int32), squares, np.int64(n_samples)),
        D=n_features,
        BK=features_per_step(n_features, 32),
        BM=PAIRED_ROWS,
    )
    return squares


@jit
def _fill_table(
    X: tl.tensor,
    Y: tl.tensor,
    origin: tl.tensor,
    n_samples: tl.tensor,
    n_others: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    table: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    FINISH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Fill one (BM, BN) tile of the table."""
    tiles_across = tl.cdiv(n_others, BN)
    i = row_range(tl.program_id(0) // tiles_across, BM)
    j = row_range(tl.program_id(0) % tiles_across, BN)
    i_live = i < n_samples
    j_live = j < n_others
    values = distance_tile(
        X, i, i_live, Y, j, j_live, origin, scale, p, D, BK, ACCUMULATOR, FINISH, ANY_UNIT=True
    )
    cells = table + i[:, None] * n_others + j[None, :]
    tl.store(cells, values, mask=i_live[:, None] & j_live[None, :])


@jit
def _fill_paired(
    X: tl.tensor,
    Y: tl.tensor,
    labels: tl.tensor,
    squares: tl.tensor,
    n_samples: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    """Fill ``squares`` for one block of rows, each against its label's row of Y."""
    rows = row_range(tl.program_id(0), BM)
    live = rows < n_samples
    label = tl.load(labels + rows, mask=live, other=0)
    tl.store(squares + rows, exact_paired_squares(X, rows, Y, label, live, D, BK), mask=live)
