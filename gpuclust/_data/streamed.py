"""Host rows taken in blocks: a file larger than memory, or an array larger than the GPU."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from gpuclust._backend import Array, Device, is_host, require_memory, staging, to_host
from gpuclust._data.blocked import BlockedRows, Calls, make_block, moved

_COLUMNS_OF_OVERHEAD = 8  # a row's bounds and labels take about as much


class StreamedRows(BlockedRows):
    """Nothing is kept from one pass to the next, so memory does not grow with the rows."""

    def __init__(self, source: Array, dtype: Any, device: Device) -> None:
        n_samples, n_features = source.shape
        self._source = source
        self._dtype = dtype
        self._device = device
        self.like = device.put(np.ones((1, n_features), dtype))
        row_bytes = (n_features + _COLUMNS_OF_OVERHEAD) * np.dtype(dtype).itemsize
        block_size = max(1, staging.block_bytes(device) // row_bytes)
        self._starts = np.r_[0:n_samples:block_size, n_samples]

    @property
    def starts(self) -> Array:
        return self._starts

    def for_blocks(self, function: Callable[..., Any], calls: Calls) -> Iterator[Any]:
        parts = [slice(*self._starts[number : number + 2]) for number in calls]
        arrays = staging.staged((self._source[part] for part in parts), self._dtype, self._device)
        for X, part, args in zip(arrays, parts, calls.values(), strict=True):
            weights = None if self.weights is None else self.weights[part]
            labels = None if self.labels is None else self.labels[part]
            yield function(
                make_block(X, weights, labels, self.transforms, self.checks_blocks), *args
            )

    def map_reduce[Statistics](self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        """Upload host parameters once and download their statistics once, so no block waits."""
        came_from_host = []

        def upload(array: Array) -> Array:
            came_from_host.append(is_host(array))
            return self._device.put(array)

        total = super().map_reduce(function, *moved(args, upload))
        return cast(Statistics, moved(total, to_host)) if any(came_from_host) else total

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        """Return the results of all blocks as one host array."""
        whole = None
        results = self.for_blocks(function, self._for_all(args))
        for start, result in zip(self._starts[:-1], map(to_host, results), strict=True):
            if whole is None:
                advice = "Pass slices of the rows, or a Dask array for a lazy result."
                require_memory(self.shape[0] * result[:1].nbytes, result, "The result", advice)
                whole = np.empty((self.shape[0], *result.shape[1:]), result.dtype)
            whole[start : start + len(result)] = result
        return whole

    def take(self, indexes: Array) -> Array:
        """Return rows straight from the source, without reading the blocks around them."""
        (X,) = staging.staged([self._source[indexes]], self._dtype, Device())
        return make_block(self._device.put(X), None, None, self.transforms, self.checks_blocks).X
