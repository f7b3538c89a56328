"""Neighbours by brute force, with each query's cheapest so far in registers."""

from typing import Any

import numpy as np
import triton
import triton.language as tl

from gpuclust._backend import Array, constant, namespace, to_host
from gpuclust._kernels.gpu import launcher
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.gauges import TILE, gauged_tile, tile_arguments
from gpuclust._kernels.gpu.tiles import row_range
from gpuclust._kernels.rules import Rules

INF = tl.constexpr(float("inf"))


def neighbours(
    X: Array, queries: Array, count: int, rules: Rules, memory: dict[str, Any] | None = None
) -> tuple[Array, Array]:
    xp, room = namespace(X), max(2, triton.next_power_of_2(count))
    groups = np.arange(len(X)) if rules.groups is None else rules.groups
    halves = np.full(len(X), 0.5) if rules.sizes is None else 0.5 / rules.sizes
    traits = queries.astype(np.int64), groups.astype(np.int32), halves.astype(np.float32)
    found = [xp.empty((len(queries), room), dtype=dtype) for dtype in (xp.int32, xp.float32)]
    (X, _, origin, n, _, scale, p), constants = tile_arguments(X, X, rules.gauge)
    launcher.launch(
        _search,
        triton.cdiv(len(queries), TILE[0]),
        *(X, origin, n, scale, p, np.int64(len(queries))),
        *(constant(trait, X) for trait in traits),
        *found,
        **constants,
        ROOM=room,
    )
    indexes, costs = map(to_host, found)
    order = np.lexsort((indexes, costs))[:, :count]
    indexes, costs = np.take_along_axis(indexes, order, 1), np.take_along_axis(costs, order, 1)
    return np.maximum(indexes, -1), costs.astype(float)


@jit
def _search(
    X: tl.tensor,
    origin: tl.tensor,
    n: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    n_queries: tl.tensor,
    queries: tl.tensor,
    groups: tl.tensor,
    halves: tl.tensor,
    indexes: tl.tensor,
    costs: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    FOLD: tl.constexpr,
    FINISH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    ROOM: tl.constexpr,
) -> None:
    slots = row_range(tl.program_id(0), BM)
    live = slots < n_queries
    i = tl.load(queries + slots, mask=live, other=0)
    group, half = tl.load(groups + i), tl.load(halves + i)
    kept = tl.full((BM, ROOM), INF, tl.float32)
    kept_rows = tl.zeros((BM, ROOM), tl.int32) - 1 - tl.arange(0, ROOM)[None, :]  # all different
    for start in range(0, n, BN):
        j = start + tl.arange(0, BN).to(tl.int64)
        tile = gauged_tile(X, i, live, X, j, j < n, origin, scale, p, D, BK, FOLD, FINISH)
        tile /= half[:, None] + tl.load(halves + j, mask=j < n, other=0.5)[None, :]
        apart = group[:, None] != tl.load(groups + j, mask=j < n, other=0)[None, :]
        tile = tl.where(apart & live[:, None] & (j < n)[None, :], tile, INF)
        least, worst = tl.min(tile, axis=1), tl.max(kept, axis=1)
        while tl.max((least < worst).to(tl.int32), axis=0) > 0:
            # Among equals the lowest index comes in, and the highest goes out.
            row = tl.min(tl.where(tile == least[:, None], j[None, :], n), axis=1).to(tl.int32)
            evicted = tl.max(tl.where(kept == worst[:, None], kept_rows, -1 - ROOM), axis=1)
            swap = (least < worst)[:, None] & (kept_rows == evicted[:, None])
            kept = tl.where(swap, least[:, None], kept)
            kept_rows = tl.where(swap, row[:, None], kept_rows)
            tile = tl.where(j[None, :] == row[:, None], INF, tile)
            least, worst = tl.min(tile, axis=1), tl.max(kept, axis=1)
    cells = slots[:, None] * ROOM + tl.arange(0, ROOM)[None, :]
    tl.store(indexes + cells, kept_rows, mask=live[:, None])
    tl.store(costs + cells, kept, mask=live[:, None])
