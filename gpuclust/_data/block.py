"""What every source of rows offers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gpuclust._backend import Array, namespace
from gpuclust._ops.partition import Partition

Statistics = TypeVar("Statistics")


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

    @cached_property
    def without_zero_weights(self) -> "Block":
        """Without the rows of weight 0, whose costs might overflow and spoil a weighted sum."""
        if self.weights is None:
            return self
        xp = namespace(self.X)
        kept = xp.nonzero(self.weights)[0]
        if kept.shape[0] == self.X.shape[0]:
            return self
        return Block(xp.take(self.X, kept, axis=0), xp.take(self.weights, kept))

    def weighted(self, values: Array) -> Array:
        """One value for each row, times that row's weight."""
        return values if self.weights is None else values * self.weights


class Sample(NamedTuple):
    """Rows drawn with replacement, and weights under which their sums estimate those of all."""

    X: Array
    weights: Array


class Rows(Protocol):
    """A table of finite float32 or float64 values, and the weight of each row."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def like(self) -> Array:
        """A (1, d) array with the dtype and device of the rows that `take` and `draw` give."""

    @property
    def weights(self) -> Array | None: ...

    @property
    def worker_backends(self) -> set[str]:
        """The backends that Dask's workers have chosen so far; empty for other sources."""

    def stop_checking_blocks(self) -> None:
        """Trust each block from now on, since one pass is about to check them all."""

    def transformed(self, change: Callable[[Array], Array]) -> "Rows":
        """``change(X)``, which treats each row by itself."""

    def with_labels(self, labels: Array) -> "Rows":
        """The same rows, whose blocks carry these host labels."""

    def take(self, indexes: Array) -> Array:
        """The rows at host ``indexes``."""

    def map_reduce(self, function: Callable[..., Statistics], *args: Any) -> Statistics:
        """``function(block, *args)`` for every block, added up in row order.

        Parameters among the ``args`` may be on the host, and their statistics then come back there.
        """

    def map(self, function: Callable[..., Array], *args: Any) -> Array:
        """``function(block, *args)``, which has an entry for each row, for all the rows."""

    def draw(
        self,
        count: int,
        rng: np.random.Generator,
        importance: Callable[..., Array] | None = None,
        *args: Any,
    ) -> Sample:
        """``count`` rows, with chances in proportion to weight times ``importance(block, *args)``.

        If there are no more rows than that, all of them. Rows of no importance may get weight 0.
        """

    def draw_distinct(self, count: int, rng: np.random.Generator) -> Array:
        """``count`` rows without replacement, with chances in proportion to weight."""
