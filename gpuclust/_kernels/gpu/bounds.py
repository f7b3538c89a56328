"""What the stages of `nearest` share: Hamerly's bounds (2010), work lists and a ranking.

Each row keeps an upper bound on the distance to its centre and a lower bound on the distance to
all others, as float32 in the frame's units.
"""

import triton.language as tl

from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.tiles import INF, row_range

# The places of the work lists' lengths in ``counts``, and of the rows in tiles redone in float64.
UNSETTLED, CROWDED, PAIRED, REDONE = map(tl.constexpr, range(4))
N_COUNTS = tl.constexpr(4)

UP, DOWN = tl.constexpr(1 + 2.0**-21), tl.constexpr(1 - 2.0**-21)  # these outweigh rounding
UNDERFLOW = tl.constexpr(2.0**-55)  # a distance below this may have lost its square
CEILING = tl.constexpr(2.0**58)  # a centre whose score overflows is farther than this


@jit
def loosen(
    former_labels: tl.tensor,
    drifts: tl.tensor,
    k: tl.tensor,
    labels: tl.tensor,
    uppers: tl.tensor,
    lowers: tl.tensor,
    counts: tl.tensor,
    unsettled: tl.tensor,
    n: tl.tensor,
    has_bounds: tl.tensor,
    BM: tl.constexpr,
) -> None:
    """Widen the bounds by how far the centres moved, and queue the rows where they now overlap."""
    rows = row_range(tl.program_id(0), BM)
    settled = tl.zeros((BM,), tl.int1)
    if has_bounds:
        largest = tl.zeros((BM,), tl.float32)
        for start in range(0, k, BM):
            centres = start + tl.arange(0, BM)
            largest = tl.maximum(largest, tl.load(drifts + centres, mask=centres < k, other=0.0))
        label = tl.load(former_labels + rows, mask=rows < n, other=0)
        upper = (tl.load(uppers + rows, mask=rows < n, other=INF) + tl.load(drifts + label)) * UP
        lower = (tl.load(lowers + rows, mask=rows < n, other=0.0) - tl.max(largest)) * DOWN
        settled = lower > upper
        tl.store(labels + rows, label, mask=settled)
        tl.store(uppers + rows, upper, mask=settled)
        tl.store(lowers + rows, lower, mask=settled)
    add_to_queue(unsettled, counts + UNSETTLED, rows, (rows < n) & ~settled)


@jit
def upper_bound(square: tl.tensor) -> tl.tensor:
    return tl.sqrt(square).to(tl.float32) * UP + UNDERFLOW


@jit
def lower_bound(square: tl.tensor) -> tl.tensor:
    distance = tl.sqrt(tl.maximum(square, 0.0)).to(tl.float32)
    return tl.minimum(distance, CEILING) * DOWN - UNDERFLOW


@jit
def add_to_queue(queue: tl.tensor, length: tl.tensor, rows: tl.tensor, due: tl.tensor) -> None:
    """The queue's order varies from run to run, but no row's label depends on it."""
    count = tl.sum(due.to(tl.int32), axis=0)
    if count > 0:
        end = tl.atomic_add(length, count.to(tl.int64), sem="relaxed")
        tl.store(queue + end + tl.cumsum(due.to(tl.int32), axis=0) - 1, rows, mask=due)


@jit
def rank(
    scores: tl.tensor, start: tl.tensor, bests: tl.tensor, seconds: tl.tensor, starts: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Take in the tile of centres from ``start``: each lane keeps its own two least scores.

    Lanes are compared only at the end, by `take_least`, as that moves values between threads.
    """
    seconds = tl.minimum(seconds, tl.maximum(bests, scores))
    starts = tl.where(scores < bests, start, starts)
    return tl.minimum(bests, scores), seconds, starts


@jit
def take_least(
    bests: tl.tensor, starts: tl.tensor, LANES_AXIS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each row's least score, the lowest centre that has it, and ``bests`` without that one."""
    centres = starts + tl.expand_dims(tl.arange(0, bests.shape[LANES_AXIS]), 1 - LANES_AXIS)
    least = tl.min(bests, axis=LANES_AXIS)
    is_more = bests > tl.expand_dims(least, LANES_AXIS)
    centre = tl.min(tl.where(is_more, 2**31 - 1, centres), axis=LANES_AXIS)
    return least, centre, tl.where(centres == tl.expand_dims(centre, LANES_AXIS), INF, bests)
