"""Expectation maximisation (Dempster, Laird and Rubin, 1977), for any family of components.

    E-step:   r_ij = w_j p_j(x_i) / sum_l w_l p_l(x_i)       the responsibilities (`BayesRule`)
    M-step:   w_j  = sum_i r_ij / n, and the p_j that are likeliest for rows weighted by r_ij

The responsibilities are never stored. The E-step reduces them at once to sufficient statistics.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, namespace, read_scalars
from gpuclust._data import Rows
from gpuclust._data.soft_assignment import in_dtype, weighted_sums
from gpuclust._ops.soft_sums import (
    Components,
    SecondMoments,
    SoftAssignment,
    SoftmaxRule,
    SoftSums,
)

_MIN_WEIGHT = 1e-300  # a weight of 0 has no logarithm
# EM only climbs, so a fall to an earlier likelihood means that only rounding moves it. That
# happens with collinear float32 columns, whose thinnest variance is little more than rounding.
_LONGEST_CYCLE = 31


@dataclass(frozen=True)
class Mixture:
    """Float64 parameters. The last two are for Gaussians, in scikit-learn's shapes."""

    weights: Array
    means: Array
    covariances: Array = None
    precisions_cholesky: Array = None


@dataclass(frozen=True)
class BayesRule(SoftmaxRule):
    """The responsibilities, from the (n_components, n_samples) costs -log(w_j p_j(x_i))."""

    def __call__(self, costs: Array) -> SoftAssignment:
        xp = namespace(costs)
        min_costs = xp.min(costs, axis=0)  # taken out first, so that the exponentials stay in range
        joint = xp.exp(min_costs - costs)
        marginal = xp.sum(joint, axis=0)
        responsibilities = joint / marginal
        minus_log_likelihoods = min_costs - xp.log(marginal)
        return SoftAssignment(responsibilities, responsibilities, minus_log_likelihoods)


class Density(NamedTuple):
    """A mixture as quadratic costs: -log(w_j p_j(x)) is ``base_cost`` plus the cost of x at j."""

    components: Components
    base_cost: Array  # kept apart, in float64, because it can be large

    @classmethod
    def of(
        cls, weights: Array, centres: Array, factors: Array, log_normalisers: Array
    ) -> "Density":
        """Return that of log-densities ``log_normalisers - |(x - centres) @ factors|^2 / 2``."""
        xp = namespace(log_normalisers)
        biases = -log_normalisers - xp.log(xp.maximum(weights, _MIN_WEIGHT))
        base_cost = xp.min(biases)
        components = Components(centres, factors * math.sqrt(0.5), biases - base_cost, BayesRule())
        return cls(components, base_cost)


class Statistics(NamedTuple):
    """What an E-step hands to the M-step."""

    sums: SoftSums  # weighted by the responsibilities, and about the anchors
    anchors: Array  # a point near each component, so that its sums keep their digits
    log_likelihood: float = math.nan  # the mean over the rows


class Family(ABC):
    """A kind of component. One whose log-density is quadratic needs no E-step of its own."""

    @property
    @abstractmethod
    def second_moments(self) -> SecondMoments:
        """The second moments that the M-step needs."""

    @abstractmethod
    def density(self, mixture: Mixture) -> Density:
        """Return the mixture as quadratic costs."""

    def e_step(self, rows: Rows, mixture: Mixture) -> Statistics:
        """Compute the responsibilities, and return the sufficient statistics under them."""
        return self._statistics(rows, self.density(mixture))

    @abstractmethod
    def m_step(self, statistics: Statistics, mixture: Mixture) -> Mixture:
        """Return ``mixture`` with the likeliest components. One that has no rows stays as it is."""

    def _statistics(self, rows: Rows, density: Density, anchors: Array = None) -> Statistics:
        """Make one pass over the rows, with sums about ``anchors`` or the components' centres."""
        components = in_dtype(density.components, rows.like.dtype)
        anchors = components.centres if anchors is None else anchors
        sums = rows.map_reduce(weighted_sums, components, anchors, self.second_moments)
        total_weight = namespace(anchors).sum(sums.weights)
        (log_likelihood,) = read_scalars(-sums.objective / total_weight - density.base_cost)
        if not math.isfinite(log_likelihood):
            raise ValueError(
                "A row of X is too far from every component for its likelihood to be held in "
                f"{rows.like.dtype}. Start nearer to the data, or pass X as float64."
            )
        return Statistics(sums, anchors, log_likelihood)


class EMState(NamedTuple):
    mixture: Mixture
    # The mean log-likelihood before each M-step, after that of any fit that this one goes on from.
    log_likelihoods: tuple[float, ...] = (-math.inf,)


@dataclass(frozen=True)
class EM:
    """EM on some rows, as a `Method`."""

    rows: Rows
    family: Family
    tol: float
    priors: Array | None = None  # mixing weights to hold fixed

    @np.errstate(all="ignore")  # the steps' own checks name the cause of any overflow
    def step(self, state: EMState) -> EMState:
        """Take one E-step and one M-step."""
        statistics = self.family.e_step(self.rows, state.mixture)
        mixture = self.m_step(statistics, state.mixture)
        return EMState(mixture, (*state.log_likelihoods, statistics.log_likelihood))

    def m_step(self, statistics: Statistics, mixture: Mixture) -> Mixture:
        """Update the mixing weights, and have the family update the components."""
        counts = statistics.sums.weights
        weights = counts / namespace(counts).sum(counts) if self.priors is None else self.priors
        return self.family.m_step(statistics, replace(mixture, weights=weights))

    def has_converged(self, previous: EMState, state: EMState) -> bool:
        *earlier, latest = state.log_likelihoods[-_LONGEST_CYCLE - 1 :]
        compared = earlier[-1:] if latest > earlier[-1] else earlier
        return any(abs(latest - value) < self.tol for value in compared)

    def objective(self, state: EMState) -> float:
        return state.log_likelihoods[-1]
