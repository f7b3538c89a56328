"""Gaussian components: their density, and the likeliest ones for given sums."""

import math
from dataclasses import dataclass

from gpuclust._backend import Array, as_float64, namespace
from gpuclust._ops.soft_sums import SecondMoments, SoftSums
from gpuclust.mixture.covariances import Kind, Ridge
from gpuclust.mixture.em import Density, Mixture

_RIDGE_RAISES = 6


@dataclass(frozen=True)
class Gaussians:
    kind: Kind
    ridge: Ridge
    eps: float  # of the rows' dtype

    @property
    def squares(self) -> SecondMoments:
        return SecondMoments.FULL if self.kind.full else SecondMoments.DIAGONAL

    def density(self, mixture: Mixture) -> Density:
        xp, (k, d) = namespace(mixture.means), mixture.means.shape
        factors = self.kind.for_each(mixture.precision_factors, k, d)
        diagonals = as_float64(self.kind.variances(factors))
        peaks = xp.sum(xp.log(diagonals), axis=1) - d * math.log(2 * math.pi) / 2
        return Density.of(mixture, mixture.means, factors, peaks)

    def maximise(self, sums: SoftSums, anchors: Array, former: Mixture) -> Mixture:
        xp, steps = namespace(anchors), sums.mean_offsets()
        counts = sums.weights[:, None, None] if self.kind.full else sums.weights[:, None]
        outer = steps[:, :, None] * steps[:, None, :] if self.kind.full else steps**2
        own = sums.second_moments / xp.where(counts > 0, counts, 1.0) - outer
        means = xp.where(sums.weights[:, None] > 0, anchors + steps, former.means)
        unchanged = self.kind.for_each(former.covariances, *means.shape)

        for ridge_share in (self.ridge.share * 10**raises for raises in range(_RIDGE_RAISES)):
            ridged = xp.where(counts > 0, self._ridged(own, ridge_share), unchanged)
            covariances = self.kind.pooled(ridged, sums.weights / xp.sum(sums.weights))
            if (factors := self.kind.precision_factors(covariances)) is not None:
                return Mixture(former.weights, means, covariances, factors)
        return Mixture(former.weights, means, covariances, covariances * math.nan)

    def _ridged(self, own: Array, share: float) -> Array:
        xp, variances = namespace(own), self.kind.variances(own)
        # Cancellation can leave a variance below 0; `doubts` then has the sums taken again.
        extra = xp.abs(variances) * (1 + share) - variances + self.ridge.floors
        if not self.kind.full:
            return own + extra
        return own + extra[:, :, None] * xp.eye(own.shape[1], dtype=own.dtype, device=own.device)

    def doubts(self, sums: SoftSums, mixture: Mixture) -> tuple[Array, Array]:
        xp, shape = namespace(mixture.means), mixture.means.shape
        variances = self.kind.variances(self.kind.for_each(mixture.covariances, *shape))
        bearable = min(2.0**-20 / self.eps, 1e4)
        cancelled = xp.any(sums.mean_offsets() ** 2 > bearable * variances)
        return cancelled, ~xp.all(xp.isfinite(mixture.precision_factors))
