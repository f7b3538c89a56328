"""Choosing the source for what a user passes in."""

from typing import Any

import numpy as np

from gpuclust._backend import Array, Workload, free_host_bytes, place
from gpuclust._rows.streamed import StreamedRows
from gpuclust.exceptions import JobTooLargeError

# A larger file is streamed even if it might fit, since mapping it says that it should not be held.
MOST_RESIDENT_FILE_BYTES = 1 << 29
_HOST_BYTES_PER_INPUT_BYTE = 2  # a converted copy, a screening copy and bounds

WHOLE_ONLY = (
    "This method needs all the rows in memory at once, but X is {what}. Pass a sample, or load it "
    "with {how}; or use KMeans, MiniBatchKMeans, FuzzyCMeans, a mixture, a batch "
    "SelfOrganizingMap or PCA, which work block by block."
)


def working_dtype(dtype: Any, widen: bool) -> Any:
    return np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 and not widen else np.float64


def open_dask(X: Array, backend: str, work: Workload, widen: bool, in_blocks: bool) -> Any:
    from gpuclust._rows.distributed import DaskRows  # imports Dask

    if not in_blocks:
        raise TypeError(WHOLE_ONLY.format(what="a Dask array", how="X.compute()"))
    # A frame with both flags and numbers gives an array of objects.
    if X.ndim != 2 or not X.shape[1] > 0 or X.shape[0] == 0 or X.dtype.kind not in "biufO":
        raise ValueError(
            "X must be a 2-D array of real numbers with at least one row and a known number of "
            f"columns, but it has shape {X.shape} and dtype {X.dtype}."
        )
    return DaskRows(X, working_dtype(X.dtype, widen), backend, work)


def open_stream(X: Any, backend: str, work: Workload, widen: bool, in_blocks: bool) -> Any:
    """`StreamedRows` if X is a host table that is not to be held whole; and its site, if known."""
    if not isinstance(X, np.ndarray) or X.ndim != 2 or X.dtype.kind not in "biuf" or np.ma.isMA(X):
        return None, None
    dtype = working_dtype(X.dtype, widen)
    n_bytes, is_file = X.size * np.dtype(dtype).itemsize, isinstance(X, np.memmap)
    copied = X.dtype != dtype or not X.flags.c_contiguous
    needed = n_bytes * (_HOST_BYTES_PER_INPUT_BYTE if is_file or copied else 1)
    too_large = n_bytes > MOST_RESIDENT_FILE_BYTES and needed > free_host_bytes()
    if not in_blocks:
        if too_large and (is_file or copied):
            what = f"{n_bytes / 1e9:,.1f} GB as {np.dtype(dtype)}"
            raise JobTooLargeError(WHOLE_ONLY.format(what=what, how="fewer columns or float32"))
        return None, None
    site = place(X, backend, work, dtype, in_blocks=True)
    if (
        too_large
        or (is_file and n_bytes > MOST_RESIDENT_FILE_BYTES)
        or not site.has_room_for(len(X), n_bytes)
    ):
        return StreamedRows(X, dtype, site), site
    return None, site
