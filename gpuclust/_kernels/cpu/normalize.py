"""L2 normalisation on the CPU. Each row is measured and scaled while it is in cache."""

import math
from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import frozen, inlined, kernel
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import DOUBLES

# A row whose squared length is outside these is multiplied by one of them, and measured again. They
# are powers of two, so that is exact, and they bring the square of any float64 back into range.
_TINY = 2.0**-600
_HUGE = 2.0**600


def l2_normalize(points: Array) -> Array:
    """Return the rows scaled to length 1, in their own dtype. Rows of zeros stay zero."""
    return _normalize_and_centre(points, np.zeros(points.shape[1]), points.dtype)


def cosine_coordinates(X: Array, origin: Array, dtype: Any, total_size: int) -> Array:
    """Return the normalised rows and a feature that marks rows of zeros, minus ``origin``."""
    return _normalize_and_centre(X, origin, dtype)


def _normalize_and_centre(X: Array, origin: Array, dtype: Any) -> Array:
    """Run `_fill_normalized` on all rows, and return its (n_samples, len(origin)) result."""
    X, origin = frozen(X), frozen(origin)
    result = np.empty((len(X), len(origin)), dtype)
    span = balanced_span(len(X), 32 * (X.shape[1] + 8))
    over_spans(lambda start, stop: _fill_normalized(result, X, origin, start, stop), len(X), span)
    return result


@kernel
def _fill_normalized(result: Array, X: Array, origin: Array, start: int, stop: int) -> None:
    """Fill ``result[start:stop]`` with the rows normalised in float64, minus ``origin``.

    If ``origin`` has one more feature than X, that feature is 1 for rows of zeros and otherwise 0.
    """
    n_features = X.shape[1]
    for i in range(start, stop):
        rescale = 1.0
        squared_length = _squared_length(X, i, rescale)
        if not _TINY < squared_length < _HUGE:
            rescale = _TINY if squared_length > 1 else _HUGE
            squared_length = _squared_length(X, i, rescale)
        inverse_length = 1 / math.sqrt(squared_length) if squared_length else 0.0
        for feature in range(n_features):
            result[i, feature] = X[i, feature] * rescale * inverse_length - origin[feature]
        if len(origin) > n_features:
            zero_marker = 1.0 if squared_length == 0 else 0.0
            result[i, n_features] = zero_marker - origin[n_features]


@inlined
def _squared_length(X: Array, i: int, rescale: float) -> Any:
    """Return |X[i] * rescale|^2 in float64."""
    n_features = X.shape[1]
    squares = simd.zero_doubles()
    for feature in range(0, n_features, DOUBLES):
        x = simd.load_doubles(X, i * n_features + feature, n_features - feature) * rescale
        squares = simd.fma(x, x, squares)
    return simd.total(squares)
