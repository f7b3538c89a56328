"""Mixtures of independent 0/1 columns, also known as latent class models.

The M-step sets each probability of a 1 to the mean of its column, weighted by the responsibilities.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuclust._backend import Array, namespace, read_scalars, row_chunks, warn
from gpuclust._core.context import Context
from gpuclust._core.validation import Seed, to_host_float64
from gpuclust._data.survey import Columns
from gpuclust._ops.soft_sums import SecondMoments
from gpuclust.mixture.base import BaseMixture, Sampler
from gpuclust.mixture.em import Density, Family, Mixture, Statistics

# No value is scored as impossible, so a new row always has a finite log-likelihood.
_MIN_PROBABILITY = 1e-15
# EM cannot move a probability off 0 or 1, so a start is drawn this far toward the overall means.
_SOFTENING = 0.2


class Bernoullis(Family):
    """Components in which the columns are independent coins."""

    @property
    def second_moments(self) -> SecondMoments:
        return SecondMoments.NONE

    def density(self, mixture: Mixture) -> Density:
        """Return quadratic costs, which serve as a value is 0 or 1 away from the likelier one."""
        xp, probabilities = namespace(mixture.means), mixture.means
        rarer = xp.maximum(xp.minimum(probabilities, 1 - probabilities), _MIN_PROBABILITY)
        log_odds = xp.maximum(xp.log1p(-rarer) - xp.log(rarer), 0.0)
        log_normalisers = xp.sum(xp.log1p(-rarer), axis=1)
        modes = xp.round(probabilities)
        return Density.of(mixture.weights, modes, xp.sqrt(2 * log_odds), log_normalisers)

    def m_step(self, statistics: Statistics, mixture: Mixture) -> Mixture:
        xp, sums = namespace(statistics.anchors), statistics.sums
        means = statistics.anchors + sums.mean_offsets()
        probabilities = xp.minimum(xp.maximum(means, 0.0), 1.0)  # against rounding
        has_rows = sums.weights[:, None] > 0
        return replace(mixture, means=xp.where(has_rows, probabilities, mixture.means))


class BernoulliMixture(BaseMixture):
    """Model 0/1 rows as draws from classes, within each of which the columns are independent.

    Parameters
    ----------
    n_components : int, default=1
        The number of classes.
    priors : array of shape (n_components,), optional
        Known mixing weights, which are held fixed.
    n_init : int, default=1
        How many starts to try; the likeliest result is kept.
    max_iter : int, default=100
        The most EM steps in a run. Reaching it warns.
    tol : float, default=1e-3
        Stop when the mean log-likelihood changes by less.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How the first responsibilities are chosen.
    weights_init, means_init : array, optional
        Parts of the start, in the shapes of the attributes. The rest comes from the data.
    random_state : int, Generator, RandomState or None
        Seeds the starts, and `sample`.
    warm_start : bool, default=False
        Go on from the last fit.
    verbose : bool, default=False
        Show a progress bar.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute.

    Attributes
    ----------
    means_ : array of shape (n_components, n_features)
        Each class's probability of a 1 in each column.
    weights_, labels_, lower_bound_, lower_bounds_, converged_, n_iter_, backend_, kernels_
        As in `GaussianMixture`.

    References
    ----------
    Goodman, "Exploratory latent structure analysis using both identifiable and unidentifiable
    models", Biometrika, 1974.

    Examples
    --------
    >>> from gpuclust import BernoulliMixture
    >>> X = [[1, 1, 1, 0]] * 3 + [[0, 0, 0, 1]]
    >>> sorted(BernoulliMixture(2, random_state=0).fit(X).weights_.round(2).tolist())
    [0.25, 0.75]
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
        """Fit by EM. Warns if the columns are too few to determine the parameters.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows of 0 and 1, in memory, in a ``.npy`` file or in a Dask array.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import BernoulliMixture
        >>> BernoulliMixture().fit([[0, 1], [1, 1]]).means_
        array([[0.5, 1. ]])
        """
        super().fit(X, y, sample_weight)
        means = to_host_float64(self.means_)
        n_classes, n_features = means.shape
        n_varying = int(np.sum((means.max(axis=0) > 0) & (means.min(axis=0) < 1)))
        n_free = self._n_parameters() - n_classes * (n_features - n_varying)
        # Three classes on four columns is the one case that counting misses (Goodman, 1974).
        n_determined = 13 if (n_classes, n_varying) == (3, 4) else 2**n_varying - 1
        if n_free > n_determined:
            warn(
                f"{n_classes} classes have {n_free} free parameters, but {n_varying} varying 0/1 "
                f"columns can determine at most {n_determined}, so other values fit just as well. "
                "Use fewer classes or more columns; gpuclust.identifiability(model) has the "
                "details.",
                UserWarning,
            )
        return self

    def _family(self, context: Context, columns: Columns | None = None) -> Bernoullis:
        return Bernoullis()

    @staticmethod
    def _checked_rows(X: Array) -> Array:
        xp = namespace(X)
        for part in row_chunks(X):
            values = X[part, :]
            is_other = (values != 0) & (values != 1)
            if read_scalars(xp.any(is_other))[0]:
                (example,) = read_scalars(values[is_other][0])
                raise ValueError(
                    "BernoulliMixture needs X to hold only 0 and 1, but it has other values, such "
                    f"as {example:g}. Binarise it, as with X > threshold."
                )
        return X

    def _default_mixture(self, context: Context, columns: Columns) -> Mixture:
        weights = np.full(self.n_components, 1 / self.n_components)
        fair_coins = np.full((self.n_components, context.n_features), 0.5)
        return Mixture(context.device.put(weights), context.device.put(fair_coins))

    def _given_fields(self, context: Context) -> dict[str, Array | None]:
        fields = super()._given_fields(context)
        if self.means_init is not None:
            probabilities = to_host_float64(self.means_init)
            if probabilities.min() < 0 or probabilities.max() > 1:
                raise ValueError("means_init must hold probabilities, from 0 to 1.")
        return fields

    def _softened(self, start: Mixture) -> Mixture:
        overall_means = start.weights @ start.means
        return replace(start, means=start.means + _SOFTENING * (overall_means - start.means))

    def _n_component_parameters(self) -> int:
        return int(np.size(self.means_))

    def _sampler(self) -> Sampler:
        probabilities = to_host_float64(self.means_)
        return lambda component, scratch, rng: rng.random(scratch.shape) < probabilities[component]
