"""The arguments of the soft operations: components, and the rule that divides rows among them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array


class SoftAssignment(NamedTuple):
    """How n rows are divided among k components."""

    memberships: Array  # (k, n); for a mixture, the responsibilities
    weights: Array  # (k, n): how much each row counts in each component's sums
    objectives: Array  # (n,): each row's term of the objective


@dataclass(frozen=True)
class AssignmentRule(ABC):
    """A method's formula from costs to memberships. The method's own file defines it.

    The fused kernels recognise subclasses of `SoftmaxRule` and `FuzzyRule`, and compute the same
    formula in registers. Any other rule runs as it is written.
    """

    @abstractmethod
    def __call__(self, costs: Array) -> SoftAssignment:
        """Divide the rows, given their (k, n) costs."""


@dataclass(frozen=True)
class SoftmaxRule(AssignmentRule):
    """Marks a rule whose memberships and weights are the softmax of minus the costs."""


@dataclass(frozen=True)
class FuzzyRule(AssignmentRule):
    """Marks the rule of fuzzy c-means, with fuzzifier ``m``."""

    m: float


class Components(NamedTuple):
    """Row x costs ``|(x - centres[j]) @ factors[j]|^2 + biases[j]`` at component j."""

    centres: Array  # (k, d), in the dtype of the rows, like the next two
    factors: Array  # (k, d, d) upper triangular, or (k, d) for diagonal ones
    biases: Array  # (k,)
    rule: AssignmentRule

    @property
    def fuzzifier(self) -> float | None:
        """The m of a `FuzzyRule`, and None for any other."""
        return self.rule.m if isinstance(self.rule, FuzzyRule) else None

    def negligible(self, dtype: Any) -> float:
        """Return the weight below which a row may be left out of a component's sums."""
        if self.fuzzifier:  # memberships fall off too slowly with distance to make up for it
            return 0.0
        return float(np.finfo(dtype).eps * 2.0**-10 / self.centres.shape[0])


class SecondMoments(Enum):
    """Which products of differences are summed."""

    NONE, DIAGONAL, FULL = range(3)
