"""Competitive learning (Duda, Hart and Stork, 10.11).

Each row gets a constant 1 appended and is scaled to length 1. The unit whose weights have the
largest product with it wins, adds ``rate`` times the row, and is scaled to length 1 again. The
batch form of that rule is cosine k-means.
"""

import math
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._backend import Array, Workload, as_float64, namespace, to_device_of
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator
from gpuclust._core.iteration import Loop, Progress, Result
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
from gpuclust.cluster.kmeans.geometry import SPHERE
from gpuclust.cluster.kmeans.lloyd import Clustering, Lloyd, Tolerance
from gpuclust.cluster.kmeans.starts import initial_centres

# These change results.
# The usual distance from the mean after standardising. Against the constant 1 it sets how much of
# the sphere the rows cover, and so how much their distances are bent.
_RADIUS = 0.5
_DRAWS_PER_UNIT_TO_HALVE = 50  # the rate has halved once each unit has seen about this many rows
_MIN_SCHEDULED_TOL = 5e-4  # to reach a smaller tol, the rate would fall before anything is learnt
_MIN_CONSTANT_WEIGHT = 1e-150  # stands in for one that has underflowed

# These change only speed.
_USUAL_PASSES = 20


class _Augmentation(NamedTuple):
    """The map from a row x to the direction of ((x - mean) / scale, 1)."""

    mean: Array
    scale: float

    def forward(self, X: Array) -> Array:
        """Return the augmented rows. With the constant, even a row of zeros has a direction."""
        xp, mean = namespace(X), to_device_of(self.mean, X)

        def augmented(rows: Array) -> Array:
            constants = xp.full_like(rows[:, :1], self.scale)
            return l2_normalize(xp.concat([rows - mean, constants], axis=1))

        return by_rows(augmented, X, X.dtype)

    def inverse(self, weights: Array) -> Array:
        """Return the points that units stand for, held to the range of their dtype."""
        xp = namespace(weights)
        constants = xp.maximum(as_float64(weights[:, -1:]), _MIN_CONSTANT_WEIGHT)
        points = as_float64(weights[:, :-1]) / constants * self.scale + as_float64(self.mean)
        limits = xp.finfo(weights.dtype)
        points = xp.minimum(xp.maximum(points, float(limits.min)), float(limits.max))
        return xp.astype(points, weights.dtype)


class CompetitiveLearning(ClusterMixin, Estimator):
    """Cluster by a winner-takes-all rule on augmented rows of unit length.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of units.
    learning_rate : float, default=0.1
        At the first draw. It falls as one over the number of draws. Only "online" has one.
    algorithm : {"online", "batch"}, default="online"
        "online" takes one row at a time, on the host. "batch" moves each unit to the direction of
        the sum of the rows that it wins, on either backend.
    standardize : bool, default=True
        Centre the rows and scale them as a whole first. False is the textbook form, whose result
        depends on the origin and the unit.
    init : {"k-means", "k-means++", "random"} or array of shape (n_clusters, n_features)
        The starting points, in the units of X.
    max_iter : int, default=300
        The most passes over the rows.
    tol, patience : float and int, default=5e-4 and 100
        Stop once ``patience`` draws in a row, or one batch step, move the weights by under ``tol``.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator, RandomState or None
        Seeds the start and the order of the draws.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute.

    Attributes
    ----------
    weights_ : array of shape (n_clusters, n_features + 1)
        Rows of length 1, with the constant's weight last.
    cluster_centers_ : array of shape (n_clusters, n_features)
        The points, in the units of X, that the weights stand for.
    mean_, scale_ : array and float
        Rows become ``(x - mean_) / scale_`` before the constant is appended.
    labels_ : array of shape (n_samples,)
        The unit that wins each row.
    n_iter_ : int
        The passes begun.
    backend_, kernels_ : str
        As in `KMeans`.

    References
    ----------
    Rumelhart and Zipser, "Feature discovery by competitive learning", Cognitive Science, 1985.

    Duda, Hart and Stork, "Pattern Classification", 2nd edition, Wiley, 2001, section 10.11.

    Examples
    --------
    >>> from gpuclust import CompetitiveLearning
    >>> model = CompetitiveLearning(2, algorithm="batch", init=[[0], [9]])
    >>> model.fit([[0], [2], [8], [10]]).cluster_centers_.round()
    array([[1.],
           [9.]])
    """

    weights_: Annotated[Array, "n_clusters, n_features + 1"]
    cluster_centers_: Annotated[Array, "n_clusters, n_features"]
    mean_: Annotated[Array, "n_features"]
    labels_: Annotated[Array, "n_samples"]
    scale_: float
    n_iter_: int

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
        """Cluster the rows of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in memory.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight 2 is drawn twice as often.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import CompetitiveLearning
        >>> CompetitiveLearning(2, random_state=0).fit([[0], [1], [9], [10]]).weights_.shape
        (2, 2)
        """
        n_clusters = check_integer("n_clusters", self.n_clusters)
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol)
        is_online = check_option("algorithm", self.algorithm, ("online", "batch")) == "online"
        if not is_online:
            self._refuse_changed('algorithm="batch"', "learning_rate", "patience")
        rng = as_generator(self.random_state)

        loop = Loop(
            "Competitive learning", "rate" if is_online else "error", self.verbose, max_iter
        )
        work = Workload("centres", n_clusters, _USUAL_PASSES)
        with self._fit_context(X, sample_weight, work, on_host=is_online) as context:
            context.require_rows("n_clusters", n_clusters)
            augmentation = self._augmentation(context)
            start = augmentation.forward(initial_centres(context, self.init, n_clusters, rng))
            augmented = context.transformed(augmentation.forward)
            lloyd = Lloyd(augmented.rows, SPHERE, Tolerance(tol**2))

            def run(progress: Progress) -> Result[Clustering]:
                if not is_online:
                    return lloyd.run(start, max_iter, progress)
                result = self._learn_online(augmented, start, rng, progress)
                clustering = lloyd.assign_and_average(augmented.to_device(result.state))
                clustering = lloyd.without_empty_clusters(clustering)
                return Result(clustering, result.n_iter, result.converged)

            result = loop.best_run(run)
            weights = result.state.centres
            self._set_fitted(
                context,
                weights_=weights,
                cluster_centers_=augmentation.inverse(weights),
                mean_=augmentation.mean,
                scale_=augmentation.scale,
                labels_=augmented.rows.map(assignment.labels, weights),
                n_iter_=result.n_iter,
            )
        return self

    def predict(self, X: Any) -> Array:
        """Give each row to the unit that wins it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to label.

        Returns
        -------
        array of shape (n_samples,)
            The index of each row's unit.

        Examples
        --------
        >>> from gpuclust import CompetitiveLearning
        >>> model = CompetitiveLearning(2, algorithm="batch", init=[[0], [9]]).fit([[0], [9]])
        >>> model.predict([[7]]).tolist()
        [1]
        """
        with self._predict_context(X, "weights_", in_blocks=False, n_added_columns=1) as context:
            augmentation = _Augmentation(context.to_device(self.mean_), self.scale_)
            rows = context.transformed(augmentation.forward).rows
            return context.to_output(rows.map(assignment.labels, context.to_device(self.weights_)))

    def _augmentation(self, context: Context) -> _Augmentation:
        if not self.standardize:
            return _Augmentation(context.to_device(np.zeros(context.n_features)), 1.0)
        pulled_in, _ = context.with_extremes_pulled_in()
        summary = pulled_in.validate()
        radius = math.sqrt(summary.variance * context.n_features)
        return _Augmentation(context.to_device(summary.mean), radius / _RADIUS or 1.0)

    def _learn_online(
        self, context: Context, start: Array, rng: np.random.Generator, progress: Progress
    ) -> Result[Array]:
        """Return the weights after online learning on augmented rows."""
        from gpuclust.cluster.neural.online import Learner, Schedule  # imports Numba

        learning_rate = check_fraction("learning_rate", self.learning_rate)
        patience = check_integer("patience", self.patience)
        n_draws_to_halve: float = _DRAWS_PER_UNIT_TO_HALVE * self.n_clusters
        if self.tol:  # few rows make few draws, and the rate must still fall below tol within them
            tol = max(self.tol, _MIN_SCHEDULED_TOL)
            max_draws = context.n_samples * self.max_iter
            n_draws_to_halve = min(n_draws_to_halve, max_draws * tol / learning_rate / 4)

        def schedule(draw_numbers: Array) -> Schedule:
            return Schedule(learning_rate / (1 + draw_numbers / n_draws_to_halve))

        learner = Learner(as_float64(start), unit_length=True)
        return learner.train(
            context.X, context.weights, self.max_iter, schedule, rng, progress, self.tol, patience
        )
