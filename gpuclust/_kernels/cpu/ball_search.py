"""The ball search on the CPU: a traversal of the k-d tree that stops at the needed weight."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import frozen
from gpuclust._kernels.cpu.search.traversal import Traversal
from gpuclust._kernels.neighbour_rules import Ball, MutualReachability, NeighbourCache, Rules

# These change only speed.
# A panel goes on until its last query is done. So where the tree rules out little, a first try on
# a fraction of the rows leaves only the hard queries to fill the panels of the second.
_MIN_FEATURES_TO_TRY_NEARBY = 12
_NEARBY_FRACTION = 1 / 12


def ball_search(
    X: Array, queries: Array, needed: Array, ball: Ball, cache: NeighbourCache | None = None
) -> tuple[Array, Array]:
    """Return whether each query's ball holds the ``needed`` weight, and a row in it or -1."""
    cost = None
    if not ball.weights.all() and ball.weights[queries].all():
        # An infinite core distance takes a row, and any node of such rows, out of the search.
        cost = MutualReachability(np.where(ball.weights, 0, np.inf))
    rules = Rules(ball.metric, cost, ball.groups)
    radius = ball.radius / ball.metric.scale
    traversal = Traversal.of(X, rules, len(queries), cache or NeighbourCache(), radius)

    def search(slots: Array | slice, max_scanned: int) -> tuple[Array, Array]:
        lacking = np.array(needed[slots], float)
        partners = np.full(len(lacking), -1, np.int32)
        goal = _Weighing(lacking, partners, frozen(ball.weights), radius)
        traversal.run(goal, queries[slots], ball.one_sided, max_scanned)
        return lacking <= 0, partners

    n_samples, n_features = X.shape
    if n_features < _MIN_FEATURES_TO_TRY_NEARBY:
        return search(slice(None), n_samples)
    is_enough, partners = search(slice(None), int(_NEARBY_FRACTION * n_samples))
    unsettled = np.flatnonzero(~is_enough)
    is_enough[unsettled], partners[unsettled] = search(unsettled, n_samples)
    return is_enough, partners


class _Weighing(NamedTuple):
    """The goal of the traversal: rows within the radius, until their weight is enough."""

    lacking: Array  # (n_queries,): the weight that is still needed
    partners: Array  # (n_queries,): the first row that was found
    weights: Array
    radius: float

    def max_cost(self, slot: int) -> Any:
        return self.radius

    def offer(self, slot: int, index: int, cost: float) -> Any:
        """Count the row if it is inside. Once enough are, no cost is low enough."""
        if cost <= self.radius and self.weights[index]:
            self.lacking[slot] -= self.weights[index]
            if self.partners[slot] < 0:
                self.partners[slot] = index
        return self.radius if self.lacking[slot] > 0 else -np.inf
