"""Mini-batch k-means (Sculley, 2010): a centre is the running mean of the rows that it has won."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from gpuclust._backend import Array, Workload, as_float64, constant, namespace, read_scalars
from gpuclust._core.context import Context
from gpuclust._core.iteration import Loop, iterate
from gpuclust._core.validation import Seed, as_generator, check_integer, check_real, with_edits
from gpuclust._data import ResidentRows, Rows, assignment
from gpuclust._data.survey import covering_sample
from gpuclust._ops.group_sums import GroupSums, group_sums, per_weight
from gpuclust._ops.neighbours import Rules, neighbours
from gpuclust.cluster.kmeans.base import BaseKMeans
from gpuclust.cluster.kmeans.lloyd import Lloyd, Tolerance, reseed
from gpuclust.cluster.kmeans.relocation import Relocation

# These change results.
_START_ROWS_PER_CLUSTER = 32  # enough that every cluster of the usual size is in the sample
# A centre that wins none of this many rows for each cluster is dead, and not merely unlucky.
_ROWS_PER_CLUSTER_BETWEEN_CHECKS = 1000
# Until each centre has won about this many rows, a new low of the error is mostly luck.
_WARM_UP_ROWS_PER_CLUSTER = 3000
_MIN_GAIN = 1e-5  # of the error in a pass; less is no improvement
# Batches are cut from pools, since one draw from blocks may touch them all. Pools double in size
# from the first number of batches to the second number of values.
_FIRST_POOL_BATCHES, _MAX_POOL_VALUES = 16, 1 << 21


class RunningMeans(NamedTuple):
    """All that is kept from one batch to the next."""

    centres: Array  # float64, so that small steps are not lost
    counts: Array  # the weight that each centre has won
    counts_at_last_check: Array  # for dead centres
    n_samples_since_check: int

    @classmethod
    def start(cls, centres: Array, counts: Array) -> "RunningMeans":
        """Begin such that the first check comes as soon as all centres should have won a row."""
        head_start = _ROWS_PER_CLUSTER_BETWEEN_CHECKS - _START_ROWS_PER_CLUSTER
        zeros = namespace(counts).zeros_like(counts)
        return cls(as_float64(centres), counts, zeros, head_start * centres.shape[0])


class Update(NamedTuple):
    means: RunningMeans
    error: float  # the batch's mean squared error before the update
    shift: float  # the sum of the centres' squared moves; infinite if the batch has no weight


def update(means: RunningMeans, batch: ResidentRows, reassignment_ratio: float) -> Update:
    """Give the batch's rows to their nearest centres, and add them to those running means."""
    centres, counts, counts_at_last_check, n_samples_since_check = means
    xp, n_clusters = namespace(centres), centres.shape[0]
    sums = _batch_sums(batch, centres)

    n_samples_since_check += batch.shape[0]
    if n_samples_since_check >= _ROWS_PER_CLUSTER_BETWEEN_CHECKS * n_clusters:
        is_dead = _dead_centres(means, sums, reassignment_ratio)
        if read_scalars(xp.any(is_dead))[0]:
            reseeded = reseed(batch, xp.astype(centres, batch.like.dtype), is_dead)
            centres = xp.where(is_dead[:, None], reseeded, centres)
            counts = xp.where(is_dead, 0.0, counts)
            sums = _batch_sums(batch, centres)
        counts_at_last_check = counts + sums.weights
        n_samples_since_check = 0

    counts = counts + sums.weights
    moves = per_weight(sums.offsets, counts)
    means = RunningMeans(centres + moves, counts, counts_at_last_check, n_samples_since_check)
    squared_error, weight, shift = read_scalars(
        xp.sum(sums.squares), xp.sum(sums.weights), xp.sum(moves**2)
    )
    return Update(means, squared_error / weight, shift) if weight else Update(means, 0.0, math.inf)


def _batch_sums(batch: ResidentRows, centres: Array) -> GroupSums:
    """Return the sums of each float64 centre's rows, about that centre."""
    labels = batch.map(assignment.labels, namespace(centres).astype(centres, batch.like.dtype))
    return group_sums(batch.block.X, labels, centres, batch.weights)


def _dead_centres(means: RunningMeans, batch_sums: GroupSums, reassignment_ratio: float) -> Array:
    """Flag the small centres that have won no row since the last check, and can be spared.

    One cannot if its rows would add more error at the next centre than a usual cluster has. It is
    dead only because its rows are rare, and the next of them would drag another centre away.
    """
    xp, n_clusters = namespace(means.centres), means.centres.shape[0]
    counts = means.counts + batch_sums.weights
    is_small = counts < reassignment_ratio * xp.max(counts)
    is_dead = is_small & (counts == means.counts_at_last_check)
    if not read_scalars(xp.any(is_dead))[0]:
        return is_dead
    _, squared_distances = neighbours(means.centres, np.arange(n_clusters), 1, Rules())
    squared_error, weight = read_scalars(xp.sum(batch_sums.squares), xp.sum(batch_sums.weights))
    usual_error = squared_error / (weight or 1) * xp.sum(counts) / n_clusters
    return is_dead & ~(counts * constant(squared_distances[:, 0], counts) > usual_error)


class _FitState(NamedTuple):
    last: Update
    n_steps: int = 0
    smoothed_error: float = 0.0
    min_smoothed_error: float = math.inf
    n_steps_without_gain: int = 0


@dataclass(frozen=True)
class _MiniBatchFit:
    """Updates on random batches until the smoothed error stops falling, as a `Method`."""

    batches: Iterator[ResidentRows]
    reassignment_ratio: float
    smoothing: float  # the weight of the newest batch in the smoothed error
    n_warm_up_steps: float
    patience: float
    tolerance: Tolerance
    total_weight: float

    def step(self, state: _FitState) -> _FitState:
        last = update(state.last.means, next(self.batches), self.reassignment_ratio)
        n_steps = state.n_steps + 1
        if last.shift == math.inf:  # it says nothing of the error
            return state._replace(last=last, n_steps=n_steps)
        rate = max(self.smoothing, 1 / n_steps)
        error = state.smoothed_error + rate * (last.error - state.smoothed_error)
        if n_steps < self.n_warm_up_steps:
            return _FitState(last, n_steps, error, error)
        has_gained = error < state.min_smoothed_error * (1 - _MIN_GAIN * self.smoothing)
        n_without_gain = 0 if has_gained else state.n_steps_without_gain + 1
        return _FitState(last, n_steps, error, min(state.min_smoothed_error, error), n_without_gain)

    def has_converged(self, previous: _FitState, state: _FitState) -> bool:
        inertia = state.last.error * self.total_weight
        is_stale = state.n_steps_without_gain >= self.patience
        has_tolerance = self.tolerance.max_shift > 0  # one batch can move nothing by chance
        return is_stale or (has_tolerance and self.tolerance.is_met(state.last.shift, inertia))

    def objective(self, state: _FitState) -> float:
        return state.smoothed_error


def _batches(rows: Rows, batch_size: int, rng: np.random.Generator) -> Iterator[ResidentRows]:
    """Yield random batches without end. A row in one has about the weight of a row of the table."""
    xp, (n_samples, n_features) = namespace(rows.like), rows.shape
    max_batches = max(_MAX_POOL_VALUES // (batch_size * (n_features + 8)), 1)
    n_batches = min(_FIRST_POOL_BATCHES, max_batches)
    while True:
        pool = rows.draw(batch_size * n_batches, rng)
        pool_size = pool.X.shape[0]
        order = constant(rng.permutation(pool_size), pool.X)
        X = xp.take(pool.X, order, axis=0)
        weights = xp.take(pool.weights, order) * (pool_size / n_samples)
        for start in range(0, pool_size - batch_size + 1, batch_size):
            part = slice(start, start + batch_size)
            yield ResidentRows(X[part, :], weights[part])
        n_batches = min(2 * n_batches, max_batches)


class MiniBatchKMeans(BaseKMeans):
    """k-means from small random batches, or from a stream by ``partial_fit``.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of centres.
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        A start that is not given as an array is refined by k-means with relocation on a sample.
    max_iter : int, default=100
        The most passes' worth of rows.
    batch_size : int, default=1024
        The rows in each step of ``fit``.
    verbose : bool, default=False
        Show a progress bar.
    compute_labels : bool, default=True
        End with a pass over all rows, for ``labels_`` and ``inertia_``.
    random_state : int, Generator, RandomState or None
        Seeds the start and the batches.
    tol : float, default=0.0
        Stop when a step's squared moves add up to no more than this times the variance, as in
        `KMeans`.
    max_no_improvement : int or None, default=10
        Stop after this many steps without a new low of the smoothed batch error. The count starts
        after 3,000 rows for each cluster, or two passes.
    init_size : int, optional
        The rows in the starting sample; by default three batches, or 32 for each cluster.
    n_init : int or "auto", default="auto"
        Starts to try on that sample. "auto" is 1.
    reassignment_ratio : float, default=0.01
        A centre that has stopped winning rows, and has won less than this fraction of the most that
        any has, moves to the row that is served worst. One that is far from all others stays.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, n_steps_
        As in scikit-learn. After ``partial_fit``, labels and inertia are those of its batch.
    counts_ : array of shape (n_clusters,)
        The weight that each centre has won.
    running_means_, counts_at_last_check_, n_samples_since_check_
        What else ``partial_fit`` goes on from: the centres in float64, and the state of the check
        for dead ones.
    backend_, kernels_ : str
        As in `KMeans`.

    References
    ----------
    Sculley, "Web-scale k-means clustering", WWW, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuclust import MiniBatchKMeans
    >>> X = np.repeat([[0.0], [9.0]], 5000, axis=0)
    >>> sorted(MiniBatchKMeans(2, random_state=0).fit(X).cluster_centers_.tolist())
    [[0.0], [9.0]]
    """

    n_steps_: int
    running_means_: Annotated[Array, "n_clusters, n_features"]
    counts_: Annotated[Array, "n_clusters"]
    counts_at_last_check_: Annotated[Array, "n_clusters"]
    n_samples_since_check_: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array | Callable[..., Array] = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: bool | int = False,
        compute_labels: bool = True,
        random_state: Seed = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from random batches until the error stops falling.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows, in memory, in a ``.npy`` file or in a Dask array.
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
        >>> from gpuclust import MiniBatchKMeans
        >>> MiniBatchKMeans(2, init=[[0], [9]]).fit([[0], [2], [9]]).labels_.tolist()
        [0, 0, 1]
        """
        n_clusters = check_integer("n_clusters", self.n_clusters)
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol)
        patience = math.inf
        if self.max_no_improvement is not None:
            patience = max(check_integer("max_no_improvement", self.max_no_improvement, 0), 1)
        rng = as_generator(self.random_state)

        can_converge = tol > 0 or patience < math.inf
        loop = Loop("Mini-batch k-means", "error", self.verbose, max_iter if can_converge else None)
        work = Workload("centres", n_clusters)
        with self._fit_context(X, sample_weight, work, in_blocks=True) as context:
            summary, n_samples = context.validate(), context.n_samples
            batch_size = min(check_integer("batch_size", self.batch_size), n_samples)
            n_warm_up_rows = min(_WARM_UP_ROWS_PER_CLUSTER * n_clusters, 2 * n_samples)
            method = _MiniBatchFit(
                _batches(context.rows, batch_size, rng),
                check_real("reassignment_ratio", self.reassignment_ratio),
                smoothing=min(2 * batch_size / (n_samples + 1), 1),
                n_warm_up_steps=n_warm_up_rows / batch_size,
                patience=patience,
                tolerance=Tolerance.relative(tol, summary),
                total_weight=summary.weight,
            )
            means = self._first_means(context, rng, counts_sample=True)
            start = _FitState(Update(means, math.inf, math.inf))
            max_steps = max_iter * n_samples // batch_size
            result = loop.best_run(lambda progress: iterate(method, start, max_steps, progress))

            n_steps = result.n_iter
            n_passes = math.ceil(n_steps * batch_size / n_samples)
            self._set_means(context, result.state.last.means, n_steps_=n_steps, n_iter_=n_passes)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step on these rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A batch. The first needs at least ``n_clusters`` rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        self
            The updated estimator.

        Examples
        --------
        >>> from gpuclust import MiniBatchKMeans
        >>> MiniBatchKMeans(1).partial_fit([[0], [2]]).partial_fit([[7]]).cluster_centers_
        array([[3.]])
        """
        work = Workload("centres", check_integer("n_clusters", self.n_clusters))
        ratio = check_real("reassignment_ratio", self.reassignment_ratio)
        resumes = hasattr(self, "running_means_")
        with self._fit_context(X, sample_weight, work, resumes=resumes) as context:
            if resumes:
                means = self._fitted_means(context)
            else:  # the step is about to count the starting sample's rows
                rng = as_generator(self.random_state)
                means = self._first_means(context, rng, counts_sample=False)
            means = update(means, context.resident_rows, ratio).means
            counters = {"n_steps_": self.n_steps_ + 1 if resumes else 1}
            if hasattr(self, "n_iter_"):
                counters["n_iter_"] = self.n_iter_
            self._set_means(context, means, **counters)
        return self

    def _first_means(
        self, context: Context, rng: np.random.Generator, counts_sample: bool
    ) -> RunningMeans:
        """Return the given centres with no weight, or those of a rough k-means on a sample."""
        context.require_rows("n_clusters", self.n_clusters)
        batch_size = check_integer("batch_size", self.batch_size)
        usual_size = max(3 * batch_size, _START_ROWS_PER_CLUSTER * self.n_clusters)
        size = usual_size if self.init_size is None else check_integer("init_size", self.init_size)
        size = max(size, self.n_clusters)
        n_init = 1 if self.n_init == "auto" else check_integer("n_init", self.n_init)
        if not (isinstance(self.init, str) or callable(self.init)):
            centres = as_float64(self._start(context, context.rows, rng))
            return RunningMeans.start(centres, context.device.xp.zeros_like(centres[:, 0]))

        sample = ResidentRows(*covering_sample(context.rows, context.validate(), size, rng))
        relocation = Relocation(Lloyd(sample), check_integer("max_iter", self.max_iter), rng)
        runs = (relocation.run_roughly(self._start(context, sample, rng)) for _ in range(n_init))
        best = min(runs, key=lambda clustering: clustering.inertia)
        fraction_seen = min(size / context.n_samples, 1.0) if counts_sample else 0.0
        return RunningMeans.start(best.new_centres, fraction_seen * best.sums.weights)

    def _fitted_means(self, context: Context) -> RunningMeans:
        """Return the state behind ``cluster_centers_``, with any changes made to those by hand."""
        put = context.device.put
        if (n_fitted := self.running_means_.shape[0]) != self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters}, but the earlier batches were fitted with "
                f"{n_fitted}. Call fit, or use a clone, to start anew."
            )
        return RunningMeans(
            with_edits(put(self.running_means_), self.cluster_centers_, "cluster_centers_"),
            put(self.counts_),
            put(self.counts_at_last_check_),
            self.n_samples_since_check_,
        )

    def _set_means(self, context: Context, means: RunningMeans, **counters: int) -> None:
        centres = context.to_device(means.centres)
        about_rows = {}
        if self.compute_labels:
            about_rows["inertia_"] = self._inertia(context, centres)
            about_rows["labels_"] = context.rows.map(assignment.labels, centres)
        self._set_fitted(
            context,
            cluster_centers_=centres,
            running_means_=means.centres,
            counts_=means.counts,
            counts_at_last_check_=means.counts_at_last_check,
            n_samples_since_check_=means.n_samples_since_check,
            **counters,
            **about_rows,
        )
