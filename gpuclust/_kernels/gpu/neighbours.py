"""Neighbours by brute force, with each query's cheapest so far in registers.

For float64 rows, a float32 copy rules out most tiles, and float64 differences score the rest.
"""

from typing import Any

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, central_point, constant, namespace, to_host
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.metrics import distance_tile, squared_gaps, squares_tile, tile_constants
from gpuclust._kernels.gpu.tiles import (
    INF,
    DeviceFrame,
    any_of,
    ceil_div,
    load_in_frame,
    power_of_two_from,
    row_range,
)
from gpuclust._kernels.rules import Rules

COARSE_ROWS = 32
# Few queries share out the rows, so that they too fill the card.
_ENOUGH_PROGRAMS, _LEAST_SHARE = 512, 2048
_KEPT_CELLS = 512  # queries times neighbours in a program's registers

# Clipping the frame's coordinates to this keeps squares finite, and lengthens no gap.
FARTHEST = tl.constexpr(2.0**50)


def neighbours(
    X: Array, queries: Array, count: int, rules: Rules, memory: dict[str, Any] | None = None
) -> tuple[Array, Array]:
    xp, metric, room = namespace(X), rules.metric, max(2, power_of_two_from(count))
    memory = {} if memory is None else memory
    filtered = X.dtype == np.float64 and metric.accumulator == "squares"
    if metric.accumulator not in memory:
        memory[metric.accumulator] = _search_arrays(ready(X), filtered)

    constants = tile_constants(X, metric)
    constants |= {"BM": max(16, min(constants["BM"], _KEPT_CELLS // room)), "BN": 16}
    blocks = ceil_div(len(queries), constants["BM"])
    shares = min(ceil_div(_ENOUGH_PROGRAMS, blocks), ceil_div(len(X), _LEAST_SHARE))
    groups = np.arange(len(X)) if rules.groups is None else rules.groups
    halves = np.full(len(X), 0.5) if rules.sizes is None else 0.5 / rules.sizes
    traits = queries.astype(np.int64), groups.astype(np.int32), halves.astype(X.dtype)
    found = [xp.empty((len(queries), shares * room), dtype=t) for t in (xp.int32, X.dtype)]
    launch(
        _search,
        blocks * shares,
        *(
            *memory[metric.accumulator],
            np.int64(len(X)),
            np.float64(metric.scale),
            np.float64(metric.p),
        ),
        *(np.int64(len(queries)), np.int32(shares), *(constant(trait, X) for trait in traits)),
        *found,
        **constants,
        ROOM=room,
        FILTERED=filtered,
    )
    indexes, costs = map(to_host, found)
    order = np.lexsort((indexes, costs))[:, :count]
    indexes, costs = np.take_along_axis(indexes, order, 1), np.take_along_axis(costs, order, 1)
    return np.maximum(indexes, -1), costs.astype(float)


def _search_arrays(X: Array, filtered: bool) -> tuple[Array, ...]:
    """The rows; the rows that tiles multiply, with their origin, slacks and scale."""
    xp, (n_rows, width) = namespace(X), X.shape
    if not filtered:
        return X, X, ready(central_point(X)), X, np.float64(1)
    frame = DeviceFrame.of(X)
    coarse, slacks = xp.empty(X.shape, dtype=xp.float32), xp.empty(n_rows, dtype=xp.float32)
    arguments = X, *frame, coarse, slacks, np.int64(n_rows)
    launch(_coarsen, ceil_div(n_rows, COARSE_ROWS), *arguments, D=width, BM=COARSE_ROWS, BK=32)
    return X, coarse, xp.zeros(width, dtype=xp.float32), slacks, frame.scale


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
    """A float32 copy in the frame, and what that rounding can add to each row's squares."""
    rows = row_range(tl.program_id(0), BM)
    squares = tl.zeros((BM,), tl.float32)
    for start in range(0, D, BK):
        columns = start + tl.arange(0, BK)
        x = load_in_frame(X, scaled_origin, scale, rows, rows < n, columns, D)
        x = tl.minimum(tl.maximum(x, -FARTHEST), FARTHEST)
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
    frame_scale: tl.tensor,
    n: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    n_queries: tl.tensor,
    shares: tl.tensor,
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
    FILTERED: tl.constexpr,
) -> None:
    """A cost is a gauged distance over the sum of two rows' ``halves``."""
    slots, share = row_range(tl.program_id(0) // shares, BM), tl.program_id(0) % shares
    live = slots < n_queries
    i = tl.load(queries + slots, mask=live, other=0)
    group, half = tl.load(groups + i), tl.load(halves + i)
    kept = tl.full((BM, ROOM), INF, X.dtype.element_ty)
    kept_rows = tl.zeros((BM, ROOM), tl.int32) - 1 - tl.arange(0, ROOM)[None, :]  # all different
    # The most that a float32 square may be, for each half that it is divided by, and still count.
    reach = tl.full((BM,), INF, tl.float32)

    for start in range(share.to(tl.int64) * BN, n, shares * BN):
        j = start + tl.arange(0, BN).to(tl.int64)
        other_group = tl.load(groups + j, mask=j < n, other=0)
        other_half = tl.load(halves + j, mask=j < n, other=0.5)
        allowed = (group[:, None] != other_group[None, :]) & live[:, None] & (j < n)[None, :]
        if FILTERED:
            rough = squares_tile(coarse, i, live, coarse, j, j < n, origin, D, BK)
            sums = half.to(tl.float32)[:, None] + other_half.to(tl.float32)[None, :]
            # The tile is right to a share of itself, which grows with the number of additions.
            least = rough * (1 - 2.0**-7 - D * 2.0**-16) - tl.load(slacks + i)[:, None]
            if any_of(allowed & ~(least > reach[:, None] * sums)):
                tile = squared_gaps(X, i, live, X, j, j < n, D, tl.float64) * scale
                tile = tl.where(allowed, tile / (half[:, None] + other_half[None, :]), INF)
                kept, kept_rows = _keep_cheapest(tile, j, kept, kept_rows)
                worst = tl.max(kept, axis=1) / scale * frame_scale * frame_scale
                reach = worst.to(tl.float32) + 2.0**-100
        else:
            tile = distance_tile(X, i, live, X, j, j < n, origin, scale, p, D, BK, FOLD, FINISH)
            tile = tl.where(allowed, tile / (half[:, None] + other_half[None, :]), INF)
            kept, kept_rows = _keep_cheapest(tile, j, kept, kept_rows)

    cells = (slots[:, None] * shares + share) * ROOM + tl.arange(0, ROOM)[None, :]
    tl.store(indexes + cells, kept_rows, mask=live[:, None])
    tl.store(costs + cells, kept, mask=live[:, None])


@jit
def _keep_cheapest(
    tile: tl.tensor, j: tl.tensor, kept: tl.tensor, kept_rows: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Swap the tile's entries, for rows ``j``, with any kept ones that cost more."""
    j = j.to(tl.int32)
    least, worst = tl.min(tile, axis=1), tl.max(kept, axis=1)
    while any_of(least < worst):
        # Among equals the lowest index comes in, and the highest goes out.
        row = tl.min(tl.where(tile == least[:, None], j[None, :], 2**31 - 1), axis=1)
        evicted = tl.max(tl.where(kept == worst[:, None], kept_rows, -(2**31 - 1)), axis=1)
        swap = (least < worst)[:, None] & (kept_rows == evicted[:, None])
        kept = tl.where(swap, least[:, None], kept)
        kept_rows = tl.where(swap, row[:, None], kept_rows)
        tile = tl.where(j[None, :] == row[:, None], INF, tile)
        least, worst = tl.min(tile, axis=1), tl.max(kept, axis=1)
    return kept, kept_rows
