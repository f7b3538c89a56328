"""Host rows taken in blocks: a file larger than memory, or an array larger than the GPU."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from gpuclust._backend import Array, Device, is_host, require_memory, staging, to_host
from gpuclust._data.block import Statistics
from gpuclust._data.blocked import BlockedRows, moved, prepared


class StreamedRows(BlockedRows):
    """Nothing is kept from one pass to the next, so memory does not grow with the rows."""

    def __init__(self, source: Array, dtype: Any, device: Device) -> None:
        self._source, self._dtype, self._site = source, dtype, device
        self.like = device.put(np.ones((1, source.shape[1]), dtype))
        # Bounds and labels take about as much as eight more columns.
        size = max(
            1, staging.block_bytes(device) // ((source.shape[1] + 8) * np.dtype(dtype).itemsize)
        )
        self._starts = np.r_[0 : len(source) : size, len(source)]

    @property
    def starts(self) -> Array:
        return self._starts

    def each(
        self, function: Callable[..., Any], calls: dict[int, tuple[Any, ...]]
    ) -> Iterator[Any]:
        parts = [slice(*self._starts[number : number + 2]) for number in calls]
        blocks = staging.staged((self._source[part] for part in parts), self._dtype, self._site)
        for X, part, args in zip(blocks, parts, calls.values(), strict=True):
            own = (
                values if values is None else values[part] for values in (self.weights, self.labels)
            )
            yield function(prepared(X, next(own), next(own), self.changes, self.checked), *args)

    def map_reduce(self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        """Host parameters go up once and their statistics come down once, so no block waits."""
        from_host = []

        def upload(array: Array) -> Array:
            from_host.append(is_host(array))
            return self._site.put(array)

        total = super().map_reduce(function, *moved(args, upload))
        return cast(Statistics, moved(total, to_host)) if any(from_host) else total

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        """The result is on the host."""
        whole = None
        for start, result in zip(
            self._starts, self.each(function, self._everywhere(args)), strict=False
        ):
            result = to_host(result)
            if whole is None:
                advice = "Pass slices of the rows, or a Dask array for a lazy result."
                require_memory(self.shape[0] * result[:1].nbytes, result, "The result", advice)
                whole = np.empty((self.shape[0], *result.shape[1:]), result.dtype)
            whole[start : start + len(result)] = result
        return whole

    def take(self, indexes: Array) -> Array:
        """Straight from the source, without reading the blocks around them."""
        (X,) = staging.staged([self._source[indexes]], self._dtype, Device())
        return prepared(self._site.put(X), None, None, self.changes, self.checked).X
