"""The LVQ classifier: its classes and its first prototypes. Its updates are in `lvq_training`."""

import math
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from gpuclust._backend import Array, Workload, constant, to_host
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator, OnHost
from gpuclust._core.iteration import Loop, Progress, Result
from gpuclust._core.validation import (
    Seed,
    as_generator,
    as_weights,
    check_fraction,
    check_integer,
    check_option,
    to_host_float64,
    with_edits,
)
from gpuclust._data import ResidentRows, assignment
from gpuclust.cluster.kmeans.starts import initial_centres
from gpuclust.cluster.neural.lvq_training import Codebook, LVQTraining
from gpuclust.metrics.labels import encode

# These change results. They are the greatest displacement by pushes, in radii of the data: small
# for a prototype that starts amid all of its class, and large where its start may be poor.
_NEAR_DISPLACEMENT, _FAR_DISPLACEMENT = 0.25, 2.0

# This changes only the choice of backend, which is made before the classes are known.
_USUAL_PROTOTYPES = 10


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
        Show a progress bar.
    random_state : int, Generator, RandomState or None
        Seeds the start and the order of the draws.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute.

    Attributes
    ----------
    prototypes_ : array of shape (n_prototypes, n_features)
        The learnt points.
    prototype_labels_, classes_ : NumPy array
        The class of each prototype, and all classes in order.
    running_prototypes_, initial_prototypes_, max_displacement_
        What ``partial_fit`` goes on from: the prototypes in float64, where they began, and how far
        from there they may be pushed.
    n_iter_ : int
        The passes made.
    backend_, kernels_ : str
        As in `KMeans`.

    References
    ----------
    Kohonen, "Self-Organizing Maps", 3rd edition, Springer, 2001, chapter 6.

    Examples
    --------
    >>> from gpuclust import LVQ
    >>> model = LVQ(random_state=0).fit([[0], [1], [8], [9]], ["low", "low", "high", "high"])
    >>> model.predict([[2], [7]]).tolist()
    ['low', 'high']
    """

    prototypes_: Annotated[Array, "n_prototypes, n_features"]
    prototype_labels_: Annotated[Array, "n_prototypes"]
    classes_: Annotated[Array, "n_classes"]
    running_prototypes_: Annotated[Array, "n_prototypes, n_features"]
    initial_prototypes_: Annotated[Array, "n_prototypes, n_features"]
    max_displacement_: float
    n_iter_: int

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
        """Learn the prototypes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in memory.
        y : array-like of shape (n_samples,)
            The class of each row.
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight 2 is drawn twice as often.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import LVQ
        >>> LVQ().fit([[0], [9]], [0, 1]).prototypes_.ravel()
        array([0., 9.])
        """
        n_passes = check_integer("max_iter", self.max_iter)
        work = Workload("centres", _USUAL_PROTOTYPES, n_passes)
        with self._fit_context(X, sample_weight, work, on_host=self._is_online) as context:
            y = _checked_classes(y, context.n_samples)
            classes = self._all_classes(y)
            start = self._given_codebook(context, classes)
            codebook = self._learn(context, y, classes, start, n_passes, is_whole_fit=True)
            self._set_codebook(context, codebook, classes, n_iter=n_passes)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these rows, in order. A class gets prototypes when it first appears.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A batch of rows.
        y : array-like of shape (n_samples,)
            The class of each row.
        classes : array-like, optional
            On the first call, all classes that will appear; by default those of this ``y``.
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight 2 is drawn twice as often.

        Returns
        -------
        self
            The updated estimator.

        Examples
        --------
        >>> from gpuclust import LVQ
        >>> model = LVQ(learning_rate=0.5).partial_fit([[0], [9]], [0, 1])
        >>> model.partial_fit([[2]], [0]).prototypes_.ravel()
        array([1., 9.])
        """
        resumes = hasattr(self, "running_prototypes_")
        work = Workload("centres", _USUAL_PROTOTYPES)
        with self._fit_context(
            X, sample_weight, work, on_host=self._is_online, resumes=resumes
        ) as context:
            y = _checked_classes(y, context.n_samples)
            if resumes:
                if classes is not None:
                    _class_indexes(np.asarray(to_host(classes)), self.classes_, "classes")
                classes, start = self.classes_, self._fitted_codebook()
            else:
                classes = self._all_classes(y if classes is None else np.asarray(to_host(classes)))
                start = self._given_codebook(context, classes)
            codebook = self._learn(context, y, classes, start, n_passes=1, is_whole_fit=False)
            self._set_codebook(context, codebook, classes, self.n_iter_ + 1 if resumes else 1)
        return self

    def predict(self, X: Any) -> Array:
        """Give each row the class of its nearest prototype.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        array of shape (n_samples,)
            The classes. Those that are not numbers come back in NumPy.

        Examples
        --------
        >>> from gpuclust import LVQ
        >>> LVQ().fit([[0], [9]], ["a", "b"]).predict([[7]]).tolist()
        ['b']
        """
        with self._predict_context(X, "prototypes_", in_blocks=False) as context:
            prototypes = context.to_device(self.prototypes_)
            if len(self.prototype_labels_) != prototypes.shape[0]:
                raise ValueError("prototype_labels_ needs one class for each row of prototypes_.")
            winners = to_host(context.rows.map(assignment.labels, prototypes))
            predicted = np.asarray(self.prototype_labels_)[winners]
            return context.to_output(predicted) if predicted.dtype.kind in "biuf" else predicted

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.
        y : array-like of shape (n_samples,)
            Their true classes.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        float
            The weighted fraction of rows that get their true class.

        Examples
        --------
        >>> from gpuclust import LVQ
        >>> LVQ().fit([[0], [9]], [0, 1]).score([[1], [2]], [0, 1])
        0.5
        """
        predicted = to_host(self.predict(X))
        is_right = predicted == _checked_classes(y, len(predicted))
        return float(np.average(is_right, weights=as_weights(sample_weight, len(predicted))))

    @property
    def _is_online(self) -> bool:
        return check_option("algorithm", self.algorithm, ("online", "batch")) == "online"

    def _all_classes(self, labels: Array) -> Array:
        """Return the sorted classes among these labels and ``init_labels``."""
        if (self.init is None) != (self.init_labels is None):
            raise ValueError("init and init_labels must be given together.")
        found = [encode(labels, "y").names.astype(labels.dtype)]
        if self.init_labels is not None:
            found.append(np.asarray(to_host(self.init_labels)))
        return np.unique(np.concatenate(found))

    def _prototypes_per_class(self, n_classes: int) -> Array:
        wanted = np.ravel(self.prototypes_per_class).tolist()
        if len(wanted) not in (1, n_classes):
            raise ValueError(f"prototypes_per_class needs one number, or {n_classes}.")
        return np.resize([check_integer("prototypes_per_class", n) for n in wanted], n_classes)

    def _given_codebook(self, context: Context, classes: Array) -> Codebook:
        """Return the prototypes of ``init``, or an empty codebook."""
        if self.init is None:
            nothing = np.empty((0, context.n_features))
            return Codebook(nothing, np.empty(0, np.int32), nothing, 0.0)
        indexes = _class_indexes(np.asarray(to_host(self.init_labels)), classes, "init_labels")
        prototypes = to_host_float64(context.checked_points(self.init, "init", len(indexes)))
        n_given = np.bincount(indexes, minlength=len(classes))
        if n_given.all() and (n_given != self._prototypes_per_class(len(classes))).any():
            self._refuse_changed("an init that has every class", "prototypes_per_class")
        return Codebook(prototypes, indexes, prototypes, 0.0)

    def _fitted_codebook(self) -> Codebook:
        return Codebook(
            with_edits(self.running_prototypes_, self.prototypes_, "prototypes_"),
            _class_indexes(self.prototype_labels_, self.classes_, "prototype_labels_"),
            self.initial_prototypes_,
            self.max_displacement_,
        )

    def _learn(
        self,
        context: Context,
        y: Array,
        classes: Array,
        start: Codebook,
        n_passes: int,
        is_whole_fit: bool,
    ) -> Codebook:
        """Train with any extreme values pulled in, as one would drag a prototype from its class."""
        rng = as_generator(self.random_state)
        context, extremes = context.with_extremes_pulled_in(known=start.prototypes)
        row_classes = _class_indexes(y, classes, "y")
        has_good_start = is_whole_fit and self.init is None
        codebook = _with_new_classes(
            start.pulled_in(extremes) if extremes else start,
            context,
            row_classes,
            self._prototypes_per_class(len(classes)),
            _NEAR_DISPLACEMENT if has_good_start else _FAR_DISPLACEMENT,
            rng,
        )
        learning_rate = check_fraction("learning_rate", self.learning_rate)
        training = LVQTraining(context, row_classes, learning_rate, n_passes, decays=is_whole_fit)

        def run(progress: Progress) -> Result[Array]:
            if not self._is_online:
                return training.batch(codebook, progress)
            shuffles = is_whole_fit and self.shuffle
            return training.online(codebook, rng if shuffles else None, progress)

        result = Loop("LVQ", "rate", is_whole_fit and self.verbose).best_run(run)
        trained = codebook._replace(prototypes=result.state)
        return trained.put_back(extremes, start) if extremes else trained

    def _set_codebook(
        self, context: Context, codebook: Codebook, classes: Array, n_iter: int
    ) -> None:
        self._set_fitted(
            context,
            prototypes_=context.to_device(codebook.prototypes),
            prototype_labels_=OnHost(classes[codebook.classes]),
            classes_=OnHost(classes),
            running_prototypes_=OnHost(codebook.prototypes),
            initial_prototypes_=OnHost(codebook.initial_prototypes),
            max_displacement_=codebook.max_displacement,
            n_iter_=n_iter,
        )


def _with_new_classes(
    codebook: Codebook,
    context: Context,
    row_classes: Array,
    prototypes_per_class: Array,
    displacement_in_radii: float,
    rng: np.random.Generator,
) -> Codebook:
    """Add prototypes for the classes that have none, and a displacement to suit these rows."""
    weights = np.ones(len(row_classes)) if context.weights is None else to_host(context.weights)
    present = np.flatnonzero(np.bincount(row_classes, weights))
    new_prototypes, classes = [], [codebook.classes]
    for new_class in np.setdiff1d(present, codebook.classes):
        members = np.flatnonzero((row_classes == new_class) & (weights > 0))
        X = context.rows.take(members)
        own_weights = None if context.weights is None else constant(weights[members], X)
        own = replace(context, rows=ResidentRows(X, own_weights))
        n_prototypes = min(int(prototypes_per_class[new_class]), len(members))
        if n_prototypes == 1:
            centres = own.validate().mean[None, :]
        else:
            centres = initial_centres(own, "k-means", n_prototypes, rng)
        new_prototypes.append(to_host_float64(centres))
        classes.append(np.full(n_prototypes, new_class, np.int32))

    initial = np.concatenate([codebook.initial_prototypes, *new_prototypes])
    squared_radius = context.validate().variance * context.n_features + initial.var(axis=0).sum()
    return Codebook(
        np.concatenate([codebook.prototypes, *new_prototypes]),
        np.concatenate(classes),
        initial,
        max(codebook.max_displacement, displacement_in_radii * math.sqrt(squared_radius)),
    )


def _class_indexes(labels: Array, classes: Array, name: str) -> Array:
    """Return the int32 index in ``classes`` of each label, or raise if one is not there."""
    found = encode(labels, name)
    index_of = {label: index for index, label in enumerate(classes.tolist())}
    if unknown := [label for label in found.names.tolist() if label not in index_of]:
        raise ValueError(f"{name} has labels {unknown} that are not among {classes.tolist()}.")
    return np.array([index_of[label] for label in found.names.tolist()], np.int32)[found.codes]


def _checked_classes(y: Any, n_samples: int) -> Array:
    """Return y as a host vector with one discrete class for each row."""
    if y is None:
        raise ValueError("LVQ requires y to be passed, but the target y is None.")
    y = column_or_1d(to_host(y), warn=True)
    encode(y, "y", n_samples)
    if y.dtype.kind == "f":
        assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    return y
