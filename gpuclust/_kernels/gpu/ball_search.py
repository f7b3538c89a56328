"""The ball search by brute force. A program stops once all its queries have enough weight.

As in the search for neighbours, a float32 copy filters out most tiles of float64 rows.
"""

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, constant, namespace, to_host
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch
from gpuclust._kernels.gpu.metrics import distance_tile, squared_differences, tile_constants
from gpuclust._kernels.gpu.neighbours import (
    coarse_lower_bounds,
    count_splits,
    is_filtered,
    search_arrays,
)
from gpuclust._kernels.gpu.tiles import any_of, ceil_div, row_range
from gpuclust._kernels.neighbour_rules import Ball, NeighbourCache


def ball_search(
    X: Array, queries: Array, needed: Array, ball: Ball, cache: NeighbourCache | None = None
) -> tuple[Array, Array]:
    """Return whether each query's ball holds the ``needed`` weight, and a row in it or -1."""
    metric, n_samples, n_queries = ball.metric, len(X), len(queries)
    constants = tile_constants(X, metric)
    n_blocks = ceil_div(n_queries, constants["BM"])
    n_splits = count_splits(n_blocks, n_samples)
    groups = np.arange(n_samples) if ball.groups is None else ball.groups
    results = namespace(X).empty((2, n_queries, n_splits))
    launch(
        _weigh_balls,
        n_blocks * n_splits,
        *search_arrays(X, metric, cache or NeighbourCache()),
        np.int64(n_samples),
        np.float64(metric.scale),
        np.float64(metric.p),
        np.float64(ball.radius),
        np.int32(ball.one_sided),
        np.int64(n_queries),
        np.int32(n_splits),
        constant(queries.astype(np.int64), X),
        constant(needed.astype(np.float64), X),
        constant(groups.astype(np.int32), X),
        constant(ball.weights, X),
        results,
        **constants,
        FILTERED=is_filtered(X, metric),
    )
    totals, partners = to_host(results)
    return totals.sum(axis=1) >= needed, partners.max(axis=1).astype(np.int32)


@jit
def _weigh_balls(
    X: tl.tensor,
    coarse: tl.tensor,
    origin: tl.tensor,
    slacks: tl.tensor,
    coarse_scale: tl.tensor,
    n: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    radius: tl.tensor,
    one_sided: tl.tensor,
    n_queries: tl.tensor,
    n_splits: tl.tensor,
    queries: tl.tensor,
    needed: tl.tensor,
    groups: tl.tensor,
    weights: tl.tensor,
    results: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    FINISH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    FILTERED: tl.constexpr,
) -> None:
    """Write the weight that one split of X has in the balls of BM queries, and a row of each."""
    block = tl.program_id(0) // n_splits
    split = tl.program_id(0) % n_splits
    slots = row_range(block, BM)
    live = slots < n_queries
    i = tl.load(queries + slots, mask=live, other=0)
    group_i = tl.load(groups + i)
    enough = tl.load(needed + slots, mask=live, other=0.0)
    coarse_radius = (radius / scale * coarse_scale * coarse_scale).to(tl.float32) + 2.0**-100
    totals = tl.zeros((BM,), tl.float64)
    partners = tl.full((BM,), -1, tl.int32)

    first_query = tl.load(queries + block.to(tl.int64) * BM)
    start = tl.where(one_sided != 0, first_query, 0) + split * BN
    while start < n:
        j = start + tl.arange(0, BN)
        start += n_splits * BN
        weight_j = tl.load(weights + j, mask=j < n, other=0.0)
        group_j = tl.load(groups + j, mask=j < n, other=0)
        allowed = (totals < enough)[:, None] & (weight_j > 0)[None, :]
        allowed &= group_i[:, None] != group_j[None, :]
        if FILTERED:
            lower_bounds = coarse_lower_bounds(coarse, origin, slacks, i, live, j, j < n, D, BK)
            allowed &= ~(lower_bounds > coarse_radius)
        if any_of(allowed):
            if FILTERED:
                tile = squared_differences(X, i, live, X, j, j < n, D, tl.float64) * scale
            else:
                tile = distance_tile(
                    X, i, live, X, j, j < n, origin, scale, p, D, BK, ACCUMULATOR, FINISH
                )
            is_inside = allowed & (tile <= radius)
            totals += tl.sum(tl.where(is_inside, weight_j[None, :], 0.0), axis=1)
            found = tl.max(tl.where(is_inside, j.to(tl.int32)[None, :], -1), axis=1)
            partners = tl.where(partners < 0, found, partners)
            start = tl.where(any_of(totals < enough), start, n)

    cells = results + slots * n_splits + split
    tl.store(cells, totals, mask=live)
    tl.store(cells + n_queries * n_splits, partners.to(tl.float64), mask=live)
