"""The table of distances: three-product TF32 on tensor cores, and float64 where that cancels."""

import numpy as np
import triton
import triton.language as tl

from gpuclust._backend import Array, central_point, namespace
from gpuclust._kernels.gpu import launcher
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.tiles import depth_step, load_centred, row_range

TILE = 64, 64


def distances(X: Array, Y: Array) -> Array:
    xp, (BM, BN) = namespace(X), TILE
    table = xp.empty((len(X), len(Y)), dtype=xp.float32)
    launcher.launch(
        _fill_table,
        triton.cdiv(len(X), BM) * triton.cdiv(len(Y), BN),
        *(xp.ascontiguousarray(X), xp.ascontiguousarray(Y), central_point(Y).copy(), table),
        *map(np.int64, table.shape),
        D=X.shape[1],
        BM=BM,
        BN=BN,
        BK=depth_step(X.shape[1], 32),
        warps=8,
    )
    return table


@jit
def _fill_table(
    X: tl.tensor,
    Y: tl.tensor,
    origin: tl.tensor,
    table: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    across = tl.cdiv(m, BN)
    i, j = row_range(tl.program_id(0) // across, BM), row_range(tl.program_id(0) % across, BN)
    products = tl.zeros((BM, BN), tl.float32)
    x_norms, y_norms = tl.zeros((BM,), tl.float32), tl.zeros((BN,), tl.float32)
    for start in range(0, D, BK):
        columns = start + tl.arange(0, BK)
        x = load_centred(X, origin, i, i < n, columns, D)
        y = load_centred(Y, origin, j, j < m, columns, D)
        products = tl.dot(x, tl.trans(y), products, input_precision="tf32x3")
        x_norms += tl.sum(x * x, axis=1)
        y_norms += tl.sum(y * y, axis=1)
    norms = x_norms[:, None] + y_norms[None, :]
    squares = norms - 2 * products

    live = (i < n)[:, None] & (j < m)[None, :]
    sound = (squares > norms * 2.0**-5 + 2.0**-100) & (squares < 2.0**127)
    cells = table + i[:, None] * m + j[None, :]
    tl.store(cells, tl.sqrt(squares), mask=live & sound)
    if tl.max((live & ~sound).to(tl.int32)) > 0:
        exact = tl.zeros((BM, BN), tl.float64)
        for column in range(D):
            left = tl.load(X + i * D + column, mask=i < n, other=0.0).to(tl.float64)
            right = tl.load(Y + j * D + column, mask=j < m, other=0.0).to(tl.float64)
            gaps = left[:, None] - right[None, :]
            exact += gaps * gaps
        tl.store(cells, tl.sqrt(exact).to(tl.float32), mask=live & ~sound)
