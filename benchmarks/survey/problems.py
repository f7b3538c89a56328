"""How the survey sets a call's problem: on any table, and at a size that is quick to time."""

import bisect
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.metrics import euclidean_distances

from benchmarks.calls import CALLS
from benchmarks.calls.base import Problem
from gpuclust import KMeans
from gpuclust._backend import Array

MIN_ROWS_PER_CLUSTER = 4
# The calls of the survey, with their costs.
COSTS = {name: call.cost for name, call in CALLS.items() if call.cost}


@dataclass
class SurveyProblem(Problem):
    """A problem with few iterations, whose settings suit columns of any scale."""

    n_lloyd_iter: int = 5
    n_iter: int = 3
    reg_covar: float = 1e-2

    @cached_property
    def initial_variances(self) -> Array:
        return self.rows[:1000].var(axis=0, dtype=float) + 1e-6

    @cached_property
    def gamma(self) -> float:
        return float(1 / np.median(euclidean_distances(self.rows[:500], squared=True) + 1e-9))

    @cached_property
    def labels(self) -> Array:
        model = KMeans(self.n_clusters, init=self.initial_centres, max_iter=2)
        return model.fit_predict(self.rows)

    @cached_property
    def other_labels(self) -> Array:
        return np.sort(self.labels)


def affordable_rows(
    call: str, seconds: float, max_samples: int, n_features: int, n_clusters: int
) -> int:
    """Return about as many rows as the slowest contender of a call can do in ``seconds``."""

    def nanoseconds(n_samples: int) -> float:
        possible_clusters = min(n_clusters, n_samples // MIN_ROWS_PER_CLUSTER)
        return COSTS[call](n_samples, n_features, possible_clusters)

    return bisect.bisect(range(max_samples), 1e9 * seconds, key=nanoseconds)
