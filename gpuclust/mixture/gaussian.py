"""The Gaussian mixture estimator."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuclust._backend import Array, as_float64, require_memory, to_host, workload
from gpuclust._core.context import Context
from gpuclust._core.validation import Seed, as_table, check_option, check_real, check_shape
from gpuclust._data.columns import Columns
from gpuclust.mixture.base import MixtureEstimator
from gpuclust.mixture.covariances import KINDS, Kind, Ridge, automatic_ridge
from gpuclust.mixture.em import Mixture
from gpuclust.mixture.normal import Gaussians

_COPIES_OF_COVARIANCES = 12


class GaussianMixture(MixtureEstimator):
    """Model the rows as draws from a weighted sum of normal distributions.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    tol : float, default=1e-3
        Stop when the mean log-likelihood changes by less.
    reg_covar : "auto" or float, default="auto"
        A number is added to every variance. "auto" adds about a millionth of that variance itself,
        plus a floor far below the column's resolution, and so works in any units.
    max_iter : int, default=100
    n_init : int, default=1
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
    weights_init, means_init, precisions_init : array, optional
        Parts of the start, in the shapes of the attributes. The rest comes from the data.
    priors : array of shape (n_components,), optional
        Known mixing weights, which are held fixed.
    random_state : int, Generator, RandomState or None
    warm_start : bool, default=False
        Go on from the last fit.
    verbose : bool, default=False
        Show a progress bar.
    verbose_interval : int, default=10
        Has no effect, as the progress bar paces itself.
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : array
        As in scikit-learn.
    labels_ : array of shape (n_samples,)
    lower_bound_ : float
        The mean log-likelihood of the training rows under the fitted parameters.
    lower_bounds_ : list of float
        The mean log-likelihood before each iteration's update.
    converged_ : bool
    n_iter_ : int
    backend_, kernels_ : str
    """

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
    def _kind(self) -> Kind:
        return KINDS[check_option("covariance_type", self.covariance_type, KINDS)]

    @property
    def _work_kind(self) -> workload.Kind:
        return "full" if self._kind.full else "diagonal"

    def _family(self, context: Context, columns: Columns | None = None) -> Gaussians:
        eps, width = (
            float(context.device.xp.finfo(context.rows.like.dtype).eps),
            context.rows.shape[1],
        )
        if columns is None:
            return Gaussians(self._kind, Ridge(0.0, 0.0), eps)
        require_memory(
            8 * _COPIES_OF_COVARIANCES * self.n_components * width ** (1 + self._kind.full),
            context.rows.like,
            f"Fitting {self.n_components} {self.covariance_type} covariances of {width:,} columns",
            'Use covariance_type="diag", or fewer columns.',
        )
        if isinstance(self.reg_covar, str):
            check_option("reg_covar, if not a number,", self.reg_covar, ["auto"])
            share, floors = automatic_ridge(columns, self._kind, eps)
            return Gaussians(self._kind, Ridge(share, context.device.put(floors)), eps)
        return Gaussians(self._kind, Ridge(0.0, check_real("reg_covar", self.reg_covar)), eps)

    def _blank(self, context: Context, columns: Columns, family: Gaussians) -> Mixture:
        count, kind = self.n_components, self._kind
        variances = columns.deviations**2 + automatic_ridge(columns, kind, family.eps).floors
        own = np.stack([np.diag(variances) if kind.full else variances] * count)
        weights = np.full(count, 1 / count)
        covariances = kind.pooled(own, weights)
        means = context.device.xp.concat([as_float64(context.to_device(context.rows.like))] * count)
        rest = map(context.device.put, (covariances, kind.precision_factors(covariances)))
        return Mixture(context.device.put(weights), means, *rest)

    def _given(self, context: Context) -> dict[str, Array | None]:
        covariances = factors = None
        if self.precisions_init is not None:
            kind = self._kind
            shape = kind.shape(self.n_components, context.rows.shape[1])
            precisions = check_shape("precisions_init", self.precisions_init, shape)
            symmetric = not kind.full or np.allclose(
                precisions, precisions.mT, atol=1e-6 * precisions.max()
            )
            positive = symmetric and kind.variances(precisions).min() > 0
            if not positive or (covariances := kind.inverse(precisions)) is None:
                raise ValueError("precisions_init must be symmetric and positive definite.")
            covariances = context.device.put(covariances)
            factors = kind.precision_factors(covariances)
        return super()._given(context) | {"covariances": covariances, "precision_factors": factors}

    def _store(self, context: Context, mixture: Mixture) -> None:
        super()._store(context, mixture)
        factors = mixture.precision_factors
        self.covariances_ = context.to_output(context.to_device(mixture.covariances))
        self.precisions_cholesky_ = context.to_output(context.to_device(factors))
        self.precisions_ = context.to_output(context.to_device(self._kind.product(factors)))

    def _stored(self, context: Context) -> Mixture:
        factors = context.device.put(self._precision_factors())
        return replace(super()._stored(context), precision_factors=factors)

    def _resume(self, context: Context) -> tuple[Mixture, float]:
        mixture, likelihood = super()._resume(context)
        covariances = check_shape(
            "covariances_", self.covariances_, mixture.precision_factors.shape
        )
        return replace(mixture, covariances=context.device.put(covariances)), likelihood

    def _precision_factors(self) -> Array:
        """Upper triangular and on the host, whichever of the attributes were set by hand."""
        kind = self._kind
        shape = kind.shape(*np.shape(self.means_))
        name = "precisions_cholesky_" if hasattr(self, "precisions_cholesky_") else "covariances_"
        given = check_shape(name, getattr(self, name), shape)
        factors = None
        if kind.variances(given).min() > 0:
            if name == "covariances_":
                factors = kind.precision_factors(given)
            elif not kind.full or not np.tril(given, -1).any():
                factors = given
            elif (covariances := kind.inverse(kind.product(given))) is not None:
                factors = kind.precision_factors(covariances)  # they were np.linalg.cholesky's
        if factors is None:
            raise ValueError(f"{name} must be positive definite.")
        return factors

    def _n_component_parameters(self) -> int:
        return math.prod(shape := np.shape(self.means_)) + self._kind.n_parameters(*shape)

    def _drawing(self) -> Callable[[int, Array, np.random.Generator], Array]:
        means, kind, factors = to_host(as_table(self.means_)), self._kind, self._precision_factors()
        roots = np.linalg.inv(factors) if kind.full else 1 / factors
        roots = kind.for_each(roots.astype(means.dtype), *means.shape)

        def draw(component: int, scratch: Array, rng: np.random.Generator) -> Array:
            noise, root = rng.standard_normal(dtype=scratch.dtype, out=scratch), roots[component]
            return means[component] + (noise @ root if kind.full else noise * root)

        return draw
