"""Mixture models, fitted by expectation maximisation."""

from gpuclust.mixture.bernoulli import BernoulliMixture
from gpuclust.mixture.gaussian import GaussianMixture
from gpuclust.mixture.identification import identifiability

__all__ = ["BernoulliMixture", "GaussianMixture", "identifiability"]
