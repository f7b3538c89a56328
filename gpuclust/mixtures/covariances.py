"""The four kinds of covariance, and the ridge that keeps them invertible."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, cholesky, inverse_of_lower, namespace
from gpuclust._rows.columns import Columns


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
        return factors @ factors.mT if self.full else factors**2

    def precision_factors(self, covariances: Array) -> Array | None:
        """Upper triangular U with U U' the inverse; None unless all are positive definite."""
        xp = namespace(covariances)
        if not self.full:
            return 1 / xp.sqrt(covariances)
        # Through correlations, so that columns in very different units lose no digits.
        scales = 1 / xp.sqrt(self.variances(covariances))[..., None]
        lower = cholesky(covariances * scales * scales.mT)
        return None if lower is None else scales * inverse_of_lower(lower).mT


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


def automatic_ridge(columns: Columns, eps: float) -> Ridge:
    """A ridge in each component's own units, so that no tight component is swamped.

    The share outweighs rounding, which keeps collinear columns positive definite. The floor is
    for a component with no spread at all in a column: a hundredth of that column's resolution.
    """
    deviations, resolutions = columns[:2]
    floors = np.clip(1e-2 * resolutions, 1e-14 * deviations, 1e-3 * deviations) ** 2
    floors = np.where(floors > 0, floors, np.min(floors[floors > 0], initial=np.inf))
    share = max(1e-6, 16 * eps * len(floors) ** 0.5)
    return Ridge(share, np.where(floors < np.inf, floors, 1e-6))
