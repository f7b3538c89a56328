"""Learning vector quantisation, LVQ1 (Kohonen, 2001).

The prototype p nearest to a row x moves by +rate (x - p) if it has the row's class, and by
-rate (x - p) if not.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from gpuclust._backend import Array, Workload, constant, namespace, to_host
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator
from gpuclust._core.iteration import Progress, progress_bar, silent
from gpuclust._core.validation import (
    Seed,
    as_generator,
    check_fraction,
    check_integer,
    check_option,
    to_host_float64,
    with_edits,
)
from gpuclust._data import ResidentRows, assignment
from gpuclust.cluster.kmeans.starts import starting_centres
from gpuclust.cluster.neural.codebook import Codebook, batch_step
from gpuclust.metrics.labels import encode

# Where classes overlap, a prototype can win more wrong rows than right ones, and is then pushed
# away without end. So none is pushed farther from its start than a share of the data's radius:
# a small one if it starts amid all of its class, a large one if its start may be poor.
_SHORT_LEASH, _LONG_LEASH = 0.25, 2.0
_USUAL_PROTOTYPES = 10  # their number is not known until the classes are


class _Schedule(NamedTuple):
    n_passes: int
    shuffles: bool
    fades: bool  # whether the learning rate falls to 0
    reach: float  # the leash, in radii of the data


class LVQ(ClassifierMixin, Estimator):
    """Classify by the nearest of a few learnt prototypes for each class.

    Parameters
    ----------
    prototypes_per_class : int or sequence of int, default=1
        For the classes that ``init`` leaves out. One with fewer rows gets one for each row.
    learning_rate : float, default=0.03
        It falls evenly to 0 over a ``fit``, and is constant in ``partial_fit``.
    algorithm : {"online", "batch"}, default="online"
        "online" takes one row at a time, on the host. "batch" adds up a pass's moves, on either
        backend.
    max_iter : int, default=20
        Passes over the rows.
    init, init_labels : arrays of shape (n_prototypes, n_features) and (n_prototypes,), optional
        The starting prototypes and their classes. By default, k-means within each class.
    shuffle : bool, default=True
        Draw the rows of each pass of ``fit`` in a new order.
    verbose : bool, default=False
    random_state : int, Generator, RandomState or None
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    prototypes_ : array of shape (n_prototypes, n_features)
    prototype_labels_, classes_ : NumPy array
    n_iter_ : int
    backend_, kernels_ : str
    """

    def __init__(
        self,
        prototypes_per_class: Any = 1,
        learning_rate: float = 0.03,
        algorithm: str = "online",
        *,
        max_iter: int = 20,
        init: Array = None,
        init_labels: Any = None,
        shuffle: bool = True,
        verbose: bool | int = False,
        random_state: Seed = None,
        backend: str = "auto",
    ) -> None:
        self.prototypes_per_class = prototypes_per_class
        self.learning_rate = learning_rate
        self.algorithm = algorithm
        self.max_iter = max_iter
        self.init = init
        self.init_labels = init_labels
        self.shuffle = shuffle
        self.verbose = verbose
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the prototypes. A row of weight 2 is drawn twice as often."""
        n_passes, rng = check_integer("max_iter", self.max_iter), as_generator(self.random_state)
        work = Workload("centres", _USUAL_PROTOTYPES, n_passes)
        with (
            self._fitting(X, sample_weight, work, on_host=self._is_online) as context,
            progress_bar(self.verbose, "LVQ", "rate") as progress,
        ):
            y = _as_classes(y, context)
            self._set_classes(y)
            reach = _SHORT_LEASH if self.init is None else _LONG_LEASH
            schedule = _Schedule(n_passes, bool(self.shuffle), fades=True, reach=reach)
            self._learn(context, y, self._given_start(context), schedule, rng, progress)
            self.n_iter_ = n_passes
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One pass over these rows, in order. A class gets its prototypes when it first appears.

        ``classes``, on the first call, lists all that will appear; by default those of this ``y``.
        """
        resumes = hasattr(self, "_book")
        work = Workload("centres", _USUAL_PROTOTYPES)
        with self._fitting(
            X, sample_weight, work, on_host=self._is_online, reset=not resumes
        ) as context:
            y = _as_classes(y, context)
            if not resumes:
                self._set_classes(y if classes is None else np.asarray(classes))
            elif classes is not None and set(to_host(classes)) - set(self.classes_):
                raise ValueError(
                    f"classes={classes!r} has labels that were not among those of the first call, "
                    f"{self.classes_.tolist()}."
                )
            start = self._resumed_book() if resumes else self._given_start(context)
            schedule = _Schedule(n_passes=1, shuffles=False, fades=False, reach=_LONG_LEASH)
            self._learn(context, y, start, schedule, as_generator(self.random_state), silent)
            self.n_iter_ = self.n_iter_ + 1 if resumes else 1
        return self

    def predict(self, X: Any) -> Array:
        """The class of the nearest prototype. Classes that are not numbers come back in NumPy."""
        with self._predict_context(X, "prototypes_", in_blocks=False) as context:
            if len(self.prototype_labels_) != np.shape(self.prototypes_)[0]:
                raise ValueError("prototype_labels_ needs one class for each row of prototypes_.")
            winners = to_host(
                context.rows.map(assignment.labels, context.to_device(self.prototypes_))
            )
            classes = np.asarray(self.prototype_labels_)[winners]
            return context.to_output(classes) if classes.dtype.kind in "biuf" else classes

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        right = to_host(self.predict(X)) == column_or_1d(to_host(y))
        return float(
            np.average(
                right, weights=None if sample_weight is None else to_host_float64(sample_weight)
            )
        )

    @property
    def _is_online(self) -> bool:
        return check_option("algorithm", self.algorithm, ("online", "batch")) == "online"

    def _set_classes(self, labels: Array) -> None:
        if (self.init is None) != (self.init_labels is None):
            raise ValueError("init and init_labels must be given together.")
        given = [] if self.init_labels is None else [np.asarray(to_host(self.init_labels))]
        self.classes_ = np.unique(
            np.concatenate([encode(labels, "y").names.astype(labels.dtype), *given])
        )

    def _codes(self, labels: Array, name: str) -> Array:
        found, places = (
            encode(labels, name),
            {label: j for j, label in enumerate(self.classes_.tolist())},
        )
        if unknown := [label for label in found.names.tolist() if label not in places]:
            raise ValueError(
                f"{name} has labels {unknown} that are not among {self.classes_.tolist()}."
            )
        return np.array([places[label] for label in found.names.tolist()], np.int32)[found.codes]

    def _counts_per_class(self) -> Array:
        wanted = np.ravel(self.prototypes_per_class).tolist()
        if len(wanted) not in (1, len(self.classes_)):
            raise ValueError(f"prototypes_per_class needs one number, or {len(self.classes_)}.")
        return np.resize(
            [check_integer("prototypes_per_class", n) for n in wanted], len(self.classes_)
        )

    def _resumed_book(self) -> Codebook:
        points = with_edits(self._book.points, self.prototypes_, "prototypes_")
        return self._book._replace(points=points)

    def _given_start(self, context: Context) -> Codebook:
        points, classes = np.empty((0, context.rows.shape[1])), np.empty(0, np.int32)
        if self.init is not None:
            classes = self._codes(np.asarray(to_host(self.init_labels)), "init_labels")
            points = to_host_float64(context.checked_points(self.init, "init", len(classes)))
            given = np.bincount(classes, minlength=len(self.classes_))
            if given.all() and (given != self._counts_per_class()).any():
                self._refuse_changed("an init that has every class", "prototypes_per_class")
        return Codebook(points, classes, points, 0.0)

    def _with_new_classes(
        self, context: Context, codes: Array, book: Codebook, reach: float, rng: np.random.Generator
    ) -> Codebook:
        """Prototypes for the classes that have none, and a leash long enough for these rows."""
        wanted = self._counts_per_class()
        weights = np.ones(len(codes)) if context.weights is None else to_host(context.weights)
        xp, points, classes = namespace(context.X), [book.points[:0]], [book.classes]
        for code in np.setdiff1d(np.flatnonzero(np.bincount(codes, weights)), book.classes):
            members = np.flatnonzero((codes == code) & (weights > 0))
            X = xp.take(context.X, constant(members, context.X), axis=0)
            own = replace(
                context,
                rows=ResidentRows(
                    X, None if context.weights is None else constant(weights[members], X)
                ),
            )
            count = min(int(wanted[code]), len(members))
            start = (
                own.validate().mean[None, :]
                if count == 1
                else starting_centres(own, "k-means", count, rng)
            )
            points.append(to_host_float64(start))
            classes.append(np.full(count, code, np.int32))
        homes = np.concatenate([book.homes, *points])
        square = context.validate().variance * homes.shape[1] + homes.var(axis=0).sum()
        leash = max(book.leash, reach * math.sqrt(square))
        return Codebook(
            np.concatenate([book.points, *points]), np.concatenate(classes), homes, leash
        )

    def _learn(
        self,
        context: Context,
        y: Array,
        start: Codebook,
        schedule: _Schedule,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        """Train with any extreme values pulled in, as one would drag a prototype from its class."""
        training, extremes = context.with_extremes_pulled_in(known=start.points)
        codes, book = self._codes(y, "y"), start.pulled_in(extremes) if extremes else start
        book = self._with_new_classes(training, codes, book, schedule.reach, rng)
        points = self._trained(training, codes, book, schedule, rng, progress)
        book = book._replace(points=points)
        self._book: Codebook = book.put_back(extremes, start) if extremes else book
        self.prototypes_ = context.to_output(context.to_device(self._book.points))
        self.prototype_labels_ = self.classes_[book.classes]

    def _trained(
        self,
        context: Context,
        codes: Array,
        book: Codebook,
        schedule: _Schedule,
        rng: np.random.Generator,
        progress: Progress,
    ) -> Array:
        """The prototypes after all passes, on the host."""
        rate, n_passes = check_fraction("learning_rate", self.learning_rate), schedule.n_passes
        if self._is_online:
            from gpuclust.cluster.neural.online import Learner, Teacher  # imports Numba

            learner = Learner(book.points, False, teacher=Teacher(codes, *book[1:]))
            order = rng if schedule.shuffles else None
            for draws, numbers in learner.rounds(len(codes), n_passes, context.weights, order):
                rates = rate * (1 - schedule.fades * numbers / (len(codes) * n_passes))
                learner.learn(context.X, draws, rates)
                progress(rates[-1])
            return learner.prototypes

        codes = context.rows_device.put(codes)
        points, classes, homes = map(context.device.put, book[:3])
        book = Codebook(points, classes, homes, book.leash)
        for done in range(n_passes):
            fade = 1 - done / n_passes
            book = book._replace(points=batch_step(context, codes, book, rate, fade))
            progress(rate * fade)
        return to_host(book.points)


def _as_classes(y: Any, context: Context) -> Array:
    if y is None:
        raise ValueError("LVQ requires y to be passed, but the target y is None.")
    y = column_or_1d(to_host(y), warn=True)
    encode(y, "y", context.rows.shape[0])
    if y.dtype.kind == "f":
        assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    return y
