"""The Gaussian of probabilistic PCA: a variance along each kept axis, and even noise elsewhere."""

import math
from typing import NamedTuple

import array_api_extra as xpx
import numpy as np

from gpuclust._backend import Array, Device, namespace, require_memory, squared_norms
from gpuclust._data import Block
from gpuclust._ops.chunked import by_rows

# These change results.
# Rounding to float32 leaves about this fraction of the largest variance in any direction.
NEGLIGIBLE_VARIANCE = 1e-14


class Spectrum(NamedTuple):
    """The eigenvalues of the model's covariance."""

    variances: Array  # (n_components,) along the axes, on the host
    noise: float | None  # in all other directions, or None if the axes span the features

    def made_positive(self, like: Array) -> "Spectrum":
        """Return the spectrum with each 0 made negligible, yet invertible in the dtype of like."""
        max_variance = max(float(self.variances.max()), self.noise or 0.0)
        min_invertible = float(namespace(like).finfo(like.dtype).smallest_normal)

        def positive(variances: Array) -> Array:
            nonzero = np.where(variances > 0, variances, NEGLIGIBLE_VARIANCE * max_variance)
            return np.maximum(nonzero, min_invertible)

        noise = None if self.noise is None else float(positive(self.noise))
        return Spectrum(positive(self.variances), noise)


def covariance(axes: Array, spectrum: Spectrum) -> Array:
    """Return the (n_features, n_features) covariance, for axes (n_components, n_features)."""
    return _matrix_with_spectrum(axes, spectrum.variances, spectrum.noise or 0.0)


def precision(axes: Array, spectrum: Spectrum) -> Array:
    """Return the inverse of `covariance`, with variances of 0 made positive."""
    variances, noise = spectrum.made_positive(axes)
    return _matrix_with_spectrum(axes, 1 / variances, 1 / noise if noise else 0.0)


def log_likelihoods(
    block: Block, mean: Array, axes: Array, variances: Array, noise: float | None
) -> Array:
    """Return the log density of each row of the block, clipped to the range of its dtype.

    The parameters are float64, and the variances are positive.
    """
    xp = namespace(axes)
    n_components, n_features = axes.shape
    log_determinant = xp.sum(xp.log(variances))
    if noise:
        log_determinant += (n_features - n_components) * math.log(noise)
    normalisation = log_determinant + n_features * math.log(2 * math.pi)
    min_value = float(xp.finfo(block.X.dtype).min)

    def of_rows(rows: Array) -> Array:
        centred = rows - mean
        coordinates = centred @ axes.T
        squared_mahalanobis = coordinates**2 @ (1 / variances)
        if noise:
            centred -= coordinates @ axes  # leaves the residual
            squared_mahalanobis += squared_norms(centred) / noise
        return xp.maximum((squared_mahalanobis + normalisation) / -2, min_value)

    with np.errstate(over="ignore"):
        return by_rows(of_rows, block.X, block.X.dtype)


def _matrix_with_spectrum(axes: Array, along: Array, across: float) -> Array:
    """Return the matrix with host eigenvalues ``along`` the axes, and ``across`` elsewhere."""
    device = Device.of(axes)
    n_features = axes.shape[1]
    n_bytes = n_features**2 * device.xp.finfo(axes.dtype).bits // 8
    require_memory(n_bytes, axes, f"A matrix of {n_features:,} features", "Use fewer columns.")
    with device.active():
        matrix = axes.T * device.put(along - across, axes.dtype) @ axes
        flat = device.xp.reshape(matrix, (-1,))
        diagonal = slice(None, None, n_features + 1)
        flat = xpx.at(flat)[diagonal].add(across)  # JAX's arrays are immutable
        return device.xp.reshape(flat, matrix.shape)
