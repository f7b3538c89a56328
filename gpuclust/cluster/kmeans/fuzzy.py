"""Fuzzy c-means (Bezdek, 1981), which lowers the sum of u_ij^m |x_i - c_j|^2 by turns:

u_ij = (1 / |x_i - c_j|^2)^(1 / (m - 1)), scaled to add up to 1 over j     (`Memberships`)
c_j  = sum_i u_ij^m x_i / sum_i u_ij^m                                     (`FuzzyUpdates.step`)
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

from sklearn.base import ClusterMixin

from gpuclust._backend import (
    Array,
    Workload,
    as_float64,
    dots,
    namespace,
    read_scalars,
    squared_norms,
    to_host,
)
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator
from gpuclust._core.iteration import Loop, iterate
from gpuclust._core.validation import Seed, as_generator, check_integer, check_real
from gpuclust._data import Rows, assignment, soft_assignment
from gpuclust._data.soft_assignment import squared_distances_to, weighted_means, weighted_sums
from gpuclust._ops.soft_sums import Components, FuzzyRule, SoftAssignment
from gpuclust.cluster.kmeans.starts import initial_centres

# All of a row's u^m can be as small as n_clusters^-m. Each dtype holds numbers down to exp(-these),
# with room left for the squared distances that they multiply.
_FLOAT32_LOG_RANGE, _FLOAT64_LOG_RANGE = 40, 600
_USUAL_PASSES = 50  # for the choice of backend


@dataclass(frozen=True)
class Memberships(FuzzyRule):
    """The update of the memberships u, from the (n_clusters, n_samples) squared distances."""

    def __call__(self, squared_distances: Array) -> SoftAssignment:
        xp, m = namespace(squared_distances), self.m
        # Inverse distances are taken relative to the nearest, which keeps them from 0 to 1, and
        # gives a row that lies on a centre to that centre alone.
        nearest = xp.min(squared_distances, axis=0)
        inverse = xp.where(squared_distances == nearest, 1.0, nearest / squared_distances)
        closeness = inverse ** (1 / (m - 1))
        total = xp.sum(closeness, axis=0)
        u = closeness / total

        # Since u^(m - 1) = inverse * total^(1 - m), neither of these needs another table of powers.
        u_to_the_m = u * inverse * total ** (1 - m)
        objectives = nearest * total ** (1 - m)  # sum_j u^m |x - c_j|^2
        return SoftAssignment(u, u_to_the_m, objectives)


class FuzzyState(NamedTuple):
    centres: Array
    objective: float = math.inf  # at the previous centres
    gain: float = math.inf  # by how much the move from those lowered it, at the same memberships


@dataclass(frozen=True)
class FuzzyUpdates:
    """Fuzzy c-means on some rows, as a `Method`."""

    rows: Rows
    m: float
    tol: float

    def step(self, state: FuzzyState) -> FuzzyState:
        """Update the memberships, and then move each centre to the mean of the rows by u^m."""
        centres = state.centres
        components = squared_distances_to(centres, Memberships(self.m))
        sums = self.rows.map_reduce(weighted_sums, components, centres)  # weighted by u^m
        new_centres = weighted_means(sums, centres)

        squared_moves = squared_norms(as_float64(new_centres - centres))
        objective, gain = read_scalars(sums.objective, dots(sums.weights, squared_moves))
        return FuzzyState(new_centres, objective, gain)

    def has_converged(self, previous: FuzzyState, state: FuzzyState) -> bool:
        return state.gain <= self.tol * state.objective

    def objective(self, state: FuzzyState) -> float:
        return state.objective


class FuzzyCMeans(ClusterMixin, Estimator):
    """Give each row a degree of membership in every cluster.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    m : float, default=2.0
        The fuzzifier, above 1. Near 1 the result is that of k-means. With many columns and weak
        clusters, a large m draws all centres to the grand mean: try 1.1 to 1.5 there.
    init : {"k-means", "k-means++", "random"} or array of shape (n_clusters, n_features)
        "k-means" starts from a quick k-means with relocation, on a sample of a large table.
    max_iter : int, default=300
        The most iterations. Reaching it warns.
    tol : float, default=1e-8
        Stop when moving the centres lowers the objective by no more than this fraction of it.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator, RandomState or None
        Seeds the start.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centres.
    labels_ : array of shape (n_samples,)
        The cluster of largest membership.
    objective_ : float
        The weighted sum of ``u ** m`` times the squared distance, for ``cluster_centers_``.
    partition_coefficient_ : float
        The weighted mean of a row's squared memberships: 1 if crisp, 1 / n_clusters if even.
    n_iter_ : int
        The iterations made.
    backend_, kernels_ : str
        As in `KMeans`.

    References
    ----------
    Bezdek, "Pattern Recognition with Fuzzy Objective Function Algorithms", Plenum, 1981.

    Examples
    --------
    >>> from gpuclust import FuzzyCMeans
    >>> model = FuzzyCMeans(2, random_state=0).fit([[0], [1], [9], [10]])
    >>> round(model.partition_coefficient_, 2)
    0.99
    """

    cluster_centers_: Annotated[Array, "n_clusters, n_features"]
    labels_: Annotated[Array, "n_samples"]
    objective_: float
    partition_coefficient_: float
    n_iter_: int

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
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in memory, in a ``.npy`` file or in a Dask array.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import FuzzyCMeans
        >>> FuzzyCMeans(2, init=[[0], [9]]).fit([[0], [1], [9], [10]]).labels_.tolist()
        [0, 0, 1, 1]
        """
        n_clusters = check_integer("n_clusters", self.n_clusters)
        m = self._checked_fuzzifier()
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol)

        loop = Loop("Fuzzy c-means", "objective", self.verbose, max_iter)
        work = Workload("diagonal", n_clusters, min(max_iter, _USUAL_PASSES))
        with self._fit_context(X, sample_weight, work, in_blocks=True) as context:
            context.require_rows("n_clusters", n_clusters)
            may_underflow = m * math.log(n_clusters) > _FLOAT32_LOG_RANGE
            context = context.in_float64() if may_underflow else context.in_safe_dtype()

            rng = as_generator(self.random_state)
            start = FuzzyState(initial_centres(context, self.init, n_clusters, rng))
            updates = FuzzyUpdates(context.rows, m, tol)
            result = loop.best_run(lambda progress: iterate(updates, start, max_iter, progress))

            centres = result.state.centres
            totals = context.rows.map_reduce(
                soft_assignment.objective_and_squared_memberships,
                squared_distances_to(centres, Memberships(m)),
            )
            objective, squared_memberships = to_host(totals).tolist()
            self._set_fitted(
                context,
                cluster_centers_=centres,
                labels_=context.rows.map(assignment.labels, centres),
                objective_=objective,
                partition_coefficient_=squared_memberships / context.validate().weight,
                n_iter_=result.n_iter,
            )
        return self

    def predict(self, X: Any) -> Array:
        """Give each row to its cluster of largest membership, which is that of the nearest centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to label.

        Returns
        -------
        array of shape (n_samples,)
            The index of each row's cluster.

        Examples
        --------
        >>> from gpuclust import FuzzyCMeans
        >>> FuzzyCMeans(2, init=[[0], [4]]).fit([[0], [4]]).predict([[3]]).tolist()
        [1]
        """
        with self._predict_context(X, "cluster_centers_") as context:
            centres = context.to_device(self.cluster_centers_)
            return context.to_output(context.rows.map(assignment.labels, centres))

    def predict_proba(self, X: Any) -> Array:
        """Compute each row's membership in each cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to divide among the clusters.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The memberships. Those of a row add up to 1.

        Examples
        --------
        >>> from gpuclust import FuzzyCMeans
        >>> FuzzyCMeans(2, init=[[0], [4]]).fit([[0], [4]]).predict_proba([[1]])
        array([[0.9, 0.1]])
        """
        with self._predict_context(X, "cluster_centers_") as context:
            table = context.rows.map(soft_assignment.memberships, self._components(context))
            return context.to_output(table)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute minus the objective of X about the fitted centres, so that higher is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to score.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        float
            Minus the weighted sum of ``u ** m`` times the squared distance.

        Examples
        --------
        >>> from gpuclust import FuzzyCMeans
        >>> FuzzyCMeans(2, init=[[0], [4]]).fit([[0], [4]]).score([[2]])
        -2.0
        """
        with self._predict_context(X, "cluster_centers_", sample_weight) as context:
            components = self._components(context)
            totals = context.rows.map_reduce(soft_assignment.objective_and_weight, components)
            return -read_scalars(totals[0])[0]

    def _components(self, context: Context) -> Components:
        centres = context.to_device(self.cluster_centers_)
        return squared_distances_to(centres, Memberships(self._checked_fuzzifier()))

    def _checked_fuzzifier(self) -> float:
        m = check_real("m", self.m, minimum=1)
        max_m = _FLOAT64_LOG_RANGE / math.log(max(self.n_clusters, 2))
        if not 1 < m < max_m:
            raise ValueError(
                f"m must be above 1, and below {max_m:.0f} so that u ** m does not underflow, "
                f"not {self.m!r}. For m=1, use KMeans."
            )
        return m
