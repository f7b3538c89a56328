"""The principal component analysis estimator."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_scalar

from gpuclust._backend import Array, Placement, as_float64, namespace, read, to_host
from gpuclust._backend.workload import Kind, Workload
from gpuclust._checks import Seed, as_table, host_floats, one_of, real_number, shaped, whole_number
from gpuclust._estimator import Estimator, Transformer
from gpuclust._job import Job, start_job
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import require_table
from gpuclust._ops.projection import project
from gpuclust._rows import Block, ResidentRows
from gpuclust.features import principal_axes, probabilistic_pca
from gpuclust.features.principal_axes import Axes
from gpuclust.features.probabilistic_pca import NEGLIGIBLE, Spectrum
from gpuclust.features.rank import likeliest_rank

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_NORMALIZERS = ("auto", "QR", "LU", "none")
_HUGE = 1e15  # float32 values below this cannot overflow a projection, even a whitening one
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
    copy : bool, default=True
        False would allow X to be overwritten. It never is.
    tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        scikit-learn's trades of accuracy for speed. They are checked, and change no result: the
        exact one meets them all.
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_ : array
    n_components_, n_samples_, noise_variance_ : number
        All as in scikit-learn. A model may be built by hand: `transform` needs ``components_``
        and ``mean_``, whitening ``explained_variance_`` too, and a density ``noise_variance_``.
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
            # The fit has measured only the rows that have weight.
            may_overflow = _has_weightless_rows(job)
            return self._coordinates(job.widened() if widened else job, may_overflow)

    def transform(self, X: Any) -> Array:
        """The (n_samples, n_components_) coordinates along the axes."""
        with self._applying(X, "components_") as job:
            return self._coordinates(job, _has_huge_float32(job))

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these coordinates."""
        like = self._axes()
        n_components, n_features = like.shape
        work = Workload("pairs", n_features, results=n_features)
        with start_job(X, self.backend, work, like=like, in_blocks=True) as job:
            if (width := job.rows.like.shape[1]) != n_components:
                raise ValueError(f"X has {width} columns, not {n_components}.")
            if isinstance(job.rows, ResidentRows):
                require_table(job.X, n_features, "Restore fewer rows at a time.")
            mean, axes = job.take(self._fitted("mean_", n_features)), job.take(like)
            if self.whiten:
                axes = axes * job.take(self._deviations(n_components))[:, None]
            return job.give(job.rows.map(_restore, mean, axes))

    def get_covariance(self) -> Array:
        """The covariance of probabilistic PCA: the kept axes, and even noise in all others."""
        axes = self._axes()
        return Placement.of(self.components_).put(
            probabilistic_pca.covariance(axes, self._spectrum(axes))
        )

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`, where a variance of 0 counts as 1e-14 of the largest."""
        axes = self._axes()
        return Placement.of(self.components_).put(
            probabilistic_pca.precision(axes, self._spectrum(axes))
        )

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row under probabilistic PCA (Tipping and Bishop, 1999).

        A variance of 0, as collinear columns give, counts as 1e-14 of the largest.
        """
        with self._applying(X, "components_") as job:
            mean, axes = self._mean_and_axes(job)
            variances, noise = self._spectrum(axes).positive(axes)
            model = (job.site.put(part, job.site.xp.float64) for part in (mean, axes, variances))
            return job.give(job.rows.map(probabilistic_pca.log_likelihoods, *model, noise))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        scores = host_floats(self.score_samples(X))
        return float(np.sum(scores / len(scores)))  # their plain sum could overflow

    @property
    def _work_kind(self) -> Kind:
        return "pairs"

    @property
    def _n_features_out(self) -> int:
        return int(self._axes().shape[0])

    @contextmanager
    def _fitted_on(self, X: Any, sample_weight: Any) -> Iterator[Job]:
        self._check_options()
        work = Workload("pairs", (np.shape(X) or (1,))[-1] if hasattr(X, "shape") else 1)
        with self._fitting(X, sample_weight, work, in_blocks=True, check_values=False) as job:
            self._learn(job)
            yield job

    def _check_options(self) -> None:
        for name in ("copy", "whiten"):
            check_scalar(getattr(self, name), name, (bool, np.bool_))
        one_of("svd_solver", self.svd_solver, _SOLVERS)
        real_number("tol", self.tol)
        if self.iterated_power != "auto":
            whole_number("iterated_power", self.iterated_power, least=0)
        whole_number("n_oversamples", self.n_oversamples)
        one_of("power_iteration_normalizer", self.power_iteration_normalizer, _NORMALIZERS)
        if not isinstance(self.random_state, np.random.Generator | np.random.RandomState | None):
            whole_number("random_state", self.random_state, least=0)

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

    def _coordinates(self, job: Job, may_overflow: bool) -> Array:
        mean, axes = map(job.take, self._mean_and_axes(job))
        if self.whiten:
            deviations = self._deviations(axes.shape[0])
            axes = axes / job.take(np.where(deviations > 0, deviations, np.inf))[:, None]
        return job.give(job.rows.map(_project_safely if may_overflow else _project, mean, axes))

    def _decompose(self, job: Job) -> tuple[Axes, int]:
        """The fastest route that gets all the wanted variances right, and how many those are."""
        (n_rows, width), eps = job.rows.shape, float(job.site.xp.finfo(job.rows.like.dtype).eps)
        by_svd = self.svd_solver == "full"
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
            return int(min(_count_if_repeated(job), job.rows.shape[1]))
        if wanted == "mle" and job.rows.shape[0] >= job.rows.shape[1]:
            return likeliest_rank(squares, _count_if_repeated(job))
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

    def _axes(self) -> Array:
        """``components_``, which like the other attributes may have been set by hand."""
        return as_table(self._attribute("components_"), "components_")

    def _attribute(self, name: str) -> Any:
        if not hasattr(self, name):
            raise NotFittedError(f"This PCA is not fitted yet: it has no {name}. Call fit.")
        return getattr(self, name)

    def _fitted(self, name: str, *shape: int) -> Array:
        """A checked attribute, on the host."""
        values = shaped(name, self._attribute(name), shape)
        if "variance" in name and values.min() < 0:
            raise ValueError(f"{name} must not be negative.")
        return values

    def _mean_and_axes(self, job: Job) -> tuple[Array, Array]:
        axes, n_features = self._axes(), job.rows.like.shape[1]
        if axes.shape[1] != n_features:
            raise ValueError(f"X has {n_features} features, but components_ is {axes.shape}.")
        return self._fitted("mean_", n_features), axes

    def _deviations(self, n_components: int) -> Array:
        """Along each axis, on the host; zero where all there is is rounding."""
        variances = self._fitted("explained_variance_", n_components)
        return np.sqrt(np.where(variances > NEGLIGIBLE * variances.max(), variances, 0.0))

    def _spectrum(self, axes: Array) -> Spectrum:
        n_components, n_features = axes.shape
        if n_components > n_features:
            raise ValueError(f"components_ is {axes.shape}: more axes than features.")
        noise = float(self._fitted("noise_variance_")) if n_components < n_features else None
        return Spectrum(self._fitted("explained_variance_", n_components), noise)


def _count_if_repeated(job: Job) -> float:
    """The number of rows, where a weight of 2 counts a row twice."""
    if job.weights is None:
        return job.rows.shape[0]
    xp = namespace(job.weights)
    return max(read(xp.count_nonzero(job.weights), xp.sum(job.weights)))


def _has_weightless_rows(job: Job) -> bool:
    return job.weights is not None and read(namespace(job.weights).min(job.weights))[0] == 0


def _has_huge_float32(job: Job) -> bool:
    """Judged by the summary that checking resident rows has left."""
    if job.rows.like.dtype != job.site.xp.float32 or not isinstance(job.rows, ResidentRows):
        return False
    weight, variance, mean = job.summary
    return bool(math.sqrt(weight * variance) + np.abs(to_host(mean)).max() > _HUGE)


def _project(block: Block, mean: Array, axes: Array) -> Array:
    return project(block.X, mean, axes)


def _project_safely(block: Block, mean: Array, axes: Array) -> Array:
    """In float64. A coordinate beyond the range of the rows' dtype stops at its end."""
    xp, dtype = namespace(block.X), block.X.dtype
    mean, axes, largest = as_float64(mean), as_float64(axes), float(xp.finfo(dtype).max)
    return by_rows(lambda rows: xp.clip((rows - mean) @ axes.T, -largest, largest), block.X, dtype)


def _restore(block: Block, mean: Array, axes: Array) -> Array:
    xp, X = namespace(axes), block.X
    return project(X, xp.zeros_like(X[0, :]), axes.T, mean)
