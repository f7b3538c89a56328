"""The arguments of the soft operations: components, and the rule that divides rows among them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array

# This changes results. The responsibilities that are left out for one row add up to at most this
# fraction of the dtype's epsilon, which is far below the rounding of those that are kept.
_NEGLIGIBLE_FRACTION_OF_EPS = 2.0**-10


class SoftAssignment(NamedTuple):
    """How the rows are divided among the components."""

    memberships: Array  # (n_components, n_samples); for a mixture, the responsibilities
    weights: Array  # (n_components, n_samples): each row's weight in each component's sums
    objectives: Array  # (n_samples,): each row's term of the objective


@dataclass(frozen=True)
class AssignmentRule(ABC):
    """A method's formula from costs to memberships. The method's own file defines it.

    The fused kernels recognise subclasses of `SoftmaxRule` and `FuzzyRule`, and compute the same
    formula in registers without calling the rule. Any other rule runs as it is written, in the
    portable form, on every backend.
    """

    @abstractmethod
    def __call__(self, costs: Array) -> SoftAssignment:
        """Divide the rows among the components, given their (n_components, n_samples) costs."""

    def negligible_weight(self, n_components: int, dtype: Any) -> float:
        """Return the weight up to which a kernel may leave a row out of a component's sums."""
        return 0.0


@dataclass(frozen=True)
class SoftmaxRule(AssignmentRule):
    """Marks the rule of a mixture model, such as `gpuclust.mixture.em.BayesRule`.

    A subclass promises that its memberships and weights are both ``softmax(-costs)``, and that its
    objective is ``-logsumexp(-costs)``.
    """

    def negligible_weight(self, n_components: int, dtype: Any) -> float:
        """Return a weight far below the rounding error of a row's responsibilities.

        Responsibilities fall off exponentially with distance, so a row with such a weight cannot
        make up for it by being far away.
        """
        return float(np.finfo(dtype).eps * _NEGLIGIBLE_FRACTION_OF_EPS / n_components)


@dataclass(frozen=True)
class FuzzyRule(AssignmentRule):
    """Marks the rule of fuzzy c-means, such as `gpuclust.cluster.kmeans.fuzzy.Memberships`.

    With the fuzzifier ``m``, a subclass promises that its memberships u are proportional to
    ``costs ** (-1 / (m - 1))``, that its weights are ``u ** m``, and that its objective is the sum
    of ``u ** m * costs``. No weight is negligible, as they fall off only as a power of distance.
    """

    m: float


class Components(NamedTuple):
    """The components of a soft method, with the rule that divides rows among them.

    The cost of row x at component j is ``|(x - centres[j]) @ factors[j]|^2 + biases[j]``. All three
    arrays have the dtype of the rows. Each factor is an upper triangular matrix, or a vector that
    stands for a diagonal one.
    """

    centres: Array  # (n_components, n_features)
    factors: Array  # (n_components, n_features, n_features) or (n_components, n_features)
    biases: Array  # (n_components,)
    rule: AssignmentRule


class SecondMoments(Enum):
    """Which products of differences are summed: none, only the squares, or all pairs."""

    NONE = 0
    DIAGONAL = 1
    FULL = 2
