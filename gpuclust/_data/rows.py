"""What every source of rows offers, and the simplest source: one block in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuclust._backend import Array, constant, namespace, to_host
from gpuclust._ops.partition import Partition
from gpuclust._ops.quantiles import pick

Transform = Callable[[Array], Array]
Importance = Callable[..., Array]


@dataclass
class Block:
    """Consecutive rows on one device."""

    X: Array
    weights: Array | None = None  # float64; None stands for all ones
    labels: Array | None = None  # int32

    @cached_property
    def partition(self) -> Partition:
        """Labels and bounds from earlier passes. Only a cache: a source may drop it any time."""
        return Partition(self.X, self.weights)

    def weighted(self, values: Array) -> Array:
        """Return one value for each row, times that row's weight."""
        return values if self.weights is None else values * self.weights

    def without_zero_weights(self) -> "Block":
        """Return the rows that have weight, as the others' costs might overflow and spoil a sum."""
        return self._copy_with_weight or self

    @cached_property
    def _copy_with_weight(self) -> "Block | None":
        """None if all rows have weight. A block that held itself would be freed late."""
        if self.weights is None:
            return None
        xp = namespace(self.X)
        kept = xp.nonzero(self.weights)[0]
        if kept.shape[0] == self.X.shape[0]:
            return None
        return Block(xp.take(self.X, kept, axis=0), xp.take(self.weights, kept))


class Sample(NamedTuple):
    """Rows drawn with replacement, and weights under which their sums estimate those of all."""

    X: Array
    weights: Array


class Rows(Protocol):
    """A table of finite float32 or float64 values, and the weight of each row."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and of features."""

    @property
    def like(self) -> Array:
        """A (1, n_features) array with the dtype and device of what `take` and `draw` return."""

    @property
    def weights(self) -> Array | None:
        """The sample weights, or None if they are all 1."""

    @property
    def worker_backends(self) -> set[str]:
        """The backends that Dask's workers have chosen so far; empty for other sources."""

    def map_reduce[Statistics](self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        """Return the sum of ``function(block, *args)`` over all blocks, in row order.

        Parameters among the ``args`` may be on the host, and their statistics then come back there.
        """

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        """Return ``function(block, *args)``, which has an entry for each row, for all the rows."""

    def draw(
        self, size: int, rng: np.random.Generator, importance: Importance | None = None, *args: Any
    ) -> Sample:
        """Return ``size`` rows, drawn in proportion to weight times ``importance(block, *args)``.

        If there are no more rows than that, it is all of them. Rows of no importance may get
        weight 0.
        """

    def draw_distinct(self, size: int, rng: np.random.Generator) -> Array:
        """Return ``size`` rows, drawn without replacement and in proportion to weight."""

    def take(self, indexes: Array) -> Array:
        """Return the rows at host ``indexes``."""

    def transformed(self, transform: Transform) -> "Rows":
        """Return the rows of ``transform(X)``, which treats each row by itself."""

    def with_labels(self, labels: Array) -> "Rows":
        """Return the same rows, with blocks that carry these host labels."""

    def stop_checking_blocks(self) -> None:
        """Trust each block from now on, since one pass is about to check them all."""


class ResidentRows:
    """`Rows` that are all in the memory of one device, as a single block."""

    def __init__(self, X: Array, weights: Array | None = None, labels: Array | None = None) -> None:
        self.block = Block(X, weights, labels)
        self.shape: tuple[int, int] = X.shape
        self.like = X[:1, :]
        self.weights = weights

    @property
    def worker_backends(self) -> set[str]:
        return set()

    def map_reduce[Statistics](self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        return function(self.block, *args)

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        return function(self.block, *args)

    def draw(
        self, size: int, rng: np.random.Generator, importance: Importance | None = None, *args: Any
    ) -> Sample:
        if self.shape[0] <= size:
            return Sample(self.block.X, self.block.weighted(importances(self.block, None, ())))
        return draw_from_block(self.block, stratified_quantiles(size, rng), None, importance, args)

    def draw_distinct(self, size: int, rng: np.random.Generator) -> Array:
        weights = None if self.weights is None else to_host(self.weights)
        return self.take(distinct_indexes(self.shape[0], weights, size, rng))

    def take(self, indexes: Array) -> Array:
        return namespace(self.like).take(self.block.X, constant(indexes, self.like), axis=0)

    def transformed(self, transform: Transform) -> "ResidentRows":
        X = transform(self.block.X)
        return self if X is self.block.X else ResidentRows(X, self.weights, self.block.labels)

    def with_labels(self, labels: Array) -> "ResidentRows":
        return ResidentRows(self.block.X, self.weights, constant(labels, self.like))

    def stop_checking_blocks(self) -> None:
        """Do nothing, as the one block is never checked when it is read."""


def stratified_quantiles(size: int, rng: np.random.Generator) -> Array:
    """Return one draw from each of ``size`` equal parts of (0, 1], in order."""
    return (np.arange(1, size + 1) - rng.random(size)) / size


def importances(block: Block, importance: Importance | None, args: tuple[Any, ...]) -> Array:
    """Return the importance of each row without its weight; all ones if there is no function."""
    if importance:
        return importance(block, *args)
    return namespace(block.X).broadcast_to(constant(1.0, block.X), block.X.shape[:1])


def draw_from_block(
    block: Block,
    quantiles: Array,
    mass_per_draw: float | None,
    importance: Importance | None,
    args: tuple[Any, ...],
) -> Sample:
    """Return the rows at these quantiles of the block's weighted importance.

    Each stands for ``mass_per_draw`` of it; by default, for an equal part of the block's.
    """
    xp, quantiles = namespace(block.X), to_host(quantiles)
    scores = importances(block, importance, args)
    if importance or block.weights is not None:
        masses = block.weighted(scores)
        chosen = pick(masses, quantiles)
        # Not the running sum's last entry, whose rounding on a GPU varies from run to run.
        total_mass = xp.sum(masses)
    else:
        total_mass = block.X.shape[0]
        chosen = constant(np.ceil(quantiles * total_mass).astype(np.int64) - 1, block.X)
    scores = xp.take(scores, chosen) if importance else xp.ones_like(chosen, dtype=xp.float64)
    mass = total_mass / len(quantiles) if mass_per_draw is None else float(mass_per_draw)
    return Sample(xp.take(block.X, chosen, axis=0), mass / xp.where(scores > 0, scores, xp.inf))


def distinct_indexes(
    n_samples: int, weights: Array | None, size: int, rng: np.random.Generator
) -> Array:
    """Return ``size`` distinct indexes, drawn in proportion to host weights."""
    if weights is None or weights.min() == weights.max():
        return rng.choice(n_samples, size, replace=False)
    # The least of exponential variates with these rates (Efraimidis and Spirakis, 2006).
    return np.argpartition(-weights / rng.standard_exponential(n_samples), size - 1)[:size]
