"""How wide and how finely resolved each column is, from a sample that includes the far rows."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, central_point, namespace, to_host
from gpuclust._data.block import Block, Rows, Sample
from gpuclust._data.extremes import Extremes, find_extremes
from gpuclust._data.resident import ResidentRows
from gpuclust._data.summary import Summary, summarise
from gpuclust._ops.distances import paired_squared_distances
from gpuclust._ops.duplicates import distinct_rows

_SAMPLE_ROWS = 1024
_EXTREMES_SAMPLE_ROWS = 256
# An even sample with less than this fraction of the variance has missed some far rows.
_LEAST_COVERAGE = 0.5
_FINE_QUANTILE = 0.05
# Float32 can sum the squares of gaps between these, and divide by them.
_FLOAT32_GAPS = 1e-12, 1e12


class Columns(NamedTuple):
    """The arrays hold a host float64 for each column, which is 0 for a constant one."""

    deviations: Array  # with any extremes pulled in
    resolutions: Array  # a small gap between neighbouring distinct values
    # Whether squares are well within float32's range: those of the gaps in each column, and the
    # sums of them between rows. The second can overlook a dead column.
    each_suits_float32: bool
    distances_suit_float32: bool


def broad_sample(rows: Rows, summary: Summary, count: int, rng: np.random.Generator) -> Sample:
    """About half drawn evenly, half by squared distance from the middle (Bachem et al., 2018)."""
    if rows.shape[0] <= count:
        sample = rows.draw(count, rng)
        return sample if rows.weights is None else _without_weightless_values(sample)
    middle = central_point(rows.draw(64, rng).X)[None, :]
    return rows.draw(count, rng, _remoteness, middle, summary.variance * rows.shape[1] or 1.0)


def covering_sample(rows: Rows, summary: Summary, count: int, rng: np.random.Generator) -> Sample:
    """An even sample, which is cheap; or a broad one, if the even one misses far rows."""
    sample = rows.draw(count, rng)
    if rows.shape[0] <= count:
        return sample
    if summarise(ResidentRows(*sample)).variance >= _LEAST_COVERAGE * summary.variance:
        return sample
    return broad_sample(rows, summary, count, rng)


def _without_weightless_values(sample: Sample) -> Sample:
    """Rows of weight 0 become copies of the heaviest, so that their values can spoil nothing."""
    (X, weights), xp = sample, namespace(sample.X)
    heaviest = xp.take(X, xp.argmax(weights, keepdims=True), axis=0)
    return Sample(xp.where(weights[:, None] > 0, X, heaviest), weights)


def _remoteness(block: Block, middle: Array, usual_square: float) -> Array:
    xp = namespace(middle)
    labels = xp.zeros(block.X.shape[0], dtype=xp.int32, device=middle.device)
    return paired_squared_distances(block.X, middle, labels) + usual_square


def survey_columns(rows: Rows, summary: Summary) -> Columns:
    """The same rows always give the same answer."""
    sample = broad_sample(rows, summary, _SAMPLE_ROWS, np.random.default_rng(0))
    X, weights = _on_host(sample)
    deviations = _deviations(X, weights)
    in_range = bool(deviations.max() < _FLOAT32_GAPS[1])
    if extremes := find_extremes(X, one_unit=False):
        deviations = _deviations(extremes.pulled_in(X), weights)

    gaps = np.sort(np.diff(np.sort(X.T), prepend=X.min(axis=0)[:, None]))
    n_equal = np.count_nonzero(gaps == 0, axis=1)
    place = np.minimum(n_equal + (_FINE_QUANTILE * (len(X) - n_equal)).astype(int), len(X) - 1)
    resolutions = gaps[np.arange(len(gaps)), place]
    too_fine = (resolutions > 0) & (resolutions <= _FLOAT32_GAPS[0])
    gaps_suit = in_range and not too_fine.any()
    if gaps_suit or not in_range:
        return Columns(deviations, resolutions, gaps_suit, gaps_suit)
    told_apart = len(distinct_rows(X * ~too_fine).rows) == len(distinct_rows(X).rows)
    return Columns(deviations, resolutions, False, told_apart)


def survey_extremes(
    rows: Rows, summary: Summary, one_unit: bool, known: Array | None
) -> Extremes | None:
    """`find_extremes` on a sample. The same rows always give the same answer.

    Host points that are ``known`` from earlier rows join the sample, as a small batch cannot tell
    by itself what is ordinary.
    """
    sample = covering_sample(rows, summary, _EXTREMES_SAMPLE_ROWS, np.random.default_rng(0))
    X = _on_host(sample).X
    return find_extremes(X if known is None else np.concatenate([X, known]), one_unit)


def _on_host(sample: Sample) -> Sample:
    """The rows that have weight, in float64, with weights that add up to 1."""
    X, weights = to_host(as_float64(sample.X)), to_host(sample.weights)
    return Sample(X[weights > 0], weights[weights > 0] / weights.sum())


def _deviations(X: Array, weights: Array) -> Array:
    offsets = X - X[weights.argmax()]  # exactly 0 in a constant column
    offsets -= np.einsum("i,ij", weights, offsets)
    return np.sqrt(np.einsum("i,ij", weights, offsets**2))
