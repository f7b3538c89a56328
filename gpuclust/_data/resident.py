"""Rows that are all in the memory of one device, as a single block."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._backend import Array, constant, namespace, to_host
from gpuclust._data.block import Block, Sample, Statistics
from gpuclust._ops.quantiles import pick


class ResidentRows:
    def __init__(self, X: Array, weights: Array | None = None, labels: Array | None = None) -> None:
        self.block = Block(X, weights, labels)
        self.shape: tuple[int, int] = X.shape
        self.like, self.weights = X[:1, :], weights

    @property
    def worker_backends(self) -> set[str]:
        return set()

    def stop_checking_blocks(self) -> None:
        """Do nothing, as the one block is never checked when it is read."""

    def map_reduce(self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        return function(self.block, *args)

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        return function(self.block, *args)

    def transformed(self, change: Callable[[Array], Array]) -> "ResidentRows":
        X = change(self.block.X)
        return self if X is self.block.X else ResidentRows(X, self.weights, self.block.labels)

    def with_labels(self, labels: Array) -> "ResidentRows":
        return ResidentRows(self.block.X, self.weights, constant(labels, self.like))

    def take(self, indexes: Array) -> Array:
        return namespace(self.like).take(self.block.X, constant(indexes, self.like), axis=0)

    def draw(
        self, count: int, rng: np.random.Generator, importance: Any = None, *args: Any
    ) -> Sample:
        if self.shape[0] <= count:
            return Sample(self.block.X, self.block.weighted(chances(self.block, None, ())))
        return draw_from(self.block, even_shares(count, rng), None, importance, args)

    def draw_distinct(self, count: int, rng: np.random.Generator) -> Array:
        weights = None if self.weights is None else to_host(self.weights)
        return self.take(distinct_indexes(self.shape[0], weights, count, rng))


def even_shares(count: int, rng: np.random.Generator) -> Array:
    """One draw from each of ``count`` equal parts of (0, 1]: an even sample, in row order."""
    return (np.arange(1, count + 1) - rng.random(count)) / count


def chances(block: Block, importance: Any, args: tuple[Any, ...]) -> Array:
    """Before weights."""
    if importance:
        return importance(block, *args)
    return namespace(block.X).broadcast_to(constant(1.0, block.X), block.X.shape[:1])


def draw_from(
    block: Block, shares: Array, mass: float | None, importance: Any, args: tuple[Any, ...]
) -> Sample:
    """The rows at ``shares`` of the block's chance. Each stands for ``mass`` of all the chance."""
    xp, scores, shares = namespace(block.X), chances(block, importance, args), to_host(shares)
    if importance or block.weights is not None:
        weighted = block.weighted(scores)
        # Not the running sum's last entry, whose rounding on a GPU varies from run to run.
        chosen, total = pick(weighted, shares), xp.sum(weighted)
    else:
        total = block.X.shape[0]
        chosen = constant(np.ceil(shares * total).astype(np.int64) - 1, block.X)
    scores = xp.take(scores, chosen) if importance else xp.ones_like(chosen, dtype=xp.float64)
    mass = total / len(shares) if mass is None else float(mass)
    return Sample(xp.take(block.X, chosen, axis=0), mass / xp.where(scores > 0, scores, xp.inf))


def distinct_indexes(
    n_rows: int, weights: Array | None, count: int, rng: np.random.Generator
) -> Array:
    if weights is None or weights.min() == weights.max():
        return rng.choice(n_rows, count, replace=False)
    # The first arrivals in a race of exponential clocks.
    return np.argpartition(-weights / rng.standard_exponential(n_rows), count - 1)[:count]
