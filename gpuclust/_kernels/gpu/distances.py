"""The table of distances, a tile to each program."""

import triton
import triton.language as tl

from gpuclust._backend import Array, namespace
from gpuclust._kernels.gauge import EUCLIDEAN, Gauge
from gpuclust._kernels.gpu import launcher
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.gauges import TILE, gauged_tile, tile_arguments
from gpuclust._kernels.gpu.tiles import row_range


def distances(X: Array, Y: Array, gauge: Gauge = EUCLIDEAN) -> Array:
    table = namespace(X).empty((len(X), len(Y)), dtype=X.dtype)
    arguments, constants = tile_arguments(X, Y, gauge)
    programs = triton.cdiv(len(X), TILE[0]) * triton.cdiv(len(Y), TILE[1])
    launcher.launch(_fill_table, programs, *arguments, table, **constants)
    return table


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
    values = gauged_tile(X, i, i < n, Y, j, j < m, origin, scale, p, D, BK, FOLD, FINISH)
    tl.store(table + i[:, None] * m + j[None, :], values, mask=(i < n)[:, None] & (j < m)[None, :])
