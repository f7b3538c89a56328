"""Labels of any type, as whole numbers from 0."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, to_host


class Labels(NamedTuple):
    """All on the host."""

    names: Array  # the distinct labels, sorted if they can be
    codes: Array  # int32 indexes into the names
    sizes: Array


def encode(labels: Any, name: str, n_rows: int | None = None) -> Labels:
    """Raises unless there is one label for each of ``n_rows``, with none missing."""
    values = np.asarray(to_host(labels))
    if values.dtype.kind == "U" and not isinstance(labels, np.ndarray):
        values = np.array(labels, object)  # or 1 and NaN would become the words "1" and "nan"
    if values.ndim != 1 or not len(values) or n_rows not in (None, len(values)):
        wanted = "at least one label" if n_rows is None else f"{n_rows} labels, one for each row"
        raise ValueError(f"{name} must be 1-D with {wanted}, but its shape is {values.shape}.")
    names, codes = factorise(values)
    if missing(names).any():
        raise ValueError(f"{name} has missing values. Drop those rows, or give them a label.")
    return Labels(names, codes, np.bincount(codes))


def factorise(values: Array) -> tuple[Array, Array]:
    """The distinct values, and the index among them of each value."""
    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) <= 2 * len(values):
        steps = np.subtract(values, values.min(), dtype=np.int64, casting="unsafe")
        present = np.bincount(steps) > 0
        names = np.flatnonzero(present).astype(values.dtype) + values.min()
        return names, (np.cumsum(present, dtype=np.int32) - 1)[steps]
    if values.dtype.kind not in "OUST":
        names, codes = np.unique(values, return_inverse=True)
        return names, codes.astype(np.int32)
    items = values.tolist()  # hashing is several times faster than sorting text
    distinct = list(dict.fromkeys(items))
    with contextlib.suppress(TypeError):
        distinct = sorted(distinct)
    places = {item: place for place, item in enumerate(distinct)}
    names = np.fromiter(distinct, object, len(distinct))
    return names, np.fromiter(map(places.__getitem__, items), np.int32, len(items))


def missing(values: Array) -> Array:
    """Flags for None, NaN, NaT and pandas' NA."""
    if values.dtype.kind != "O":
        return values != values
    return np.array([value is None or str(value == value) != "True" for value in values], bool)
