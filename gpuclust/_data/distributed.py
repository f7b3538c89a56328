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
from gpuclust._data.block import Block, Statistics
from gpuclust._data.blocked import BlockedRows, Change, moved, prepared
from gpuclust._kernels.record import record_forms, recording_forms

_FAN_IN = 16


class _Errand(NamedTuple):
    """All that a worker needs besides its block."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    changes: tuple[Change, ...]
    checked: bool
    backend: str
    work: Workload


class _Parcel:
    """Hides its content from Dask, which would search tuples and lists for tasks."""

    def __init__(self, content: Any) -> None:
        self.content = content


class _Shelf:
    """Keeps a block on a worker's GPU between passes, with its encoding and its bounds.

    The scheduler frees it with the rows. It is empty after a move to another worker.
    """

    block: Block | None = None

    def take(self) -> Block | None:
        """A pass that fails halfway leaves nothing behind."""
        block, self.block = self.block, None
        return block

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shelf, ()


class _Report(NamedTuple):
    result: Any
    sites: set[str]
    forms: set[str]


class DaskRows(BlockedRows):
    def __init__(self, X: Array, dtype: Any, backend: str, work: Workload) -> None:
        self._X, self._work = X.rechunk({1: -1}).astype(dtype), (backend, work)
        self.like = np.ones((1, X.shape[1]), dtype)
        self.sites: set[str] = set()  # the backends that tasks have run on
        self._beside: dict[str, Array] = {}
        self._shelves: list[Any] = []

    @property
    def worker_backends(self) -> set[str]:
        return self.sites

    @cached_property
    def _sizes(self) -> Array:
        """Of all chunks, empty ones too."""
        sizes = self._X.chunks[0]
        if np.isnan(sizes).any():
            sizes = dask.compute(*map(dask.delayed(len), self._X.to_delayed().ravel()))
        if not sum(sizes):
            raise ValueError("X must have at least one row, but all of its chunks are empty.")
        return np.array(sizes, np.int64)

    @cached_property
    def starts(self) -> Array:
        return np.r_[0, np.cumsum(self._sizes[self._sizes > 0])]

    @cached_property
    def _blocks(self) -> list[Any]:
        return list(self._X.to_delayed().ravel()[self._sizes > 0])

    def transformed(self, change: Change) -> Self:
        rows = super().transformed(change)
        rows._shelves = []
        return rows

    def with_labels(self, labels: Array) -> Self:
        rows = super().with_labels(labels)
        rows._beside, rows._shelves = {}, []
        return rows

    def each(self, function: Callable[..., Any], calls: dict[int, tuple[Any, ...]]) -> list[Any]:
        return [self._opened(parcel) for parcel in dask.compute(*self._tasks(function, calls))]

    def map_reduce(self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        tasks = list(self._tasks(function, self._everywhere(args)))
        while len(tasks) > 1:  # a fixed tree, so that the rounding is always the same
            groups = (tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN))
            tasks = [dask.delayed(_merge)(*group) for group in groups]
        total: Statistics = self._opened(tasks[0].compute())
        return total

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        """The result is lazy."""
        example = function(Block(self.like), *args)
        return self._X.map_blocks(
            partial(_map_block, self._errand(function, args), example[:0]),
            chunks=(self._X.chunks[0], *example.shape[1:]),
            drop_axis=[] if example.ndim == 2 else 1,
            meta=Device.of(self._X._meta).put(example[:0]),
            name=f"gpuclust-{uuid.uuid4().hex}",
        )

    def _errand(self, function: Callable[..., Any], args: tuple[Any, ...]) -> _Errand:
        return _Errand(function, args, self.changes, self.checked, *self._work)

    def _tasks(
        self, function: Callable[..., Any], calls: dict[int, tuple[Any, ...]]
    ) -> Iterator[Any]:
        weights, labels = self._spread("weights"), self._spread("labels")
        if "cupy" in self.sites and not self._shelves:
            self._shelves = list(dask.persist(*(dask.delayed(_Shelf)() for _ in self._blocks)))
        errands = {id(args): args for args in calls.values()}  # shared ones are sent once
        sent = {
            key: dask.delayed(_Parcel(self._errand(function, args)), traverse=False)
            for key, args in errands.items()
        }
        for number, args in calls.items():
            block = self._blocks[number], weights[number], labels[number]
            shelf = self._shelves[number] if self._shelves else None
            yield dask.delayed(_run)(*block, sent[id(args)], shelf)

    def _spread(self, name: str) -> list[Any]:
        """A value for each row, left with the workers so that it travels only once."""
        if (values := getattr(self, name)) is None:
            return [None] * len(self._blocks)
        if name not in self._beside:
            pieces = da.from_array(
                values, chunks=(tuple(np.diff(self.starts).tolist()),), name=False
            )
            self._beside[name] = pieces.persist()  # the workers keep it for as long as this does
        return list(self._beside[name].to_delayed())

    def _opened(self, parcel: _Parcel) -> Any:
        report: _Report = parcel.content
        self.sites.update(report.sites)
        record_forms(report.forms)
        return report.result


def _run(
    X: Array, weights: Array | None, labels: Array | None, parcel: _Parcel, shelf: _Shelf | None
) -> _Parcel:
    report = _work_on(X, weights, labels, parcel.content, shelf)
    return _Parcel(report._replace(result=moved(report.result, to_host)))


def _work_on(
    X: Array, weights: Array | None, labels: Array | None, errand: _Errand, shelf: _Shelf | None
) -> _Report:
    block = shelf.take() if shelf else None
    device = Device.of(block.X) if block else place(X, errand.backend, errand.work, X.dtype)
    # The scheduler already gives every core a task.
    with kernel_threads(1), device.active(), recording_forms() as forms:
        if block is None:
            X = device.put(X if compat.is_cupy_array(X) else np.ascontiguousarray(X))
            block = prepared(X, weights, labels, errand.changes, errand.checked)
        result = errand.function(block, *moved(errand.args, device.put))
    if (
        shelf
        and device.name == "cupy"
        and gpu.free_bytes(device.handle) > gpu.capacity(device.handle) / 2
    ):
        shelf.block = block
    return _Report(result, {device.name}, forms)


def _merge(*parcels: _Parcel) -> _Parcel:
    results, sites, forms = zip(*(parcel.content for parcel in parcels), strict=True)
    return _Parcel(_Report(reduce(operator.add, results), set().union(*sites), set().union(*forms)))


def _map_block(errand: _Errand, nothing: Array, X: Array) -> Array:
    result = _work_on(X, None, None, errand, None).result if len(X) else nothing
    return Device.of(X).put(result)
