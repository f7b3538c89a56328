"""Competitive learning (Duda, Hart and Stork, 10.11).

Each row gets a constant 1 appended and is scaled to length 1. The unit whose weights have the
largest product with it wins, adds ``rate`` times the row, and is scaled to length 1 again.
"""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._backend import Array, Workload, as_float64, namespace, to_device_of
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator, warn_unconverged
from gpuclust._core.iteration import Progress, progress_bar
from gpuclust._core.validation import (
    Seed,
    as_generator,
    check_fraction,
    check_integer,
    check_option,
    check_real,
)
from gpuclust._data import assignment
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.normalize import l2_normalize
from gpuclust.cluster.kmeans.geometry import GEOMETRIES
from gpuclust.cluster.kmeans.lloyd import Descent, Settings, divide, lloyd, without_empty
from gpuclust.cluster.kmeans.starts import starting_centres

# The usual distance from the mean after standardising. Against the constant 1 it sets how much of
# the sphere the rows cover, and so how much their distances are bent.
_RADIUS = 0.5
_LEAST_CONSTANT = 1e-150  # for a weight that has underflowed
_DRAWS_PER_UNIT = 50  # until the rate has halved


class CompetitiveLearning(ClusterMixin, Estimator):
    """Cluster by a winner-takes-all rule on augmented rows of unit length.

    Parameters
    ----------
    n_clusters : int, default=8
    learning_rate : float, default=0.1
        At the first draw. It falls as one over the number of draws. Only "online" has one.
    algorithm : {"online", "batch"}, default="online"
        "online" takes one row at a time, on the host. "batch" moves each unit to the direction of
        the sum of the rows that it wins, on either backend.
    standardize : bool, default=True
        Centre the rows and scale them as a whole first. False is the textbook form, whose result
        depends on the origin and the unit.
    init : {"k-means", "k-means++", "random"} or array of shape (n_clusters, n_features)
    max_iter : int, default=300
        The most passes over the rows.
    tol, patience : float and int, default=5e-4 and 100
        Stop once ``patience`` draws in a row, or one batch step, move the weights by under ``tol``.
    verbose : bool, default=False
    random_state : int, Generator, RandomState or None
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    weights_ : array of shape (n_clusters, n_features + 1)
        Rows of length 1, with the constant's weight last.
    cluster_centers_ : array of shape (n_clusters, n_features)
        The points, in the units of X, that the weights stand for.
    mean_, scale_ : array and float
        Rows become ``(x - mean_) / scale_`` before the constant is appended.
    labels_ : array of shape (n_samples,)
    n_iter_ : int
    backend_, kernels_ : str
    """

    def __init__(
        self,
        n_clusters: int = 8,
        learning_rate: float = 0.1,
        algorithm: str = "online",
        standardize: bool = True,
        *,
        init: str | Array = "k-means",
        max_iter: int = 300,
        tol: float = 5e-4,
        patience: int = 100,
        verbose: bool | int = False,
        random_state: Seed = None,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.learning_rate = learning_rate
        self.algorithm = algorithm
        self.standardize = standardize
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.patience = patience
        self.verbose = verbose
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. A row of weight 2 is drawn twice as often."""
        count, max_iter = (
            check_integer("n_clusters", self.n_clusters),
            check_integer("max_iter", self.max_iter),
        )
        online = check_option("algorithm", self.algorithm, ("online", "batch")) == "online"
        if not online:
            self._refuse_changed('algorithm="batch"', "learning_rate", "patience")
        tol, rng = check_real("tol", self.tol), as_generator(self.random_state)
        with (
            self._fitting(
                X, sample_weight, Workload("centres", count, 20), on_host=online
            ) as context,
            progress_bar(
                self.verbose, "competitive learning", "rate" if online else "error"
            ) as progress,
        ):
            context.require_rows("n_clusters", count)
            mean, self.scale_ = self._mean_and_scale(context)
            start = self._augmented(starting_centres(context, self.init, count, rng), mean)
            sphere = context.transformed(lambda X: self._augmented(X, mean))
            settings = Settings(max_iter, tol**2, GEOMETRIES["cosine"])
            if online:
                result = self._online(sphere, start, settings, rng, progress)
            else:
                result = lloyd(sphere.rows, start, replace(settings, progress=progress))
            weights = result.clustering.centres
            self.mean_, self.weights_, self.n_iter_ = (
                context.to_output(mean),
                context.to_output(weights),
                result.n_iter,
            )
            self.cluster_centers_ = context.to_output(self._points(weights, mean))
            self.labels_ = context.to_output(sphere.rows.map(assignment.labels, weights))
        if not result.converged:
            warn_unconverged("Competitive learning", max_iter)
        return self

    def predict(self, X: Any) -> Array:
        """The winning unit for each row."""
        with self._predict_context(X, "weights_", in_blocks=False, n_added_columns=1) as context:
            sphere = context.transformed(
                lambda X: self._augmented(X, context.to_device(self.mean_))
            )
            return context.to_output(
                sphere.rows.map(assignment.labels, context.to_device(self.weights_))
            )

    def _mean_and_scale(self, context: Context) -> tuple[Array, float]:
        if not self.standardize:
            return context.to_device(np.zeros(context.rows.shape[1])), 1.0
        summary = context.with_extremes_pulled_in()[0].validate()
        radius = math.sqrt(summary.variance * context.rows.shape[1])
        return context.to_device(summary.mean), radius / _RADIUS or 1.0

    def _points(self, weights: Array, mean: Array) -> Array:
        """Undoes `_augmented`. Rounding can take a unit for extreme rows past the dtype's range."""
        xp = namespace(weights)
        limits = xp.finfo(weights.dtype)
        constants = xp.maximum(as_float64(weights[:, -1:]), _LEAST_CONSTANT)
        points = as_float64(weights[:, :-1]) / constants * self.scale_ + as_float64(mean)
        points = xp.minimum(xp.maximum(points, float(limits.min)), float(limits.max))
        return xp.astype(points, weights.dtype)

    def _augmented(self, X: Array, mean: Array) -> Array:
        """Thanks to the constant, even a row of zeros has a direction."""
        xp, mean = namespace(X), to_device_of(mean, X)

        def on_sphere(rows: Array) -> Array:
            return l2_normalize(
                xp.concat([rows - mean, xp.full_like(rows[:, :1], self.scale_)], axis=1)
            )

        return by_rows(on_sphere, X, X.dtype)

    def _online(
        self,
        sphere: Context,
        start: Array,
        settings: Settings,
        rng: np.random.Generator,
        progress: Progress,
    ) -> Descent:
        from gpuclust.cluster.neural.online import Learner  # imports Numba

        rate, patience = (
            check_fraction("learning_rate", self.learning_rate),
            check_integer("patience", self.patience),
        )
        n_rows, learner = sphere.rows.shape[0], Learner(as_float64(start), unit_length=True)
        # Few rows make few draws, and the rate must still fall far enough within them.
        halving = min(
            _DRAWS_PER_UNIT * len(start), n_rows * settings.max_iter * self.tol / rate / 4 or np.inf
        )
        n_draws = 0
        for draws, numbers in learner.rounds(n_rows, settings.max_iter, sphere.weights, rng):
            rates = rate / (1 + numbers / halving)
            n_draws += learner.learn(sphere.X, draws, rates, tol=self.tol, patience=patience)
            progress(rates[-1])
            if learner.quiet_draws == patience:
                break
        state = divide(sphere.rows, sphere.to_device(learner.prototypes), settings)
        alive = without_empty(sphere.rows, state, settings)
        return Descent(alive, math.ceil(n_draws / n_rows), learner.quiet_draws == patience)
