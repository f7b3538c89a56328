"""Mixtures of independent 0/1 columns, also known as latent class models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuclust._backend import Array, namespace, read_scalars, row_chunks, warn
from gpuclust._core.context import Context
from gpuclust._core.validation import Seed, to_host_float64
from gpuclust._data.columns import Columns
from gpuclust._ops.soft_sums import SecondMoments, SoftSums
from gpuclust.mixture.base import MixtureEstimator
from gpuclust.mixture.em import Density, Mixture

# No value is scored as impossible, so a new row always has a finite log-likelihood.
_LEAST_PROBABILITY = 1e-15
# EM cannot move a probability off 0 or 1, so a start is drawn this far toward the overall means.
_SOFTENING = 0.2


class Bernoullis:
    squares = SecondMoments.NONE

    def density(self, mixture: Mixture) -> Density:
        """A 0/1 value is 0 or 1 away from the likelier one, so the density is quadratic in it."""
        xp, ones = namespace(mixture.means), mixture.means
        rarer = xp.maximum(xp.minimum(ones, 1 - ones), _LEAST_PROBABILITY)
        log_odds = xp.maximum(xp.log1p(-rarer) - xp.log(rarer), 0.0)
        peaks = xp.sum(xp.log1p(-rarer), axis=1)
        return Density.of(mixture, xp.round(ones), xp.sqrt(2 * log_odds), peaks)

    def maximise(self, sums: SoftSums, anchors: Array, former: Mixture) -> Mixture:
        xp = namespace(anchors)
        means = xp.minimum(xp.maximum(anchors + sums.mean_offsets(), 0.0), 1.0)
        return replace(former, means=xp.where(sums.weights[:, None] > 0, means, former.means))

    def doubts(self, sums: SoftSums, mixture: Mixture) -> tuple[Array, Array]:
        return (namespace(sums.objective).zeros_like(sums.objective),) * 2


class BernoulliMixture(MixtureEstimator):
    """Model 0/1 rows as draws from classes, within each of which the columns are independent.

    The parameters, methods and attributes are `GaussianMixture`'s, without those of covariances.
    ``means_`` holds each class's probability of a 1 in each column.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        priors: Any = None,
        n_init: int = 1,
        max_iter: int = 100,
        tol: float = 1e-3,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: bool | int = False,
        backend: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.priors = priors
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """As for any mixture. Warns if the columns are too few to determine the parameters."""
        super().fit(X, y, sample_weight)
        means = to_host_float64(self.means_)
        count, varying = len(means), int(np.sum((means.max(axis=0) > 0) & (means.min(axis=0) < 1)))
        wanted = self._n_parameters() - count * (means.shape[1] - varying)
        # Three classes on four columns is the one case that counting misses (Goodman, 1974).
        known = 13 if (count, varying) == (3, 4) else 2**varying - 1
        if wanted > known:
            warn(
                f"{count} classes have {wanted} free parameters, but {varying} varying 0/1 columns "
                f"can determine at most {known}, so other values fit just as well. Use fewer "
                "classes or more columns; gpuclust.identifiability(model) has the details.",
                UserWarning,
            )
        return self

    def _family(self, context: Context, columns: Columns | None = None) -> Bernoullis:
        return Bernoullis()

    @staticmethod
    def _checked(X: Array) -> Array:
        xp = namespace(X)
        for part in row_chunks(X):
            other = (X[part, :] != 0) & (X[part, :] != 1)
            if read_scalars(xp.any(other))[0]:
                raise ValueError(
                    "BernoulliMixture needs X to hold only 0 and 1, but it has other values, such "
                    f"as {read_scalars(X[part, :][other][0])[0]:g}. Binarise it, as with X > threshold."
                )
        return X

    def _blank(self, context: Context, columns: Columns, family: Bernoullis) -> Mixture:
        count = self.n_components
        halves = np.full((count, context.rows.shape[1]), 0.5)
        return Mixture(context.device.put(np.full(count, 1 / count)), context.device.put(halves))

    def _given(self, context: Context) -> dict[str, Array | None]:
        given = super()._given(context)
        if (
            self.means_init is not None
            and np.abs(to_host_float64(self.means_init) - 0.5).max() > 0.5
        ):
            raise ValueError("means_init must hold probabilities, from 0 to 1.")
        return given

    def _softened(self, start: Mixture) -> Mixture:
        overall = start.weights @ start.means
        return replace(start, means=start.means + _SOFTENING * (overall - start.means))

    def _n_component_parameters(self) -> int:
        return int(np.size(self.means_))

    def _drawing(self) -> Callable[[int, Array, np.random.Generator], Array]:
        ones = to_host_float64(self.means_)
        return lambda component, scratch, rng: rng.random(scratch.shape) < ones[component]
