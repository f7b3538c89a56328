"""What sources of many blocks have in common: sampling across them, and lazy changes."""

import copy
import dataclasses
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, Self

import array_api_compat as compat
import numpy as np

from gpuclust._backend import Array, constant, namespace, read_scalars, to_host
from gpuclust._data.block import Block, Sample, Statistics
from gpuclust._data.resident import ResidentRows, chances, distinct_indexes, draw_from, even_shares
from gpuclust._data.summary import summarise

Change = Callable[[Array], Array]


class BlockedRows(ABC):
    """The weights and labels are on the host."""

    like: Array
    weights: Array | None = None
    labels: Array | None = None
    changes: tuple[Change, ...] = ()
    # Until a pass has checked all the values, each block is checked as it is read.
    checked = False

    @property
    @abstractmethod
    def starts(self) -> Array:
        """The first row of each block, and then the number of rows."""

    @abstractmethod
    def each(
        self, function: Callable[..., Any], calls: dict[int, tuple[Any, ...]]
    ) -> Iterable[Any]:
        """``function(block, *args)`` for each block number and its args, in row order."""

    @abstractmethod
    def map(self, function: Callable[..., Array], *args: Any) -> Array: ...

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts[-1]), self.like.shape[1]

    @property
    def worker_backends(self) -> set[str]:
        return set()

    def stop_checking_blocks(self) -> None:
        self.checked = True

    def map_reduce(self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        total: Statistics = reduce(operator.add, self.each(function, self._everywhere(args)))
        return total

    def transformed(self, change: Change) -> Self:
        rows = copy.copy(self)
        rows.changes = (*self.changes, change)
        rows.like = change(self.like)
        return rows

    def with_labels(self, labels: Array) -> Self:
        rows = copy.copy(self)
        rows.labels = labels
        return rows

    def take(self, indexes: Array) -> Array:
        order, xp = np.argsort(indexes, kind="stable"), namespace(self.like)
        parts = np.split(indexes[order], np.searchsorted(indexes[order], self.starts[1:-1]))
        calls = {b: (part - self.starts[b],) for b, part in enumerate(parts) if len(part)}
        rows = xp.concat(list(self.each(_take, calls)))
        return xp.take(rows, constant(np.argsort(order), rows), axis=0)

    def draw(
        self, count: int, rng: np.random.Generator, importance: Any = None, *args: Any
    ) -> Sample:
        n_rows, xp = self.shape[0], namespace(self.like)
        if n_rows <= count:
            weights = np.ones(n_rows) if self.weights is None else self.weights
            return Sample(self.take(np.arange(n_rows)), constant(weights, self.like))
        if importance:
            totals = np.array(list(self.each(_total_chance, self._everywhere((importance, args)))))
        elif self.weights is None:
            totals = np.diff(self.starts).astype(float)
        else:
            totals = np.add.reduceat(self.weights, self.starts[:-1])
        masses = totals if totals.any() else np.diff(self.starts)
        ends = np.cumsum(masses)
        marks = even_shares(count, rng) * ends[-1]
        owners, calls = np.searchsorted(ends, marks), {}
        for b in np.unique(owners).tolist():
            shares = np.clip(1 - (ends[b] - marks[owners == b]) / masses[b], 1e-300, 1)
            calls[b] = (shares, totals.sum() / count, importance, args)
        return Sample(*map(xp.concat, zip(*self.each(draw_from, calls), strict=True)))

    def draw_distinct(self, count: int, rng: np.random.Generator) -> Array:
        return self.take(distinct_indexes(self.shape[0], self.weights, count, rng))

    def _everywhere(self, args: tuple[Any, ...]) -> dict[int, tuple[Any, ...]]:
        return dict.fromkeys(range(len(self.starts) - 1), args)


def prepared(
    X: Array,
    weights: Array | None,
    labels: Array | None,
    changes: tuple[Change, ...],
    checked: bool,
) -> Block:
    """A block from rows on their device, and their host weights and labels."""
    if not checked:
        summarise(ResidentRows(X))
    X = reduce(lambda rows, change: change(rows), changes, X)
    return Block(X, *(part if part is None else constant(part, X) for part in (weights, labels)))


def moved(value: Any, move: Callable[[Array], Array]) -> Any:
    """Every array in a nest of tuples, lists and dataclasses."""
    if compat.is_array_api_obj(value) and not isinstance(value, np.generic):
        return move(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value)(*(moved(field, move) for field in vars(value).values()))
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(moved(item, move) for item in value)
    return value


def _take(block: Block, indexes: Array) -> Array:
    return namespace(block.X).take(block.X, constant(to_host(indexes), block.X), axis=0)


def _total_chance(block: Block, importance: Any, args: tuple[Any, ...]) -> float:
    return read_scalars(namespace(block.X).sum(block.weighted(chances(block, importance, args))))[0]
