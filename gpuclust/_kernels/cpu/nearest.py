"""The nearest centre: by brute force, until a search with bounds would repay setting it up."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.caches import NearestCache
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.distances import exact_square
from gpuclust._kernels.cpu.search.bounded_search import BoundedSearch
from gpuclust._kernels.cpu.search.filters import update_two_best
from gpuclust._kernels.cpu.search.work_lists import fetch_next_panel, first_lanes, line_up_next
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES

# These change only speed.
# The cost of a brute-force call is counted as n_clusters * itemsize. In that unit:
_SEARCH_SETUP_COST = 384  # setting up the bounds and the filter
_MIN_CALL_COST = 128  # reading the samples, which any call must
_MAX_TRIVIAL_CENTRE_BYTES = 512  # comparing with so few is faster than reading a sample's bounds
_MIN_SEARCH_WORK = 1 << 23  # multiply-adds


def nearest(X: Array, centres: Array, cache: NearestCache | None = None) -> Array:
    """Return the int32 index of the nearest centre to each sample."""
    if centres.nbytes <= _MAX_TRIVIAL_CENTRE_BYTES or len(X) * centres.size < _MIN_SEARCH_WORK:
        return _brute_force(X, centres)
    cache = cache or NearestCache()
    if cache.cpu_search is None:
        cache.brute_force_cost += max(len(centres) * centres.itemsize, _MIN_CALL_COST)
        if cache.brute_force_cost <= _SEARCH_SETUP_COST:
            return _brute_force(X, centres)
        cache.cpu_search = BoundedSearch(X)
    return cache.cpu_search.nearest(centres)


def _brute_force(X: Array, centres: Array) -> Array:
    """Return the labels from every distance, in the dtype of X and then in float64 if ambiguous."""
    n_samples, n_features = X.shape
    n_clusters = len(centres)
    labels = np.empty(round_up(n_samples, LANES), np.int32)
    padded_centres = np.full((round_up(n_clusters, COLUMNS), n_features), np.inf, X.dtype)
    padded_centres[:n_clusters] = centres

    # Rounding moves a sum of squared differences by a fraction of itself, or it underflows.
    limits = np.finfo(X.dtype)
    error_factor = 1 + (n_features + 8) * float(limits.eps)
    underflow_error = float(limits.smallest_normal / limits.eps)
    arguments = labels, frozen(X), frozen(padded_centres), error_factor, underflow_error

    def label_span(start: int, stop: int) -> None:
        panel = tiles.new_panel(n_features, X.dtype)
        _label_span(*arguments, start, stop, panel, np.empty(LANES, np.int32))

    work_per_sample = (n_clusters + 16) * (n_features + 8)
    over_spans(label_span, n_samples, balanced_span(n_samples, work_per_sample, LANES))
    return labels[:n_samples]


@kernel
def _label_span(
    labels: Array,
    X: Array,
    centres: Array,
    error_factor: float,
    underflow_error: float,
    start: int,
    stop: int,
    panel: Array,
    panel_rows: Array,
) -> None:
    """Fill ``labels[start:stop]``. The last two arguments are scratch space."""
    n_lanes = simd.lanes_of(panel)
    zeros = simd.zeros_like(panel)
    for first in range(start, stop, n_lanes):
        line_up_next(panel_rows, first, stop)
        tiles.pack(panel, X, panel_rows, 0, None, None)
        fetch_next_panel(X, first)

        two_best = zeros, zeros + np.inf, zeros + np.inf
        for j in range(0, len(centres), COLUMNS):
            tile = tiles.squared_differences(panel, centres, j)
            for offset in range(COLUMNS):
                two_best = update_two_best(two_best, tiles.column_of(tile, offset), j + offset)
        argmin, best, second = two_best
        simd.store(labels, first, argmin)

        ambiguous = ~simd.bits(second > simd.fma(best, error_factor, underflow_error))
        ambiguous &= first_lanes(min(n_lanes, stop - first))
        while ambiguous:
            i = first + simd.lowest_bit(ambiguous)
            labels[i] = _nearest_in_float64(X, i, centres)
            ambiguous &= ambiguous - 1


@inlined
def _nearest_in_float64(X: Array, i: int, centres: Array) -> int:
    """Return the index of the centre nearest to sample i, and the lowest among equals."""
    argmin = 0
    min_square = np.inf
    for j in range(len(centres)):
        square = exact_square(X, i, centres, j)
        if square < min_square:
            argmin = j
            min_square = square
    return argmin
