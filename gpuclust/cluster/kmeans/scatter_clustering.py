"""The estimator for the scatter criteria."""

from dataclasses import replace
from typing import Any, Self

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
from gpuclust._core.estimator import Estimator, warn_unconverged
from gpuclust._core.iteration import progress_bar
from gpuclust._core.validation import Seed, as_generator, check_integer, check_option
from gpuclust._data import ResidentRows, assignment
from gpuclust._ops.group_sums import group_sums
from gpuclust._ops.nearest import nearest
from gpuclust._ops.projection import project
from gpuclust.cluster.kmeans.lloyd import Descent, Settings, hartigan
from gpuclust.cluster.kmeans.relocation import relocate, rough_centres
from gpuclust.cluster.kmeans.scatter_search import ScatterSearch, unwhitened_start, whitening
from gpuclust.cluster.kmeans.seeding import kmeans_plus_plus

_LEAST_TRIAL_ROWS, _TRIAL_ROWS_PER_VALUE = 4096, 16
_USUAL_STARTS = 20
_TRACE_TOLERANCE = 1e-6


class ScatterClustering(ClusterMixin, Estimator):
    """Find the partition that is best by a criterion of the scatter matrices.

    Parameters
    ----------
    n_clusters : int, default=8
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
    random_state : int, Generator, RandomState or None
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        After transfers, a row on a boundary may differ from ``predict``.
    cluster_centers_ : array of shape (n_clusters, n_features)
    criterion_ : float
        For ``labels_``. Constant and collinear columns are left out of a determinant, and
        extreme values count as if they lay just outside the rest of their column.
    projection_ : array of shape (rank, n_features)
        ``predict`` gives the nearest centre after this linear map.
    n_iter_ : int
    backend_, kernels_ : str
    """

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
        """Cluster the rows of X. A weight of 2 counts a row twice, though it moves as one."""
        count, max_iter = (
            check_integer("n_clusters", self.n_clusters),
            check_integer("max_iter", self.max_iter),
        )
        criterion = check_option("criterion", self.criterion, ("determinant", "invariant", "trace"))
        transfers = check_option("algorithm", self.algorithm, ("transfer", "batch")) == "transfer"
        usual_starts = 1 if criterion == "trace" else _USUAL_STARTS
        n_init = usual_starts if self.n_init == "auto" else check_integer("n_init", self.n_init)
        with (
            self._fitting(
                X, sample_weight, Workload("centres", count, 30), on_host=transfers
            ) as context,
            progress_bar(self.verbose, "scatter", "loss") as progress,
        ):
            context.require_rows("n_clusters", count)
            rng, width = as_generator(self.random_state), context.rows.shape[1]
            if criterion == "trace":
                settings = Settings.with_tolerance(max_iter, _TRACE_TOLERANCE, context.validate())
                settings = replace(settings, progress=progress)
                runs = (self._by_trace(context, settings, transfers, rng) for _ in range(n_init))
                result = min(runs, key=lambda run: run.clustering.error)
                centres, self.criterion_ = result.clustering.centres, result.clustering.error
                labels, self.projection_ = context.rows.map(assignment.labels, centres), None
                self.n_iter_, converged = result.n_iter, result.converged
            else:
                require_memory(
                    64 * width**2, context.X, f"The scatter of {width:,} columns", "Use PCA first."
                )
                search = ScatterSearch(criterion == "invariant", transfers, max_iter, progress)
                labels, centres, converged = self._search(context, search, n_init, rng)
            self.labels_, self.cluster_centers_ = (
                context.to_output(labels),
                context.to_output(context.to_device(centres)),
            )
        if not converged:
            warn_unconverged("The search", max_iter)
        return self

    def predict(self, X: Any) -> Array:
        """The cluster that each row would harm the criterion least by joining."""
        with self._predict_context(X, "cluster_centers_", in_blocks=False) as context:
            rows, centres = (
                context.X,
                to_device_of(context.to_device(self.cluster_centers_), context.X),
            )
            if getattr(self, "projection_", None) is not None:
                axes, origin = (
                    context.rows_device.put(self.projection_),
                    as_float64(safe_origin(centres)),
                )
                rows, centres = (project(as_float64(A), origin, axes) for A in (rows, centres))
            return context.to_output(nearest(rows, centres))

    def _by_trace(
        self, context: Context, settings: Settings, transfers: bool, rng: np.random.Generator
    ) -> Descent:
        start = context.to_device(kmeans_plus_plus(context.rows, self.n_clusters, rng))
        descent = relocate(context.rows, start, settings, rng)
        return hartigan(context.X, context.weights, descent, settings) if transfers else descent

    def _search(
        self, context: Context, search: ScatterSearch, n_init: int, rng: np.random.Generator
    ) -> tuple[Array, Array, bool]:
        # Whitening by a scatter that is all one extreme value would flatten the other rows.
        context, extremes = context.with_extremes_pulled_in(one_unit=False)
        count, xp, (axes, log_total) = self.n_clusters, namespace(context.X), whitening(context)
        if count < context.rows.shape[0] < len(axes) + count:
            raise ValueError(
                f"With {count} clusters, rows that span {len(axes)} dimensions leave S_W singular "
                f"for every partition unless there are {len(axes) + count} of them, but X has "
                f'n_samples={context.rows.shape[0]}. Use PCA first, or criterion="trace".'
            )
        points = project(as_float64(context.X), context.validate().mean, constant(axes, context.X))
        everything = ResidentRows(points, context.weights).draw(points.shape[0], rng)
        size = max(_LEAST_TRIAL_ROWS, _TRIAL_ROWS_PER_VALUE * count * len(axes))
        sample = ResidentRows(*everything).draw(size, rng)
        rows, unit = ResidentRows(*sample), np.eye(len(axes))
        finders = [rough_centres] + [kmeans_plus_plus] * (n_init - 1)
        trials = (search.descend(sample, to_host(find(rows, count, rng)), unit) for find in finders)
        best = min(trials, key=lambda trial: trial.loss)
        if extremes:  # many of them still squeeze their column, and so mislead all those starts
            unwhitened = search.descend(sample, *unwhitened_start(sample, axes, count, rng))
            best = min(best, unwhitened, key=lambda trial: trial.loss)
        if points.shape[0] > size:
            best = search.descend(everything, best.means, best.metric)

        with np.errstate(divide="ignore", over="ignore"):
            log_determinant = np.log(best.strengths).sum() + log_total
            value = np.sum(1 / best.strengths - 1) if search.invariant else np.exp(log_determinant)
        self.criterion_, self.n_iter_ = float(value), best.n_iter
        self.projection_ = context.to_output(best.metric @ axes)
        anchors = xp.concat([context.validate().mean[None, :]] * count)
        centres = (
            anchors + group_sums(context.X, best.labels, anchors, context.weights).mean_offsets()
        )
        centres = extremes.put_back(centres) if extremes else centres
        return best.labels, centres, best.converged
