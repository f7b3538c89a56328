"""The k-means estimator. Its updates are in `lloyd`, and its default search in `relocation`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend import Array, Workload, warn
from gpuclust._core.iteration import Loop, Progress, Result
from gpuclust._core.validation import Seed, as_generator, check_integer, check_option, check_real
from gpuclust._data import assignment
from gpuclust.cluster.kmeans.base import BaseKMeans
from gpuclust.cluster.kmeans.geometry import GEOMETRIES, Geometry
from gpuclust.cluster.kmeans.lloyd import Clustering, Lloyd, Tolerance
from gpuclust.cluster.kmeans.relocation import Relocation

_ALGORITHMS = ("auto", "lloyd", "elkan", "hartigan")
_N_RANDOM_STARTS = 10  # as in scikit-learn
_USUAL_PASSES = 30  # for the choice of backend


class KMeans(BaseKMeans):
    """Find the centres that leave the least sum of squared distances from rows to centres.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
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
        Seeds the starts and the relocation.
    copy_x : bool, default=True
        Has no effect, as X is never changed.
    algorithm : {"auto", "lloyd", "elkan", "hartigan"}, default="auto"
        "auto" is Lloyd's algorithm with centre relocation, which escapes most local minima; it is
        plain Lloyd when ``init`` is an array. "lloyd" and "elkan" are both plain Lloyd.
        "hartigan" follows it with moves of single rows until none helps, on the host.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", centres have unit length, and distances and ``inertia_`` are 1 - cos.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The centres.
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

    References
    ----------
    Lloyd, "Least squares quantization in PCM", IEEE Transactions on Information Theory, 1982.

    Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", SODA, 2007.

    Fritzke, "Breathing k-means", arXiv:2006.15666, 2020.

    Examples
    --------
    >>> from gpuclust import KMeans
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
        >>> from gpuclust import KMeans
        >>> KMeans(1).fit([[0], [4]], sample_weight=[3, 1]).cluster_centers_
        array([[1.]])
        """
        n_clusters = check_integer("n_clusters", self.n_clusters)
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol)
        geometry = self._geometry
        rng = as_generator(self.random_state)
        transfers = check_option("algorithm", self.algorithm, _ALGORITHMS) == "hartigan"
        if transfers and self.metric != "euclidean":
            raise ValueError('algorithm="hartigan" needs metric="euclidean".')

        loop = Loop("k-means", "inertia", self.verbose, max_iter, self._n_starts())
        work = Workload("centres", n_clusters, loop.n_init * min(max_iter, _USUAL_PASSES))
        with self._fit_context(
            X, sample_weight, work, in_blocks=True, on_host=transfers
        ) as context:
            context.require_rows("n_clusters", n_clusters)
            embedded = context.transformed(geometry.embed)
            lloyd = Lloyd(embedded.rows, geometry, Tolerance.relative(tol, embedded.validate()))
            start = partial(self._start, context, lloyd.rows, rng)
            result = best_kmeans(lloyd, start, loop, rng, self._relocates, transfers)
            self._set_fitted(
                context,
                cluster_centers_=result.state.centres,
                labels_=lloyd.rows.map(assignment.labels, result.state.centres),
                inertia_=lloyd.objective(result.state),
                n_iter_=result.n_iter,
            )
        return self

    @property
    def _geometry(self) -> Geometry:
        return GEOMETRIES[check_option("metric", self.metric, GEOMETRIES)]

    @property
    def _has_given_centres(self) -> bool:
        return not (isinstance(self.init, str) or callable(self.init))

    @property
    def _relocates(self) -> bool:
        return self.algorithm == "auto" and not self._has_given_centres

    def _n_starts(self) -> int:
        n_init = None if self.n_init == "auto" else check_integer("n_init", self.n_init)
        if self._has_given_centres:
            return 1  # every run would be the same
        has_good_start = self._relocates or self.init == "k-means++"
        return n_init or (1 if has_good_start else _N_RANDOM_STARTS)


def best_kmeans(
    lloyd: Lloyd,
    start: Callable[[], Array],
    loop: Loop,
    rng: np.random.Generator,
    relocates: bool,
    transfers: bool,
) -> Result[Clustering]:
    """Descend from each ``start()``, with relocation and Hartigan's transfers if asked."""
    max_iter = loop.max_iter
    assert max_iter

    def run(progress: Progress) -> Result[Clustering]:
        if relocates:
            result = Relocation(lloyd, max_iter, rng, progress).run(start())
        else:
            result = lloyd.run(start(), max_iter, progress)
        if transfers:
            from gpuclust.cluster.kmeans.transfer import hartigan  # imports Numba

            result = lloyd.rows.map_reduce(hartigan, result, max_iter)  # on the one host block
        return result

    best = loop.best_run(run, loss=lloyd.objective)
    if n_empty := best.state.n_empty:
        n_clusters = best.state.centres.shape[0]
        warn(
            f"X has only {n_clusters - n_empty} distinct rows, so {n_empty} of the "
            f"{n_clusters} clusters are empty. Lower n_clusters.",
            ConvergenceWarning,
        )
    return best
