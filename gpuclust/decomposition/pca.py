"""The principal component analysis estimator."""

import math
from contextlib import AbstractContextManager
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_scalar

from gpuclust._backend import Array, Device, as_float64, namespace, read_scalars, to_host
from gpuclust._backend.workload import Kind, Workload
from gpuclust._core.context import Context, open_context
from gpuclust._core.estimator import Estimator, Transformer
from gpuclust._core.validation import (
    Seed,
    as_table,
    check_integer,
    check_option,
    check_real,
    check_shape,
    to_host_float64,
)
from gpuclust._data import Block, ResidentRows
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import require_table
from gpuclust._ops.projection import project
from gpuclust.decomposition import probabilistic_pca
from gpuclust.decomposition.principal_axes import decompose
from gpuclust.decomposition.probabilistic_pca import NEGLIGIBLE_VARIANCE, Spectrum
from gpuclust.decomposition.rank import check_n_components

# These change results.
# They stand in for `Context.suits_float32`, whose passes over the rows a fit otherwise avoids.
# float32 holds the largest variance, and those well below it, if it is between these.
_MIN_FLOAT32_VARIANCE = 1e-30
_MAX_FLOAT32_VARIANCE = 1e30
_MAX_FLOAT32_VALUE = 1e15  # values below this cannot overflow a projection, even a whitening one

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_NORMALIZERS = ("auto", "QR", "LU", "none")


class PCA(Transformer, Estimator):
    """Principal component analysis: project onto the axes of greatest variance.

    The result is always exact.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        How many axes to keep: a number; enough for a fraction of the variance, such as 0.9; Minka's
        estimate; or all.
    copy : bool, default=True
        False would allow X to be overwritten. It never is.
    whiten : bool, default=False
        Scale each output column to variance 1. One that has no variance becomes zeros.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        "full" takes the SVD of a centred copy. That is slower, but resolves variances below 1e-13
        of the largest. The others all mean "auto".
    tol : float, default=0.0
        This and the next four are how scikit-learn trades accuracy for speed. They are checked, and
        change no result, since the exact one meets them all.
    iterated_power : int or "auto", default="auto"
        Has no effect; see ``tol``.
    n_oversamples : int, default=10
        Has no effect; see ``tol``.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Has no effect; see ``tol``.
    random_state : int, Generator, RandomState or None, default=None
        Has no effect; see ``tol``.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Attributes
    ----------
    mean_ : array of shape (n_features,)
        The mean of the samples.
    components_ : array of shape (n_components, n_features)
        The principal axes, by decreasing variance.
    explained_variance_ : array of shape (n_components,)
        The variance along each axis.
    explained_variance_ratio_ : array of shape (n_components,)
        The same, as a fraction of the total variance.
    singular_values_ : array of shape (n_components,)
        The singular values of the centred samples.
    noise_variance_ : float
        The mean variance along the axes that were not kept.
    n_components_ : int
        The number of axes that were kept.
    n_samples_ : int
        The number of samples in the fit.
    backend_ : str
        The backend that ran the fit.
    kernels_ : {"fused", "portable"}
        Whether compiled kernels ran in the fit.

    Notes
    -----
    A model may be built by hand. `transform` needs ``components_`` and ``mean_``, whitening needs
    ``explained_variance_`` too, and the density also needs ``noise_variance_``.

    References
    ----------
    M. E. Tipping and C. M. Bishop (1999). Probabilistic principal component analysis. Journal of
    the Royal Statistical Society B 61.

    T. P. Minka (2000). Automatic choice of dimensionality for PCA. Advances in Neural Information
    Processing Systems 13.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpuclust import PCA
    >>> PCA(2).fit(load_iris().data).explained_variance_ratio_.round(2)
    array([0.92, 0.05])
    """

    mean_: Annotated[Array, "n_features"]
    components_: Annotated[Array, "n_components, n_features"]
    explained_variance_: Annotated[Array, "n_components"]
    explained_variance_ratio_: Annotated[Array, "n_components"]
    singular_values_: Annotated[Array, "n_components"]
    noise_variance_: float
    n_components_: int
    n_samples_: int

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
        """Find the principal axes.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The samples.
        y : None
            Ignored. It is there for pipelines.
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a sample twice.

        Returns
        -------
        PCA
            This estimator, fitted.

        Examples
        --------
        >>> from gpuclust import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_
        array([[0.6, 0.8]])
        """
        with self._open_fit(X, sample_weight) as context:
            fitted = _fit(context, self.n_components, self.svd_solver)
            self._set_fitted(context, **fitted._asdict())
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Run `fit` and then `transform`, with X converted, checked and moved only once.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The samples.
        y : None
            Ignored. It is there for pipelines.
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a sample twice.

        Returns
        -------
        array of shape (n_samples, n_components)
            The coordinates of the samples along the axes.

        Examples
        --------
        >>> from gpuclust import PCA
        >>> PCA(1).fit_transform([[0, 0], [3, 4], [6, 8]]).round(6).ravel()
        array([-5.,  0.,  5.])
        """
        with self._open_fit(X, sample_weight) as context:
            fitted = _fit(context, self.n_components, self.svd_solver)
            is_float64 = fitted.mean_.dtype == context.device.xp.float64
            coordinates = _coordinates(
                context.in_float64() if is_float64 else context,
                fitted.mean_,
                fitted.components_,
                whiten_by=to_host_float64(fitted.explained_variance_) if self.whiten else None,
                may_overflow=_has_zero_weights(context),  # the fit has not measured those rows
            )
            self._set_fitted(context, **fitted._asdict())
        return coordinates

    def transform(self, X: Any) -> Array:
        """Project samples onto the principal axes.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        array of shape (n_samples, n_components)
            The coordinates of the samples along the axes.

        Examples
        --------
        >>> from gpuclust import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).transform([[9, 12]])
        array([[10.]])
        """
        with self._predict_context(X, "components_") as context:
            axes = self._checked_axes()
            return _coordinates(
                context,
                self._checked_mean(axes),
                axes,
                whiten_by=self._checked_variances(axes) if self.whiten else None,
                may_overflow=_has_huge_float32(context),
            )

    def inverse_transform(self, X: Any) -> Array:
        """Map coordinates along the axes back to the original features.

        Parameters
        ----------
        X : array of shape (n_samples, n_components)
            Coordinates, as from `transform`.

        Returns
        -------
        array of shape (n_samples, n_features)
            The points that have these coordinates, in the span of the axes about the mean.

        Examples
        --------
        >>> from gpuclust import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).inverse_transform([[10]])
        array([[ 9., 12.]])
        """
        axes = self._checked_axes()
        n_components, n_features = axes.shape
        work = Workload("pairs", n_features, results=n_features)
        with open_context(X, self.backend, work, like=axes, in_blocks=True) as context:
            if context.n_features != n_components:
                raise ValueError(f"X has {context.n_features} columns, not {n_components}.")
            if isinstance(context.rows, ResidentRows):
                require_table(context.X, n_features, "Restore fewer rows at a time.")
            mean = context.to_device(self._checked_mean(axes))
            axes = context.to_device(axes)
            if self.whiten:
                deviations = _standard_deviations(self._checked_variances(axes))
                axes = axes * context.to_device(deviations)[:, None]
            return context.to_output(context.rows.map(_reconstruct, mean, axes))

    def get_covariance(self) -> Array:
        """Compute the covariance of probabilistic PCA: the kept axes, and even noise elsewhere.

        Returns
        -------
        array of shape (n_features, n_features)
            The covariance of the model.

        Examples
        --------
        >>> from gpuclust import PCA
        >>> PCA(1).fit([[0, 0], [3, 4], [6, 8]]).get_covariance()
        array([[ 9., 12.],
               [12., 16.]])
        """
        axes = self._checked_axes()
        covariance = probabilistic_pca.covariance(axes, self._checked_spectrum(axes))
        return Device.of(self.components_).put(covariance)

    def get_precision(self) -> Array:
        """Compute the inverse of `get_covariance`.

        Returns
        -------
        array of shape (n_features, n_features)
            The precision of the model. A variance of 0 counts as 1e-14 of the largest.

        Examples
        --------
        >>> from gpuclust import PCA
        >>> PCA().fit([[-2], [0], [2]]).get_precision()
        array([[0.25]])
        """
        axes = self._checked_axes()
        precision = probabilistic_pca.precision(axes, self._checked_spectrum(axes))
        return Device.of(self.components_).put(precision)

    def score_samples(self, X: Any) -> Array:
        """Compute the log-likelihood of each sample under probabilistic PCA.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        array of shape (n_samples,)
            The log-likelihoods. A variance of 0, as collinear columns give, counts as 1e-14 of the
            largest.

        Examples
        --------
        >>> from gpuclust import PCA
        >>> PCA().fit([[-1], [0], [1]]).score_samples([[0], [1]]).round(3)
        array([-0.919, -1.419])
        """
        with self._predict_context(X, "components_") as context:
            axes = self._checked_axes()
            mean = self._checked_mean(axes)
            variances, noise = self._checked_spectrum(axes).made_positive(axes)
            device = context.device
            parameters = [device.put(array, device.xp.float64) for array in (mean, axes, variances)]
            scores = context.rows.map(probabilistic_pca.log_likelihoods, *parameters, noise)
            return context.to_output(scores)

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean of `score_samples`.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The samples.
        y : None
            Ignored. It is there for pipelines.

        Returns
        -------
        float
            The mean log-likelihood of the samples.

        Examples
        --------
        >>> from gpuclust import PCA
        >>> round(PCA().fit([[-1], [0], [1]]).score([[0], [1]]), 3)
        -1.169
        """
        scores = to_host_float64(self.score_samples(X))
        return float(np.sum(scores / len(scores)))  # their plain sum could overflow

    @property
    def _work_kind(self) -> Kind:
        return "pairs"

    @property
    def _n_features_out(self) -> int:
        return int(self._checked_axes().shape[0])

    def _open_fit(self, X: Any, sample_weight: Any) -> AbstractContextManager[Context]:
        """Check the parameters, and open a context whose values `decompose` will check."""
        check_scalar(self.copy, "copy", (bool, np.bool_))
        check_scalar(self.whiten, "whiten", (bool, np.bool_))
        check_option("svd_solver", self.svd_solver, _SOLVERS)
        check_real("tol", self.tol)
        if self.iterated_power != "auto":
            check_integer("iterated_power", self.iterated_power, minimum=0)
        check_integer("n_oversamples", self.n_oversamples)
        check_option("power_iteration_normalizer", self.power_iteration_normalizer, _NORMALIZERS)
        if not isinstance(self.random_state, np.random.Generator | np.random.RandomState | None):
            check_integer("random_state", self.random_state, minimum=0)

        shape = getattr(X, "shape", ())  # X has not been checked, and may be a list or a path
        work = Workload("pairs", shape[-1] if shape else 1)
        return self._fit_context(X, sample_weight, work, in_blocks=True, check_values=False)

    # The fitted attributes may have been set by hand, so each is checked when it is read.

    def _attribute(self, name: str) -> Any:
        """Return a fitted attribute as it is, or raise NotFittedError."""
        if not hasattr(self, name):
            raise NotFittedError(f"This PCA is not fitted yet: it has no {name}. Call fit.")
        return getattr(self, name)

    def _checked_axes(self) -> Array:
        """Return ``components_`` as a NumPy, CuPy or other Array API table."""
        return as_table(self._attribute("components_"), "components_")

    def _checked_mean(self, axes: Array) -> Array:
        """Return ``mean_`` as a host float64 array that suits the axes."""
        return check_shape("mean_", self._attribute("mean_"), (axes.shape[1],))

    def _checked_variances(self, axes: Array) -> Array:
        """Return ``explained_variance_`` as a host float64 array that suits the axes."""
        return self._checked_non_negative("explained_variance_", (axes.shape[0],))

    def _checked_spectrum(self, axes: Array) -> Spectrum:
        """Return the variances along the axes, and that of the noise if there is room for any."""
        n_components, n_features = axes.shape
        if n_components > n_features:
            raise ValueError(f"components_ is {axes.shape}: more axes than features.")
        noise = None
        if n_components < n_features:
            noise = float(self._checked_non_negative("noise_variance_", ()))
        return Spectrum(self._checked_variances(axes), noise)

    def _checked_non_negative(self, name: str, shape: tuple[int, ...]) -> Array:
        """Return a fitted attribute as a host float64 array of this shape, with nothing below 0."""
        values = check_shape(name, self._attribute(name), shape)
        if values.min() < 0:
            raise ValueError(f"{name} must not be negative.")
        return values


class _Fitted(NamedTuple):
    """The fitted attributes of `PCA`, with the arrays still on the device of the fit."""

    mean_: Array
    components_: Array
    explained_variance_: Array
    explained_variance_ratio_: Array
    singular_values_: Array
    noise_variance_: float
    n_components_: int
    n_samples_: int


def _fit(context: Context, n_components: Any, svd_solver: str) -> _Fitted:
    """Return the PCA of the rows, in their dtype unless the variances are beyond its range."""
    check_n_components(n_components, context.rows.shape)
    decomposition, rank = decompose(context, n_components, force_svd=svd_solver == "full")
    eigenvalues, axes = decomposition.leading(rank)
    (total_weight,) = read_scalars(decomposition.total_weight)
    degrees_of_freedom = total_weight - 1 if total_weight > 1 else total_weight
    variances = eigenvalues / degrees_of_freedom

    device = context.device
    in_range = variances[0] == 0 or _MIN_FLOAT32_VARIANCE < variances[0] < _MAX_FLOAT32_VARIANCE
    dtype = context.rows.like.dtype if in_range else device.xp.float64
    return _Fitted(
        mean_=device.put(decomposition.mean, dtype),
        components_=device.put(axes, dtype),
        explained_variance_=device.put(variances[:rank], dtype),
        explained_variance_ratio_=device.put(eigenvalues[:rank] / (eigenvalues.sum() or 1), dtype),
        singular_values_=device.put(np.sqrt(eigenvalues[:rank]), dtype),
        noise_variance_=float(variances[rank:].mean()) if rank < len(variances) else 0.0,
        n_components_=rank,
        n_samples_=context.n_samples,
    )


def _coordinates(
    context: Context, mean: Array, axes: Array, *, whiten_by: Array | None, may_overflow: bool
) -> Array:
    """Return the rows' (n_samples, n_components) coordinates, as the caller's kind of array.

    ``whiten_by`` holds the host variances along the axes, or is None to leave the scale alone.
    """
    mean = context.to_device(mean)
    axes = context.to_device(axes)
    if whiten_by is not None:
        deviations = _standard_deviations(whiten_by)
        divisors = np.where(deviations > 0, deviations, np.inf)  # no variance whitens to zeros
        axes = axes / context.to_device(divisors)[:, None]
    projection = _project_in_float64 if may_overflow else _project
    return context.to_output(context.rows.map(projection, mean, axes))


def _standard_deviations(variances: Array) -> Array:
    """Return the square roots of host variances, with 0 for those that are only rounding."""
    return np.sqrt(np.where(variances > NEGLIGIBLE_VARIANCE * variances.max(), variances, 0.0))


def _has_zero_weights(context: Context) -> bool:
    """Return whether any row has weight 0."""
    if context.weights is None:
        return False
    return read_scalars(namespace(context.weights).min(context.weights))[0] == 0


def _has_huge_float32(context: Context) -> bool:
    """Return whether resident float32 rows may overflow a projection. It takes no new pass."""
    is_float32 = context.rows.like.dtype == context.device.xp.float32
    if not is_float32 or not isinstance(context.rows, ResidentRows):
        return False
    summary = context.validate()
    max_deviation = math.sqrt(summary.weight * summary.variance)  # if one row had all the variance
    return bool(max_deviation + np.abs(to_host(summary.mean)).max() > _MAX_FLOAT32_VALUE)


def _project(block: Block, mean: Array, axes: Array) -> Array:
    """Return ``(X - mean) @ axes.T`` for the block."""
    return project(block.X, mean, axes)


def _project_in_float64(block: Block, mean: Array, axes: Array) -> Array:
    """Return `_project` computed in float64, and then clipped to the range of the rows' dtype."""
    xp = namespace(block.X)
    mean = as_float64(mean)
    axes = as_float64(axes)
    max_value = float(xp.finfo(block.X.dtype).max)

    def of_rows(rows: Array) -> Array:
        return xp.clip((rows - mean) @ axes.T, -max_value, max_value)

    return by_rows(of_rows, block.X, block.X.dtype)


def _reconstruct(block: Block, mean: Array, axes: Array) -> Array:
    """Return ``X @ axes + mean`` for a block of coordinates."""
    origin = namespace(axes).zeros_like(block.X[0, :])
    return project(block.X, origin, axes.T, mean)
