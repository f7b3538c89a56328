"""The two ways to know the distances between clusters: from their centres, or from a table."""

from dataclasses import dataclass

import numpy as np

from gpuclust._backend import Array, constant, namespace
from gpuclust._ops.linkage_table import Pairing, Triangle, merge_in_table
from gpuclust._ops.neighbours import Rules, neighbours
from gpuclust.cluster.hierarchy.rules import Linkage


@dataclass
class Centres:
    """Costs are squared heights."""

    linkage: Linkage
    points: Array  # float64

    def least_pairs(self, count: int) -> int:
        """That a round among this many clusters must merge, to beat merging one by one."""
        return 16

    @property
    def merges_in_rounds(self) -> bool:
        return self.linkage.reducible

    def advance(self, pairing: Pairing, sizes: Array) -> tuple[Array, Array]:
        """Merge to these new ``sizes``; then give the asking clusters' nearest, and its cost."""
        xp, count = namespace(self.points), self.points.shape[0]
        pairs = (pairing.firsts, pairing.seconds)
        first, second = (xp.take(self.points, constant(i, self.points), axis=0) for i in pairs)
        blends = first + constant(pairing.shares[:, None], first) * (second - first)
        sources = np.arange(count)
        sources[pairing.firsts] = count + np.arange(len(pairing.firsts))
        sources = constant(sources[pairing.kept], first)
        self.points = xp.take(xp.concat([self.points, blends]), sources, axis=0)
        rules = Rules(sizes=sizes if self.linkage.reducible else None)
        partners, costs = neighbours(self.points, pairing.asking, 1, rules)
        return partners[:, 0], costs[:, 0]


@dataclass
class Table:
    """Costs are heights, or their squares in a linkage of centres. The table is overwritten."""

    linkage: Linkage
    triangle: Triangle

    def least_pairs(self, count: int) -> int:
        return count // 128  # every round reads the whole table

    @property
    def merges_in_rounds(self) -> bool:
        return not self.linkage.of_centres  # `merge_in_table` lacks their formulas

    def advance(self, pairing: Pairing, sizes: Array) -> tuple[Array, Array]:
        self.triangle, partners, costs = merge_in_table(
            *self.triangle, pairing, self.linkage.combine
        )
        return partners[pairing.asking], costs[pairing.asking]
