"""The arguments of the searches: which rows may be each other's neighbours, and at what cost."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from gpuclust._backend import Array, constant, namespace
from gpuclust._kernels.metric import Accumulator, Metric

if TYPE_CHECKING:  # these import the compilers
    from gpuclust._kernels.cpu.search.scanners import Int16Scanner
    from gpuclust._kernels.cpu.search.tree import KDTree
    from gpuclust._kernels.gpu.neighbours import SearchArrays


@dataclass(frozen=True)
class PairCost(ABC):
    """A method's formula from the distance between two rows to their cost as neighbours.

    The fused kernels recognise `WardCost` and `MutualReachability`. Any other cost runs as it is
    written.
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


@dataclass(frozen=True)
class MutualReachability(PairCost):
    """The cost max(d_ij, core_i, core_j), under which a row in a sparse region is far from all.

    Both HDBSCAN and the DBCV index use it.
    """

    cores: Array  # (n_samples,), on the host: each row's core distance, in the units of d

    def __call__(self, distances: Array, queries: Array) -> Array:
        xp = namespace(distances)
        core_i, core_j = self.cores[queries, None], self.cores
        return xp.maximum(
            xp.maximum(distances, constant(core_i, distances)), constant(core_j, distances)
        )


class Rules(NamedTuple):
    """How a search scores pairs of rows. The arrays are on the host, of shape (n_samples,)."""

    metric: Metric = Metric()  # one that finishes by scaling
    cost: PairCost | None = None  # None for the distance itself
    groups: Array | None = None  # int32; rows of one group are not neighbours
    limits: Array | None = None  # a row's neighbours that cost more than this may be left out

    @property
    def has_fused_form(self) -> bool:
        """Whether the kernels know the cost."""
        return self.cost is None or isinstance(self.cost, WardCost | MutualReachability)

    @property
    def sizes(self) -> Array | None:
        """The sizes of a `WardCost`, and None for any other cost."""
        return self.cost.sizes if isinstance(self.cost, WardCost) else None

    @property
    def cores(self) -> Array | None:
        """The core distances of `MutualReachability`, and None for any other cost."""
        return self.cost.cores if isinstance(self.cost, MutualReachability) else None


class Ball(NamedTuple):
    """Which rows count as being near a query. The arrays are on the host, of shape (n_samples,)."""

    radius: float  # rows at exactly this distance are inside
    weights: Array  # float64; a row of weight 0 does not count
    metric: Metric = Metric()  # one that finishes by scaling
    groups: Array | None = None  # int32; rows of the query's own group do not count
    # If true, a row may be left out of a query's ball as long as the query is in that row's.
    # Which of the two sees the pair is the same in all searches that share a cache.
    one_sided: bool = False


@dataclass
class NeighbourCache:
    """What searches of one table can reuse. Losing it costs time, and changes no result."""

    tree: "KDTree | None" = None
    int16_scanner: "Int16Scanner | None" = None
    has_tried_int16: bool = False
    gpu_arrays: "dict[Accumulator, SearchArrays]" = field(default_factory=dict)
