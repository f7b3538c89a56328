"""The table of distances, a tile to each program; or one chosen entry for each row."""

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, namespace
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.metrics import distance_tile, tile_arguments
from gpuclust._kernels.gpu.tiles import ceil_div, depth_step, exact_paired_squares, row_range
from gpuclust._kernels.metric import EUCLIDEAN, Metric

PAIRED_ROWS = 32


def distances(X: Array, Y: Array, metric: Metric = EUCLIDEAN) -> Array:
    table = namespace(X).empty((len(X), len(Y)), dtype=X.dtype)
    arguments, constants = tile_arguments(X, Y, metric)
    programs = ceil_div(len(X), constants["BM"]) * ceil_div(len(Y), constants["BN"])
    launch(_fill_table, programs, *arguments, table, **constants)
    return table


def paired_squared_distances(X: Array, Y: Array, labels: Array) -> Array:
    squares, (n_rows, width) = namespace(X).empty(len(X)), X.shape
    launch(
        _fill_paired,
        ceil_div(n_rows, PAIRED_ROWS),
        *(ready(X), ready(Y, np.float64), ready(labels, np.int32), squares, np.int64(n_rows)),
        D=width,
        BK=depth_step(width, 32),
        BM=PAIRED_ROWS,
    )
    return squares


@jit
def _fill_table(
    X: tl.tensor,
    Y: tl.tensor,
    origin: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    table: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    FOLD: tl.constexpr,
    FINISH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    across = tl.cdiv(m, BN)
    i, j = row_range(tl.program_id(0) // across, BM), row_range(tl.program_id(0) % across, BN)
    values = distance_tile(X, i, i < n, Y, j, j < m, origin, scale, p, D, BK, FOLD, FINISH, True)
    tl.store(table + i[:, None] * m + j[None, :], values, mask=(i < n)[:, None] & (j < m)[None, :])


@jit
def _fill_paired(
    X: tl.tensor,
    Y: tl.tensor,
    labels: tl.tensor,
    squares: tl.tensor,
    n: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    rows = row_range(tl.program_id(0), BM)
    label = tl.load(labels + rows, mask=rows < n, other=0)
    tl.store(squares + rows, exact_paired_squares(X, rows, Y, label, rows < n, D, BK), rows < n)
