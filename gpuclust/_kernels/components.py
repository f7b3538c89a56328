"""What the soft operations score rows against."""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array


class Components(NamedTuple):
    """Row x costs ``|(x - centres[j]) @ factors[j]|^2 + biases[j]`` at component j.

    Without a fuzzifier, a row's shares are in proportion to ``exp(-cost)``, it counts toward each
    component by its share, and its objective is ``-log(sum(exp(-cost)))``.

    With a fuzzifier m, shares are in proportion to ``cost ** (-1 / (m - 1))``, the row counts by
    ``share ** m``, and its objective is ``sum(share ** m * cost)``.
    """

    centres: Array  # (k, d), in the dtype of the rows, like the other two
    factors: Array  # (k, d, d) upper triangular, or (k, d) for diagonal ones
    biases: Array  # (k,)
    fuzzifier: float | None = None

    def negligible(self, dtype: Any) -> float:
        """How little a row may count toward a component and be left out of its sums."""
        if self.fuzzifier:  # shares fall off too slowly with distance to make up for it
            return 0.0
        return float(np.finfo(dtype).eps * 2.0**-10 / self.centres.shape[0])


class Squares(Enum):
    """Which products of gaps are summed."""

    NONE, DIAGONAL, FULL = range(3)
