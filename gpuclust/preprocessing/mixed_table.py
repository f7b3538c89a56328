"""The columns of a table that mixes numbers with categories."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import array_api_compat as compat
import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust._backend import Array, to_host
from gpuclust.metrics.labels import factorise, is_missing

# These change results.
# A fill value is this many times the range of the other values away from them. -9999 passes
# beside a range of 400, and the tail of a skewed column hardly ever does.
_FILL_DISTANCE = 20
_MIN_ORDINARY_VALUES = 10  # fewer values do not show a column's range

_TIME_UNITS = {int: "ns", datetime: "us", timedelta: "us", date: "D"}  # as `tolist` gives them
_MISSING_TYPES = ("NoneType", "NAType", "NaTType")


class Categories(NamedTuple):
    """A column read as categories."""

    names: list[Any]  # the distinct values, sorted if they can be, then None if any are missing
    codes: Array  # (n_samples,) indexes into the names


@dataclass
class Column:
    """One column, as a 1-D NumPy array of any dtype."""

    name: str
    values: Array
    is_numeric: bool

    def numbers(self) -> Array:
        """Return the values as float64, with NaN for missing ones. Text and times raise."""
        values = self.values
        if values.dtype.kind in "mM":
            raise ValueError(f"Column {self.name!r} holds times. Turn them into numbers first.")
        try:
            if values.dtype == object:
                values = np.where(is_missing(values), np.nan, values)
            numbers = values.astype(float)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Column {self.name!r} is not nominal, but: {error}") from error
        if np.isinf(numbers).any():
            raise ValueError(f"Column {self.name!r} contains infinity.")
        return numbers

    @cached_property
    def categories(self) -> Categories:
        """The values as categories, in which all missing values are one."""
        distinct, codes = factorise(self.values)
        missing = is_missing(distinct)
        names = distinct[~missing].tolist()
        with suppress(TypeError):
            names = sorted(names)
        code_of = {name: code for code, name in enumerate(names)}
        new_codes = [
            len(code_of) if is_absent else code_of[name]
            for name, is_absent in zip(distinct.tolist(), missing, strict=True)
        ]
        if missing.any():
            names.append(None)
        return Categories(names, np.array(new_codes)[codes])

    def in_unit_of(self, category: Any) -> "Column":
        """Return the column with any times in the unit of ``category``, for comparison with it."""
        kind = self.values.dtype.kind
        unit = _TIME_UNITS.get(type(category))
        if kind not in "mM" or unit is None:
            return self
        converted = self.values.astype(f"{kind}8[{unit}]")
        if converted.dtype == self.values.dtype:
            return self
        # A time that the unit cannot hold must not pass for the one that it is rounded to.
        is_exact = converted == self.values
        objects = np.where(is_exact, converted.astype(object), self.values.astype(object))
        return Column(self.name, objects, is_numeric=False)


def read_columns(X: Any) -> list[Column]:
    """Return the columns of a pandas or polars frame, an array, or a list of rows."""
    if scipy.sparse.issparse(X):
        raise TypeError("X is sparse, and gpuclust works on dense data. Pass X.toarray().")
    if compat.is_dask_array(X):
        raise TypeError("X is a Dask array, which is not computed unasked. Pass X.compute().")
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        if 0 in frame.shape:
            raise ValueError(f"X needs at least one row and one column, not {frame.shape}.")
        return [_column_of_series(series) for series in frame.iter_columns()]
    table = np.array(X, object) if isinstance(X, list | tuple) else to_host(X)
    table = check_array(table, dtype=None, ensure_all_finite=False)
    return [_column_of_array(f"x{j}", values) for j, values in enumerate(table.T)]


def _column_of_series(series: Any) -> Column:
    """Return a narwhals series as a column, which is numeric if the series' dtype says so."""
    if series.dtype == nw.Object:
        return _column_of_array(str(series.name), series.to_numpy())
    is_numeric = series.dtype.is_numeric() or series.dtype.is_temporal()
    return Column(str(series.name), series.to_numpy(), is_numeric)


def _column_of_array(name: str, values: Array) -> Column:
    """Return a 1-D array as a column. One of objects is numeric if it holds only numbers."""
    if values.dtype != object:
        return Column(name, values, is_numeric=values.dtype.kind in "iufmM")
    types = {cls for cls in set(map(type, values)) if cls.__name__ not in _MISSING_TYPES}
    is_numeric = bool not in types and all(issubclass(cls, Real) for cls in types)
    return Column(name, values, is_numeric)


def ordinary_values(numbers: Array) -> Array:
    """Return the numbers without NaN and fill values.

    A fill value is a minimum or a maximum, however frequent, that lies far from all the others.
    """
    values = numbers[~np.isnan(numbers)]
    while len(values) > _MIN_ORDINARY_VALUES:
        rest = _without_outermost_fills(values)
        if rest is None:
            break
        values = rest
    return values


def _without_outermost_fills(values: Array) -> Array | None:
    """Return the values without their minimum, maximum or both, or None if those are no fills."""
    minimum = values.min()
    maximum = values.max()
    is_above_min = values > minimum
    is_below_max = values < maximum
    for is_kept in (is_above_min, is_below_max, is_above_min & is_below_max):
        rest = values[is_kept]
        if len(rest) < _MIN_ORDINARY_VALUES:
            continue
        rest_min = rest.min()
        rest_max = rest.max()
        # An end that was kept is 0 from the rest.
        distance = min(end for end in (rest_min - minimum, maximum - rest_max) if end > 0)
        if 0 < rest_max - rest_min < distance / _FILL_DISTANCE:
            return rest
    return None


def mean_and_deviation(values: Array) -> tuple[float, float]:
    """Return the mean and the standard deviation, or 0 and 1 where either is of no use."""
    if not len(values):
        return 0.0, 1.0
    deviation = np.std(values - values[0])  # exactly 0 for a constant column
    return values.mean(), deviation or 1.0
