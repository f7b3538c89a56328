"""The Gaussian of a PCA: a variance along each kept axis, and even noise across them."""

import math
from typing import NamedTuple

import array_api_extra as xpx
import numpy as np

from gpuclust._backend import Array, Device, namespace, require_memory, squared_norms
from gpuclust._data import Block
from gpuclust._ops.chunked import by_rows

# Of the largest variance. Rounding rows or axes to float32 leaves about this much in any direction.
NEGLIGIBLE = 1e-14


class Spectrum(NamedTuple):
    variances: Array  # on the host, one for each axis
    noise: float | None  # None if the axes span all features

    def positive(self, like: Array) -> "Spectrum":
        """With each 0 raised to a negligible variance, which the dtype of ``like`` can invert."""
        largest = max(float(self.variances.max()), self.noise or 0.0)
        least = float(namespace(like).finfo(like.dtype).smallest_normal)

        def raised(variances: Array) -> Array:
            return np.maximum(np.where(variances > 0, variances, NEGLIGIBLE * largest), least)

        noise = None if self.noise is None else float(raised(self.noise))
        return Spectrum(raised(self.variances), noise)


def covariance(axes: Array, spectrum: Spectrum) -> Array:
    return _matrix(axes, spectrum.variances, spectrum.noise or 0.0)


def precision(axes: Array, spectrum: Spectrum) -> Array:
    variances, noise = spectrum.positive(axes)
    return _matrix(axes, 1 / variances, 1 / noise if noise else 0.0)


def log_likelihoods(
    block: Block, mean: Array, axes: Array, variances: Array, noise: float | None
) -> Array:
    """From float64 parameters and positive variances. None is below the least of the dtype."""
    xp, (n_components, n_features) = namespace(axes), axes.shape
    log_determinant = xp.sum(xp.log(variances))
    if noise:
        log_determinant += (n_features - n_components) * math.log(noise)
    offset = log_determinant + n_features * math.log(2 * math.pi)
    least = float(xp.finfo(block.X.dtype).min)

    def of_rows(rows: Array) -> Array:
        centred = rows - mean
        coordinates = centred @ axes.T
        mahalanobis = coordinates**2 @ (1 / variances)
        if noise:
            centred -= coordinates @ axes
            mahalanobis += squared_norms(centred) / noise
        return xp.maximum((mahalanobis + offset) / -2, least)

    with np.errstate(over="ignore"):
        return by_rows(of_rows, block.X, block.X.dtype)


def _matrix(axes: Array, along: Array, across: float) -> Array:
    """With the host eigenvalues ``along`` the axes, and ``across`` in all other directions."""
    device, n_features = Device.of(axes), axes.shape[1]
    n_bytes = n_features**2 * device.xp.finfo(axes.dtype).bits // 8
    require_memory(n_bytes, axes, f"A matrix of {n_features:,} features", "Use fewer columns.")
    with device.active():
        matrix = axes.T * device.put(along - across, axes.dtype) @ axes
        flat = device.xp.reshape(matrix, (-1,))
        flat = xpx.at(flat)[:: n_features + 1].add(across)  # JAX's arrays are immutable
        return device.xp.reshape(flat, matrix.shape)
