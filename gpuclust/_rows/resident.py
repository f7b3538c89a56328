"""Rows that are all in the memory of one device, as a single block."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._backend import Array, constant, namespace, to_host
from gpuclust._ops.quantiles import pick
from gpuclust._rows.block import Block, Sample, Statistics


class ResidentRows:
    def __init__(self, X: Array, weights: Array | None = None) -> None:
        self._block = Block(X, weights)
        self.shape: tuple[int, int] = X.shape
        self.first = X[:1, :]

    def fold(self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        return function(self._block, *args)

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        return function(self._block, *args)

    def draw(
        self,
        count: int,
        rng: np.random.Generator,
        importance: Callable[..., Array] | None = None,
        *args: Any,
    ) -> Sample:
        block, xp = self._block, namespace(self.first)
        ones = xp.broadcast_to(constant(1.0, block.X), self.shape[:1])
        if self.shape[0] <= count:
            return Sample(block.X, block.weighted(ones))
        scores = importance(block, *args) if importance else ones
        # One draw from each of `count` equal shares: an even sample, read in row order.
        shares = (np.arange(1, count + 1) - rng.random(count)) / count
        chosen, total = pick(block.weighted(scores), shares)
        scores = xp.take(scores, chosen) if importance else ones[:count]
        weights = total / count / xp.where(scores > 0, scores, xp.inf)
        return Sample(xp.take(block.X, chosen, axis=0), weights)

    def draw_distinct(self, count: int, rng: np.random.Generator) -> Array:
        X, weights = self._block.X, self._block.weights
        if weights is None:
            chosen = rng.choice(X.shape[0], count, replace=False)
        else:  # the first arrivals in a race of exponential clocks
            speeds = to_host(weights) / rng.standard_exponential(X.shape[0])
            chosen = np.argpartition(-speeds, count - 1)[:count]
        return namespace(X).take(X, constant(chosen, X), axis=0)
