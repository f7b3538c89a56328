"""Fuzzy c-means (Bezdek, 1981), which minimises the sum of u_ij^m |x_i - c_j|^2 by turns:

u_ij  is in proportion to  (1 / |x_i - c_j|^2) ^ (1 / (m - 1))
c_j   =  sum_i u_ij^m x_i  /  sum_i u_ij^m
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from sklearn.base import ClusterMixin

from gpuclust._backend import (
    Array,
    Workload,
    as_float64,
    chunks,
    dots,
    namespace,
    read_scalars,
    squared_norms,
    to_device_of,
    to_host,
)
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator, warn_unconverged
from gpuclust._core.iteration import Progress, progress_bar
from gpuclust._core.validation import Seed, as_generator, check_integer, check_real
from gpuclust._data import Block, Rows, assignment
from gpuclust._data import soft_assignment as soft
from gpuclust._ops.soft_sums import Components, FuzzyRule, SecondMoments, SoftAssignment, soft_rows
from gpuclust.cluster.kmeans.starts import starting_centres

# Weights can all be as small as k ** -m, whose logarithm must stay above minus these.
_FLOAT32_RANGE, _FLOAT64_RANGE = 40, 600
_USUAL_PASSES = 50
_SCORED_ROWS = 8192


@dataclass(frozen=True)
class Memberships(FuzzyRule):
    def __call__(self, squared_distances: Array) -> SoftAssignment:
        xp, m = namespace(squared_distances), self.m
        nearest = xp.min(squared_distances, axis=0)
        ratios = xp.where(squared_distances == nearest, 1.0, nearest / squared_distances)
        closeness = ratios ** (1 / (m - 1))
        total = xp.sum(closeness, axis=0)
        u = closeness / total
        return SoftAssignment(u, u * ratios * total ** (1 - m), nearest * total ** (1 - m))


class FuzzyClustering(NamedTuple):
    centres: Array
    n_iter: int
    converged: bool


def fuzzy_c_means(
    rows: Rows, centres: Array, m: float, max_iter: int, tol: float, progress: Progress
) -> FuzzyClustering:
    xp = namespace(centres)
    for n_iter in range(1, max_iter + 1):
        sums = rows.map_reduce(
            soft.component_sums, memberships(centres, m), centres, SecondMoments.NONE
        )
        means = xp.astype(centres + sums.mean_offsets(), centres.dtype)
        steps, centres = as_float64(means - centres), means
        objective, gain = read_scalars(sums.objective, dots(sums.weights, squared_norms(steps)))
        progress(objective)
        if gain <= tol * objective:
            return FuzzyClustering(centres, n_iter, converged=True)
    return FuzzyClustering(centres, max_iter, converged=False)


def memberships(centres: Array, m: float) -> Components:
    """The rule for u_ij. A row that lies on a centre belongs to it alone."""
    xp = namespace(centres)
    return Components(centres, xp.ones_like(centres), xp.zeros_like(centres[:, 0]), Memberships(m))


class FuzzyCMeans(ClusterMixin, Estimator):
    """Give each row a degree of membership in every cluster.

    Parameters
    ----------
    n_clusters : int, default=8
    m : float, default=2.0
        The fuzzifier, above 1. Near 1 the result is that of k-means. With many columns and weak
        clusters, a large m draws all centres to the grand mean: try 1.1 to 1.5 there.
    init : {"k-means", "k-means++", "random"} or array of shape (n_clusters, n_features)
        "k-means" starts from a quick k-means with relocation, on a sample of a large table.
    max_iter : int, default=300
    tol : float, default=1e-8
        Stop when moving the centres lowers the objective by no more than this share of it.
    verbose : bool, default=False
    random_state : int, Generator, RandomState or None
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
        The cluster of largest membership.
    objective_ : float
        The weighted sum of ``u ** m`` times the squared distance, for ``cluster_centers_``.
    partition_coefficient_ : float
        The weighted mean of a row's squared memberships: 1 if crisp, 1 / n_clusters if even.
    n_iter_ : int
    backend_, kernels_ : str
    """

    def __init__(
        self,
        n_clusters: int = 8,
        m: float = 2.0,
        *,
        init: str | Array = "k-means",
        max_iter: int = 300,
        tol: float = 1e-8,
        verbose: bool | int = False,
        random_state: Seed = None,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. A weight of 2 counts a row twice."""
        n_clusters, m = check_integer("n_clusters", self.n_clusters), self._fuzzifier()
        max_iter, tol = check_integer("max_iter", self.max_iter), check_real("tol", self.tol)
        work = Workload("diagonal", n_clusters, min(max_iter, _USUAL_PASSES))
        with (
            self._fitting(X, sample_weight, work, in_blocks=True) as context,
            progress_bar(self.verbose, "fuzzy c-means", "objective") as progress,
        ):
            context.require_rows("n_clusters", n_clusters)
            vanishing = m * math.log(n_clusters) > _FLOAT32_RANGE
            if vanishing or not context.suits_float32():
                context = context.in_float64()
            start = starting_centres(
                context, self.init, n_clusters, as_generator(self.random_state)
            )
            result = fuzzy_c_means(context.rows, start, m, max_iter, tol, progress)
            objective, crispness = to_host(
                context.rows.map_reduce(_scores, result.centres, m)
            ).tolist()
            self.cluster_centers_ = context.to_output(result.centres)
            self.labels_ = context.to_output(context.rows.map(assignment.labels, result.centres))
            self.objective_, self.partition_coefficient_ = (
                objective,
                crispness / context.validate().weight,
            )
            self.n_iter_ = result.n_iter
        if not result.converged:
            warn_unconverged("Fuzzy c-means", max_iter)
        return self

    def predict(self, X: Any) -> Array:
        """The cluster of largest membership, which is that of the nearest centre."""
        with self._predict_context(X, "cluster_centers_") as context:
            return context.to_output(
                context.rows.map(assignment.labels, context.to_device(self.cluster_centers_))
            )

    def predict_proba(self, X: Any) -> Array:
        """The (n_samples, n_clusters) memberships. Each row's add up to 1."""
        with self._predict_context(X, "cluster_centers_") as context:
            return context.to_output(context.rows.map(soft.shares, self._memberships(context)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the objective of X about the fitted centres, so that higher is better."""
        with self._predict_context(X, "cluster_centers_", sample_weight) as context:
            return -read_scalars(
                context.rows.map_reduce(soft.total_objective, self._memberships(context))[0]
            )[0]

    def _memberships(self, context: Context) -> Components:
        return memberships(context.to_device(self.cluster_centers_), self._fuzzifier())

    def _fuzzifier(self) -> float:
        m = check_real("m", self.m, least=1)
        most = _FLOAT64_RANGE / math.log(max(self.n_clusters, 2))
        if not 1 < m < most:
            raise ValueError(
                f"m must be above 1, and below {most:.0f} so that u ** m does not underflow, "
                f"not {self.m!r}. For m=1, use KMeans."
            )
        return m


def _scores(block: Block, centres: Array, m: float) -> Array:
    """The weighted sums of the rows' objectives and of their squared memberships."""
    block = soft.counted_rows(block, centres)
    xp, centres = namespace(block.X), to_device_of(centres, block.X)
    totals = xp.zeros(2, dtype=xp.float64, device=centres.device)
    for part in chunks(block.X.shape[0], centres.shape[0], block.X, least=_SCORED_ROWS):
        _, objectives, shares = soft_rows(block.X[part, :], memberships(centres, m), True)
        scores = as_float64(xp.stack([objectives, squared_norms(shares)]))
        totals += xp.sum(scores if block.weights is None else scores * block.weights[part], axis=1)
    return totals
