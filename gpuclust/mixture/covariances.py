"""The four types of covariance, and the ridge that keeps them invertible."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, cholesky, inverse_of_lower, is_host, namespace, serial_blas_for
from gpuclust._data.survey import Columns
from gpuclust._ops.chunked import by_rows

# These change results.
_MIN_RIDGE_FRACTION = 1e-6  # scikit-learn's ridge, but relative to each variance
_ROUNDING_ERRORS = 16  # in eps, for each root of the number of columns: what the ridge outweighs
# A component with no spread in a column gets a deviation far below any real step in its values,
# but above the rounding of float64 there.
_FLOOR_PER_RESOLUTION, _FLOOR_PER_DEVIATION = 1e-2, 1e-14
_FLOOR_IF_ALL_CONSTANT = 1e-6  # there is no scale to take it from


class CovarianceType(NamedTuple):
    """A covariance type: how the components' own covariances become the model's.

    Their own are (n_components, n_features, n_features) if ``is_full``, or else the diagonals.
    """

    is_full: bool
    pooled: Callable[[Array, Array], Array]  # from those, and each component's fraction of the rows
    shape: Callable[[int, int], tuple[int, ...]]  # of the result, for k components and d columns
    n_parameters: Callable[[int, int], int]

    def for_each(self, pooled: Array, n_components: int, n_features: int) -> Array:
        """Return a view of the model's covariances or factors with one for each component."""
        xp = namespace(pooled)
        if self.is_full:
            return xp.broadcast_to(pooled, (n_components, n_features, n_features))
        return xp.broadcast_to(xp.reshape(pooled, (n_components, -1)), (n_components, n_features))

    def diagonals(self, covariances: Array) -> Array:
        """Return the diagonals of covariances or of their factors."""
        return namespace(covariances).linalg.diagonal(covariances) if self.is_full else covariances

    def precisions(self, factors: Array) -> Array:
        """Return U U' for each factor U."""
        return _for_each_matrix(lambda U: U @ U.mT, factors) if self.is_full else factors**2

    def precisions_cholesky(self, covariances: Array) -> Array | None:
        """Return upper triangular U with U U' the inverse; None unless positive definite."""
        if self.is_full:
            try:
                return _for_each_matrix(_inverse_cholesky, covariances).mT
            except np.linalg.LinAlgError:
                return None
        return 1 / namespace(covariances).sqrt(covariances)

    def inverse(self, matrices: Array) -> Array | None:
        """Return covariances from precisions or the reverse; None unless positive definite."""
        factors = self.precisions_cholesky(matrices)
        return None if factors is None else self.precisions(factors)


def _for_each_matrix(function: Callable[[Array], Array], matrices: Array) -> Array:
    """Apply a function to one matrix or a stack, which on the host is spread over the threads."""
    if not is_host(matrices):
        return function(matrices)
    with serial_blas_for(matrices.shape[-1]):
        if matrices.ndim == 2:
            return function(matrices)
        return by_rows(function, matrices, matrices.dtype, matrices[0].size)


def _inverse_cholesky(covariances: Array) -> Array:
    """Return the inverse lower factor, through correlations so that unlike units cost no digits."""
    xp = namespace(covariances)
    scales = 1 / xp.sqrt(xp.linalg.diagonal(covariances))[..., None]
    return inverse_of_lower(cholesky(covariances * scales * scales.mT)) * scales.mT


def _unchanged(covariances: Array, fractions: Array) -> Array:
    return covariances


def _mean_over_components(covariances: Array, fractions: Array) -> Array:
    xp = namespace(covariances)
    fractions = xp.reshape(fractions, (-1,) + (1,) * (covariances.ndim - 1))
    return xp.sum(covariances * fractions, axis=0)


def _mean_over_features(variances: Array, fractions: Array) -> Array:
    return namespace(variances).mean(variances, axis=1)


COVARIANCE_TYPES = {
    "full": CovarianceType(
        True, _unchanged, lambda k, d: (k, d, d), lambda k, d: k * d * (d + 1) // 2
    ),
    "tied": CovarianceType(
        True, _mean_over_components, lambda k, d: (d, d), lambda k, d: d * (d + 1) // 2
    ),
    "diag": CovarianceType(False, _unchanged, lambda k, d: (k, d), lambda k, d: k * d),
    "spherical": CovarianceType(False, _mean_over_features, lambda k, d: (k,), lambda k, d: k),
}


class Ridge(NamedTuple):
    """Each variance v becomes ``v * (1 + fraction) + floors``."""

    fraction: float
    floors: Array

    def increments(self, variances: Array) -> Array:
        """Return what to add to these variances, which cancellation may have left below 0."""
        return namespace(variances).abs(variances) * (1 + self.fraction) - variances + self.floors


def automatic_ridge(columns: Columns, kind: CovarianceType, eps: float) -> Ridge:
    """Return a ridge in each component's own units, so that no tight component is swamped.

    The fraction outweighs rounding, which keeps collinear columns positive definite. The floor is
    for a component with no spread at all in a column.
    """
    by_resolution = _FLOOR_PER_RESOLUTION * columns.resolutions
    floors = np.maximum(by_resolution, _FLOOR_PER_DEVIATION * columns.deviations) ** 2
    finest = floors[floors > 0].min() if floors.any() else _FLOOR_IF_ALL_CONSTANT
    # One variance for all columns must not take a coarse one's floor.
    if kind is COVARIANCE_TYPES["spherical"]:
        floors = np.full_like(floors, finest)
    fraction = max(_MIN_RIDGE_FRACTION, _ROUNDING_ERRORS * eps * len(floors) ** 0.5)
    return Ridge(fraction, np.where(floors > 0, floors, finest))
