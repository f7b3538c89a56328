"""The nearest centre, in stages that each pass on the rows that they cannot settle.

1. Bounds from the last call skip most rows (`bounds.py`).
2. A float16 product labels wide rows (`screen.py`). Its error grows with the distance from the
   origin, so it fails on small clusters that lie far apart.
3. Float32 differences label narrow rows, and those that had several centres within reach.
4. Float64 differences decide between two close centres, and whatever is left.

The lengths of the work lists stay on the device, so the host never waits for them.
"""

from typing import Any

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, namespace
from gpuclust._kernels.gpu import bounds, screen
from gpuclust._kernels.gpu.bounds import (
    CROWDED,
    N_COUNTS,
    PAIRED,
    REDONE,
    UNSETTLED,
    lower_bound,
    rank,
    take_least,
    upper_bound,
)
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.metrics import NARROW, squared_gaps
from gpuclust._kernels.gpu.screen import encode
from gpuclust._kernels.gpu.tiles import (
    INF,
    DeviceFrame,
    any_of,
    ceil_div,
    depth_step,
    exact_paired_squares,
    load_in_frame,
    load_rows,
    row_range,
    to_frame,
)

# Rows and centres to a tile. Chosen to compile without spills; not tuned on a card.
SCREEN_TILE, REFINE_TILE = (128, 64), (64, 16)
ENCODE_ROWS, LOOSEN_ROWS = 32, 1024
_MOST_REFINE_PROGRAMS = 4096


def nearest(X: Array, centres: Array, memory: dict[str, Any] | None = None) -> Array:
    memory = {} if memory is None else memory
    if "search" not in memory:
        memory["search"] = BoundedSearch(X)
    return memory["search"](centres)


class BoundedSearch:
    """``nearest(X, centres)`` for one X and centres that change."""

    def __init__(self, X: Array) -> None:
        xp, (n_rows, width) = namespace(X), X.shape
        self._X, self._frame = ready(X), DeviceFrame.of(X)
        self._depth = 16 * ceil_div(width, 16) if width > NARROW.value else 0
        self._sizes = {"D": width, "DEPTH": self._depth, "BK": depth_step(width, 32)}

        self._codes = self._new_codes(n_rows)
        programs = ceil_div(n_rows, ENCODE_ROWS)
        arguments = self._X, *self._frame, *self._codes, np.int64(n_rows)
        launch(encode, programs, *arguments, **self._sizes, BM=ENCODE_ROWS)

        self._labels = xp.empty(n_rows, dtype=xp.int32)
        self._bounds = [xp.empty(n_rows, dtype=xp.float32) for _ in ("upper", "lower")]
        self._centres = X[:0]
        self.counts = xp.empty(N_COUNTS.value, dtype=xp.int64)  # of the last call's stages

    def __call__(self, centres: Array) -> Array:
        xp, X, (n_rows, width) = namespace(centres), self._X, self._X.shape
        centres, k = ready(centres), np.int32(len(centres))
        has_bounds = len(self._centres) == k
        former_centres = self._centres if has_bounds else centres
        self._centres = xp.empty_like(centres)  # a copy, as the caller may change its own

        centre_codes = self._new_codes(len(centres))
        programs = ceil_div(len(centres), ENCODE_ROWS)
        panels = xp.empty(programs * ENCODE_ROWS * width, dtype=xp.float32)
        drifts = xp.empty(len(centres), dtype=xp.float32)
        launch(
            _prepare_centres,
            programs,
            *(centres, *self._frame, *centre_codes, k),
            *(panels, self._centres, former_centres, drifts, self.counts),
            **self._sizes,
            BM=ENCODE_ROWS,
            BN=REFINE_TILE[1],
        )

        former_labels, self._labels = self._labels, xp.empty(n_rows, dtype=xp.int32)
        state = self._labels, *self._bounds, self.counts
        unsettled = xp.empty(n_rows, dtype=xp.int64)
        launch(
            bounds.loosen,
            ceil_div(n_rows, LOOSEN_ROWS),
            *(former_labels, drifts, k, *state, unsettled, np.int64(n_rows), np.int32(has_bounds)),
            BM=LOOSEN_ROWS,
        )
        crowded, paired, rivals = unsettled, unsettled, former_labels  # the last two go unread
        if self._depth:
            crowded, paired, rivals = map(xp.empty_like, (crowded, paired, rivals))
            launch(
                screen.screen,
                ceil_div(n_rows, SCREEN_TILE[0]),
                *(*self._codes, *centre_codes, k, *state, unsettled, crowded, paired, rivals),
                DEPTH=self._depth,
                BK=depth_step(self._depth, 64),
                BM=SCREEN_TILE[0],
                BN=SCREEN_TILE[1],
                warps=8,
            )
        launch(
            _refine,
            min(ceil_div(n_rows, REFINE_TILE[0]), _MOST_REFINE_PROGRAMS),
            *(X, *self._frame, self._codes[1], centres, panels, k),
            *(*state, crowded, paired, rivals),
            D=width,
            BM=REFINE_TILE[0],
            BN=REFINE_TILE[1],
            SCREENED=bool(self._depth),
            warps=2,
        )
        return self._labels

    def _new_codes(self, count: int) -> tuple[Array, Array]:
        """Room for directions, of which narrow points have none, and for lengths."""
        xp = namespace(self._X)
        codes = xp.empty(max(count * self._depth, 1), dtype=xp.float16)
        return codes, xp.empty(count, dtype=xp.float32)


@jit
def _prepare_centres(
    centres: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    codes: tl.tensor,
    lengths: tl.tensor,
    k: tl.tensor,
    panels: tl.tensor,
    kept: tl.tensor,
    former: tl.tensor,
    drifts: tl.tensor,
    counts: tl.tensor,
    D: tl.constexpr,
    DEPTH: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Encode and copy the centres, measure their moves, and empty the work lists.

    A panel is ``BN`` centres in the frame, transposed, and filled up with infinite ones.
    """
    encode(centres, scaled_origin, scale, codes, lengths, k, D, DEPTH, BM, BK)
    j = row_range(tl.program_id(0), BM)
    moves = tl.zeros((BM,), tl.float64)
    for start in range(0, D, BK):
        columns = start + tl.arange(0, BK)
        mask = (j < k)[:, None] & (columns < D)[None, :]
        framed = load_in_frame(centres, scaled_origin, scale, j, j < k, columns, D)
        places = (j // BN * BN * D + j % BN)[:, None] + columns[None, :] * BN
        tl.store(panels + places, tl.where(mask, framed, INF), mask=(columns < D)[None, :])
        now = load_rows(centres, j, j < k, columns, D)
        before = load_rows(former, j, j < k, columns, D)
        steps = (now.to(tl.float64) - before.to(tl.float64)) * scale.to(tl.float64)
        moves += tl.sum(steps * steps, axis=1)
        tl.store(kept + j[:, None] * D + columns[None, :], now, mask=mask)
    tl.store(drifts + j, upper_bound(moves), mask=j < k)
    if tl.program_id(0) == 0:
        tl.store(counts + tl.arange(0, N_COUNTS), 0)


@jit
def _refine(
    X: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    lengths: tl.tensor,
    centres: tl.tensor,
    panels: tl.tensor,
    k: tl.tensor,
    labels: tl.tensor,
    uppers: tl.tensor,
    lowers: tl.tensor,
    counts: tl.tensor,
    crowded: tl.tensor,
    paired: tl.tensor,
    rivals: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    SCREENED: tl.constexpr,
) -> None:
    """Label and bound the ``crowded`` rows by all their distances, and the ``paired`` by two."""
    first, step = tl.program_id(0).to(tl.int64) * BM, tl.num_programs(0) * BM
    count = tl.load(counts + (CROWDED if SCREENED else UNSETTLED))
    for start in range(first, count, step):
        live = start + tl.arange(0, BM) < count
        rows = tl.load(crowded + start + tl.arange(0, BM), mask=live, other=0)
        winner, best, second = _two_least(X, scaled_origin, scale, rows, panels, k, D, BN)
        # Rounding moves a sum of squares by a share of itself, and a point by one of its length.
        rounding, slack = (D + 8) * 2.0**-23, tl.load(lengths + rows) * 2.0**-22
        upper = upper_bound(best * (1 + rounding)) + slack
        lower = lower_bound(second * (1 - rounding)) - slack
        clear = lower > upper
        if any_of(live & ~clear):
            winner = _exactly_nearest(X, rows, centres, k, D, BN)
            tl.atomic_add(counts + REDONE, tl.sum(live.to(tl.int64), axis=0), sem="relaxed")
        tl.store(labels + rows, winner, mask=live)
        tl.store(uppers + rows, upper, mask=live)
        tl.store(lowers + rows, tl.where(clear, lower, 0.0), mask=live)

    if SCREENED:
        count = tl.load(counts + PAIRED)
        for start in range(first, count, step):
            live = start + tl.arange(0, BM) < count
            rows = tl.load(paired + start + tl.arange(0, BM), mask=live, other=0)
            _decide_pairs(X, scale, rows, live, centres, labels, rivals, uppers, lowers, D)


@jit
def _two_least(
    X: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    panels: tl.tensor,
    k: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """By float32 differences: the nearest centre, and the least two squared distances.

    Rows are the last axis, which gives each its own thread.
    """
    bests = tl.full((BN, rows.shape[0]), INF, tl.float32)
    seconds, starts = bests, tl.zeros(bests.shape, tl.int32)
    for start in range(0, k, BN):
        squares, panel = (
            tl.zeros(bests.shape, tl.float32),
            panels + tl.full((), start, tl.int64) * D,
        )
        for column in tl.range(D, loop_unroll_factor=2):
            x = to_frame(tl.load(X + rows * D + column), tl.load(scaled_origin + column), scale)
            gaps = x[None, :] - tl.load(panel + column * BN + tl.arange(0, BN))[:, None]
            squares += gaps * gaps
        bests, seconds, starts = rank(squares, start, bests, seconds, starts)
    best, winner, bests = take_least(bests, starts, 0)
    return winner, best, tl.min(tl.minimum(bests, seconds), axis=0)


@jit
def _exactly_nearest(
    X: tl.tensor,
    rows: tl.tensor,
    centres: tl.tensor,
    k: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
) -> tl.tensor:
    best, winner = tl.full(rows.shape, INF, tl.float64), tl.zeros(rows.shape, tl.int32)
    for start in range(0, k, BN):
        j = start + tl.arange(0, BN)
        squares = squared_gaps(centres, j.to(tl.int64), j < k, X, rows, rows >= 0, D, tl.float64)
        squares = tl.where((j < k)[:, None], squares, INF)
        least = tl.min(squares, axis=0)
        centre = tl.min(tl.where(squares == least[None, :], j[:, None], k), axis=0)
        winner = tl.where(least < best, centre, winner)
        best = tl.minimum(best, least)
    return winner


@jit
def _decide_pairs(
    X: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    centres: tl.tensor,
    labels: tl.tensor,
    rivals: tl.tensor,
    uppers: tl.tensor,
    lowers: tl.tensor,
    D: tl.constexpr,
) -> None:
    """Choose between each row's label and its rival, by float64 differences."""
    label, rival = tl.load(labels + rows, live, 0), tl.load(rivals + rows, live, 0)
    one, other = tl.minimum(label, rival), tl.maximum(label, rival)
    to_one = exact_paired_squares(X, rows, centres, one, live, D, 16)
    to_other = exact_paired_squares(X, rows, centres, other, live, D, 16)
    unit = scale.to(tl.float64) * scale.to(tl.float64)
    lower = lower_bound(tl.maximum(to_one, to_other) * unit)
    lower = tl.minimum(lower, tl.load(lowers + rows, live, 0.0))
    tl.debug_barrier()  # several threads hold each label, and all must have read it
    tl.store(labels + rows, tl.where(to_other < to_one, other, one), mask=live)
    tl.store(uppers + rows, upper_bound(tl.minimum(to_one, to_other) * unit), mask=live)
    tl.store(lowers + rows, lower, mask=live)
