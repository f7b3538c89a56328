"""The estimator for the scatter criteria. Its search is in `scatter`."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._backend import (
    Array,
    Workload,
    as_float64,
    constant,
    namespace,
    require_memory,
    safe_origin,
    to_device_of,
    to_host,
)
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator
from gpuclust._core.iteration import Loop, Progress, Result
from gpuclust._core.validation import Seed, as_generator, check_integer, check_option
from gpuclust._data import ResidentRows, Sample, assignment
from gpuclust._ops.group_sums import group_sums
from gpuclust._ops.nearest import nearest
from gpuclust._ops.projection import project
from gpuclust.cluster.kmeans.estimator import best_kmeans
from gpuclust.cluster.kmeans.lloyd import Lloyd, Tolerance
from gpuclust.cluster.kmeans.scatter import ScatterSearch, ScatterState, whitening
from gpuclust.cluster.kmeans.starts import initial_centres, kmeans_plus_plus, rough_centres

# These change results.
_N_STARTS = 20  # in whitened rows clusters are faint, and most starts end in a poor minimum
# Starts are compared on a sample, which needs several rows for each coordinate of each mean.
_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER = 4096, 16
_TRACE_TOLERANCE = 1e-6  # finer than k-means', as the criterion itself is the result

# These change only speed and refusals.
_USUAL_PASSES = 30
_BYTES_PER_SCATTER_ENTRY = 64


class ScatterClustering(ClusterMixin, Estimator):
    """Find the partition that is best by a criterion of the scatter matrices.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    criterion : {"determinant", "invariant", "trace"}, default="determinant"
        Minimise det S_W, maximise tr(S_W^-1 S_B), or minimise tr S_W as k-means does. The first two
        give the same partition after any invertible linear change of the columns.
    algorithm : {"transfer", "batch"}, default="transfer"
        "transfer" follows batch steps with moves of single rows, on the host. "batch" stops after
        the batch steps, and runs on either backend.
    n_init : int or "auto", default="auto"
        How many starts to try. "auto" is 20, on a sample of a large table; or 1 for "trace", which
        relocates centres.
    max_iter : int, default=300
        The most batch steps, and the most passes of transfers.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator, RandomState or None
        Seeds the starts.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        After transfers, a row on a boundary may differ from ``predict``.
    cluster_centers_ : array of shape (n_clusters, n_features)
        The means of the clusters.
    criterion_ : float
        For ``labels_``. Constant and collinear columns are left out of a determinant, and
        extreme values count as if they lay just outside the rest of their column.
    projection_ : array of shape (rank, n_features) or None
        ``predict`` gives the nearest centre after this linear map. It is None for "trace".
    n_iter_ : int
        The batch steps and passes of transfers in the best run.
    backend_, kernels_ : str
        As in `KMeans`.

    References
    ----------
    Friedman and Rubin, "On some invariant criteria for grouping data", Journal of the American
    Statistical Association, 1967.

    Duda, Hart and Stork, "Pattern Classification", 2nd edition, Wiley, 2001, chapter 10.

    Examples
    --------
    Two long clusters side by side, which k-means would cut across:

    >>> import numpy as np
    >>> from gpuclust import ScatterClustering
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) * [50, 0.1]
    >>> X[50:, 1] += 2
    >>> labels = ScatterClustering(2, random_state=0).fit_predict(X)
    >>> len(set(labels[:50])), len(set(labels[50:]))
    (1, 1)
    """

    cluster_centers_: Annotated[Array, "n_clusters, n_features"]
    labels_: Annotated[Array, "n_samples"]
    projection_: Annotated[Array | None, "rank, n_features"]
    criterion_: float
    n_iter_: int

    def __init__(
        self,
        n_clusters: int = 8,
        criterion: str = "determinant",
        *,
        algorithm: str = "transfer",
        n_init: int | str = "auto",
        max_iter: int = 300,
        verbose: bool | int = False,
        random_state: Seed = None,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.criterion = criterion
        self.algorithm = algorithm
        self.n_init = n_init
        self.max_iter = max_iter
        self.verbose = verbose
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in memory.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice, though it moves as one.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import ScatterClustering
        >>> ScatterClustering(2, "trace", random_state=0).fit([[0], [2], [9]]).criterion_
        2.0
        """
        n_clusters = check_integer("n_clusters", self.n_clusters)
        max_iter = check_integer("max_iter", self.max_iter)
        criterion = check_option("criterion", self.criterion, ("determinant", "invariant", "trace"))
        n_init = None if self.n_init == "auto" else check_integer("n_init", self.n_init)
        rng = as_generator(self.random_state)

        work = Workload("centres", n_clusters, _USUAL_PASSES)
        with self._fit_context(X, sample_weight, work, on_host=self._transfers) as context:
            context.require_rows("n_clusters", n_clusters)
            loop = Loop("The search", "loss", self.verbose, max_iter, remedy="max_iter")
            if criterion == "trace":
                fitted = self._by_trace(context, replace(loop, n_init=n_init or 1), rng)
            else:
                fitted = self._by_whitened_scatter(context, loop, n_init or _N_STARTS, rng)
            self._set_fitted(context, **fitted)
        return self

    def predict(self, X: Any) -> Array:
        """Give each row to the cluster that it would harm the criterion least by joining.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to label.

        Returns
        -------
        array of shape (n_samples,)
            The index of the nearest centre after ``projection_``.

        Examples
        --------
        >>> from gpuclust import ScatterClustering
        >>> model = ScatterClustering(2, random_state=0).fit([[0], [1], [8], [9]])
        >>> bool(model.predict([[7]])[0] == model.labels_[3])
        True
        """
        with self._predict_context(X, "cluster_centers_", in_blocks=False) as context:
            rows = context.X
            centres = to_device_of(context.to_device(self.cluster_centers_), rows)
            if getattr(self, "projection_", None) is not None:
                axes = context.rows_device.put(self.projection_)
                origin = as_float64(safe_origin(centres))
                rows = project(as_float64(rows), origin, axes)
                centres = project(as_float64(centres), origin, axes)
            return context.to_output(nearest(rows, centres))

    @property
    def _transfers(self) -> bool:
        return check_option("algorithm", self.algorithm, ("transfer", "batch")) == "transfer"

    def _by_trace(self, context: Context, loop: Loop, rng: np.random.Generator) -> dict[str, Any]:
        """Return the fitted attributes of k-means with relocation."""
        lloyd = Lloyd(
            context.rows, tolerance=Tolerance.relative(_TRACE_TOLERANCE, context.validate())
        )
        start = partial(initial_centres, context, "k-means++", self.n_clusters, rng)
        result = best_kmeans(lloyd, start, loop, rng, relocates=True, transfers=self._transfers)
        return {
            "cluster_centers_": result.state.centres,
            "labels_": context.rows.map(assignment.labels, result.state.centres),
            "projection_": None,
            "criterion_": result.state.inertia,
            "n_iter_": result.n_iter,
        }

    def _by_whitened_scatter(
        self, context: Context, loop: Loop, n_init: int, rng: np.random.Generator
    ) -> dict[str, Any]:
        """Return the fitted attributes under the determinant or the invariant criterion."""
        n_bytes = _BYTES_PER_SCATTER_ENTRY * context.n_features**2
        what = f"The scatter of {context.n_features:,} columns"
        require_memory(n_bytes, context.X, what, "Use PCA first.")
        # Whitening by a scatter that is all one extreme value would flatten the other rows.
        context, extremes = context.with_extremes_pulled_in(one_unit=False)
        axes, log_total_scatter = whitening(context)
        self._require_regular_scatter(context.n_samples, rank=len(axes))
        mean = context.validate().mean
        whitened = project(as_float64(context.X), mean, constant(axes, context.X))
        rows = ResidentRows(whitened, context.weights).draw(context.n_samples, rng)
        # Many extremes still squeeze their column, and so mislead every start on whitened rows.
        own_units = axes if extremes else None
        result = loop.best_run(
            lambda progress: self._search(rows, own_units, n_init, rng, progress)
        )

        best = result.state
        anchors = namespace(mean).concat([mean[None, :]] * self.n_clusters)
        sums = group_sums(context.X, best.labels, anchors, context.weights)
        centres = anchors + sums.mean_offsets()
        with np.errstate(divide="ignore", over="ignore"):
            if not axes.any():  # all rows are equal
                criterion = 0.0
            elif self.criterion == "invariant":
                criterion = np.sum(1 / best.eigenvalues - 1)
            else:
                criterion = np.exp(np.log(best.eigenvalues).sum() + log_total_scatter)
        return {
            "cluster_centers_": context.to_device(
                extremes.put_back(centres) if extremes else centres
            ),
            "labels_": best.labels,
            "projection_": best.transform @ axes,
            "criterion_": float(criterion),
            "n_iter_": result.n_iter,
        }

    def _search(
        self,
        rows: Sample,
        axes: Array | None,
        n_init: int,
        rng: np.random.Generator,
        progress: Progress,
    ) -> Result[ScatterState]:
        """Try the starts on a sample of the whitened rows, and go on from the best with all.

        Given the whitening ``axes``, one more start comes from the columns' own units.
        """
        (n_samples, rank), n_clusters = rows.X.shape, self.n_clusters
        size = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER * n_clusters * rank)
        sample = ResidentRows(*rows).draw(size, rng)
        search = ScatterSearch(sample, self.criterion == "invariant")

        sample_rows = ResidentRows(*sample)
        seedings = [rough_centres] + [kmeans_plus_plus] * (n_init - 1)
        starts = [(to_host(seed(sample_rows, n_clusters, rng)), np.eye(rank)) for seed in seedings]
        if axes is not None:
            starts.append(search.start_in_own_units(axes, n_clusters, rng))
        options = self.max_iter, self._transfers, progress
        results = (search.run(means, transform, *options) for means, transform in starts)
        best = min(results, key=lambda result: result.state.loss)
        if n_samples <= size:
            return best
        on_all_rows = ScatterSearch(rows, search.invariant)
        return on_all_rows.run(best.state.means, best.state.transform, *options)

    def _require_regular_scatter(self, n_samples: int, rank: int) -> None:
        if self.n_clusters < n_samples < rank + self.n_clusters:
            raise ValueError(
                f"With {self.n_clusters} clusters, rows that span {rank} dimensions leave S_W "
                f"singular for every partition unless there are {rank + self.n_clusters} of them, "
                f'but X has n_samples={n_samples}. Use PCA first, or criterion="trace".'
            )
