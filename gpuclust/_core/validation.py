"""Checks of what users pass in, with errors that name the cause and the way out."""

import math
from collections.abc import Collection, Sized
from numbers import Integral, Real
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from gpuclust._backend import (
    Array,
    Device,
    constant,
    device_array,
    namespace,
    plain,
    to_host,
    working_dtype,
)
from gpuclust._ops.chunked import by_rows

type Seed = int | np.random.Generator | np.random.RandomState | None


def as_table(data: Any, name: str = "X") -> Array:
    """Return ``data`` as a non-empty 2-D float32 or float64 array. Its values are not looked at."""
    if scipy.sparse.issparse(data):
        raise TypeError(
            f"{name} is sparse, and gpuclust works on dense data. Pass {name}.toarray(), or reduce "
            "it first with sklearn.decomposition.TruncatedSVD."
        )
    if compat.is_dask_array(data) and name != "init":
        raise TypeError(
            f"{name} is a Dask array, which is not computed unasked. Pass {name}.compute()."
        )
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has masked values. Drop those rows or fill them in.")
    data = plain(data)
    if (array := device_array(data)) is None:
        array = _host_table(data, name)
    xp = namespace(array)
    if xp.isdtype(array.dtype, "complex floating"):
        raise ValueError(f"Complex data not supported: give {name} real and imaginary columns.")
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(
            f"{name} must be a 2-D array with at least one row and one column, but its shape is "
            f"{array.shape}."
        )
    dtype = working_dtype(xp, array.dtype)
    if xp is np:
        array = np.asarray(array)
        is_ready = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
        return array if is_ready else by_rows(lambda rows: rows, array, dtype)
    with Device.of(array).active():  # flattening puts the rows in C order, once for all kernels
        return xp.reshape(xp.reshape(xp.astype(array, dtype, copy=False), (-1,)), array.shape)


def _host_table(data: Any, name: str) -> Array:
    data = to_host(data)
    if type(data) is np.ndarray and data.dtype.kind in "biuf" and data.ndim == 2 and data.size:
        return data
    dtypes = [np.float64, np.float32, np.float16]
    try:
        return check_array(data, dtype=dtypes, ensure_all_finite=False, input_name=name)
    except (TypeError, ValueError) as error:
        if not (others := _columns_of_other_things(data)):
            raise
        raise ValueError(
            f"{name} has columns that are not numbers: {others}. Drop them, or encode them, for "
            "instance with gpuclust.VDMEncoder."
        ) from error


def _columns_of_other_things(data: Any) -> list[Any]:
    """Return the names of a frame's columns of text, dates and the like."""
    if not hasattr(data, "columns"):
        return []
    import narwhals

    schema = narwhals.from_native(data).collect_schema()
    return [
        name
        for name, dtype in schema.items()
        if not (dtype.is_numeric() or dtype == narwhals.Boolean)
    ]


def feature_names(data: Any) -> Array | None:
    """Return a frame's column names if they are all text, by scikit-learn's rules."""
    if type(data) is np.ndarray:
        return None
    recorder = BaseEstimator()
    validate_data(recorder, data, skip_check_array=True, ensure_2d=False)
    return getattr(recorder, "feature_names_in_", None)


def count_rows(data: Any) -> int:
    """Return the rows in a table that has not been checked yet, to judge the size of a job."""
    shape = getattr(data, "shape", None) or (len(data) if isinstance(data, Sized) else 1,)
    return 1 if math.isnan(shape[0]) else int(shape[0])


def to_host_float64(values: Any) -> Array:
    return np.asarray(to_host(values), np.float64)


def check_shape(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    """Return the values in float64 on the host, or raise unless finite and of this shape."""
    array = to_host_float64(values)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def with_edits(state: Array, published: Any, name: str) -> Array:
    """Return float64 ``state``, or the user's values where they differ from its published copy."""
    given, precise = to_host(as_table(published, name)), to_host(state)
    values = check_shape(name, given, precise.shape)
    return constant(np.where(given == precise.astype(given.dtype), precise, values), state)


def as_weights(sample_weight: Any, n_samples: int) -> Array | None:
    """Return host float64 weights, or None if they are all 1."""
    if sample_weight is None:
        return None
    weights = to_host_float64(sample_weight)
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_samples} rows and needs one "
            "weight for each."
        )
    if not (weights.min() >= 0 and weights.max() < np.inf):
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one weight must be above zero.")
    return None if (weights == 1).all() else weights


def as_generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return random_state
    if random_state is None or isinstance(random_state, np.random.RandomState):
        # Like scikit-learn, follow np.random.seed when no seed is given.
        return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1, size=4))
    return np.random.default_rng(check_integer("random_state", random_state, minimum=0))


def check_integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def check_real(name: str, value: Any, minimum: float = 0.0) -> float:
    if not isinstance(value, Real) or not minimum <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number of at least {minimum:g}, not {value!r}.")
    return float(value)


def check_fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, not {value!r}.")
    return float(value)


def check_option(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value
