"""Mini-batch k-means (Sculley, 2010): a centre is the running mean of the rows it has won."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust._backend import Array, Workload, as_float64, constant, namespace, read_scalars
from gpuclust._core.context import Context
from gpuclust._core.estimator import warn_unconverged
from gpuclust._core.iteration import progress_bar
from gpuclust._core.validation import Seed, as_generator, check_integer, check_real, with_edits
from gpuclust._data import ResidentRows, Rows, Sample, assignment
from gpuclust._data.columns import covering_sample
from gpuclust._ops.group_sums import GroupSums, group_sums, per_weight
from gpuclust._ops.neighbours import Rules, neighbours
from gpuclust.cluster.kmeans.base import CentresEstimator
from gpuclust.cluster.kmeans.lloyd import Settings
from gpuclust.cluster.kmeans.relocation import rough_clustering
from gpuclust.cluster.kmeans.seeding import refill

_POOL_VALUES = 1 << 21  # drawn at a time, since a draw from blocks may touch them all
_START_ROWS_PER_CLUSTER = 32
_IDLE_ROWS_PER_CLUSTER = 1000  # a centre that wins none of these is idle
_LEAST_ROWS_PER_CLUSTER = 3000
_LEAST_GAIN = 1e-5  # of the error, in a pass


class Stream(NamedTuple):
    centres: Array  # float64, so that small steps are not lost
    counts: Array
    counts_then: Array  # at the last look for idle centres
    rows_since: float

    @classmethod
    def new(cls, centres: Array, counts: Array) -> "Stream":
        """The first look for idle centres comes as soon as all should have won a row."""
        head_start = (_IDLE_ROWS_PER_CLUSTER - _START_ROWS_PER_CLUSTER) * centres.shape[0]
        return cls(as_float64(centres), counts, 0 * counts, head_start)

    def moved(self, move: Callable[[Array], Array]) -> "Stream":
        return Stream(
            move(self.centres), move(self.counts), move(self.counts_then), self.rows_since
        )


class MiniBatchKMeans(CentresEstimator):
    """k-means from small random batches, or from a stream by ``partial_fit``.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        A start that is not given as an array is refined by k-means with relocation on a sample.
    max_iter : int, default=100
        The most passes' worth of rows.
    batch_size : int, default=1024
    compute_labels : bool, default=True
        End with a pass over all rows, for ``labels_`` and ``inertia_``.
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
        A centre that has stopped winning rows, and has won less than this share of the most that
        any has, moves to the row that is served worst. One that is far from all others stays.
    verbose : bool, default=False
    random_state : int, Generator, RandomState or None
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, n_steps_
        As in scikit-learn. After ``partial_fit``, labels and inertia are those of its batch.
    backend_, kernels_ : str
    """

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
        """Learn from random batches until the error stops falling."""
        count, max_iter = (
            check_integer("n_clusters", self.n_clusters),
            check_integer("max_iter", self.max_iter),
        )
        tol, rng = check_real("tol", self.tol), as_generator(self.random_state)
        patience = (
            math.inf
            if self.max_no_improvement is None
            else check_integer("max_no_improvement", self.max_no_improvement, 0)
        )
        with (
            self._fitting(X, sample_weight, Workload("centres", count), in_blocks=True) as context,
            progress_bar(self.verbose, "mini-batch k-means", "error") as progress,
        ):
            settings, n_rows = (
                Settings.with_tolerance(max_iter, tol, context.validate()),
                context.rows.shape[0],
            )
            size = min(check_integer("batch_size", self.batch_size), n_rows)
            stream, memory = (
                self._new_stream(context, rng, shown_whole=False),
                min(2 * size / (n_rows + 1), 1),
            )
            smoothed, lowest, stale, self.n_steps_ = 0.0, math.inf, 0, 0
            for batch in _batches(context.rows, size, rng):
                stream, error, shift = self._step(stream, batch)
                self.n_steps_ += 1
                smoothed += max(memory, 1 / self.n_steps_) * (error - smoothed)
                lowest, stale = (
                    min(lowest, smoothed),
                    0 if smoothed < lowest * (1 - _LEAST_GAIN * memory) else stale + 1,
                )
                if self.n_steps_ * size < min(_LEAST_ROWS_PER_CLUSTER * count, 2 * n_rows):
                    lowest, stale = smoothed, 0  # so early, a new low is mostly luck
                progress(smoothed)
                is_settled = settings.is_settled(shift, error * context.validate().weight)
                converged = stale >= max(patience, 1) or is_settled
                if converged or (self.n_steps_ + 1) * size > max_iter * n_rows:
                    break
            self.n_iter_ = math.ceil(self.n_steps_ * size / n_rows)
            self._keep(context, stream)
        if not converged and (tol or patience < math.inf):
            warn_unconverged("Mini-batch k-means", max_iter)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """One step on these rows. The first call needs at least ``n_clusters`` of them."""
        count, resumes = check_integer("n_clusters", self.n_clusters), hasattr(self, "_stream")
        work = Workload("centres", count)
        with self._fitting(X, sample_weight, work, reset=not resumes) as context:
            if resumes:
                stream = self._resumed_stream(context)
            else:
                stream = self._new_stream(
                    context, as_generator(self.random_state), shown_whole=True
                )
                self.n_steps_ = 0
            self._keep(
                context, self._step(stream, Sample(context.X, context.weights), context.rows)[0]
            )
            self.n_steps_ += 1
        return self

    def _resumed_stream(self, context: Context) -> Stream:
        """The float64 state behind ``cluster_centers_``, with any changes made to those by hand."""
        stream = self._stream.moved(context.device.put)
        if stream.centres.shape[0] != self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters}, but the earlier batches were fitted with "
                f"{stream.centres.shape[0]}. Call fit, or use a clone, to start anew."
            )
        centres = with_edits(stream.centres, self.cluster_centers_, "cluster_centers_")
        return stream._replace(centres=centres)

    def _new_stream(self, context: Context, rng: np.random.Generator, shown_whole: bool) -> Stream:
        context.require_rows("n_clusters", self.n_clusters)
        usual = max(
            3 * check_integer("batch_size", self.batch_size),
            _START_ROWS_PER_CLUSTER * self.n_clusters,
        )
        size = max(check_integer("init_size", self.init_size or usual), self.n_clusters)
        if isinstance(self.init, str) or callable(self.init):
            sample, settings = (
                ResidentRows(*covering_sample(context.rows, context.validate(), size, rng)),
                Settings(check_integer("max_iter", self.max_iter), 0.0),
            )
            n_init = 1 if self.n_init == "auto" else check_integer("n_init", self.n_init)
            runs = (
                rough_clustering(sample, self._start(context, sample, rng), settings, rng)
                for _ in range(n_init)
            )
            best = min(runs, key=lambda run: run.error)
            # The sample's rows count as seen, unless they are about to be shown again.
            seen = 0.0 if shown_whole else min(size / context.rows.shape[0], 1.0)
            return Stream.new(best.following, seen * best.sums.weights)
        centres = as_float64(self._start(context, context.rows, rng))
        return Stream.new(centres, context.device.xp.zeros_like(centres[:, 0]))

    def _step(
        self, stream: Stream, batch: Sample, rows: Rows | None = None
    ) -> tuple[Stream, float, float]:
        """The new state, the batch's mean error before it, and the centres' squared moves."""
        xp, rows = namespace(stream.centres), rows or ResidentRows(*batch)
        (centres, counts, counts_then, rows_since), dtype = stream, batch.X.dtype

        def sums_about(centres: Array) -> GroupSums:
            labels = rows.map(assignment.labels, xp.astype(centres, dtype))
            return group_sums(batch.X, labels, centres, batch.weights)

        sums, rows_since = sums_about(centres), rows_since + batch.X.shape[0]
        if rows_since >= _IDLE_ROWS_PER_CLUSTER * self.n_clusters:
            ratio, won = (
                check_real("reassignment_ratio", self.reassignment_ratio),
                counts + sums.weights,
            )
            idle = (won == counts_then) & (won < ratio * xp.max(won))
            if read_scalars(xp.any(idle))[0]:
                idle &= ~_is_irreplaceable(centres, won, sums)
            if read_scalars(xp.any(idle))[0]:
                centres = xp.where(
                    idle[:, None], refill(rows, xp.astype(centres, dtype), idle), centres
                )
                sums, counts = sums_about(centres), xp.where(idle, 0.0, counts)
            counts_then, rows_since = counts + sums.weights, 0
        counts = counts + sums.weights
        steps = per_weight(sums.offsets, counts)
        stream = Stream(centres + steps, counts, counts_then, rows_since)
        squares, weight, shift = read_scalars(
            xp.sum(sums.squares), xp.sum(sums.weights), xp.sum(steps**2)
        )
        return stream, squares / (weight or 1), shift

    def _keep(self, context: Context, stream: Stream) -> None:
        self._stream: Stream = stream.moved(context.to_output)
        centres = context.to_device(stream.centres)
        self.cluster_centers_ = context.to_output(centres)
        if self.compute_labels:
            self.inertia_ = self._inertia(context, centres)
            self.labels_ = context.to_output(context.rows.map(assignment.labels, centres))
        else:
            for name in ("inertia_", "labels_"):  # of other rows and other centres
                self.__dict__.pop(name, None)


def _is_irreplaceable(centres: Array, counts: Array, batch: GroupSums) -> Array:
    """Whether a centre's rows would add more error at the next centre than a usual cluster has.

    Such a centre is idle only because its rows are rare, and the next one would drag another away.
    """
    xp, n_clusters = namespace(centres), centres.shape[0]
    _, squares = neighbours(centres, np.arange(n_clusters), 1, Rules())
    squared_error, weight = read_scalars(xp.sum(batch.squares), xp.sum(batch.weights))
    usual_error = squared_error / (weight or 1) * xp.sum(counts) / n_clusters
    return counts * constant(squares[:, 0], counts) > usual_error


def _batches(rows: Rows, size: int, rng: np.random.Generator) -> Iterator[Sample]:
    """Without end. A row of a batch has about the weight of a row of the table."""
    xp, most = namespace(rows.like), max(_POOL_VALUES // (size * (rows.shape[1] + 8)), 1)
    for pool_number in itertools.count():
        X, weights = rows.draw(size * min(16 << min(pool_number, 20), most), rng)
        order = constant(rng.permutation(X.shape[0]), X)
        X, weights = (
            xp.take(X, order, axis=0),
            xp.take(weights, order) * (X.shape[0] / rows.shape[0]),
        )
        for start in range(0, X.shape[0] - size + 1, size):
            yield Sample(X[start : start + size, :], weights[start : start + size])
