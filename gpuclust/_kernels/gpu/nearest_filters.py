"""The first two stages of `nearest`, and the bounds and work lists that all its stages share.

Stage 1 is Hamerly's bounds (2010). Each sample keeps an upper bound on the distance to its centre
and a lower bound on the distance to all others, as centred and scaled float32.

Stage 2 is a float16 product on tensor cores. A point is quantised to its norm and its code, which
is its direction in float16. That bounds every cosine to about a thousandth, which usually leaves a
few samples in a hundred ambiguous.

In the kernels, ``D`` is n_features and ``DEPTH`` is that padded to a multiple of 16. A tile has
``BM`` samples, ``BN`` centres and ``BK`` features.
"""

import triton.language as tl

from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.tiles import INF, load_rows, load_scaled, row_range

# The entries of ``counts``. The first three are the lengths of the work lists.
N_STALE = tl.constexpr(0)  # samples whose bounds overlap
N_AMBIGUOUS = tl.constexpr(1)  # samples for which float16 leaves more than two candidates
N_PAIRED = tl.constexpr(2)  # samples for which it leaves exactly two
N_RECOMPUTED = tl.constexpr(3)  # samples in tiles that were recomputed in float64
N_COUNTS = tl.constexpr(4)

# These keep the bounds true, and so the labels exact.
ROUND_UP = tl.constexpr(1 + 2.0**-21)  # each outweighs the roundings of a sum and a square root
ROUND_DOWN = tl.constexpr(1 - 2.0**-21)
MIN_DISTANCE = tl.constexpr(2.0**-55)  # the square of a smaller one may have underflowed
MAX_LOWER_BOUND = tl.constexpr(2.0**58)  # a centre whose score overflows is farther than this
CODE_NORM = tl.constexpr(1024.0)  # keeps small components clear of float16's subnormals
# Past these scaled norms float32 could overflow, so the filter passes such points on.
MAX_CENTRE_NORM = tl.constexpr(2.0**60)
MAX_SAMPLE_NORM = tl.constexpr(2.0**40)


@jit
def loosen_bounds(
    old_labels: tl.tensor,
    drifts: tl.tensor,
    n_clusters: tl.tensor,
    labels: tl.tensor,
    upper_bounds: tl.tensor,
    lower_bounds: tl.tensor,
    counts: tl.tensor,
    stale: tl.tensor,
    n_samples: tl.tensor,
    has_bounds: tl.tensor,
    BM: tl.constexpr,
) -> None:
    """Widen the bounds by how far the centres moved, and list as ``stale`` those that overlap."""
    rows = row_range(tl.program_id(0), BM)
    live = rows < n_samples
    keeps_label = tl.zeros((BM,), tl.int1)
    if has_bounds:
        max_drifts = tl.zeros((BM,), tl.float32)
        for start in range(0, n_clusters, BM):
            j = start + tl.arange(0, BM)
            max_drifts = tl.maximum(max_drifts, tl.load(drifts + j, mask=j < n_clusters, other=0.0))
        label = tl.load(old_labels + rows, mask=live, other=0)
        upper = tl.load(upper_bounds + rows, mask=live, other=INF)
        upper = (upper + tl.load(drifts + label)) * ROUND_UP
        lower = tl.load(lower_bounds + rows, mask=live, other=0.0)
        lower = (lower - tl.max(max_drifts)) * ROUND_DOWN
        keeps_label = lower > upper
        tl.store(labels + rows, label, mask=keeps_label)
        tl.store(upper_bounds + rows, upper, mask=keeps_label)
        tl.store(lower_bounds + rows, lower, mask=keeps_label)
    _append(stale, counts + N_STALE, rows, live & ~keeps_label)


@jit
def quantise(
    X: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    codes: tl.tensor,
    norms: tl.tensor,
    n_points: tl.tensor,
    D: tl.constexpr,
    DEPTH: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """Fill the (n_points, DEPTH) ``codes``, and the ``norms``, which are infinite if too large."""
    rows = row_range(tl.program_id(0), BM)
    live = rows < n_points
    squared_norm = tl.zeros((BM,), tl.float32)
    for start in range(0, D, BK):
        x = load_scaled(X, scaled_origin, scale, rows, live, start + tl.arange(0, BK), D)
        squared_norm += tl.sum(x * x, axis=1)
    norm = tl.sqrt(squared_norm)
    in_range = norm < MAX_CENTRE_NORM
    tl.store(norms + rows, tl.where(in_range, norm, INF), mask=live)

    has_direction = in_range & (norm > 2.0**-60)
    code_scale = 1 / norm * CODE_NORM
    for start in range(0, DEPTH, BK):
        columns = start + tl.arange(0, BK)
        x = load_scaled(X, scaled_origin, scale, rows, live, columns, D)
        code = tl.where(has_direction[:, None], x * code_scale[:, None], 0.0)
        mask = live[:, None] & (columns < DEPTH)[None, :]
        tl.store(codes + rows[:, None] * DEPTH + columns[None, :], code.to(tl.float16), mask=mask)


@jit
def filter_in_float16(
    codes: tl.tensor,
    norms: tl.tensor,
    centre_codes: tl.tensor,
    centre_norms: tl.tensor,
    n_clusters: tl.tensor,
    labels: tl.tensor,
    upper_bounds: tl.tensor,
    lower_bounds: tl.tensor,
    counts: tl.tensor,
    stale: tl.tensor,
    ambiguous: tl.tensor,
    paired: tl.tensor,
    runners_up: tl.tensor,
    DEPTH: tl.constexpr,
    BK: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Label and bound the ``stale`` samples.

    A sample with exactly one other candidate is listed as ``paired``, and its lower bound leaves
    out that runner-up. A sample with more is listed as ``ambiguous``.
    """
    n_stale = tl.load(counts + N_STALE)
    if tl.program_id(0).to(tl.int64) * BM < n_stale:
        positions = row_range(tl.program_id(0), BM)
        live = positions < n_stale
        rows = tl.load(stale + positions, mask=live, other=0)
        norm = tl.load(norms + rows)
        is_far = norm > MAX_SAMPLE_NORM
        norm = tl.where(is_far, 0.0, norm)

        lanes = tl.arange(0, BN)
        bests = tl.full((BM, BN), INF, tl.float32)
        seconds = tl.full((BM, BN), INF, tl.float32)
        best_starts = tl.zeros((BM, BN), tl.int32)
        for start in range(0, n_clusters, BN):
            j = start + lanes
            scores = _score_lower_bounds(
                codes, rows, live, norm, centre_codes, centre_norms, j, n_clusters, DEPTH, BK
            )
            bests, seconds, best_starts = update_two_best(
                scores, start, bests, seconds, best_starts
            )
        best_score, label, bests = pop_min(bests, best_starts, 1)
        runner_up_score, runner_up, bests = pop_min(bests, best_starts, 1)
        rest_score = tl.min(tl.minimum(bests, seconds), axis=1)

        # The threshold is an upper bound on the true score of the label.
        label_norm = tl.load(centre_norms + label)
        error = _cross_term_error(norm, DEPTH) * label_norm + _square_error(label_norm, DEPTH)
        threshold = best_score + 2 * error
        may_overflow = is_far | (best_score > MAX_CENTRE_NORM * MAX_SAMPLE_NORM)
        threshold = tl.where(may_overflow, INF, threshold)
        is_ambiguous = rest_score <= threshold
        is_paired = (runner_up_score <= threshold) & ~is_ambiguous
        others_score = tl.where(is_paired, rest_score, tl.minimum(runner_up_score, rest_score))

        squared_norm = norm * norm
        margin = _square_error(norm, DEPTH)
        tl.store(labels + rows, label, mask=live)
        upper = tl.sqrt(threshold + squared_norm + margin) * ROUND_UP
        tl.store(upper_bounds + rows, upper, mask=live)
        lower = sqrt_rounded_down(others_score + squared_norm - margin)
        tl.store(lower_bounds + rows, lower, mask=live)
        tl.store(runners_up + rows, runner_up, mask=live & is_paired)
        _append(ambiguous, counts + N_AMBIGUOUS, rows, live & is_ambiguous)
        _append(paired, counts + N_PAIRED, rows, live & is_paired)


@jit
def _score_lower_bounds(
    codes: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    norm: tl.tensor,
    centre_codes: tl.tensor,
    centre_norms: tl.tensor,
    j: tl.tensor,
    n_clusters: tl.tensor,
    DEPTH: tl.constexpr,
    BK: tl.constexpr,
) -> tl.tensor:
    """Return lower bounds on |c|^2 - 2 x.c for the samples ``rows`` and the centres ``j``.

    They are infinite for centres that are too far, and for those past the last.
    """
    products = tl.zeros((rows.shape[0], j.shape[0]), tl.float32)
    for start in range(0, DEPTH, BK):
        columns = start + tl.arange(0, BK)
        x = load_rows(codes, rows, live, columns, DEPTH)
        c = load_rows(centre_codes, j, j < n_clusters, columns, DEPTH)
        products = tl.dot(x, tl.trans(c), products)
    centre_norm = tl.load(centre_norms + j, mask=j < n_clusters, other=INF)[None, :]
    finite_norm = tl.where(centre_norm < INF, centre_norm, 0.0)
    product_scale = norm * (2 / CODE_NORM / CODE_NORM)
    cross_term = product_scale[:, None] * products + _cross_term_error(norm, DEPTH)[:, None]
    return centre_norm * centre_norm - _square_error(finite_norm, DEPTH) - cross_term * finite_norm


@jit
def _cross_term_error(sample_norm: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """Return a bound on the error of 2 x.c / |c|, from float16 codes and their float32 sum."""
    return sample_norm * (2 * (1.01 * 2.0**-10 + DEPTH * 2.0**-21))


@jit
def _square_error(norm: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """Return a bound on the error of a squared norm, from rounding and underflow."""
    return norm * norm * ((DEPTH + 8) * 2.0**-23) + 2.0**-90


@jit
def sqrt_rounded_up(square: tl.tensor) -> tl.tensor:
    """Return a float32 upper bound on a distance, from one on its square."""
    return tl.sqrt(square).to(tl.float32) * ROUND_UP + MIN_DISTANCE


@jit
def sqrt_rounded_down(square: tl.tensor) -> tl.tensor:
    """Return a float32 lower bound on a distance, from one on its square."""
    distance = tl.sqrt(tl.maximum(square, 0.0)).to(tl.float32)
    return tl.minimum(distance, MAX_LOWER_BOUND) * ROUND_DOWN - MIN_DISTANCE


@jit
def _append(work_list: tl.tensor, length: tl.tensor, rows: tl.tensor, mask: tl.tensor) -> None:
    """Append the masked rows. The list's order varies between runs, but no label depends on it."""
    n_new = tl.sum(mask.to(tl.int32), axis=0)
    if n_new > 0:
        end = tl.atomic_add(length, n_new.to(tl.int64), sem="relaxed")
        tl.store(work_list + end + tl.cumsum(mask.to(tl.int32), axis=0) - 1, rows, mask=mask)


@jit
def update_two_best(
    scores: tl.tensor,
    start: tl.tensor,
    bests: tl.tensor,
    seconds: tl.tensor,
    best_starts: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the last three arguments, updated with the scores of the tile from centre ``start``.

    Each lane keeps its own two smallest scores, and the start of the tile that had the smallest.
    Lanes are compared only at the end, by `pop_min`, as that moves values between threads.
    """
    seconds = tl.minimum(seconds, tl.maximum(bests, scores))
    best_starts = tl.where(scores < bests, start, best_starts)
    return tl.minimum(bests, scores), seconds, best_starts


@jit
def pop_min(
    bests: tl.tensor, best_starts: tl.tensor, LANES_AXIS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return each sample's smallest score, the lowest centre with it, and ``bests`` without it."""
    centres = best_starts + tl.expand_dims(tl.arange(0, bests.shape[LANES_AXIS]), 1 - LANES_AXIS)
    min_score = tl.min(bests, axis=LANES_AXIS)
    is_larger = bests > tl.expand_dims(min_score, LANES_AXIS)
    argmin = tl.min(tl.where(is_larger, 2**31 - 1, centres), axis=LANES_AXIS)
    return min_score, argmin, tl.where(centres == tl.expand_dims(argmin, LANES_AXIS), INF, bests)
