"""The k-means estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend import Array, Workload, warn
from gpuclust._core.estimator import warn_unconverged
from gpuclust._core.iteration import progress_bar
from gpuclust._core.validation import Seed, as_generator, check_integer, check_option, check_real
from gpuclust._data import assignment
from gpuclust.cluster.kmeans.base import CentresEstimator
from gpuclust.cluster.kmeans.geometry import GEOMETRIES, Geometry
from gpuclust.cluster.kmeans.lloyd import Descent, Settings, hartigan, lloyd
from gpuclust.cluster.kmeans.relocation import relocate

_ALGORITHMS = ("auto", "lloyd", "elkan", "hartigan")
_USUAL_PASSES = 30


class KMeans(CentresEstimator):
    """Find the centres that leave the least sum of squared distances from rows to centres.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        The starting centres. A callable is called as ``init(X, n_clusters, random_state=...)``.
    n_init : int or "auto", default="auto"
        How many starts to try; the best is kept. "auto" is 10 for "random" and callable starts
        without relocation, and otherwise 1.
    max_iter : int, default=300
        The most iterations in one descent. Reaching it warns.
    tol : float, default=1e-4
        A descent ends when the centres' squared moves add up to no more than ``tol`` times the
        mean variance of the columns, capped at 100 times their variance within the clusters.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator, RandomState or None
    copy_x : bool, default=True
        Has no effect, as X is never changed.
    algorithm : {"auto", "lloyd", "elkan", "hartigan"}, default="auto"
        "auto" is Lloyd's algorithm with centre relocation, which escapes most local minima; it is
        plain Lloyd when ``init`` is an array. "lloyd" and "elkan" are both plain Lloyd.
        "hartigan" follows it with moves of single rows until none helps, on the host.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", centres have unit length, and distances and ``inertia_`` are 1 - cos.
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
        Always equal to ``predict(X)``.
    inertia_ : float
        The weighted sum of squared distances to the nearest of ``cluster_centers_``.
    n_iter_ : int
        Iterations of the last descent.
    backend_ : str
        Where the fit ran.
    kernels_ : {"fused", "portable"}
        Whether compiled kernels took part.

    Examples
    --------
    >>> KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]]).inertia_
    4.0
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array | Callable[..., Array] = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool | int = False,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        metric: str = "euclidean",
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. A weight of 2 counts a row twice."""
        n_clusters = check_integer("n_clusters", self.n_clusters)
        max_iter, tol = check_integer("max_iter", self.max_iter), check_real("tol", self.tol)
        given = not (isinstance(self.init, str) or callable(self.init))
        relocates = check_option("algorithm", self.algorithm, _ALGORITHMS) == "auto" and not given
        n_starts = self._count_starts(given, relocates)
        geometry, rng = self._geometry, as_generator(self.random_state)

        transfers = self.algorithm == "hartigan"
        work = Workload("centres", n_clusters, n_starts * min(max_iter, _USUAL_PASSES))
        if transfers and self.metric != "euclidean":
            raise ValueError('algorithm="hartigan" needs metric="euclidean".')

        with (
            self._fitting(X, sample_weight, work, in_blocks=True, on_host=transfers) as context,
            progress_bar(self.verbose, "k-means", "inertia") as progress,
        ):
            context.require_rows("n_clusters", n_clusters)
            embedded = context.transformed(geometry.embed)
            rows, settings = (
                embedded.rows,
                Settings.with_tolerance(max_iter, tol, embedded.validate()),
            )
            settings = replace(settings, geometry=geometry, progress=progress)

            def descend() -> Descent:
                start = self._start(context, rows, rng)
                if relocates:
                    return relocate(rows, start, settings, rng)
                descent = lloyd(rows, start, settings)
                return (
                    hartigan(context.X, context.weights, descent, settings)
                    if transfers
                    else descent
                )

            best = min((descend() for _ in range(n_starts)), key=lambda run: run.clustering.error)
            self.cluster_centers_ = context.to_output(best.clustering.centres)
            self.labels_ = context.to_output(rows.map(assignment.labels, best.clustering.centres))
            self.inertia_ = geometry.error_scale * best.clustering.error
            self.n_iter_ = best.n_iter
        _warn_of_shortfalls(best, max_iter)
        return self

    @property
    def _geometry(self) -> Geometry:
        return GEOMETRIES[check_option("metric", self.metric, GEOMETRIES)]

    def _count_starts(self, given: bool, relocates: bool) -> int:
        if self.n_init != "auto":
            asked = check_integer("n_init", self.n_init)
            return 1 if given else asked
        return 1 if given or relocates or self.init == "k-means++" else 10


def _warn_of_shortfalls(result: Descent, max_iter: int) -> None:
    if n_empty := result.clustering.n_empty:
        n_clusters = result.clustering.centres.shape[0]
        warn(
            f"X has only {n_clusters - n_empty} distinct rows, so {n_empty} of the "
            f"{n_clusters} clusters are empty. Lower n_clusters.",
            ConvergenceWarning,
        )
    elif not result.converged:
        warn_unconverged("k-means", max_iter)
