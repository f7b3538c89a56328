"""Deciding whether a user's table is taken in blocks, and from which kind of source."""

from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from gpuclust._backend import Array, Device, Workload, free_host_bytes, place, working_dtype
from gpuclust._data.blocked import BlockedRows
from gpuclust._data.streamed import StreamedRows
from gpuclust.exceptions import JobTooLargeError

# A larger file is streamed even if it might fit, since mapping it says that it should not be held.
MOST_RESIDENT_FILE_BYTES = 1 << 29
_HOST_BYTES_PER_INPUT_BYTE = 2  # a converted copy, a low-precision copy and bounds

WHOLE_ONLY = (
    "This method needs all the rows in memory at once, but X is {what}. Pass a sample, or load it "
    "with {how}; or use KMeans, MiniBatchKMeans, FuzzyCMeans, a mixture, a batch "
    "SelfOrganizingMap or PCA, which work block by block."
)


class Request(NamedTuple):
    """What a call asks of its rows."""

    backend: str
    work: Workload
    needs_float64: bool
    in_blocks: bool  # whether it can take them a block at a time

    def dtype_for(self, X: Array) -> Any:
        return np.float64 if self.needs_float64 else working_dtype(np, X.dtype)


def open_blocks(data: Any, request: Request) -> tuple[BlockedRows | None, Device | None]:
    """Return the rows in blocks, or None to hold them whole; and their device, if it is chosen."""
    if compat.is_dask_array(data):
        return _open_dask(data, request), None  # each worker chooses for itself
    is_plain_array = isinstance(data, np.ndarray) and not np.ma.isMA(data)
    if is_plain_array and data.ndim == 2 and data.dtype.kind in "biuf":
        return _open_stream(data, request)
    return None, None


def _open_dask(X: Array, request: Request) -> BlockedRows:
    from gpuclust._data.distributed import DaskRows  # imports Dask

    if not request.in_blocks:
        raise TypeError(WHOLE_ONLY.format(what="a Dask array", how="X.compute()"))
    # A frame with both flags and numbers gives an array of objects.
    if X.ndim != 2 or not X.shape[1] > 0 or X.shape[0] == 0 or X.dtype.kind not in "biufO":
        raise ValueError(
            "X must be a 2-D array of real numbers with at least one row and a known number of "
            f"columns, but it has shape {X.shape} and dtype {X.dtype}."
        )
    return DaskRows(X, request.dtype_for(X), request.backend, request.work)


def _open_stream(X: Array, request: Request) -> tuple[StreamedRows | None, Device | None]:
    """Stream a host table that is a large file, or that the host or the GPU has no room for."""
    dtype = request.dtype_for(X)
    n_bytes = X.size * np.dtype(dtype).itemsize
    is_large = n_bytes > MOST_RESIDENT_FILE_BYTES
    is_file = isinstance(X, np.memmap)
    needs_copy = is_file or X.dtype != dtype or not X.flags.c_contiguous
    n_needed_bytes = n_bytes * (_HOST_BYTES_PER_INPUT_BYTE if needs_copy else 1)
    exceeds_memory = is_large and n_needed_bytes > free_host_bytes()

    if not request.in_blocks:
        if exceeds_memory and needs_copy:
            what = f"{n_bytes / 1e9:,.1f} GB as {np.dtype(dtype)}"
            raise JobTooLargeError(WHOLE_ONLY.format(what=what, how="fewer columns or float32"))
        return None, None
    device = place(X, request.backend, request.work, dtype, in_blocks=True)
    if exceeds_memory or (is_file and is_large) or not device.has_room_for(len(X), n_bytes):
        return StreamedRows(X, dtype, device), device
    return None, device
