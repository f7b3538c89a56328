"""How wide and how finely resolved each column is, from a sample that includes the far rows."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, central_point, namespace, to_host
from gpuclust._ops.distances import paired_squares
from gpuclust._ops.duplicates import distinct_rows
from gpuclust._rows.block import Block, Rows, Sample
from gpuclust._rows.summary import Summary

_SAMPLE_ROWS = 1024
_FINE_QUANTILE = 0.05
# Float32 can sum the squares of gaps between these, and divide by them.
_FLOAT32_GAPS = 1e-12, 1e12


class Columns(NamedTuple):
    """The arrays hold a host float64 for each column, which is 0 for a constant one."""

    deviations: Array
    resolutions: Array  # a small gap between neighbouring distinct values
    # Whether squares are well within float32's range: those of the gaps in each column, and the
    # sums of them between rows. The second can overlook a dead column.
    gaps_suit_float32: bool
    distances_suit_float32: bool


def broad_sample(rows: Rows, summary: Summary, count: int, rng: np.random.Generator) -> Sample:
    """About half drawn evenly, half by squared distance from the middle (Bachem et al., 2018)."""
    if rows.shape[0] <= count:
        return rows.draw(count, rng)
    middle = central_point(rows.draw(64, rng).X)[None, :]
    return rows.draw(count, rng, _remoteness, middle, summary.variance * rows.shape[1] or 1.0)


def _remoteness(block: Block, middle: Array, usual_square: float) -> Array:
    xp = namespace(middle)
    labels = xp.zeros(block.X.shape[0], dtype=xp.int32, device=middle.device)
    return paired_squares(block.X, middle, labels) + usual_square


def survey_columns(rows: Rows, summary: Summary) -> Columns:
    """The same rows always give the same answer."""
    sample = broad_sample(rows, summary, _SAMPLE_ROWS, np.random.default_rng(0))
    X, weights = to_host(as_float64(sample.X)), to_host(sample.weights)
    X, weights = X[weights > 0] - X[weights.argmax()], weights[weights > 0] / weights.sum()
    means = np.einsum("i,ij", weights, X)
    deviations = np.sqrt(np.einsum("i,ij", weights, (X - means) ** 2))

    gaps = np.sort(np.diff(np.sort(X.T), prepend=X.min(axis=0)[:, None]))
    n_equal = np.count_nonzero(gaps == 0, axis=1)
    place = np.minimum(n_equal + (_FINE_QUANTILE * (len(X) - n_equal)).astype(int), len(X) - 1)
    resolutions, (least, most) = gaps[np.arange(len(gaps)), place], _FLOAT32_GAPS
    too_fine, in_range = (resolutions > 0) & (resolutions <= least), bool(deviations.max() < most)
    gaps_suit = in_range and not too_fine.any()
    if gaps_suit or not in_range:
        return Columns(deviations, resolutions, gaps_suit, gaps_suit)
    told_apart = len(distinct_rows(X * ~too_fine).rows) == len(distinct_rows(X).rows)
    return Columns(deviations, resolutions, False, told_apart)
