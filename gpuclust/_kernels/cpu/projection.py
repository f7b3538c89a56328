"""Projection on the CPU. Rows are centred as they are packed, so each is read once."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, kernel, round_up
from gpuclust._kernels.cpu.search.work_lists import fetch_next_panel, line_up_next
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES, lanes_for


def project(X: Array, origin: Array, axes: Array, shift: Array | float = 0.0) -> Array:
    """Return ``(X - origin) @ axes.T + shift``, of shape (n_samples, n_components)."""
    n_samples, n_features = X.shape
    n_components = len(axes)
    scores = np.empty((n_samples, n_components), X.dtype)
    padded_axes = np.pad(axes, ((0, round_up(n_components, COLUMNS) - n_components), (0, 0)))
    inputs = frozen(X), frozen(origin), frozen(padded_axes), np.full(n_components, shift, X.dtype)

    def fill(start: int, stop: int) -> None:
        panel = tiles.new_panel(n_features, X.dtype)
        panel_scores = aligned((len(padded_axes), lanes_for(X.dtype)), X.dtype)
        indexes = np.empty(LANES, np.int32)
        _fill_scores(scores, *inputs, start, stop, panel, panel_scores, indexes)

    work_per_row = (n_components + 16) * n_features  # packing costs about as much as 16 axes
    over_spans(fill, n_samples, balanced_span(n_samples, work_per_row, LANES))
    return scores


@kernel
def _fill_scores(
    scores: Array,
    X: Array,
    origin: Array,
    axes: Array,
    shift: Array,
    start: int,
    stop: int,
    panel: Array,
    panel_scores: Array,
    indexes: Array,
) -> None:
    """Fill ``scores[start:stop]``, from axes padded to whole tiles. The last three are scratch."""
    lanes = simd.lanes_of(panel)
    n_features = X.shape[1]
    for first in range(start, stop, lanes):
        line_up_next(indexes, first, stop)
        tiles.pack(panel, X, indexes, 0, origin, 1.0)
        fetch_next_panel(X, first)
        for block in range(0, len(axes), COLUMNS):
            tile = tiles.products(panel, 0, axes, block * n_features, n_features, 1, n_features)
            tiles.spill(panel_scores, block, tile)
        for lane in range(min(lanes, stop - first)):
            for j in range(scores.shape[1]):
                scores[np.uint64(first + lane), j] = panel_scores[j, lane] + shift[j]
