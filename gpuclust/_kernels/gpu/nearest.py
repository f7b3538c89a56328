"""The nearest centre: a float16 screen on tensor cores, then float64 for the rows in doubt.

A point is screened as its length and its direction in float16. That bounds every cosine to about
a thousandth, which leaves a few rows in a hundred to recheck.
"""

from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl

from gpuclust._backend import Array, constant, namespace
from gpuclust._kernels.frame import Frame
from gpuclust._kernels.gpu import launcher
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.tiles import (
    depth_step,
    load_centred,
    load_rows,
    paired_gaps,
    row_range,
)

# Rows and centres to a tile. Chosen to compile without spills; not tuned on a card.
SCREEN_TILE, SETTLE_TILE = (128, 64), (16, 128)
_ENCODE_ROWS = 32
_MOST_SETTLE_PROGRAMS = 2048

INF = tl.constexpr(float("inf"))
CODE_LENGTH = tl.constexpr(1024.0)  # keeps small components clear of float16's subnormals
# Lengths, in the frame's units, past which float32 could overflow. Such points are not screened.
FAR_CENTRE, FAR_ROW = tl.constexpr(2.0**60), tl.constexpr(2.0**40)


class Encoded(NamedTuple):
    codes: Array  # (n, width padded to 16)
    lengths: Array  # infinite for far points


def nearest(X: Array, centres: Array, memory: dict[str, Any] | None = None) -> Array:
    xp = namespace(X)
    memory = {} if memory is None else memory
    if "encoded" not in memory:
        X, frame = xp.ascontiguousarray(X), Frame.of(X)
        framing = constant(frame.origin, X), np.float32(frame.scale)
        memory["encoded"] = X, framing, _encode(X, *framing)
    X, framing, rows = memory["encoded"]
    centres = xp.ascontiguousarray(centres)
    n_rows, width = X.shape

    labels, queue = xp.empty(n_rows, dtype=xp.int32), xp.empty(n_rows, dtype=xp.int64)
    reaches, waiting = xp.empty(n_rows, dtype=xp.float32), xp.zeros(1, dtype=xp.int64)
    shared = *rows, *_encode(centres, *framing), np.int32(len(centres))
    outputs = labels, queue, reaches, waiting
    depth = rows.codes.shape[1]
    sizes = {"DEPTH": depth, "BK": depth_step(depth, 64)}

    BM, BN = SCREEN_TILE
    programs = triton.cdiv(n_rows, BM)
    launcher.launch(
        _screen, programs, *shared, *outputs, np.int64(n_rows), **sizes, BM=BM, BN=BN, warps=8
    )
    # The count of rows in doubt stays on the device, so the host never waits for it.
    BM, BN = SETTLE_TILE
    programs = min(triton.cdiv(n_rows, BM), _MOST_SETTLE_PROGRAMS)
    launcher.launch(
        _settle, programs, *shared, *outputs, X, centres, **sizes, D=width, BM=BM, BN=BN
    )
    return labels


def _encode(X: Array, origin: Array, scale: np.float32) -> Encoded:
    xp, (n_rows, width) = namespace(X), X.shape
    depth = 16 * triton.cdiv(width, 16)
    out = Encoded(xp.empty((n_rows, depth), dtype=xp.float16), xp.empty(n_rows, dtype=xp.float32))
    launcher.launch(
        _fill_codes,
        triton.cdiv(n_rows, _ENCODE_ROWS),
        *(X, origin, scale, *out, np.int64(n_rows)),
        D=width,
        DEPTH=depth,
        BM=_ENCODE_ROWS,
        BK=depth_step(depth, 64),
    )
    return out


@jit
def _fill_codes(
    X: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    codes: tl.tensor,
    lengths: tl.tensor,
    n: tl.tensor,
    D: tl.constexpr,
    DEPTH: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    rows = row_range(tl.program_id(0), BM)
    live = rows < n
    squares = tl.zeros((BM,), tl.float32)
    for start in range(0, D, BK):
        x = load_centred(X, origin, rows, live, start + tl.arange(0, BK), D) * scale
        squares += tl.sum(x * x, axis=1)
    length = tl.sqrt(squares)
    near = length < FAR_CENTRE
    tl.store(lengths + rows, tl.where(near, length, INF), mask=live)
    has_direction, stretch = near & (length > 2.0**-60), 1 / length * CODE_LENGTH
    for start in range(0, DEPTH, BK):
        columns = start + tl.arange(0, BK)
        x = load_centred(X, origin, rows, live, columns, D) * scale
        code = tl.where(has_direction[:, None], x * stretch[:, None], 0.0)
        mask = live[:, None] & (columns < DEPTH)[None, :]
        tl.store(codes + rows[:, None] * DEPTH + columns[None, :], code.to(tl.float16), mask=mask)


@jit
def _cosine_margin(row_length: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """Times |c|, the most that float16 directions and their float32 sum can put 2 x.c off."""
    return row_length * (2 * (1.01 * 2.0**-10 + DEPTH * 2.0**-21))


@jit
def _square_margin(centre_length: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """The most that rounding and underflow can put |c|^2 off."""
    return centre_length * centre_length * ((DEPTH + 8) * 2.0**-23) + 2.0**-90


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


@jit
def _screen(
    codes: tl.tensor,
    lengths: tl.tensor,
    centre_codes: tl.tensor,
    centre_lengths: tl.tensor,
    k: tl.tensor,
    labels: tl.tensor,
    queue: tl.tensor,
    reaches: tl.tensor,
    waiting: tl.tensor,
    n: tl.tensor,
    DEPTH: tl.constexpr,
    BK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Label every row, and queue those for which a second centre is within reach."""
    rows = row_range(tl.program_id(0), BM)
    live = rows < n
    length = tl.load(lengths + rows, mask=live, other=0.0)
    far = length > FAR_ROW
    length = tl.where(far, 0.0, length)

    best, second = tl.full((BM,), INF, tl.float32), tl.full((BM,), INF, tl.float32)
    winner = tl.zeros((BM,), tl.int32)
    for first in range(0, k, BN):
        lanes = tl.arange(0, BN)
        scores = _least_scores(
            codes, rows, live, length, centre_codes, centre_lengths, first + lanes, k, DEPTH, BK
        )
        least, lane = tl.min(scores, axis=1, return_indices=True)
        next_least = tl.min(tl.where(lanes[None, :] == lane[:, None], INF, scores), axis=1)
        second = tl.minimum(tl.minimum(second, next_least), tl.maximum(best, least))
        winner = tl.where(least < best, first + lane, winner)
        best = tl.minimum(best, least)
    tl.store(labels + rows, winner, mask=live)

    won = tl.load(centre_lengths + winner)
    reach = best + 2 * (_cosine_margin(length, DEPTH) * won + _square_margin(won, DEPTH))
    reach = tl.where(far | (best > FAR_CENTRE * FAR_ROW), INF, reach)
    doubtful = live & (second <= reach)
    count = tl.sum(doubtful.to(tl.int64), axis=0)
    if count > 0:
        # The queue's order varies from run to run, but no row's result depends on it.
        places = tl.atomic_add(waiting, count) + tl.cumsum(doubtful.to(tl.int32), axis=0) - 1
        tl.store(queue + places, rows, mask=doubtful)
        tl.store(reaches + places, reach, mask=doubtful)


@jit
def _settle(
    codes: tl.tensor,
    lengths: tl.tensor,
    centre_codes: tl.tensor,
    centre_lengths: tl.tensor,
    k: tl.tensor,
    labels: tl.tensor,
    queue: tl.tensor,
    reaches: tl.tensor,
    waiting: tl.tensor,
    X: tl.tensor,
    centres: tl.tensor,
    DEPTH: tl.constexpr,
    BK: tl.constexpr,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Label the queued rows by their exact distances to the centres within reach."""
    count = tl.load(waiting)
    for block in range(tl.program_id(0), tl.cdiv(count, BM).to(tl.int32), tl.num_programs(0)):
        places = row_range(tl.full((), block, tl.int32), BM)
        live = places < count
        rows = tl.load(queue + places, mask=live, other=0)
        reach = tl.load(reaches + places, mask=live, other=0.0)
        length = tl.where(reach < INF, tl.load(lengths + rows), 0.0)

        best, winner = tl.full((BM,), INF, tl.float64), tl.zeros((BM,), tl.int32)
        for first in range(0, k, BN):
            tile = first + tl.arange(0, BN)
            scores = _least_scores(
                codes, rows, live, length, centre_codes, centre_lengths, tile, k, DEPTH, BK
            )
            candidates = tl.where((scores <= reach[:, None]) & live[:, None], tile[None, :], k)
            centre = tl.min(candidates, axis=1)
            while tl.min(centre, axis=0) < k:  # each row takes its candidates in rising order
                square = tl.zeros((BM,), tl.float64)
                for start in range(0, D, BK):
                    columns = start + tl.arange(0, BK)
                    gaps = paired_gaps(X, rows, centres, centre, centre < k, columns, D)
                    square += tl.sum(gaps * gaps, axis=1)
                better = (centre < k) & (square < best)
                best, winner = tl.where(better, square, best), tl.where(better, centre, winner)
                centre = tl.min(tl.where(candidates > centre[:, None], candidates, k), axis=1)
        tl.store(labels + rows, winner, mask=live)
