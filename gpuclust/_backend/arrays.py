"""The few things that Array API code needs beside the standard."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

Array: TypeAlias = Any
Namespace: TypeAlias = Any

HOST_CHUNK_BYTES = 1 << 20  # stays in a core's cache
DEVICE_CHUNK_BYTES = 1 << 28  # long enough to hide the launches
_FEW_ROWS = 63


def is_host(array: Array) -> bool:
    return isinstance(array, np.ndarray | np.generic | int)  # NumPy 2.2 counts in plain ints


def namespace(array: Array) -> Namespace:
    # NumPy follows the standard itself, and the wrapper's overhead shows on small inputs.
    return np if is_host(array) else compat.array_namespace(array)


def constant(values: Any, like: Array, dtype: Any = None) -> Array:
    """Host ``values`` as an array on the device of ``like``."""
    return namespace(like).asarray(values, dtype=dtype, device=like.device)


def as_float64(array: Array) -> Array:
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def dots(left: Array, right: Array) -> Array:
    """``vecdot``, which CuPy lacks: its stand-in there is one matrix product for each row."""
    if is_host(left):
        return np.einsum("...i,...i", left, right)  # faster than vecdot on short rows
    return namespace(left).sum(left * right, axis=-1)


def squared_lengths(rows: Array) -> Array:
    return dots(rows, rows)


def to_host(array: Array) -> Array:
    """Lists, frames and the like are there already, and stay as they are."""
    if is_host(array):
        return array
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_dask_array(array):
        return to_host(array.compute())
    return np.from_dlpack(array, device="cpu") if hasattr(array, "__dlpack__") else array


def read(*scalars: Array) -> list[float]:
    """Several 0-d arrays as Python floats, for the price of one wait for the device."""
    if is_host(scalars[0]):
        return [float(scalar) for scalar in scalars]
    stacked = namespace(scalars[0]).stack([as_float64(scalar) for scalar in scalars])
    return list(to_host(stacked).tolist())


def may_be_any(flags: Array) -> bool:
    """False only if no flag is set and knowing that takes no wait for a device."""
    return not is_host(flags) or bool(flags.any())


def chunks(count: int, values_each: int, like: Array, least: int = 1) -> Iterator[slice]:
    """Slices of ``range(count)`` whose float64 temporaries suit the device of ``like``."""
    budget = HOST_CHUNK_BYTES if is_host(like) else DEVICE_CHUNK_BYTES
    step = max(least, budget // (8 * max(1, values_each)))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def row_chunks(X: Array) -> Iterator[slice]:
    return chunks(X.shape[0], X.shape[1], X)


def spaced_rows(X: Array) -> Array:
    """A few rows from all over X."""
    return X[:: max(1, X.shape[0] // _FEW_ROWS), :]


def central_point(X: Array) -> Array:
    """An origin amid the rows: the median of a few, which no outlier can drag away."""
    sample = spaced_rows(X)
    return namespace(X).sort(sample, axis=0)[sample.shape[0] // 2, :]
