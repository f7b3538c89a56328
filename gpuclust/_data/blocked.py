"""What sources of many blocks have in common: sampling across them, and lazy transforms."""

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
from gpuclust._data.rows import (
    Block,
    Importance,
    ResidentRows,
    Sample,
    Transform,
    distinct_indexes,
    draw_from_block,
    importances,
    stratified_quantiles,
)
from gpuclust._data.summary import summarise

# For each block that takes part, by its number, the arguments after the block itself.
Calls = dict[int, tuple[Any, ...]]


class BlockedRows(ABC):
    """`Rows` that are read a block at a time. The weights and labels are on the host."""

    like: Array
    weights: Array | None = None
    labels: Array | None = None
    transforms: tuple[Transform, ...] = ()
    checks_blocks = True  # as they are read, until one pass has checked them all

    @property
    @abstractmethod
    def starts(self) -> Array:
        """The first row of each block, and then the number of rows."""

    @abstractmethod
    def for_blocks(self, function: Callable[..., Any], calls: Calls) -> Iterable[Any]:
        """Return ``function(block, *args)`` for each of the calls, in row order."""

    @abstractmethod
    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        """Return ``function(block, *args)`` for all the rows."""

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts[-1]), self.like.shape[1]

    @property
    def worker_backends(self) -> set[str]:
        return set()

    def map_reduce[Statistics](self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        total: Statistics = reduce(operator.add, self.for_blocks(function, self._for_all(args)))
        return total

    def draw(
        self, size: int, rng: np.random.Generator, importance: Importance | None = None, *args: Any
    ) -> Sample:
        n_samples = self.shape[0]
        if n_samples <= size:
            weights = np.ones(n_samples) if self.weights is None else self.weights
            return Sample(self.take(np.arange(n_samples)), constant(weights, self.like))

        totals = self._block_masses(importance, args)
        masses = totals if totals.any() else np.diff(self.starts)
        ends = np.cumsum(masses)
        points = stratified_quantiles(size, rng) * ends[-1]
        owners = np.searchsorted(ends, points)
        calls = {}
        for block in np.unique(owners).tolist():
            quantiles = 1 - (ends[block] - points[owners == block]) / masses[block]
            calls[block] = (np.clip(quantiles, 1e-300, 1), totals.sum() / size, importance, args)
        rows, weights = zip(*self.for_blocks(draw_from_block, calls), strict=True)
        xp = namespace(self.like)
        return Sample(xp.concat(rows), xp.concat(weights))

    def draw_distinct(self, size: int, rng: np.random.Generator) -> Array:
        return self.take(distinct_indexes(self.shape[0], self.weights, size, rng))

    def take(self, indexes: Array) -> Array:
        xp = namespace(self.like)
        order = np.argsort(indexes, kind="stable")
        parts = np.split(indexes[order], np.searchsorted(indexes[order], self.starts[1:-1]))
        calls = {
            block: (part - self.starts[block],) for block, part in enumerate(parts) if len(part)
        }
        rows = xp.concat(list(self.for_blocks(_take, calls)))
        return xp.take(rows, constant(np.argsort(order), rows), axis=0)

    def transformed(self, transform: Transform) -> Self:
        rows = copy.copy(self)
        rows.transforms = (*self.transforms, transform)
        rows.like = transform(self.like)
        return rows

    def with_labels(self, labels: Array) -> Self:
        rows = copy.copy(self)
        rows.labels = labels
        return rows

    def stop_checking_blocks(self) -> None:
        self.checks_blocks = False

    def _for_all(self, args: tuple[Any, ...]) -> Calls:
        return dict.fromkeys(range(len(self.starts) - 1), args)

    def _block_masses(self, importance: Importance | None, args: tuple[Any, ...]) -> Array:
        """Return each block's sum of weight times importance."""
        if importance:
            return np.array(list(self.for_blocks(_mass, self._for_all((importance, args)))))
        if self.weights is None:
            return np.diff(self.starts).astype(float)
        return np.add.reduceat(self.weights, self.starts[:-1])


def make_block(
    X: Array,
    weights: Array | None,
    labels: Array | None,
    transforms: tuple[Transform, ...],
    check: bool,
) -> Block:
    """Return the block of some rows on their device, given their host weights and labels."""
    if check:
        summarise(ResidentRows(X))
    for transform in transforms:
        X = transform(X)
    return Block(X, *(None if part is None else constant(part, X) for part in (weights, labels)))


def moved(value: Any, move: Callable[[Array], Array]) -> Any:
    """Return a nest of tuples, lists and dataclasses, with ``move`` applied to every array."""
    if compat.is_array_api_obj(value) and not isinstance(value, np.generic):
        return move(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return type(value)(*(moved(field, move) for field in vars(value).values()))
    if isinstance(value, tuple | list):
        rebuild = getattr(value, "_make", type(value))  # a named tuple has the first
        return rebuild(moved(item, move) for item in value)
    return value


def _take(block: Block, indexes: Array) -> Array:
    return namespace(block.X).take(block.X, constant(to_host(indexes), block.X), axis=0)


def _mass(block: Block, importance: Importance, args: tuple[Any, ...]) -> float:
    masses = block.weighted(importances(block, importance, args))
    return read_scalars(namespace(block.X).sum(masses))[0]
