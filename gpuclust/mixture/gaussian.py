"""Mixtures of Gaussians. With responsibilities r_ij and n_j = sum_i r_ij, the M-step is

mean_j       = sum_i r_ij x_i / n_j
covariance_j = sum_i r_ij (x_i - mean_j)(x_i - mean_j)' / n_j, plus a ridge
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from gpuclust._backend import (
    Array,
    as_float64,
    namespace,
    read_scalars,
    require_memory,
    to_host,
    workload,
)
from gpuclust._core.context import Context
from gpuclust._core.validation import Seed, as_table, check_option, check_real, check_shape
from gpuclust._data import Rows
from gpuclust._data.soft_assignment import weighted_means
from gpuclust._data.survey import Columns
from gpuclust._ops.group_sums import per_weight
from gpuclust._ops.soft_sums import SecondMoments
from gpuclust.mixture.base import BaseMixture, Sampler
from gpuclust.mixture.covariances import COVARIANCE_TYPES, CovarianceType, Ridge, automatic_ridge
from gpuclust.mixture.em import Density, EMState, Family, Mixture, Statistics

# These change results.
# A variance is a difference of two sums about an anchor. If the squared distance from the anchor
# to the mean is many times the variance, the sums are taken again: beyond the first limit it would
# keep fewer than 20 bits, and the second suffices in float64.
_MAX_RELATIVE_ERROR, _MAX_CANCELLATION = 2.0**-20, 1e4
_MAX_REANCHORINGS = 2  # each gains all the digits of the dtype
_RIDGE_FACTORS = (1, 10, 100, 1000, 10**4, 10**5)  # tried in turn, if rounding outweighs the ridge
_SYMMETRY_ROUNDING = 1e-6  # of the largest entry of precisions_init

# This changes only which jobs are refused.
_COPIES_OF_COVARIANCES = 12

_COVARIANCE_SHAPES = (
    "n_components, n_features, n_features or n_features, n_features "
    "or n_components, n_features or n_components"
)


@dataclass(frozen=True)
class Gaussians(Family):
    """Gaussian components with one type of covariance."""

    covariance_type: CovarianceType
    ridge: Ridge
    eps: float  # of the rows' dtype

    @property
    def second_moments(self) -> SecondMoments:
        return SecondMoments.FULL if self.covariance_type.is_full else SecondMoments.DIAGONAL

    def density(self, mixture: Mixture) -> Density:
        xp, (n_components, n_features) = namespace(mixture.means), mixture.means.shape
        factors = self.covariance_type.for_each(
            mixture.precisions_cholesky, n_components, n_features
        )
        log_determinants = xp.sum(
            xp.log(as_float64(self.covariance_type.diagonals(factors))), axis=1
        )
        log_normalisers = log_determinants - n_features * math.log(2 * math.pi) / 2
        return Density.of(mixture.weights, mixture.means, factors, log_normalisers)

    def e_step(self, rows: Rows, mixture: Mixture) -> Statistics:
        """Take the usual E-step, and repeat it about the new means if a variance would cancel."""
        density = self.density(mixture)
        statistics = self._statistics(rows, density)
        for _ in range(_MAX_REANCHORINGS):
            if not self._cancels(statistics):
                break
            anchors = weighted_means(statistics.sums, statistics.anchors)
            statistics = self._statistics(rows, density, anchors)
        return statistics

    def m_step(self, statistics: Statistics, mixture: Mixture) -> Mixture:
        sums, kind = statistics.sums, self.covariance_type
        xp = namespace(sums.weights)
        offsets = sums.mean_offsets()
        means = xp.where(sums.weights[:, None] > 0, statistics.anchors + offsets, mixture.means)

        counts = sums.weights[:, None, None] if kind.is_full else sums.weights[:, None]
        offset_products = offsets[:, :, None] * offsets[:, None, :] if kind.is_full else offsets**2
        sample_covariances = (
            sums.second_moments / xp.where(counts > 0, counts, 1.0) - offset_products
        )
        previous = kind.for_each(mixture.covariances, *means.shape)
        fractions = sums.weights / xp.sum(sums.weights)

        for factor in _RIDGE_FACTORS:
            ridged = xp.where(counts > 0, self._ridged(sample_covariances, factor), previous)
            covariances = kind.pooled(ridged, fractions)
            factors = kind.precisions_cholesky(covariances)
            if factors is not None and read_scalars(xp.all(xp.isfinite(factors)))[0]:
                return Mixture(mixture.weights, means, covariances, factors)
        raise ValueError(
            "A component's covariance is singular: it has too few distinct rows, or columns are "
            'constant or collinear. Use reg_covar="auto", or a larger reg_covar.'
        )

    def _ridged(self, covariances: Array, factor: float) -> Array:
        """Return the components' own covariances, with the ridge's fraction times ``factor``."""
        xp = namespace(covariances)
        ridge = self.ridge._replace(fraction=self.ridge.fraction * factor)
        increments = ridge.increments(self.covariance_type.diagonals(covariances))
        if not self.covariance_type.is_full:
            return covariances + increments
        identity = xp.eye(covariances.shape[1], dtype=xp.float64, device=covariances.device)
        return covariances + increments[:, :, None] * identity

    def _cancels(self, statistics: Statistics) -> bool:
        """Return whether a mean is too far from its anchor for its variance to keep its digits."""
        sums = statistics.sums
        xp = namespace(sums.weights)
        squared_offsets = sums.mean_offsets() ** 2
        own = (
            per_weight(self.covariance_type.diagonals(sums.second_moments), sums.weights)
            - squared_offsets
        )
        pooled = self.covariance_type.pooled(
            own + self.ridge.increments(own), sums.weights / xp.sum(sums.weights)
        )
        variances = (
            pooled[:, None] if self.covariance_type is COVARIANCE_TYPES["spherical"] else pooled
        )
        max_ratio = min(_MAX_RELATIVE_ERROR / self.eps, _MAX_CANCELLATION)
        return bool(read_scalars(xp.any(squared_offsets > max_ratio * variances))[0])


class GaussianMixture(BaseMixture):
    """Model the rows as draws from a weighted sum of normal distributions.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one for all, a diagonal for each, or one variance for each.
    tol : float, default=1e-3
        Stop when the mean log-likelihood changes by less.
    reg_covar : "auto" or float, default="auto"
        A number is added to every variance. "auto" adds about a millionth of that variance itself,
        plus a floor far below the column's resolution, and so works in any units.
    max_iter : int, default=100
        The most EM steps in a run. Reaching it warns.
    n_init : int, default=1
        How many starts to try; the likeliest result is kept.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How the first responsibilities are chosen.
    weights_init, means_init, precisions_init : array, optional
        Parts of the start, in the shapes of the attributes. The rest comes from the data.
    priors : array of shape (n_components,), optional
        Known mixing weights, which are held fixed.
    random_state : int, Generator, RandomState or None
        Seeds the starts, and `sample`.
    warm_start : bool, default=False
        Go on from the last fit.
    verbose : bool, default=False
        Show a progress bar.
    verbose_interval : int, default=10
        Has no effect, as the progress bar paces itself.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : array
        As in scikit-learn.
    labels_ : array of shape (n_samples,)
        The likeliest component for each row.
    lower_bound_ : float
        The mean log-likelihood of the training rows under the fitted parameters.
    lower_bounds_ : list of float
        The mean log-likelihood before each M-step.
    converged_ : bool
        Whether the best run met ``tol``.
    n_iter_ : int
        The steps of that run.
    backend_, kernels_ : str
        As in `KMeans`.

    References
    ----------
    Dempster, Laird and Rubin, "Maximum likelihood from incomplete data via the EM algorithm",
    Journal of the Royal Statistical Society B, 1977.

    Examples
    --------
    >>> from gpuclust import GaussianMixture
    >>> model = GaussianMixture(2, means_init=[[0], [9]]).fit([[0], [2], [8], [12]])
    >>> model.means_.ravel().round(1), model.covariances_.ravel().round(1)
    (array([ 1., 10.]), array([1., 4.]))
    """

    covariances_: Annotated[Array, _COVARIANCE_SHAPES]
    precisions_: Annotated[Array, _COVARIANCE_SHAPES]
    precisions_cholesky_: Annotated[Array, _COVARIANCE_SHAPES]

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float | str = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        priors: Any = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: bool | int = False,
        verbose_interval: int = 10,
        backend: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.priors = priors
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.backend = backend

    @property
    def _covariance_type(self) -> CovarianceType:
        return COVARIANCE_TYPES[
            check_option("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        ]

    @property
    def _work_kind(self) -> workload.Kind:
        return "full" if self._covariance_type.is_full else "diagonal"

    def _family(self, context: Context, columns: Columns | None = None) -> Gaussians:
        kind, n_features = self._covariance_type, context.n_features
        if columns is None:
            return Gaussians(kind, Ridge(0.0, 0.0), _eps(context))
        n_values = self.n_components * (n_features**2 if kind.is_full else n_features)
        require_memory(
            8 * _COPIES_OF_COVARIANCES * n_values,
            context.rows.like,
            f"Fitting {self.n_components} {self.covariance_type} covariances of "
            f"{n_features:,} columns",
            'Use covariance_type="diag", or fewer columns.',
        )
        if isinstance(self.reg_covar, str):
            check_option("reg_covar, if not a number,", self.reg_covar, ["auto"])
            fraction, floors = automatic_ridge(columns, kind, _eps(context))
            ridge = Ridge(fraction, context.device.put(floors))
        else:
            ridge = Ridge(0.0, check_real("reg_covar", self.reg_covar))
        return Gaussians(kind, ridge, _eps(context))

    def _default_mixture(self, context: Context, columns: Columns) -> Mixture:
        kind, n_components = self._covariance_type, self.n_components
        variances = columns.deviations**2 + automatic_ridge(columns, kind, _eps(context)).floors
        own = np.stack([np.diag(variances) if kind.is_full else variances] * n_components)
        weights = np.full(n_components, 1 / n_components)
        means = np.zeros((n_components, context.n_features))  # a start puts its own in their place
        covariances = kind.pooled(own, weights)
        fields = weights, means, covariances, kind.precisions_cholesky(covariances)
        return Mixture(*map(context.device.put, fields))

    def _given_fields(self, context: Context) -> dict[str, Array | None]:
        covariances = factors = None
        if self.precisions_init is not None:
            covariances = context.device.put(self._given_covariances(context.n_features))
            factors = self._covariance_type.precisions_cholesky(covariances)
        own = {"covariances": covariances, "precisions_cholesky": factors}
        return super()._given_fields(context) | own

    def _given_covariances(self, n_features: int) -> Array:
        """Return the inverses of ``precisions_init``, on the host."""
        kind = self._covariance_type
        shape = kind.shape(self.n_components, n_features)
        precisions = check_shape("precisions_init", self.precisions_init, shape)
        rounding = _SYMMETRY_ROUNDING * precisions.max()
        is_symmetric = not kind.is_full or np.allclose(precisions, precisions.mT, atol=rounding)
        is_positive = kind.diagonals(precisions).min() > 0
        covariances = kind.inverse(precisions) if is_symmetric and is_positive else None
        if covariances is None:
            raise ValueError("precisions_init must be symmetric and positive definite.")
        return covariances

    def _parameters(self, context: Context, mixture: Mixture) -> dict[str, Array]:
        return super()._parameters(context, mixture) | {
            "covariances_": context.to_device(mixture.covariances),
            "precisions_": context.to_device(
                self._covariance_type.precisions(mixture.precisions_cholesky)
            ),
            "precisions_cholesky_": context.to_device(mixture.precisions_cholesky),
        }

    def _fitted_mixture(self, context: Context) -> Mixture:
        factors = context.device.put(self._fitted_precisions_cholesky())
        return replace(super()._fitted_mixture(context), precisions_cholesky=factors)

    def _resumed(self, context: Context) -> EMState:
        state = super()._resumed(context)
        shape = state.mixture.precisions_cholesky.shape
        covariances = context.device.put(check_shape("covariances_", self.covariances_, shape))
        return state._replace(mixture=replace(state.mixture, covariances=covariances))

    def _fitted_precisions_cholesky(self) -> Array:
        """Return upper triangular host factors, whichever of the attributes were set by hand."""
        kind = self._covariance_type
        name = "precisions_cholesky_" if hasattr(self, "precisions_cholesky_") else "covariances_"
        given = check_shape(name, getattr(self, name), kind.shape(*np.shape(self.means_)))
        factors = None
        if kind.diagonals(given).min() > 0:
            if name == "covariances_":
                factors = kind.precisions_cholesky(given)
            elif not kind.is_full or not np.tril(given, -1).any():
                factors = given
            elif (covariances := kind.inverse(kind.precisions(given))) is not None:
                factors = kind.precisions_cholesky(covariances)  # they were np.linalg.cholesky's
        if factors is None:
            raise ValueError(f"{name} must be positive definite.")
        return factors

    def _n_component_parameters(self) -> int:
        n_components, n_features = np.shape(self.means_)
        return int(
            n_components * n_features + self._covariance_type.n_parameters(n_components, n_features)
        )

    def _sampler(self) -> Sampler:
        kind, means = self._covariance_type, to_host(as_table(self.means_))
        factors = self._fitted_precisions_cholesky()
        roots = np.linalg.inv(factors) if kind.is_full else 1 / factors
        roots = kind.for_each(roots.astype(means.dtype), *means.shape)

        def draw(component: int, scratch: Array, rng: np.random.Generator) -> Array:
            noise = rng.standard_normal(dtype=scratch.dtype, out=scratch)
            root = roots[component]
            return means[component] + (noise @ root if kind.is_full else noise * root)

        return draw


def _eps(context: Context) -> float:
    return float(context.device.xp.finfo(context.rows.like.dtype).eps)
