"""The nearest centre, in stages that each pass on the samples that they cannot decide.

1. Bounds from the last call skip most samples (`nearest_filters.py`).
2. A float16 product labels samples of many features (there too). Its error grows with the distance
   from the origin, so it fails on small clusters that lie far apart.
3. Float32 differences label samples of few features, and those that had several candidates.
4. Float64 differences decide between two close centres, and whatever is left.

The lengths of the work lists stay on the device, so the host never waits for them.
"""

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, namespace
from gpuclust._kernels.caches import NearestCache
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.metrics import FEW_FEATURES, squared_differences
from gpuclust._kernels.gpu.nearest_filters import (
    N_AMBIGUOUS,
    N_COUNTS,
    N_PAIRED,
    N_RECOMPUTED,
    N_STALE,
    filter_in_float16,
    loosen_bounds,
    pop_min,
    quantise,
    sqrt_rounded_down,
    sqrt_rounded_up,
    update_two_best,
)
from gpuclust._kernels.gpu.tiles import (
    INF,
    DeviceScaling,
    any_of,
    ceil_div,
    centre_and_scale,
    exact_paired_squares,
    features_per_step,
    load_rows,
    load_scaled,
    row_range,
)

# These change only speed. They are chosen to compile without spills, and not tuned on a card.
FILTER_TILE = (128, 64)  # samples and centres
REFINE_TILE = (64, 16)
QUANTISE_ROWS = 32
LOOSEN_ROWS = 1024
_MAX_REFINE_PROGRAMS = 4096


def nearest(X: Array, centres: Array, cache: NearestCache | None = None) -> Array:
    """Return the int32 index of the nearest centre to each sample."""
    cache = cache or NearestCache()
    if cache.gpu_search is None:
        cache.gpu_search = BoundedSearch(X)
    return cache.gpu_search.nearest(centres)


class BoundedSearch:
    """The search for the nearest centre, for one X and centres that move from call to call."""

    def __init__(self, X: Array) -> None:
        xp = namespace(X)
        n_samples, n_features = X.shape
        self._X = ready(X)
        self._scaling = DeviceScaling.of(X)
        # The length of a float16 code. It is 0 where there are too few features for stage 2.
        self._depth = 16 * ceil_div(n_features, 16) if n_features > FEW_FEATURES.value else 0
        self._sizes = {
            "D": n_features,
            "DEPTH": self._depth,
            "BK": features_per_step(n_features, 32),
        }

        self._codes, self._norms = self._empty_codes_and_norms(n_samples)
        launch(
            quantise,
            ceil_div(n_samples, QUANTISE_ROWS),
            *(self._X, *self._scaling, self._codes, self._norms, np.int64(n_samples)),
            **self._sizes,
            BM=QUANTISE_ROWS,
        )

        self._labels = xp.empty(n_samples, dtype=xp.int32)
        self._upper_bounds = xp.empty(n_samples, dtype=xp.float32)
        self._lower_bounds = xp.empty(n_samples, dtype=xp.float32)
        self._centres = X[:0]  # those for which the bounds hold
        self.counts = xp.empty(N_COUNTS.value, dtype=xp.int64)  # of the last call's stages

    def nearest(self, centres: Array) -> Array:
        """Return the int32 index of the nearest centre to each sample, and update the bounds."""
        xp = namespace(centres)
        n_samples, n_features = self._X.shape
        centres = ready(centres)
        n_clusters = np.int32(len(centres))
        has_bounds = len(self._centres) == len(centres)
        old_centres = self._centres if has_bounds else centres
        self._centres = xp.empty_like(centres)  # a copy, as the caller may change its own

        centre_codes, centre_norms = self._empty_codes_and_norms(len(centres))
        n_programs = ceil_div(len(centres), QUANTISE_ROWS)
        panels = xp.empty(n_programs * QUANTISE_ROWS * n_features, dtype=xp.float32)
        drifts = xp.empty(len(centres), dtype=xp.float32)
        launch(
            _prepare_centres,
            n_programs,
            *(centres, *self._scaling, centre_codes, centre_norms, n_clusters),
            *(panels, self._centres, old_centres, drifts, self.counts),
            **self._sizes,
            BM=QUANTISE_ROWS,
            BN=REFINE_TILE[1],
        )

        # Stage 1.
        old_labels = self._labels
        self._labels = xp.empty(n_samples, dtype=xp.int32)
        state = self._labels, self._upper_bounds, self._lower_bounds, self.counts
        stale = xp.empty(n_samples, dtype=xp.int64)
        launch(
            loosen_bounds,
            ceil_div(n_samples, LOOSEN_ROWS),
            *(old_labels, drifts, n_clusters, *state, stale),
            *(np.int64(n_samples), np.int32(has_bounds)),
            BM=LOOSEN_ROWS,
        )

        # Stage 2.
        if self._depth:
            ambiguous = xp.empty_like(stale)
            paired = xp.empty_like(stale)
            runners_up = xp.empty_like(old_labels)
            launch(
                filter_in_float16,
                ceil_div(n_samples, FILTER_TILE[0]),
                *(self._codes, self._norms, centre_codes, centre_norms, n_clusters),
                *(*state, stale, ambiguous, paired, runners_up),
                DEPTH=self._depth,
                BK=features_per_step(self._depth, 64),
                BM=FILTER_TILE[0],
                BN=FILTER_TILE[1],
                warps=8,
            )
        else:
            ambiguous = stale
            # These are never read, so any arrays of the right dtypes will do.
            paired = stale
            runners_up = old_labels

        # Stages 3 and 4.
        launch(
            _refine,
            min(ceil_div(n_samples, REFINE_TILE[0]), _MAX_REFINE_PROGRAMS),
            *(self._X, *self._scaling, self._norms, centres, panels, n_clusters),
            *(*state, ambiguous, paired, runners_up),
            D=n_features,
            BM=REFINE_TILE[0],
            BN=REFINE_TILE[1],
            FILTERED=bool(self._depth),
            warps=2,
        )
        return self._labels

    def _empty_codes_and_norms(self, n_points: int) -> tuple[Array, Array]:
        """Return the two arrays that `quantise` fills for this many points."""
        xp = namespace(self._X)
        codes = xp.empty(max(n_points * self._depth, 1), dtype=xp.float16)
        return codes, xp.empty(n_points, dtype=xp.float32)


@jit
def _prepare_centres(
    centres: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    codes: tl.tensor,
    norms: tl.tensor,
    n_clusters: tl.tensor,
    panels: tl.tensor,
    copied_centres: tl.tensor,
    old_centres: tl.tensor,
    drifts: tl.tensor,
    counts: tl.tensor,
    D: tl.constexpr,
    DEPTH: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Quantise and copy the centres, measure how far each has moved, and empty the work lists.

    A panel is ``BN`` centred and scaled centres, transposed, and padded with infinite ones.
    """
    quantise(centres, scaled_origin, scale, codes, norms, n_clusters, D, DEPTH, BM, BK)
    j = row_range(tl.program_id(0), BM)
    live = j < n_clusters
    squared_drift = tl.zeros((BM,), tl.float64)
    for start in range(0, D, BK):
        columns = start + tl.arange(0, BK)
        mask = live[:, None] & (columns < D)[None, :]
        scaled = load_scaled(centres, scaled_origin, scale, j, live, columns, D)
        positions = (j // BN * BN * D + j % BN)[:, None] + columns[None, :] * BN
        tl.store(panels + positions, tl.where(mask, scaled, INF), mask=(columns < D)[None, :])

        new = load_rows(centres, j, live, columns, D)
        old = load_rows(old_centres, j, live, columns, D)
        differences = (new.to(tl.float64) - old.to(tl.float64)) * scale.to(tl.float64)
        squared_drift += tl.sum(differences * differences, axis=1)
        tl.store(copied_centres + j[:, None] * D + columns[None, :], new, mask=mask)
    tl.store(drifts + j, sqrt_rounded_up(squared_drift), mask=live)
    if tl.program_id(0) == 0:
        tl.store(counts + tl.arange(0, N_COUNTS), 0)


@jit
def _refine(
    X: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    norms: tl.tensor,
    centres: tl.tensor,
    panels: tl.tensor,
    n_clusters: tl.tensor,
    labels: tl.tensor,
    upper_bounds: tl.tensor,
    lower_bounds: tl.tensor,
    counts: tl.tensor,
    ambiguous: tl.tensor,
    paired: tl.tensor,
    runners_up: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    FILTERED: tl.constexpr,
) -> None:
    """Label and bound the ``ambiguous`` samples by all distances, and the ``paired`` by two."""
    first = tl.program_id(0).to(tl.int64) * BM
    stride = tl.num_programs(0) * BM
    n_ambiguous = tl.load(counts + (N_AMBIGUOUS if FILTERED else N_STALE))
    for start in range(first, n_ambiguous, stride):
        live = start + tl.arange(0, BM) < n_ambiguous
        rows = tl.load(ambiguous + start + tl.arange(0, BM), mask=live, other=0)
        label, best, second = _two_nearest_in_float32(
            X, scaled_origin, scale, rows, panels, n_clusters, D, BN
        )
        # Rounding moves a sum of squares by a fraction of itself, and a point by one of its norm.
        relative_error = (D + 8) * 2.0**-23
        absolute_error = tl.load(norms + rows) * 2.0**-22
        upper = sqrt_rounded_up(best * (1 + relative_error)) + absolute_error
        lower = sqrt_rounded_down(second * (1 - relative_error)) - absolute_error
        is_certain = lower > upper
        if any_of(live & ~is_certain):
            label = _nearest_in_float64(X, rows, centres, n_clusters, D, BN)
            tl.atomic_add(counts + N_RECOMPUTED, tl.sum(live.to(tl.int64), axis=0), sem="relaxed")
        tl.store(labels + rows, label, mask=live)
        tl.store(upper_bounds + rows, upper, mask=live)
        tl.store(lower_bounds + rows, tl.where(is_certain, lower, 0.0), mask=live)

    if FILTERED:
        n_paired = tl.load(counts + N_PAIRED)
        for start in range(first, n_paired, stride):
            live = start + tl.arange(0, BM) < n_paired
            rows = tl.load(paired + start + tl.arange(0, BM), mask=live, other=0)
            _refine_pairs(
                X, scale, rows, live, centres, labels, runners_up, upper_bounds, lower_bounds, D
            )


@jit
def _two_nearest_in_float32(
    X: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    panels: tl.tensor,
    n_clusters: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return each sample's nearest centre, and its two smallest scaled squared distances.

    Samples are the last axis of a tile, which gives each its own thread.
    """
    bests = tl.full((BN, rows.shape[0]), INF, tl.float32)
    seconds = bests
    best_starts = tl.zeros(bests.shape, tl.int32)
    for start in range(0, n_clusters, BN):
        squares = tl.zeros(bests.shape, tl.float32)
        panel = panels + tl.full((), start, tl.int64) * D
        for column in tl.range(D, loop_unroll_factor=2):
            x = centre_and_scale(
                tl.load(X + rows * D + column), tl.load(scaled_origin + column), scale
            )
            differences = x[None, :] - tl.load(panel + column * BN + tl.arange(0, BN))[:, None]
            squares += differences * differences
        bests, seconds, best_starts = update_two_best(squares, start, bests, seconds, best_starts)
    best, label, bests = pop_min(bests, best_starts, 0)
    return label, best, tl.min(tl.minimum(bests, seconds), axis=0)


@jit
def _nearest_in_float64(
    X: tl.tensor,
    rows: tl.tensor,
    centres: tl.tensor,
    n_clusters: tl.tensor,
    D: tl.constexpr,
    BN: tl.constexpr,
) -> tl.tensor:
    """Return each sample's nearest centre, and the lowest among equals."""
    best = tl.full(rows.shape, INF, tl.float64)
    label = tl.zeros(rows.shape, tl.int32)
    for start in range(0, n_clusters, BN):
        j = start + tl.arange(0, BN)
        is_centre = j < n_clusters
        squares = squared_differences(
            centres, j.to(tl.int64), is_centre, X, rows, rows >= 0, D, tl.float64
        )
        squares = tl.where(is_centre[:, None], squares, INF)
        tile_min = tl.min(squares, axis=0)
        tile_argmin = tl.min(tl.where(squares == tile_min[None, :], j[:, None], n_clusters), axis=0)
        label = tl.where(tile_min < best, tile_argmin, label)
        best = tl.minimum(best, tile_min)
    return label


@jit
def _refine_pairs(
    X: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    centres: tl.tensor,
    labels: tl.tensor,
    runners_up: tl.tensor,
    upper_bounds: tl.tensor,
    lower_bounds: tl.tensor,
    D: tl.constexpr,
) -> None:
    """Choose between each sample's label and its runner-up by float64 differences, and bound it."""
    label = tl.load(labels + rows, live, 0)
    runner_up = tl.load(runners_up + rows, live, 0)
    first = tl.minimum(label, runner_up)  # which wins a tie
    second = tl.maximum(label, runner_up)
    to_first = exact_paired_squares(X, rows, centres, first, live, D, 16)
    to_second = exact_paired_squares(X, rows, centres, second, live, D, 16)

    squared_scale = scale.to(tl.float64) * scale.to(tl.float64)
    lower = sqrt_rounded_down(tl.maximum(to_first, to_second) * squared_scale)
    lower = tl.minimum(lower, tl.load(lower_bounds + rows, live, 0.0))
    tl.debug_barrier()  # several threads hold each label, and all must have read it
    tl.store(labels + rows, tl.where(to_second < to_first, second, first), mask=live)
    upper = sqrt_rounded_up(tl.minimum(to_first, to_second) * squared_scale)
    tl.store(upper_bounds + rows, upper, mask=live)
    tl.store(lower_bounds + rows, lower, mask=live)
