"""Samples that include the far rows, and what they tell of each column."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, central_point, namespace, to_host
from gpuclust._data.extremes import Extremes, find_extremes
from gpuclust._data.rows import Block, ResidentRows, Rows, Sample
from gpuclust._data.summary import Summary, summarise
from gpuclust._ops.distances import paired_squared_distances
from gpuclust._ops.duplicates import distinct_rows

# These change results. The samples are just large enough to give a steady median, a rough range
# and a low quantile, in that order.
_MEDIAN_SAMPLE_ROWS, _EXTREMES_SAMPLE_ROWS, _COLUMNS_SAMPLE_ROWS = 64, 256, 1024
# A uniform sample with less than this fraction of the variance has missed some far rows.
_MIN_VARIANCE_COVERED = 0.5
_RESOLUTION_QUANTILE = 0.05  # low, but above a few values that differ only by rounding
# float32 can sum the squares of differences between these, and divide by them.
_MIN_FLOAT32_DIFFERENCE, _MAX_FLOAT32_DIFFERENCE = 1e-12, 1e12


class Columns(NamedTuple):
    """The arrays hold a host float64 for each column, which is 0 for a constant one."""

    deviations: Array  # with any extremes pulled in
    resolutions: Array  # a small difference between neighbouring distinct values
    # Whether squares are well within float32's range: those of the differences in each column, and
    # their sums between rows. The second can overlook a column that tells no rows apart.
    each_suits_float32: bool
    distances_suit_float32: bool


def broad_sample(rows: Rows, summary: Summary, size: int, rng: np.random.Generator) -> Sample:
    """Draw about half uniformly, and half by squared distance from the middle.

    This is the lightweight coreset of Bachem, Lucic and Krause (2018).
    """
    if rows.shape[0] <= size:
        sample = rows.draw(size, rng)
        return sample if rows.weights is None else _without_weightless_values(sample)
    middle = central_point(rows.draw(_MEDIAN_SAMPLE_ROWS, rng).X)[None, :]
    mean_squared_distance = summary.variance * rows.shape[1] or 1.0
    return rows.draw(size, rng, _squared_distances_plus, middle, mean_squared_distance)


def covering_sample(rows: Rows, summary: Summary, size: int, rng: np.random.Generator) -> Sample:
    """Draw a uniform sample, which is cheap; or a broad one, if that misses far rows."""
    sample = rows.draw(size, rng)
    if rows.shape[0] <= size:
        return sample
    if summarise(ResidentRows(*sample)).variance >= _MIN_VARIANCE_COVERED * summary.variance:
        return sample
    return broad_sample(rows, summary, size, rng)


def survey_columns(rows: Rows, summary: Summary) -> Columns:
    """Return each column's spread and resolution. The same rows always give the same answer."""
    sample = broad_sample(rows, summary, _COLUMNS_SAMPLE_ROWS, np.random.default_rng(0))
    X, weights = _on_host(sample)
    deviations = _deviations(X, weights)
    is_too_wide = not deviations.max() < _MAX_FLOAT32_DIFFERENCE
    if extremes := find_extremes(X, one_unit=False):
        deviations = _deviations(extremes.pulled_in(X), weights)

    resolutions = _resolutions(X)
    is_too_fine = (resolutions > 0) & (resolutions <= _MIN_FLOAT32_DIFFERENCE)
    each_suits = distances_suit = not is_too_wide and not is_too_fine.any()
    if not is_too_wide and not each_suits:
        others = np.where(is_too_fine, 0.0, X)
        distances_suit = len(distinct_rows(others).rows) == len(distinct_rows(X).rows)
    return Columns(deviations, resolutions, each_suits, distances_suit)


def survey_extremes(
    rows: Rows, summary: Summary, one_unit: bool, known: Array | None
) -> Extremes | None:
    """Return `find_extremes` of a sample. The same rows always give the same answer.

    Host points that are ``known`` from earlier rows join the sample, as a small batch cannot tell
    by itself what is ordinary.
    """
    sample = covering_sample(rows, summary, _EXTREMES_SAMPLE_ROWS, np.random.default_rng(0))
    X = _on_host(sample).X
    return find_extremes(X if known is None else np.concatenate([X, known]), one_unit)


def _squared_distances_plus(block: Block, point: Array, addend: float) -> Array:
    xp = namespace(point)
    zeros = xp.zeros(block.X.shape[0], dtype=xp.int32, device=point.device)
    return paired_squared_distances(block.X, point, zeros) + addend


def _without_weightless_values(sample: Sample) -> Sample:
    """Replace rows of weight 0 by copies of the heaviest, so that their values spoil nothing."""
    X, weights = sample
    xp = namespace(X)
    heaviest = xp.take(X, xp.argmax(weights, keepdims=True), axis=0)
    return Sample(xp.where(weights[:, None] > 0, X, heaviest), weights)


def _on_host(sample: Sample) -> Sample:
    """Return the rows that have weight, in float64, with weights that add up to 1."""
    X, weights = to_host(as_float64(sample.X)), to_host(sample.weights)
    return Sample(X[weights > 0], weights[weights > 0] / weights.sum())


def _deviations(X: Array, weights: Array) -> Array:
    offsets = X - X[weights.argmax()]  # exactly 0 in a constant column
    offsets -= np.einsum("i,ij", weights, offsets)
    return np.sqrt(np.einsum("i,ij", weights, offsets**2))


def _resolutions(X: Array) -> Array:
    """Return a low quantile of the steps between each column's sorted distinct values."""
    n_samples, n_features = X.shape
    steps = np.sort(np.diff(np.sort(X.T), prepend=X.min(axis=0)[:, None]))
    n_zero_steps = np.count_nonzero(steps == 0, axis=1)
    ranks = n_zero_steps + (_RESOLUTION_QUANTILE * (n_samples - n_zero_steps)).astype(int)
    return steps[np.arange(n_features), np.minimum(ranks, n_samples - 1)]
