"""The principal component analysis estimator."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, Self

import array_api_extra as xpx
import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import (
    Array,
    Placement,
    as_float64,
    namespace,
    read,
    squared_lengths,
    to_host,
)
from gpuclust._backend.workload import Kind, Workload
from gpuclust._checks import Seed, one_of
from gpuclust._estimator import Estimator, Transformer
from gpuclust._job import Job, start_job
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.projection import project
from gpuclust._rows import Block, ResidentRows
from gpuclust.features import principal_axes
from gpuclust.features.principal_axes import Axes
from gpuclust.features.rank import likeliest_rank

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_EPS = float(np.finfo(np.float64).eps)


class PCA(Transformer, Estimator):
    """Rotate the columns to the axes of greatest variance, and keep the first few. Always exact.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        A count; a share of the variance to keep, such as 0.9; Minka's estimate; or all.
    whiten : bool, default=False
        Scale each output column to variance 1. One that has no variance becomes zeros.
    svd_solver : str, default="auto"
        "full" takes the SVD of a centred copy. That is slower, but resolves variances below 1e-13
        of the largest. scikit-learn's other names all mean "auto".
    copy, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Have no effect, as X is never changed and nothing is approximate.
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_ : array
    n_components_, n_samples_, noise_variance_ : number
        All as in scikit-learn.
    backend_, kernels_ : str
    """

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Seed = None,
        backend: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the axes. A weight of 2 counts a row twice."""
        with self._fitted_on(X, sample_weight):
            return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit` and then `transform`, with X converted, checked and moved only once."""
        with self._fitted_on(X, sample_weight) as job:
            widened = Placement.of(self.mean_).xp.finfo(self.mean_.dtype).bits == 64
            return self._coordinates(job.widened() if widened else job)

    def transform(self, X: Any) -> Array:
        """The (n_samples, n_components_) coordinates along the axes."""
        with self._applying(X, "components_") as job:
            return self._coordinates(job)

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these coordinates."""
        check_is_fitted(self, "components_")
        like = self.components_
        work = Workload("pairs", self.n_features_in_, results=self.n_features_in_)
        with start_job(X, self.backend, work, like=like, in_blocks=True) as job:
            if (width := job.rows.like.shape[1]) != self.n_components_:
                raise ValueError(f"X has {width} columns, not {self.n_components_}.")
            axes = job.take(like) * (self._deviations(job)[:, None] if self.whiten else 1)
            return job.give(job.rows.map(_restore, job.take(self.mean_), axes))

    def get_covariance(self) -> Array:
        """The covariance of probabilistic PCA: the kept axes, and even noise in all others."""
        return self._model_matrix(1, self.noise_variance_)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        return self._model_matrix(-1, self._noise_precision())

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row under probabilistic PCA (Tipping and Bishop, 1999)."""
        with self._applying(X, "components_") as job:
            parts = self.mean_, self.components_, self.explained_variance_
            model = (as_float64(job.take(part)) for part in parts)
            return job.give(job.rows.map(_log_likelihoods, *model, self._noise_precision()))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(np.mean(to_host(self.score_samples(X)), dtype=float))

    @property
    def _work_kind(self) -> Kind:
        return "pairs"

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    @contextmanager
    def _fitted_on(self, X: Any, sample_weight: Any) -> Iterator[Job]:
        work = Workload("pairs", (np.shape(X) or (1,))[-1] if hasattr(X, "shape") else 1)
        with self._fitting(X, sample_weight, work, in_blocks=True, check_values=False) as job:
            self._learn(job)
            yield job

    def _learn(self, job: Job) -> None:
        found, count = self._decompose(job)
        (squares, axes), (weight,), xp = found.leading(count), read(found.weight), job.site.xp
        variances = squares / (weight - 1 if weight > 1 else weight)
        narrow = variances[0] == 0 or 1e-30 < variances[0] < 1e30
        dtype = job.rows.like.dtype if narrow else xp.float64

        def give(values: Array) -> Array:
            return job.give(job.site.put(values, dtype))

        self.mean_, self.components_ = give(found.mean), give(axes)
        self.explained_variance_ = give(variances[:count])
        self.explained_variance_ratio_ = give(squares[:count] / (squares.sum() or 1))
        self.singular_values_ = give(np.sqrt(squares[:count]))
        self.noise_variance_ = float(variances[count:].mean()) if count < len(variances) else 0.0
        self.n_components_, self.n_samples_ = count, job.rows.shape[0]

    def _coordinates(self, job: Job) -> Array:
        axes = job.take(self.components_)
        if self.whiten:
            deviations = self._deviations(job)
            axes = axes / job.site.xp.where(deviations > 0, deviations, math.inf)[:, None]
        return job.give(job.rows.map(_project, job.take(self.mean_), axes))

    def _decompose(self, job: Job) -> tuple[Axes, int]:
        """The fastest route that gets all the wanted variances right, and how many those are."""
        (n_rows, width), eps = job.rows.shape, float(job.site.xp.finfo(job.rows.like.dtype).eps)
        by_svd = one_of("svd_solver", self.svd_solver, _SOLVERS) == "full"
        if self.n_components != "mle":
            self._count(np.ones(min(n_rows, width)), job)  # an impossible count fails at once
        wanted = int(self.n_components) if isinstance(self.n_components, Integral) else width
        tall, resident = n_rows >= width and not by_svd, isinstance(job.rows, ResidentRows)
        few = resident and not by_svd and principal_axes.suits_products(job.rows.shape, wanted)
        if few and (found := principal_axes.by_products(job.X, job.weights, job.summary, wanted)):
            return found, wanted
        if tall and (found := principal_axes.of_tall_table(job.rows, wanted, in_float64=False)):
            count = self._count(to_host(found.squares), job)
            if eps == _EPS or principal_axes.is_reliable(found.squares, count, eps):
                return found, count
        _ = job.summary  # names any bad values
        found = principal_axes.of_tall_table(job.rows, wanted, in_float64=True) if tall else None
        if not (found or by_svd):
            found = principal_axes.of_wide_table(job.X, job.weights, wanted, by_svd=False)
            count = min(self._count(to_host(found.squares), job), max(n_rows - 1, 1))
            found = found if principal_axes.is_reliable(found.squares, count, 1e4 * _EPS) else None
        found = found or principal_axes.of_wide_table(job.X, job.weights, wanted, by_svd=True)
        return found, self._count(to_host(found.squares), job)

    def _count(self, squares: Array, job: Job) -> int:
        wanted, most = self.n_components, len(squares)
        if wanted is None:
            return most if job.weights is None else _most_if_repeated(job)
        if wanted == "mle" and job.rows.shape[0] >= job.rows.shape[1]:
            return likeliest_rank(squares, job.rows.shape[0])
        if (
            isinstance(wanted, Integral)
            and not isinstance(wanted, bool)
            and 1 <= int(wanted) <= most
        ):
            return int(wanted)
        if isinstance(wanted, Real) and 0 < float(wanted) < 1:
            running = np.cumsum(squares)
            return min(
                int(np.searchsorted(running, float(wanted) * running[-1], "right")) + 1, most
            )
        raise ValueError(
            f"n_components must be a count from 1 to min(n_samples, n_features)={most}, a share "
            f'between 0 and 1, None, or "mle" with no more columns than rows; not {wanted!r}. '
            f"X has n_samples={job.rows.shape[0]} and n_features={job.rows.shape[1]}."
        )

    def _deviations(self, job: Job) -> Array:
        """Along each axis; zero where all there is is rounding."""
        xp, deviations = job.site.xp, job.site.xp.sqrt(job.take(self.explained_variance_))
        return xp.where(deviations > 1e-7 * deviations[0], deviations, 0.0)

    def _noise_precision(self) -> float:
        count, width = self.components_.shape
        if count < width and not self.noise_variance_:
            raise ValueError("No variance is left beyond the kept axes, so there is no density.")
        return 1 / self.noise_variance_ if count < width else 0.0

    def _model_matrix(self, power: int, across: float) -> Array:
        """With the variances to this power along the axes, and ``across`` elsewhere."""
        axes = self.components_
        with Placement.of(axes).active():
            matrix = axes.T * (self.explained_variance_**power - across) @ axes
            flat = namespace(axes).reshape(matrix, (-1,))
            flat = xpx.at(flat)[:: axes.shape[1] + 1].add(across)  # JAX's arrays are immutable
            return namespace(axes).reshape(flat, matrix.shape)


def _most_if_repeated(job: Job) -> int:
    xp = namespace(job.weights)
    count, weight = read(xp.count_nonzero(job.weights), xp.sum(job.weights))
    return int(min(max(count, weight), job.rows.shape[1]))


def _project(block: Block, mean: Array, axes: Array) -> Array:
    return project(block.X, mean, axes)


def _restore(block: Block, mean: Array, axes: Array) -> Array:
    xp, X = namespace(axes), block.X
    return project(X, xp.zeros_like(X[0, :]), axes.T, mean)


def _log_likelihoods(
    block: Block, mean: Array, axes: Array, variances: Array, noise: float
) -> Array:
    """``noise`` is the precision off the axes."""
    xp, (count, width) = namespace(axes), axes.shape
    volume = xp.sum(xp.log(variances)) - (width - count) * math.log(noise or 1)

    def of_rows(rows: Array) -> Array:
        gaps = rows - mean
        along = gaps @ axes.T
        squares = along**2 @ (1 / variances) + (volume + width * math.log(2 * math.pi))
        if noise:
            gaps -= along @ axes
            squares += noise * squared_lengths(gaps)
        return squares / -2

    return by_rows(of_rows, block.X, block.X.dtype)
