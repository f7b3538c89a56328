"""The arguments of `neighbours`: which rows may be each other's neighbours, and at what cost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from gpuclust._backend import Array, constant
from gpuclust._kernels.metric import Accumulator, Metric

if TYPE_CHECKING:  # these import the compilers
    from gpuclust._kernels.cpu.search.tree import KDTree
    from gpuclust._kernels.gpu.neighbours import SearchArrays


@dataclass(frozen=True)
class PairCost(ABC):
    """A method's formula from the distance between two rows to their cost as neighbours.

    The fused kernels recognise `WardCost`. Any other cost runs as it is written.
    """

    @abstractmethod
    def __call__(self, distances: Array, queries: Array) -> Array:
        """Return the costs for (n_queries, n_samples) distances from the host rows ``queries``."""


@dataclass(frozen=True)
class WardCost(PairCost):
    """Ward's cost 2 n_i n_j / (n_i + n_j) |c_i - c_j|^2 of merging two clusters.

    That is twice the rise in the sum of squared errors, so both Ward's linkage and k-means use it.
    """

    sizes: Array  # (n_samples,), on the host: the n of the cluster that each row is the centre of

    def __call__(self, distances: Array, queries: Array) -> Array:
        n_i, n_j = self.sizes[queries, None], self.sizes
        return distances / (constant(0.5 / n_i, distances) + constant(0.5 / n_j, distances))


class Rules(NamedTuple):
    """How a search scores pairs of rows. The arrays are on the host, of shape (n_samples,)."""

    metric: Metric = Metric()  # one that finishes by scaling
    cost: PairCost | None = None  # None for the distance itself
    groups: Array | None = None  # int32; rows of one group are not neighbours
    limits: Array | None = None  # a row's neighbours that cost more than this may be left out

    @property
    def has_fused_form(self) -> bool:
        """Whether the kernels know the cost."""
        return self.cost is None or isinstance(self.cost, WardCost)

    @property
    def sizes(self) -> Array | None:
        """The sizes of a `WardCost`, and None for any other cost."""
        return self.cost.sizes if isinstance(self.cost, WardCost) else None


@dataclass
class NeighbourCache:
    """What searches of one table can reuse. Losing it costs time, and changes no result."""

    tree: "KDTree | None" = None
    gpu_arrays: "dict[Accumulator, SearchArrays]" = field(default_factory=dict)
