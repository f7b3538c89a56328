"""The columns of a table that mixes numbers with categories."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from numbers import Real
from typing import Any

import array_api_compat as compat
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust._backend import Array, to_host
from gpuclust.metrics.labels import factorise, missing

_TIME_UNITS = {int: "ns", datetime: "us", timedelta: "us", date: "D"}  # as `tolist` gives them
_KINDS_OF_MISSING = ("NoneType", "NAType", "NaTType")
# A fill value is this many times the range of the other values away from them. -9999 passes
# beside a range of 400, and the tail of a skewed column hardly ever does.
_FILL_GAP = 20
_MIN_ORDINARY = 10  # fewer values do not show a column's range


@dataclass
class Column:
    name: str
    values: Array
    is_numeric: bool

    def numbers(self) -> Array:
        """Float64, with NaN for missing values."""
        values = self.values
        if values.dtype.kind in "mM":
            raise ValueError(f"Column {self.name!r} holds times. Turn them into numbers first.")
        try:
            numbers = (
                np.where(missing(values), np.nan, values) if values.dtype == object else values
            ).astype(float)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Column {self.name!r} is not nominal, but: {error}") from error
        if np.isinf(numbers).any():
            raise ValueError(f"Column {self.name!r} contains infinity.")
        return numbers

    def in_unit_of(self, category: Any) -> "Column":
        """The column with any times in the unit of ``category``, so that equal ones match."""
        kind, unit = self.values.dtype.kind, _TIME_UNITS.get(type(category))
        if kind not in "mM" or unit is None:
            return self
        values = self.values.astype(f"{kind}8[{unit}]")
        if values.dtype == self.values.dtype:
            return self
        # A time that the unit cannot hold must not pass for the one that it is rounded to.
        objects = np.where(values == self.values, values.astype(object), self.values.astype(object))
        return Column(self.name, objects, is_numeric=False)

    @cached_property
    def categories(self) -> tuple[list[Any], Array]:
        """The distinct values, with None last for all missing ones, and each row's index there."""
        names, codes = factorise(self.values)
        absent = missing(names)
        known = names[~absent].tolist()
        with suppress(TypeError):
            known = sorted(known)
        places = {name: place for place, name in enumerate(known)}
        renumbered = [
            len(known) if gone else places[name]
            for name, gone in zip(names.tolist(), absent, strict=True)
        ]
        return known + [None] * bool(absent.any()), np.array(renumbered)[codes]


def read_columns(X: Any) -> list[Column]:
    """Of a pandas or polars frame, an array, or a list of rows."""
    if scipy.sparse.issparse(X):
        raise TypeError("X is sparse, and gpuclust works on dense data. Pass X.toarray().")
    if compat.is_dask_array(X):
        raise TypeError("X is a Dask array, which is not computed unasked. Pass X.compute().")
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        if 0 in frame.shape:
            raise ValueError(f"X needs at least one row and one column, not {frame.shape}.")
        return [_of_series(series) for series in frame.iter_columns()]
    table = np.array(X, object) if isinstance(X, list | tuple) else to_host(X)
    table = check_array(table, dtype=None, ensure_all_finite=False)
    return [_of_values(f"x{j}", values) for j, values in enumerate(table.T)]


def ordinary_values(numbers: Array) -> Array:
    """Without NaN and fill values: a least or greatest value, however frequent, far out."""
    values = numbers[~np.isnan(numbers)]
    while len(values) > _MIN_ORDINARY and (rest := _without_far_ends(values)) is not None:
        values = rest
    return values


def _without_far_ends(values: Array) -> Array | None:
    low, high = values.min(), values.max()
    above, below = values > low, values < high
    for is_kept in (above, below, above & below):
        if len(rest := values[is_kept]) >= _MIN_ORDINARY:
            least, greatest = rest.min(), rest.max()
            gap = min(gap for gap in (least - low, high - greatest) if gap > 0)
            if 0 < greatest - least < gap / _FILL_GAP:
                return rest
    return None


def _of_series(series: Any) -> Column:
    if series.dtype == nw.Object:
        return _of_values(str(series.name), series.to_numpy())
    is_numeric = series.dtype.is_numeric() or series.dtype.is_temporal()
    return Column(str(series.name), series.to_numpy(), is_numeric)


def _of_values(name: str, values: Array) -> Column:
    if values.dtype != object:
        return Column(name, values, values.dtype.kind in "iufmM")
    kinds = {kind for kind in set(map(type, values)) if kind.__name__ not in _KINDS_OF_MISSING}
    return Column(name, values, bool not in kinds and all(issubclass(kind, Real) for kind in kinds))
