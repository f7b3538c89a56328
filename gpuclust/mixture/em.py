"""Expectation maximisation, for any family of components."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from gpuclust._backend import Array, namespace, read_scalars
from gpuclust._core.iteration import Progress, silent
from gpuclust._data import Rows
from gpuclust._data.soft_assignment import component_sums, in_dtype
from gpuclust._ops.soft_sums import Components, SecondMoments, SoftAssignment, SoftmaxRule, SoftSums

_MOST_ANCHORINGS = 3
_LEAST_WEIGHT = 1e-300  # has a logarithm
# EM only climbs, so a return to an earlier likelihood means that only rounding moves it. That
# happens with collinear float32 columns, whose thinnest variance is little more than rounding.
_LONGEST_CYCLE = 32


@dataclass(frozen=True)
class Mixture:
    """The first two are float64. The last two are for Gaussians, in scikit-learn's shapes."""

    weights: Array
    means: Array
    covariances: Array = None
    precision_factors: Array = None


@dataclass(frozen=True)
class BayesRule(SoftmaxRule):
    """The responsibilities r_ij = w_j p_j(x_i) / p(x_i), from the costs -log(w_j p_j(x_i))."""

    def __call__(self, costs: Array) -> SoftAssignment:
        xp = namespace(costs)
        min_costs = xp.min(costs, axis=0)  # taken out first, so that the exponentials stay in range
        joint = xp.exp(min_costs - costs)
        marginal = xp.sum(joint, axis=0)
        responsibilities = joint / marginal
        minus_log_likelihoods = min_costs - xp.log(marginal)
        return SoftAssignment(responsibilities, responsibilities, minus_log_likelihoods)


class Density(NamedTuple):
    """-log(weight_j p_j(x)) is ``base`` plus the cost of x at component j."""

    components: Components
    base: Array  # kept apart, in float64, because it can be large

    @classmethod
    def of(cls, mixture: Mixture, centres: Array, factors: Array, peaks: Array) -> "Density":
        """For log-densities ``peaks - |(x - centres) @ factors|^2 / 2``."""
        xp = namespace(peaks)
        biases = -peaks - xp.log(xp.maximum(mixture.weights, _LEAST_WEIGHT))
        base = xp.min(biases)
        return cls(Components(centres, factors * math.sqrt(0.5), biases - base, BayesRule()), base)


class Family(Protocol):
    """A kind of component."""

    @property
    def squares(self) -> SecondMoments:
        """What `maximise` needs."""

    def density(self, mixture: Mixture) -> Density: ...

    def maximise(self, sums: SoftSums, anchors: Array, former: Mixture) -> Mixture:
        """The likeliest components for these sums. One that has no rows stays as it was."""

    def doubts(self, sums: SoftSums, mixture: Mixture) -> tuple[Array, Array]:
        """Whether the anchors were too far from the new means, and whether it is singular."""


class Fit(NamedTuple):
    mixture: Mixture
    history: list[float]  # the mean log-likelihood before each M-step
    converged: bool


@dataclass(frozen=True)
class Trainer:
    family: Family
    priors: Array | None  # mixing weights to hold fixed
    max_iter: int
    tol: float
    progress: Progress = silent

    @np.errstate(all="ignore")  # the checks below name the cause
    def step(self, rows: Rows, density: Density, former: Mixture) -> tuple[Mixture, float]:
        """One E-step under ``density`` and one M-step; and the mean log-likelihood before them."""
        components = in_dtype(density.components, rows.like.dtype)
        xp, anchors = namespace(components.centres), components.centres
        for _ in range(_MOST_ANCHORINGS):
            sums = rows.map_reduce(component_sums, components, anchors, self.family.squares)
            total = xp.sum(sums.weights)
            weights = sums.weights / total if self.priors is None else self.priors
            mixture = self.family.maximise(sums, anchors, replace(former, weights=weights))
            likelihood, cancelled, singular = read_scalars(
                -sums.objective / total - density.base, *self.family.doubts(sums, mixture)
            )
            if not math.isfinite(likelihood):
                raise ValueError(
                    "A row of X is too far from every component for its likelihood to be held in "
                    f"{rows.like.dtype}. Start nearer to the data, or pass X as float64."
                )
            if not cancelled:
                break
            anchors = xp.astype(mixture.means, anchors.dtype)
        if singular:
            raise ValueError(
                "A component's covariance is singular: it has too few distinct rows, or columns "
                'are constant or collinear. Use reg_covar="auto", or a larger reg_covar.'
            )
        return mixture, likelihood

    def fit(self, rows: Rows, mixture: Mixture, former_likelihood: float = -math.inf) -> Fit:
        history = [former_likelihood]
        for _ in range(self.max_iter):
            mixture, likelihood = self.step(rows, self.family.density(mixture), mixture)
            history.append(likelihood)
            self.progress(likelihood)
            if any(abs(likelihood - earlier) < self.tol for earlier in history[-_LONGEST_CYCLE:-1]):
                return Fit(mixture, history[1:], converged=True)
        return Fit(mixture, history[1:], converged=False)
