"""The few things that Array API code needs beside the standard."""

from collections.abc import Iterator, Sequence
from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._backend import gpu

type Array = Any
type Namespace = Any

# These change results, though only by rounding: chunks set the order of sums.
HOST_CHUNK_BYTES = 1 << 20  # stays in a core's cache
DEVICE_CHUNK_BYTES = 1 << 28  # long enough to hide the launches
_MIN_DEVICE_CHUNK_BYTES = 1 << 20  # however little memory CuPy may use
_CHUNKS_PER_DEVICE = 64  # several temporaries are alive at once, beside X
# NumPy updates this many values in about the time that it takes to launch the work on a GPU.
MAX_HOST_PARAMETERS = 1 << 16
_N_SPACED_ROWS = 63  # enough for a median amid the data, and sorted in microseconds

# These change only speed.
_MIN_WIDE_FEATURES = 16  # with fewer, NumPy reduces a transposed copy faster than X itself


def is_host(array: Array) -> bool:
    """Return whether this is a NumPy array or scalar."""
    return isinstance(array, np.ndarray | np.generic)


def namespace(array: Array) -> Namespace:
    """Return the Array API namespace of an array."""
    # NumPy follows the standard itself, and the wrapper's overhead shows on small inputs.
    return np if is_host(array) else compat.array_namespace(array)


def constant(values: Any, like: Array, dtype: Any = None) -> Array:
    """Return host ``values`` as an array on the device of ``like``."""
    return namespace(like).asarray(values, dtype=dtype, device=like.device)


def to_device_of(array: Array, like: Array) -> Array:
    """Return the array on the host if ``like`` is, and otherwise on its device."""
    if is_host(array) == is_host(like):
        return array
    return to_host(array) if is_host(like) else constant(np.asarray(array, order="C"), like)


def all_to_device_of(arrays: Sequence[Array], like: Array) -> list[Array]:
    """Apply `to_device_of` to arrays of one dtype and device, with only one wait for it."""
    if is_host(arrays[0]) or not is_host(like):
        return [to_device_of(array, like) for array in arrays]
    xp = namespace(arrays[0])
    values = to_host(xp.concat([xp.reshape(array, (-1,)) for array in arrays]))
    parts = np.split(values, np.cumsum([array.size for array in arrays[:-1]]))
    return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


def to_host_if_small(array: Array, max_size: int | None = None) -> Array:
    """Return a small CuPy array on the host, where steps on it are quicker, and others as is."""
    if max_size is None:
        max_size = MAX_HOST_PARAMETERS
    return to_host(array) if array.size <= max_size and compat.is_cupy_array(array) else array


def working_dtype(xp: Namespace, dtype: Any) -> Any:
    """Return float32 for floats of up to 32 bits, and float64 for every other dtype."""
    if xp is np:
        is_single = dtype.kind == "f" and dtype.itemsize <= 4
    else:
        is_single = xp.isdtype(dtype, "real floating") and xp.finfo(dtype).bits <= 32
    return xp.float32 if is_single else xp.float64


def as_float64(array: Array) -> Array:
    """Return the array as float64, without a copy if it is already."""
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def dots(left: Array, right: Array) -> Array:
    """Return the dot products along the last axis.

    This is ``vecdot``, which array-api-compat gives CuPy as one matrix product for each row.
    """
    if is_host(left):
        return np.einsum("...i,...i", left, right)  # faster than vecdot on short rows
    return namespace(left).sum(left * right, axis=-1)


def squared_norms(rows: Array) -> Array:
    """Return the squared Euclidean norms along the last axis."""
    return dots(rows, rows)


def to_host(array: Array) -> Array:
    """Return an array of any library as a NumPy array. Lists and data frames stay as they are."""
    if is_host(array):
        return array
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_dask_array(array):
        return to_host(array.compute())
    return np.from_dlpack(plain(array), device="cpu") if hasattr(array, "__dlpack__") else array


def plain(data: Any) -> Any:
    """Return the data detached from autograd, and in float32 if NumPy lacks its kind of float."""
    if not compat.is_array_api_obj(data):
        return data
    if compat.is_torch_array(data):
        data = data.detach()
    numpy_lacks_dtype = str(data.dtype).removeprefix("torch.").startswith(("bfloat16", "float8"))
    return namespace(data).astype(data, namespace(data).float32) if numpy_lacks_dtype else data


def read_scalars(*scalars: Array) -> list[float]:
    """Return 0-d arrays as Python floats, with only one wait for their device."""
    if is_host(scalars[0]):
        return [float(scalar) for scalar in scalars]
    stacked = namespace(scalars[0]).stack([as_float64(scalar) for scalar in scalars])
    return list(to_host(stacked).tolist())


def chunks(n_rows: int, values_per_row: int, like: Array, min_rows: int = 1) -> Iterator[slice]:
    """Return slices of ``range(n_rows)`` whose float64 temporaries suit the device of ``like``.

    Each slice but the last has at least ``min_rows`` rows.
    """
    budget = HOST_CHUNK_BYTES if is_host(like) else DEVICE_CHUNK_BYTES
    if 8 * n_rows * values_per_row > _MIN_DEVICE_CHUNK_BYTES and compat.is_cupy_array(like):
        # Not what is free, which would make the rounding of sums differ from run to run.
        device_budget = gpu.capacity(like.device) // _CHUNKS_PER_DEVICE
        budget = min(budget, max(device_budget, _MIN_DEVICE_CHUNK_BYTES))
    step = max(min_rows, budget // (8 * max(1, values_per_row)))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def row_chunks(X: Array) -> Iterator[slice]:
    """Return slices of the rows of X, for temporaries of the same shape as the rows."""
    return chunks(X.shape[0], X.shape[1], X)


def spaced_rows(X: Array) -> Array:
    """Return a few evenly spaced rows of X, or all if it has few."""
    return X[:: max(1, X.shape[0] // _N_SPACED_ROWS), :]


def central_point(X: Array) -> Array:
    """Return an origin that no outlier can drag away: each feature's median over a few rows."""
    subsample = spaced_rows(X)
    return namespace(X).sort(subsample, axis=0)[subsample.shape[0] // 2, :]


def safe_origin(X: Array) -> Array:
    """Return, for each feature, the value nearest to 0 that lies within its range.

    Subtracting it brings a far origin near, and makes no value larger. A median would cost the
    other samples their digits where most of a feature is an extreme value.
    """
    xp = namespace(X)
    if is_host(X) and X.shape[1] < _MIN_WIDE_FEATURES:
        X = np.asfortranarray(X)
    return xp.minimum(xp.maximum(xp.min(X, axis=0), 0.0), xp.max(X, axis=0))
