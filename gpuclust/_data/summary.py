"""One pass over the rows that gives their mean and spread, and shows up bad values."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, namespace, read_scalars, row_chunks
from gpuclust._data.block import Block, Rows
from gpuclust._ops.group_sums import GroupSums, group_sums

# Squares of these, times any count of rows, still fit in float64.
_LEAST_SPREAD, _MOST_SPREAD = 1e-140, 1e140
_WIDE_ROW, _MANY_ROWS = 128, 1 << 15


class Summary(NamedTuple):
    weight: float
    variance: float  # the mean over columns
    mean: Array  # float64, on the rows' device


@np.errstate(all="ignore")
def summarise(rows: Rows, name: str = "X") -> Summary:
    """Raises ValueError unless the values are finite and their distances can be squared."""
    heaviest = (
        0
        if rows.weights is None
        else int(read_scalars(namespace(rows.weights).argmax(rows.weights))[0])
    )
    anchor = as_float64(rows.take(np.array([heaviest])))
    sums = rows.map_reduce(overall_sums, anchor)
    about_mean = sums.shifted(sums.mean_offsets())
    weight, raw, squares = read_scalars(sums.weights[0], sums.squares[0], about_mean.squares[0])
    if not _LEAST_SPREAD < math.sqrt(raw / weight) < _MOST_SPREAD:
        _explain(rows.map_reduce(_oddities, anchor), name)
    return Summary(
        weight, max(squares, 0.0) / weight / rows.shape[1], (anchor + sums.mean_offsets())[0, :]
    )


def overall_sums(block: Block, anchor: Array) -> GroupSums:
    """Narrow rows are summed several abreast, as one wide row."""
    xp, (n_rows, width) = namespace(block.X), block.X.shape
    abreast = _WIDE_ROW // width
    if block.weights is not None or abreast < 2 or n_rows < _MANY_ROWS:
        return _as_one_group(block.X, anchor, block.weights)
    count = n_rows // abreast * abreast
    wide = _as_one_group(
        xp.reshape(block.X[:count, :], (-1, abreast * width)),
        xp.tile(anchor, (1, abreast)),
    )
    offsets = xp.sum(xp.reshape(wide.offsets, (abreast, width)), axis=0)
    sums = GroupSums(xp.concat([offsets, abreast * wide.weights, wide.squares])[None, :])
    return sums + _as_one_group(block.X[count:, :], anchor) if count < n_rows else sums


def _as_one_group(X: Array, anchor: Array, weights: Array | None = None) -> GroupSums:
    xp = namespace(X)
    return group_sums(X, xp.zeros(X.shape[0], dtype=xp.int32, device=X.device), anchor, weights)


def _oddities(block: Block, anchor: Array) -> list[tuple[float, ...]]:
    """For each chunk: its count of NaN, of infinities, and its widest gap from the anchor."""
    xp, found = namespace(block.X), []
    for part in row_chunks(block.X):
        values = block.X[part, :]
        gaps = xp.abs(values / 2 - anchor / 2)
        counts = xp.count_nonzero(xp.isnan(values)), xp.count_nonzero(xp.isinf(values))
        found.append(tuple(read_scalars(*counts, xp.max(gaps))))
    return found


def _explain(oddities: list[tuple[float, ...]], name: str) -> None:
    nans, infinities, gaps = zip(*oddities, strict=True)
    if any(nans):
        raise ValueError(
            f"{name} contains NaN ({sum(nans):,.0f} values). Drop those rows or fill them in, "
            "for instance with sklearn.impute.SimpleImputer."
        )
    if any(infinities):
        raise ValueError(
            f"{name} contains infinity ({sum(infinities):,.0f} values). Drop or clip those rows."
        )
    if max(gaps) and not _LEAST_SPREAD < max(gaps) < _MOST_SPREAD:
        raise ValueError(
            f"The rows of {name} are up to {2 * max(gaps):.0e} apart, and float64 can square "
            f"only distances from {_LEAST_SPREAD:.0e} to {_MOST_SPREAD:.0e}. Change the unit."
        )
