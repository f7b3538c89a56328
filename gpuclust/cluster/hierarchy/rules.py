"""The seven linkages."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._ops.linkage_table import BLEND, GREATEST, LEAST


class Linkage(NamedTuple):
    """How two clusters become one."""

    of_centres: bool  # it blends their centres; otherwise it combines their distances to others
    combine: int = BLEND
    by_size: bool = True  # a blend weighs them by size; otherwise equally
    # No merge brings a cluster nearer to others than its parts were. Any two clusters that are
    # each other's nearest can then be merged at once, and heights never fall.
    reducible: bool = True

    def second_shares(self, first_sizes: Array, second_sizes: Array) -> Array:
        return (
            second_sizes / (first_sizes + second_sizes) if self.by_size else 0 * first_sizes + 0.5
        )


LINKAGES = {
    "single": Linkage(of_centres=False, combine=LEAST),
    "complete": Linkage(of_centres=False, combine=GREATEST),
    "average": Linkage(of_centres=False),
    "weighted": Linkage(of_centres=False, by_size=False),
    "ward": Linkage(of_centres=True),
    "centroid": Linkage(of_centres=True, reducible=False),
    "median": Linkage(of_centres=True, by_size=False, reducible=False),
}


class Merges(NamedTuple):
    """On the host. Each merge names one row of each of its two clusters."""

    firsts: Array
    seconds: Array
    costs: Array


def joined(parts: list[Merges]) -> Merges:
    nothing = Merges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    return Merges(*map(np.concatenate, zip(nothing, *parts, strict=True)))
