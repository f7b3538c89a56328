"""The rows of a Dask array, worked on by whichever scheduler is active.

Parameters go out to the blocks and statistics come back, both as host arrays. Tasks keep only a
cache, so the scheduler can run one again after it loses a worker.
"""

import operator
import uuid
from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Self

import array_api_compat as compat
import dask
import dask.array as da
import numpy as np

from gpuclust._backend import Array, Device, Workload, gpu, kernel_threads, place, to_host
from gpuclust._data.blocked import BlockedRows, Calls, make_block, moved
from gpuclust._data.rows import Block, Transform
from gpuclust._kernels.record import record_forms, recording_forms

_FAN_IN = 16  # of the tree in which statistics are added up


class _Call(NamedTuple):
    """All that a worker needs besides its block."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    transforms: tuple[Transform, ...]
    checks_block: bool
    backend: str
    work: Workload


class _Outcome(NamedTuple):
    """The result of some tasks, and where and how it was computed."""

    result: Any
    backends: set[str]
    fused_forms: set[str]


class _Opaque[Content]:
    """Hides its content from Dask, which would search tuples and lists for tasks."""

    def __init__(self, content: Content) -> None:
        self.content = content


class _BlockCache:
    """Keeps a block on a worker's GPU between passes, with its low-precision copy and its bounds.

    The scheduler frees it with the rows. It is empty after a move to another worker.
    """

    block: Block | None = None

    def pop(self) -> Block | None:
        """Take the block out, so that a pass that fails halfway leaves nothing behind."""
        block, self.block = self.block, None
        return block

    def __reduce__(self) -> tuple[Any, ...]:
        return _BlockCache, ()


class DaskRows(BlockedRows):
    """`Rows` whose blocks are the chunks of a Dask array."""

    def __init__(self, X: Array, dtype: Any, backend: str, work: Workload) -> None:
        self._X = X.rechunk({1: -1}).astype(dtype)
        self._backend = backend
        self._work = work
        self.like = np.ones((1, X.shape[1]), dtype)
        self._worker_backends: set[str] = set()  # shared with transformed copies
        self._persisted: dict[str, Array] = {}  # the weights and the labels, by name
        self._caches: list[Any] = []  # a delayed `_BlockCache` for each block

    @property
    def worker_backends(self) -> set[str]:
        return self._worker_backends

    @cached_property
    def starts(self) -> Array:
        return np.r_[0, np.cumsum(self._chunk_sizes[self._chunk_sizes > 0])]

    def for_blocks(self, function: Callable[..., Any], calls: Calls) -> list[Any]:
        return [self._result_of(outcome) for outcome in dask.compute(*self._tasks(function, calls))]

    def map_reduce[Statistics](self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        tasks = list(self._tasks(function, self._for_all(args)))
        while len(tasks) > 1:  # a fixed tree, so that the rounding is always the same
            groups = (tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN))
            tasks = [dask.delayed(_add_outcomes)(*group) for group in groups]
        total: Statistics = self._result_of(tasks[0].compute())
        return total

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        """Return the results of all blocks as a lazy Dask array."""
        empty_result = function(Block(self.like), *args)[:0]
        return self._X.map_blocks(
            partial(_map_task, self._call(function, args), empty_result),
            chunks=(self._X.chunks[0], *empty_result.shape[1:]),
            drop_axis=[] if empty_result.ndim == 2 else 1,
            meta=Device.of(self._X._meta).put(empty_result),
            name=f"gpuclust-{uuid.uuid4().hex}",
        )

    def transformed(self, transform: Transform) -> Self:
        rows = super().transformed(transform)
        rows._caches = []
        return rows

    def with_labels(self, labels: Array) -> Self:
        rows = super().with_labels(labels)
        rows._persisted = {}
        rows._caches = []
        return rows

    @cached_property
    def _chunk_sizes(self) -> Array:
        """The number of rows in every chunk, empty ones too."""
        sizes = self._X.chunks[0]
        if np.isnan(sizes).any():
            sizes = dask.compute(*map(dask.delayed(len), self._X.to_delayed().ravel()))
        if not sum(sizes):
            raise ValueError("X must have at least one row, but all of its chunks are empty.")
        return np.array(sizes, np.int64)

    @cached_property
    def _blocks(self) -> list[Any]:
        return list(self._X.to_delayed().ravel()[self._chunk_sizes > 0])

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> _Call:
        return _Call(function, args, self.transforms, self.checks_blocks, self._backend, self._work)

    def _tasks(self, function: Callable[..., Any], calls: Calls) -> Iterator[Any]:
        """Yield a delayed `_Outcome` for each call."""
        weights = self._on_workers("weights", self.weights)
        labels = self._on_workers("labels", self.labels)
        if "cupy" in self._worker_backends and not self._caches:
            self._caches = list(dask.persist(*(dask.delayed(_BlockCache)() for _ in self._blocks)))
        distinct_args = {id(args): args for args in calls.values()}  # shared ones are sent once
        sent = {
            key: dask.delayed(_Opaque(self._call(function, args)), traverse=False)
            for key, args in distinct_args.items()
        }
        for number, args in calls.items():
            block = self._blocks[number], weights[number], labels[number]
            cache = self._caches[number] if self._caches else None
            yield dask.delayed(_reduce_task)(*block, sent[id(args)], cache)

    def _on_workers(self, name: str, values: Array | None) -> list[Any]:
        """Return each block's part of a host vector, left with the workers so as to travel once."""
        if values is None:
            return [None] * len(self._blocks)
        if name not in self._persisted:
            chunks = (tuple(np.diff(self.starts).tolist()),)
            # The workers keep it for as long as this object does.
            self._persisted[name] = da.from_array(values, chunks=chunks, name=False).persist()
        return list(self._persisted[name].to_delayed())

    def _result_of(self, outcome: _Opaque[_Outcome]) -> Any:
        """Record where and how it was computed, and return its result."""
        result, backends, fused_forms = outcome.content
        self._worker_backends.update(backends)
        record_forms(fused_forms)
        return result


def _reduce_task(
    X: Array,
    weights: Array | None,
    labels: Array | None,
    call: _Opaque[_Call],
    cache: _BlockCache | None,
) -> _Opaque[_Outcome]:
    outcome = _run(X, weights, labels, call.content, cache)
    return _Opaque(outcome._replace(result=moved(outcome.result, to_host)))


def _map_task(call: _Call, empty_result: Array, X: Array) -> Array:
    result = _run(X, None, None, call, None).result if len(X) else empty_result
    return Device.of(X).put(result)


def _run(
    X: Array, weights: Array | None, labels: Array | None, call: _Call, cache: _BlockCache | None
) -> _Outcome:
    """Run a call on one chunk, on the device that this worker chooses."""
    block = cache.pop() if cache else None
    device = Device.of(block.X) if block else place(X, call.backend, call.work, X.dtype)
    # The scheduler already gives every core a task.
    with kernel_threads(1), device.active(), recording_forms() as fused_forms:
        if block is None:
            X = device.put(X if compat.is_cupy_array(X) else np.ascontiguousarray(X))
            block = make_block(X, weights, labels, call.transforms, call.checks_block)
        result = call.function(block, *moved(call.args, device.put))
    if cache and device.name == "cupy":
        is_half_free = gpu.free_bytes(device.handle) > gpu.capacity(device.handle) / 2
        cache.block = block if is_half_free else None
    return _Outcome(result, {device.name}, fused_forms)


def _add_outcomes(*outcomes: _Opaque[_Outcome]) -> _Opaque[_Outcome]:
    results, backends, forms = zip(*(outcome.content for outcome in outcomes), strict=True)
    total = reduce(operator.add, results)
    return _Opaque(_Outcome(total, set().union(*backends), set().union(*forms)))
