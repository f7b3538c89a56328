"""One pass over the rows that gives their mean and variance, and shows up bad values."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, namespace, read_scalars, row_chunks
from gpuclust._data.rows import Block, Rows
from gpuclust._ops.group_sums import GroupSums, group_sums

# Squares of distances between these, times any number of rows, still fit in float64.
_MIN_DISTANCE, _MAX_DISTANCE = 1e-140, 1e140
# These change only speed and rounding. Many narrow rows are summed side by side, as wide ones.
_WIDE_ROW, _MANY_ROWS = 128, 1 << 15


class Summary(NamedTuple):
    weight: float  # of all rows
    variance: float  # the mean over columns
    mean: Array  # float64, on the rows' device


class _Faults(NamedTuple):
    """What may be wrong with a chunk of rows."""

    n_nan: float
    n_infinite: float
    max_half_difference: float  # from the anchor; halved, so that it cannot overflow


@np.errstate(all="ignore")
def summarise(rows: Rows, name: str = "X") -> Summary:
    """Return the summary; or raise unless all values are finite and distances can be squared."""
    heaviest = 0
    if rows.weights is not None:
        heaviest = int(read_scalars(namespace(rows.weights).argmax(rows.weights))[0])
    anchor = as_float64(rows.take(np.array([heaviest])))
    sums = rows.map_reduce(overall_sums, anchor)
    weight, about_anchor, about_mean = read_scalars(
        sums.weights[0], sums.squares[0], sums.shifted(sums.mean_offsets()).squares[0]
    )
    if not _MIN_DISTANCE < math.sqrt(about_anchor / weight) < _MAX_DISTANCE:
        _raise_for(rows.map_reduce(_faults, anchor), name)
    variance = max(about_mean, 0.0) / weight / rows.shape[1]
    return Summary(weight, variance, mean=(anchor + sums.mean_offsets())[0, :])


def overall_sums(block: Block, anchor: Array) -> GroupSums:
    """Return the sums of all rows as one group, about a (1, n_features) float64 anchor."""
    xp, (n_samples, n_features) = namespace(block.X), block.X.shape
    n_side_by_side = _WIDE_ROW // n_features
    if block.weights is not None or n_side_by_side < 2 or n_samples < _MANY_ROWS:
        return _as_one_group(block.X, anchor, block.weights)

    n_joined = n_samples // n_side_by_side * n_side_by_side
    wide_rows = xp.reshape(block.X[:n_joined, :], (-1, n_side_by_side * n_features))
    wide = _as_one_group(wide_rows, xp.tile(anchor, (1, n_side_by_side)))
    offsets = xp.sum(xp.reshape(wide.offsets, (n_side_by_side, n_features)), axis=0)
    sums = GroupSums(xp.concat([offsets, n_side_by_side * wide.weights, wide.squares])[None, :])
    return sums + _as_one_group(block.X[n_joined:, :], anchor) if n_joined < n_samples else sums


def _as_one_group(X: Array, anchor: Array, weights: Array | None = None) -> GroupSums:
    xp = namespace(X)
    return group_sums(X, xp.zeros(X.shape[0], dtype=xp.int32, device=X.device), anchor, weights)


def _faults(block: Block, anchor: Array) -> list[_Faults]:
    """Return those of each chunk, in a list that blocks add up."""
    xp, faults = namespace(block.X), []
    for part in row_chunks(block.X):
        values = block.X[part, :]
        n_nan = xp.count_nonzero(xp.isnan(values))
        n_infinite = xp.count_nonzero(xp.isinf(values))
        max_half_difference = xp.max(xp.abs(values / 2 - anchor / 2))
        faults.append(_Faults(*read_scalars(n_nan, n_infinite, max_half_difference)))
    return faults


def _raise_for(faults: list[_Faults], name: str) -> None:
    """Raise a ValueError that names the first fault. Rows that are all equal have none."""
    if n_nan := sum(chunk.n_nan for chunk in faults):
        raise ValueError(
            f"{name} contains NaN ({n_nan:,.0f} values). Drop those rows or fill them in, "
            "for instance with sklearn.impute.SimpleImputer."
        )
    if n_infinite := sum(chunk.n_infinite for chunk in faults):
        raise ValueError(
            f"{name} contains infinity ({n_infinite:,.0f} values). Drop or clip those rows."
        )
    half_difference = max(chunk.max_half_difference for chunk in faults)
    if half_difference and not _MIN_DISTANCE < half_difference < _MAX_DISTANCE:
        raise ValueError(
            f"The rows of {name} are up to {2 * half_difference:.0e} apart, and float64 can square "
            f"only distances from {_MIN_DISTANCE:.0e} to {_MAX_DISTANCE:.0e}. Change the unit."
        )
