"""The few things that Array API code needs beside the standard."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from gpuclust._backend import gpu

Array: TypeAlias = Any
Namespace: TypeAlias = Any

HOST_CHUNK_BYTES = 1 << 20  # stays in a core's cache
DEVICE_CHUNK_BYTES = 1 << 28  # long enough to hide the launches
_LEAST_DEVICE_CHUNK_BYTES = 1 << 20
_CHUNKS_TO_A_DEVICE = 64  # several temporaries are alive at once, beside the rows
# NumPy updates this many values in about the time that it takes to launch the work on a GPU.
MOST_HOST_PARAMETERS = 1 << 16
_FEW_ROWS = 63
_NARROW = 16  # columns below which NumPy reduces a transposed copy faster than the rows


def is_host(array: Array) -> bool:
    return isinstance(array, np.ndarray | np.generic | int)  # NumPy 2.2 counts in plain ints


def namespace(array: Array) -> Namespace:
    # NumPy follows the standard itself, and the wrapper's overhead shows on small inputs.
    return np if is_host(array) else compat.array_namespace(array)


def constant(values: Any, like: Array, dtype: Any = None) -> Array:
    """Host ``values`` as an array on the device of ``like``."""
    return namespace(like).asarray(values, dtype=dtype, device=like.device)


def to_device_of(array: Array, like: Array) -> Array:
    """``array`` on the host if ``like`` is, and otherwise on its device."""
    if is_host(array) == is_host(like):
        return array
    return to_host(array) if is_host(like) else constant(np.asarray(array, order="C"), like)


def all_to_device_of(arrays: Sequence[Array], like: Array) -> list[Array]:
    """`to_device_of` for arrays of one dtype and device, for the price of one wait."""
    if is_host(arrays[0]) or not is_host(like):
        return [to_device_of(array, like) for array in arrays]
    xp = namespace(arrays[0])
    values = to_host(xp.concat([xp.reshape(array, (-1,)) for array in arrays]))
    parts = np.split(values, np.cumsum([array.size for array in arrays[:-1]]))
    return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


def to_host_if_small(array: Array, most_values: int | None = None) -> Array:
    """A GPU's array where many small steps on it are quickest."""
    is_small = array.size <= (MOST_HOST_PARAMETERS if most_values is None else most_values)
    return to_host(array) if is_small and compat.is_cupy_array(array) else array


def working_dtype(xp: Namespace, dtype: Any) -> Any:
    """Return float32 for floats of up to 32 bits, and float64 for every other dtype."""
    if xp is np:
        is_single = dtype.kind == "f" and dtype.itemsize <= 4
    else:
        is_single = xp.isdtype(dtype, "real floating") and xp.finfo(dtype).bits <= 32
    return xp.float32 if is_single else xp.float64


def as_float64(array: Array) -> Array:
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def dots(left: Array, right: Array) -> Array:
    """``vecdot``, which CuPy lacks: its stand-in there is one matrix product for each row."""
    if is_host(left):
        return np.einsum("...i,...i", left, right)  # faster than vecdot on short rows
    return namespace(left).sum(left * right, axis=-1)


def squared_norms(rows: Array) -> Array:
    return dots(rows, rows)


def to_host(array: Array) -> Array:
    """Lists, frames and the like are there already, and stay as they are."""
    if is_host(array):
        return array
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_dask_array(array):
        return to_host(array.compute())
    return np.from_dlpack(plain(array), device="cpu") if hasattr(array, "__dlpack__") else array


def plain(data: Any) -> Any:
    """``data`` with no record for autograd, and in float32 if NumPy lacks its kind of float."""
    if not compat.is_array_api_obj(data):
        return data
    data = data.detach() if compat.is_torch_array(data) else data
    is_exotic = str(data.dtype).removeprefix("torch.").startswith(("bfloat16", "float8"))
    return namespace(data).astype(data, namespace(data).float32) if is_exotic else data


def read_scalars(*scalars: Array) -> list[float]:
    """Several 0-d arrays as Python floats, for the price of one wait for the device."""
    if is_host(scalars[0]):
        return [float(scalar) for scalar in scalars]
    stacked = namespace(scalars[0]).stack([as_float64(scalar) for scalar in scalars])
    return list(to_host(stacked).tolist())


def chunks(count: int, values_each: int, like: Array, least: int = 1) -> Iterator[slice]:
    """Slices of ``range(count)`` whose float64 temporaries suit the device of ``like``."""
    budget = HOST_CHUNK_BYTES if is_host(like) else DEVICE_CHUNK_BYTES
    if 8 * count * values_each > _LEAST_DEVICE_CHUNK_BYTES and compat.is_cupy_array(like):
        # Not what is free, which would make the rounding of sums differ from run to run.
        share = gpu.capacity(like.device) // _CHUNKS_TO_A_DEVICE
        budget = min(budget, max(share, _LEAST_DEVICE_CHUNK_BYTES))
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


def safe_origin(X: Array) -> Array:
    """In each column, the value nearest to 0 that lies within its range.

    Subtracting it brings a far origin near, and makes no value larger. A median would cost the
    other rows their digits where most of a column is an extreme value.
    """
    xp = namespace(X)
    if is_host(X) and X.shape[1] < _NARROW:
        X = np.asfortranarray(X)
    return xp.minimum(xp.maximum(xp.min(X, axis=0), 0.0), xp.max(X, axis=0))
