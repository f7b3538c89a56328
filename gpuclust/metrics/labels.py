"""Labels of any type, encoded as integers from 0."""

import contextlib
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, to_host


class Labels(NamedTuple):
    """The labels of a partition, as NumPy arrays. ``names[codes]`` gives the original labels."""

    names: Array  # (n_clusters,) the distinct labels, sorted if they can be
    codes: Array  # (n_samples,) int32 indexes into the names
    sizes: Array  # (n_clusters,) how many samples have each label

    @property
    def is_noise(self) -> Array:
        """A mask of the names that are negative numbers, and so stand for no cluster."""
        return np.array([isinstance(name, Real) and name < 0 for name in self.names.tolist()])


def encode(labels: Any, name: str, n_samples: int | None = None) -> Labels:
    """Check and encode the 1-D argument called ``name``.

    It raises ValueError if a label is missing, or if there are not ``n_samples`` of them.
    """
    values = np.asarray(to_host(labels))
    if values.dtype.kind == "U" and not isinstance(labels, np.ndarray):
        values = np.array(labels, object)  # or 1 and NaN would become the words "1" and "nan"
    if values.ndim != 1 or not len(values) or n_samples not in (None, len(values)):
        if n_samples is None:
            wanted = "at least one label"
        else:
            wanted = f"{n_samples} labels, one for each row"
        raise ValueError(f"{name} must be 1-D with {wanted}, but its shape is {values.shape}.")
    names, codes = factorise(values)
    if is_missing(names).any():
        raise ValueError(f"{name} has missing values. Drop those rows, or give them a label.")
    return Labels(names, codes, np.bincount(codes))


def factorise(values: Array) -> tuple[Array, Array]:
    """Return the distinct values of a 1-D NumPy array, and each value's int32 index among them."""
    if values.dtype.kind in "iu" and int(values.max()) - int(values.min()) <= 2 * len(values):
        return _factorise_by_counting(values)
    if values.dtype.kind in "OUST":
        return _factorise_by_hashing(values)
    names, codes = np.unique(values, return_inverse=True)
    return names, codes.astype(np.int32)


def is_missing(values: Array) -> Array:
    """Return a mask of the entries of a 1-D NumPy array that are None, NaN, NaT or pandas' NA."""
    if values.dtype.kind != "O":
        return values != values
    # Comparing pandas' NA gives NA, which has no truth value.
    return np.array([value is None or str(value == value) != "True" for value in values], bool)


def _factorise_by_counting(values: Array) -> tuple[Array, Array]:
    """Factorise integers of a small range, in linear time."""
    offsets = np.subtract(values, values.min(), dtype=np.int64, casting="unsafe")
    is_present = np.bincount(offsets) > 0
    names = np.flatnonzero(is_present).astype(values.dtype) + values.min()
    code_of_offset = np.cumsum(is_present, dtype=np.int32) - 1
    return names, code_of_offset[offsets]


def _factorise_by_hashing(values: Array) -> tuple[Array, Array]:
    """Factorise text and other objects, for which hashing is several times faster than sorting."""
    items = values.tolist()
    distinct = list(dict.fromkeys(items))
    with contextlib.suppress(TypeError):
        distinct = sorted(distinct)
    code_of = {item: code for code, item in enumerate(distinct)}
    names = np.fromiter(distinct, object, len(distinct))
    return names, np.fromiter(map(code_of.__getitem__, items), np.int32, len(items))
