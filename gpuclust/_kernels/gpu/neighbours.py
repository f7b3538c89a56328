"""Neighbours by brute force, with each query's cheapest so far in registers.

For float64 rows, a float32 copy filters out most tiles, and float64 differences refine the rest.

The cost of rows i and j is max(d_ij / (h_i + h_j), core_i, core_j). For Ward's cost h is
1 / (2 size), and otherwise it is 1/2. Core distances are 0 but for mutual reachability.
"""

from typing import NamedTuple

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, central_point, constant, namespace, to_host
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.metrics import (
    distance_tile,
    squared_differences,
    squares_tile,
    tile_constants,
)
from gpuclust._kernels.gpu.tiles import (
    INF,
    DeviceScaling,
    any_of,
    ceil_div,
    load_scaled,
    next_power_of_two,
    row_range,
)
from gpuclust._kernels.metric import Metric
from gpuclust._kernels.neighbour_rules import NeighbourCache, Rules

# These change only speed.
_COARSEN_ROWS = 32
# With few queries the rows are split among programs, so that there are enough to fill the card.
_ENOUGH_PROGRAMS = 512
_MIN_SPLIT_ROWS = 2048
_KEPT_CELLS = 512  # queries times neighbours in a program's registers
# Clipping the filter's coordinates to this keeps squares finite, and lengthens no distance.
_MAX_COORDINATE = tl.constexpr(2.0**50)


class SearchArrays(NamedTuple):
    """The rows as the search reads them. Without a filter, X stands in for the unused arrays."""

    X: Array
    coarse: Array  # the filter's float32 rows, centred and scaled
    origin: Array  # (n_features,), about which tiles take products
    slacks: Array  # (n_samples,): what rounding to `coarse` can add to a row's squared distances
    coarse_scale: Array  # a scalar


def neighbours(
    X: Array, queries: Array, n_neighbors: int, rules: Rules, cache: NeighbourCache | None = None
) -> tuple[Array, Array]:
    """Return the (n_queries, n_neighbors) indexes and costs of each query's cheapest other rows."""
    xp, metric = namespace(X), rules.metric
    n_samples, n_queries = len(X), len(queries)
    arrays = search_arrays(X, metric, cache or NeighbourCache())

    capacity = max(2, next_power_of_two(n_neighbors))
    constants = tile_constants(X, metric)
    constants |= {"BM": max(16, min(constants["BM"], _KEPT_CELLS // capacity)), "BN": 16}
    n_blocks = ceil_div(n_queries, constants["BM"])
    n_splits = count_splits(n_blocks, n_samples)
    groups = np.arange(n_samples) if rules.groups is None else rules.groups
    h = np.full(n_samples, 0.5) if rules.sizes is None else 0.5 / rules.sizes
    cores = np.zeros(n_samples) if rules.cores is None else rules.cores
    indexes = xp.empty((n_queries, n_splits * capacity), dtype=xp.int32)
    costs = xp.empty(indexes.shape, dtype=X.dtype)
    launch(
        _search,
        n_blocks * n_splits,
        *arrays,
        np.int64(n_samples),
        np.float64(metric.scale),
        np.float64(metric.p),
        np.int64(n_queries),
        np.int32(n_splits),
        constant(queries.astype(np.int64), X),
        constant(groups.astype(np.int32), X),
        constant(h.astype(X.dtype), X),
        constant(cores.astype(X.dtype), X),
        indexes,
        costs,
        **constants,
        CAPACITY=capacity,
        FILTERED=is_filtered(X, metric),
    )

    indexes, costs = to_host(indexes), to_host(costs)
    cheapest = np.lexsort((indexes, costs))[:, :n_neighbors]
    indexes = np.take_along_axis(indexes, cheapest, axis=1)
    costs = np.take_along_axis(costs, cheapest, axis=1)
    return np.maximum(indexes, -1), costs.astype(float)


def count_splits(n_blocks: int, n_samples: int) -> int:
    """Return among how many programs the rows are split, for each of so many blocks of queries."""
    return min(ceil_div(_ENOUGH_PROGRAMS, n_blocks), ceil_div(n_samples, _MIN_SPLIT_ROWS))


def is_filtered(X: Array, metric: Metric) -> bool:
    """Return whether searches of X go through a float32 copy."""
    return bool(X.dtype == np.float64 and metric.accumulator == "squares")


def search_arrays(X: Array, metric: Metric, cache: NeighbourCache) -> SearchArrays:
    """Return the arrays for searches of X, which are made once for a cache."""
    if metric.accumulator not in cache.gpu_arrays:
        cache.gpu_arrays[metric.accumulator] = _new_search_arrays(ready(X), is_filtered(X, metric))
    return cache.gpu_arrays[metric.accumulator]


def _new_search_arrays(X: Array, filtered: bool) -> SearchArrays:
    """Return the arrays for searches of X, with a float32 copy if they are ``filtered``."""
    if not filtered:
        return SearchArrays(X, X, ready(central_point(X)), X, np.float64(1))
    xp = namespace(X)
    n_samples, n_features = X.shape
    centring = DeviceScaling.of(X)
    coarse = xp.empty(X.shape, dtype=xp.float32)
    slacks = xp.empty(n_samples, dtype=xp.float32)
    arguments = X, *centring, coarse, slacks, np.int64(n_samples)
    n_programs = ceil_div(n_samples, _COARSEN_ROWS)
    launch(_coarsen, n_programs, *arguments, D=n_features, BM=_COARSEN_ROWS, BK=32)
    return SearchArrays(X, coarse, xp.zeros(n_features, dtype=xp.float32), slacks, centring.scale)


@jit
def _coarsen(
    X: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    coarse: tl.tensor,
    slacks: tl.tensor,
    n: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """Write the centred and scaled float32 copy of X, and the slack of each of its rows."""
    rows = row_range(tl.program_id(0), BM)
    squares = tl.zeros((BM,), tl.float32)
    for start in range(0, D, BK):
        columns = start + tl.arange(0, BK)
        x = load_scaled(X, scaled_origin, scale, rows, rows < n, columns, D)
        x = tl.minimum(tl.maximum(x, -_MAX_COORDINATE), _MAX_COORDINATE)
        squares += tl.sum(x * x, axis=1)
        mask = (rows < n)[:, None] & (columns < D)[None, :]
        tl.store(coarse + rows[:, None] * D + columns[None, :], x, mask=mask)
    # A distance r grows by e <= 2^-22 |x|, and (r + e)^2 <= (1 + 2^-8) r^2 + (1 + 2^8) e^2.
    tl.store(slacks + rows, squares * 2.0**-35 + 2.0**-100, mask=rows < n)


@jit
def _search(
    X: tl.tensor,
    coarse: tl.tensor,
    origin: tl.tensor,
    slacks: tl.tensor,
    coarse_scale: tl.tensor,
    n: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    n_queries: tl.tensor,
    n_splits: tl.tensor,
    queries: tl.tensor,
    groups: tl.tensor,
    h: tl.tensor,
    cores: tl.tensor,
    indexes: tl.tensor,
    costs: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    ACCUMULATOR: tl.constexpr,
    FINISH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    CAPACITY: tl.constexpr,
    FILTERED: tl.constexpr,
) -> None:
    """Write, unsorted, the CAPACITY cheapest rows in one split of X for each of BM queries."""
    slots = row_range(tl.program_id(0) // n_splits, BM)
    split = tl.program_id(0) % n_splits
    live = slots < n_queries
    i = tl.load(queries + slots, mask=live, other=0)
    group_i = tl.load(groups + i)
    h_i = tl.load(h + i)
    core_i = tl.load(cores + i)
    kept_costs = tl.full((BM, CAPACITY), INF, X.dtype.element_ty)
    # Empty places get different negative rows, so that one can be evicted at a time.
    kept_rows = tl.zeros((BM, CAPACITY), tl.int32) - 1 - tl.arange(0, CAPACITY)[None, :]
    # The most that a new neighbour may cost, in the units of the float32 copy.
    max_coarse_cost = tl.full((BM,), INF, tl.float32)

    for start in range(split.to(tl.int64) * BN, n, n_splits * BN):
        j = start + tl.arange(0, BN).to(tl.int64)
        group_j = tl.load(groups + j, mask=j < n, other=0)
        h_j = tl.load(h + j, mask=j < n, other=0.5)
        allowed = (group_i[:, None] != group_j[None, :]) & live[:, None] & (j < n)[None, :]
        if FILTERED:
            lower_bounds = coarse_lower_bounds(coarse, origin, slacks, i, live, j, j < n, D, BK)
            h_sums = h_i.to(tl.float32)[:, None] + h_j.to(tl.float32)[None, :]
            if any_of(allowed & ~(lower_bounds > max_coarse_cost[:, None] * h_sums)):
                tile = squared_differences(X, i, live, X, j, j < n, D, tl.float64) * scale
                tile = tl.where(allowed, _costs(tile, h_i, h_j, core_i, cores, j, n), INF)
                kept_costs, kept_rows = _keep_cheapest(tile, j, kept_costs, kept_rows)
                max_cost = tl.max(kept_costs, axis=1) / scale * coarse_scale * coarse_scale
                max_coarse_cost = max_cost.to(tl.float32) + 2.0**-100
        else:
            tile = distance_tile(
                X, i, live, X, j, j < n, origin, scale, p, D, BK, ACCUMULATOR, FINISH
            )
            tile = tl.where(allowed, _costs(tile, h_i, h_j, core_i, cores, j, n), INF)
            kept_costs, kept_rows = _keep_cheapest(tile, j, kept_costs, kept_rows)

    cells = (slots[:, None] * n_splits + split) * CAPACITY + tl.arange(0, CAPACITY)[None, :]
    tl.store(indexes + cells, kept_rows, mask=live[:, None])
    tl.store(costs + cells, kept_costs, mask=live[:, None])


@jit
def coarse_lower_bounds(
    coarse: tl.tensor,
    origin: tl.tensor,
    slacks: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
) -> tl.tensor:
    """Return lower bounds on a tile of squared distances, in the units of the float32 copy."""
    rough = squares_tile(coarse, i, i_live, coarse, j, j_live, origin, D, BK)
    # The tile's relative error grows with the number of additions.
    return rough * (1 - 2.0**-7 - D * 2.0**-16) - tl.load(slacks + i)[:, None]


@jit
def _costs(
    distances: tl.tensor,
    h_i: tl.tensor,
    h_j: tl.tensor,
    core_i: tl.tensor,
    cores: tl.tensor,
    j: tl.tensor,
    n: tl.tensor,
) -> tl.tensor:
    """Return the costs for a tile of distances to the rows j."""
    core_j = tl.load(cores + j, mask=j < n, other=0.0)
    costs = distances / (h_i[:, None] + h_j[None, :])
    return tl.maximum(tl.maximum(costs, core_i[:, None]), core_j[None, :])


@jit
def _keep_cheapest(
    tile: tl.tensor, j: tl.tensor, kept_costs: tl.tensor, kept_rows: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the kept costs and rows after the tile's cheaper entries, for rows j, come in."""
    j = j.to(tl.int32)
    min_new = tl.min(tile, axis=1)
    max_kept = tl.max(kept_costs, axis=1)
    while any_of(min_new < max_kept):
        # Among equals the lowest index comes in, and the highest goes out.
        row = tl.min(tl.where(tile == min_new[:, None], j[None, :], 2**31 - 1), axis=1)
        evicted = tl.max(tl.where(kept_costs == max_kept[:, None], kept_rows, -(2**31 - 1)), axis=1)
        swap = (min_new < max_kept)[:, None] & (kept_rows == evicted[:, None])
        kept_costs = tl.where(swap, min_new[:, None], kept_costs)
        kept_rows = tl.where(swap, row[:, None], kept_rows)
        tile = tl.where(j[None, :] == row[:, None], INF, tile)
        min_new = tl.min(tile, axis=1)
        max_kept = tl.max(kept_costs, axis=1)
    return kept_costs, kept_rows
