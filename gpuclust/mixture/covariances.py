"""The four kinds of covariance, and the ridge that keeps them invertible."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, cholesky, inverse_of_lower, is_host, namespace, serial_blas_for
from gpuclust._data.columns import Columns
from gpuclust._ops.chunked import by_rows


class Kind(NamedTuple):
    """How the components' own covariances, (k, d, d) or (k, d), become the model's."""

    full: bool
    pooled: Callable[[Array, Array], Array]  # those, and the components' shares of the rows
    shape: Callable[[int, int], tuple[int, ...]]  # for k components and d columns
    n_parameters: Callable[[int, int], int]

    def for_each(self, pooled: Array, k: int, d: int) -> Array:
        """Back to one for each component, as a view."""
        xp = namespace(pooled)
        own = pooled if self.full else xp.reshape(pooled, (k, -1))
        return xp.broadcast_to(own, (k, d, d) if self.full else (k, d))

    def variances(self, own: Array) -> Array:
        return namespace(own).linalg.diagonal(own) if self.full else own

    def product(self, factors: Array) -> Array:
        """Precisions from their factors."""
        return _each_matrix(lambda U: U @ U.mT, factors) if self.full else factors**2

    def precision_factors(self, covariances: Array) -> Array | None:
        """Upper triangular U with U U' the inverse; None unless all are positive definite."""
        xp = namespace(covariances)
        if not self.full:
            return 1 / xp.sqrt(covariances)
        try:
            return _each_matrix(_inverse_root, covariances).mT
        except np.linalg.LinAlgError:
            return None

    def inverse(self, matrices: Array) -> Array | None:
        """Covariances from precisions or the reverse; None unless all are positive definite."""
        factors = self.precision_factors(matrices)
        return None if factors is None else self.product(factors)


def _each_matrix(function: Callable[[Array], Array], matrices: Array) -> Array:
    if not is_host(matrices):
        return function(matrices)
    with serial_blas_for(matrices.shape[-1]):
        if matrices.ndim == 2:
            return function(matrices)
        return by_rows(function, matrices, matrices.dtype, matrices[0].size)


def _inverse_root(covariances: Array) -> Array:
    """Lower triangular. Through correlations, so that unlike units cost no digits."""
    xp = namespace(covariances)
    scales = 1 / xp.sqrt(xp.linalg.diagonal(covariances))[..., None]
    return inverse_of_lower(cholesky(covariances * scales * scales.mT)) * scales.mT


KINDS = {
    "full": Kind(
        True, lambda own, _: own, lambda k, d: (k, d, d), lambda k, d: k * d * (d + 1) // 2
    ),
    "tied": Kind(
        True,
        lambda own, shares: namespace(own).sum(own * shares[:, None, None], axis=0),
        lambda k, d: (d, d),
        lambda k, d: d * (d + 1) // 2,
    ),
    "diag": Kind(False, lambda own, _: own, lambda k, d: (k, d), lambda k, d: k * d),
    "spherical": Kind(
        False, lambda own, _: namespace(own).mean(own, axis=1), lambda k, d: (k,), lambda k, d: k
    ),
}


class Ridge(NamedTuple):
    """Each variance v becomes ``v * (1 + share) + floors``."""

    share: float
    floors: Array


def automatic_ridge(columns: Columns, kind: Kind, eps: float) -> Ridge:
    """A ridge in each component's own units, so that no tight component is swamped.

    The share outweighs rounding, which keeps collinear columns positive definite. The floor is
    for a component with no spread at all in a column: a hundredth of that column's resolution.
    """
    deviations, resolutions = columns[:2]
    floors = np.maximum(1e-2 * resolutions, 1e-14 * deviations) ** 2
    finest = np.min(floors[floors > 0], initial=np.inf)
    # One variance for all columns must not take the floor of the coarsest.
    floors = np.where((floors > 0) & (kind is not KINDS["spherical"]), floors, finest)
    share = max(1e-6, 16 * eps * len(floors) ** 0.5)
    return Ridge(share, np.where(floors < np.inf, floors, 1e-6))
