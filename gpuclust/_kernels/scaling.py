"""The centring and scale in which low-precision copies of the samples keep their digits."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, central_point, spaced_rows, to_host


class Frame(NamedTuple):
    """Filters work on ``(x - origin) * scale``. A poor choice costs time, never accuracy."""

    origin: Array  # (n_features,), on the host
    scale: float  # a power of two, so that scaling is exact

    @classmethod
    def of(cls, X: Array) -> "Frame":
        """Return an origin amid X, and a scale that takes the median deviation to about 1."""
        subsample = to_host(spaced_rows(X))
        origin = central_point(subsample)
        deviations = np.sort(np.abs(subsample.astype(np.float64) - origin).max(axis=1))
        deviations = deviations[deviations > 0]
        exponent = math.frexp(deviations[len(deviations) // 2])[1] if len(deviations) else 0
        max_exponent = np.finfo(subsample.dtype).maxexp - 2  # the scale must fit the dtype
        exponent = max(-max_exponent, min(exponent, max_exponent))
        return cls(origin, 2.0**-exponent)
