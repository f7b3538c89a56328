"""An origin and a unit in which low-precision copies of the rows keep their digits."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, central_point, spaced_rows, to_host


class Frame(NamedTuple):
    """Points are screened as ``(x - origin) * scale``. A poor frame costs time, never accuracy."""

    origin: Array  # on the host
    scale: float  # a power of two

    @classmethod
    def of(cls, X: Array) -> "Frame":
        sample = to_host(spaced_rows(X))
        origin = central_point(sample)
        reaches = np.sort(np.abs(sample.astype(np.float64) - origin).max(axis=1))
        reaches = reaches[reaches > 0]
        exponent = math.frexp(reaches[len(reaches) // 2])[1] if len(reaches) else 0
        most = np.finfo(sample.dtype).maxexp - 2
        return cls(origin, 2.0 ** -max(-most, min(exponent, most)))
