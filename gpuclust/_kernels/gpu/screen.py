"""The float16 filter of `nearest`, on tensor cores.

A point is held as its length and its direction in float16. That bounds every cosine to about a
thousandth, which usually leaves a few rows in a hundred ambiguous.
"""

import triton.language as tl

from gpuclust._kernels.gpu.bounds import (
    CROWDED,
    PAIRED,
    UNSETTLED,
    UP,
    add_to_queue,
    lower_bound,
    rank,
    take_least,
)
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.tiles import INF, load_in_frame, load_rows, row_range

CODE_LENGTH = tl.constexpr(1024.0)  # keeps small components clear of float16's subnormals
# Lengths, in the frame's units, past which float32 could overflow. Such points are not screened.
FAR_CENTRE, FAR_ROW = tl.constexpr(2.0**60), tl.constexpr(2.0**40)


@jit
def encode(
    X: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    codes: tl.tensor,
    lengths: tl.tensor,
    n: tl.tensor,
    D: tl.constexpr,
    DEPTH: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """Fill the (n, DEPTH) ``codes``, and the ``lengths``, which are infinite for far points."""
    rows = row_range(tl.program_id(0), BM)
    live = rows < n
    squares = tl.zeros((BM,), tl.float32)
    for start in range(0, D, BK):
        x = load_in_frame(X, scaled_origin, scale, rows, live, start + tl.arange(0, BK), D)
        squares += tl.sum(x * x, axis=1)
    length = tl.sqrt(squares)
    near = length < FAR_CENTRE
    tl.store(lengths + rows, tl.where(near, length, INF), mask=live)
    has_direction, stretch = near & (length > 2.0**-60), 1 / length * CODE_LENGTH
    for start in range(0, DEPTH, BK):
        columns = start + tl.arange(0, BK)
        x = load_in_frame(X, scaled_origin, scale, rows, live, columns, D)
        code = tl.where(has_direction[:, None], x * stretch[:, None], 0.0)
        mask = live[:, None] & (columns < DEPTH)[None, :]
        tl.store(codes + rows[:, None] * DEPTH + columns[None, :], code.to(tl.float16), mask=mask)


@jit
def screen(
    codes: tl.tensor,
    lengths: tl.tensor,
    centre_codes: tl.tensor,
    centre_lengths: tl.tensor,
    k: tl.tensor,
    labels: tl.tensor,
    uppers: tl.tensor,
    lowers: tl.tensor,
    counts: tl.tensor,
    unsettled: tl.tensor,
    crowded: tl.tensor,
    paired: tl.tensor,
    rivals: tl.tensor,
    DEPTH: tl.constexpr,
    BK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Label and bound the ``unsettled`` rows.

    A row with one other centre within reach is queued as ``paired``, and its lower bound leaves
    out that rival. A row with more is queued as ``crowded``.
    """
    count = tl.load(counts + UNSETTLED)
    if tl.program_id(0).to(tl.int64) * BM < count:
        places = row_range(tl.program_id(0), BM)
        live = places < count
        rows = tl.load(unsettled + places, mask=live, other=0)
        length = tl.load(lengths + rows)
        far = length > FAR_ROW
        length = tl.where(far, 0.0, length)

        lanes = tl.arange(0, BN)
        bests, seconds = tl.full((BM, BN), INF, tl.float32), tl.full((BM, BN), INF, tl.float32)
        starts = tl.zeros((BM, BN), tl.int32)
        for start in range(0, k, BN):
            scores = _least_scores(
                codes, rows, live, length, centre_codes, centre_lengths, start + lanes, k, DEPTH, BK
            )
            bests, seconds, starts = rank(scores, start, bests, seconds, starts)
        best, winner, bests = take_least(bests, starts, 1)
        rival_score, rival, bests = take_least(bests, starts, 1)
        rest = tl.min(tl.minimum(bests, seconds), axis=1)

        won = tl.load(centre_lengths + winner)
        reach = best + 2 * (_cosine_margin(length, DEPTH) * won + _square_margin(won, DEPTH))
        reach = tl.where(far | (best > FAR_CENTRE * FAR_ROW), INF, reach)
        is_crowded = rest <= reach
        is_paired = (rival_score <= reach) & ~is_crowded
        others = tl.where(is_paired, rest, tl.minimum(rival_score, rest))

        square, margin = length * length, _square_margin(length, DEPTH)
        tl.store(labels + rows, winner, mask=live)
        tl.store(uppers + rows, tl.sqrt(reach + square + margin) * UP, mask=live)
        tl.store(lowers + rows, lower_bound(others + square - margin), mask=live)
        tl.store(rivals + rows, rival, mask=live & is_paired)
        add_to_queue(crowded, counts + CROWDED, rows, live & is_crowded)
        add_to_queue(paired, counts + PAIRED, rows, live & is_paired)


@jit
def _cosine_margin(row_length: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """Times |c|, the most that float16 directions and their float32 sum can put 2 x.c off."""
    return row_length * (2 * (1.01 * 2.0**-10 + DEPTH * 2.0**-21))


@jit
def _square_margin(length: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """The most that rounding and underflow can put a squared length off."""
    return length * length * ((DEPTH + 8) * 2.0**-23) + 2.0**-90


@jit
def _least_scores(
    codes: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    length: tl.tensor,
    centre_codes: tl.tensor,
    centre_lengths: tl.tensor,
    centres: tl.tensor,
    k: tl.tensor,
    DEPTH: tl.constexpr,
    BK: tl.constexpr,
) -> tl.tensor:
    """The least that |c|^2 - 2 x.c can be, for a tile. Infinite for far centres and past k."""
    products = tl.zeros((rows.shape[0], centres.shape[0]), tl.float32)
    for start in range(0, DEPTH, BK):
        columns = start + tl.arange(0, BK)
        x = load_rows(codes, rows, live, columns, DEPTH)
        c = load_rows(centre_codes, centres, centres < k, columns, DEPTH)
        products = tl.dot(x, tl.trans(c), products)
    full = tl.load(centre_lengths + centres, mask=centres < k, other=INF)[None, :]
    finite = tl.where(full < INF, full, 0.0)
    per_product = length * (2 / CODE_LENGTH / CODE_LENGTH)
    pull = per_product[:, None] * products + _cosine_margin(length, DEPTH)[:, None]
    return full * full - _square_margin(finite, DEPTH) - pull * finite
