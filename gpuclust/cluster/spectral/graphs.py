"""Nearest-neighbour graphs of the rows, as symmetric SciPy CSR arrays on the host."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from gpuclust._backend import Array, require_memory
from gpuclust._ops.neighbours import Rules, neighbours

# These change results.
# With more neighbours or a wider kernel, the arms of a spiral merge. With fewer or a narrower
# one, chance gaps split clusters.
_SCALE_NEIGHBORS = 8
_KERNEL_SHARPNESS = 2.0
# A few outliers must not come loose, or each would take an eigenvector for itself. So the edges to
# a row's closest neighbours have one minimum weight, and the others a far smaller one.
_N_CLOSEST = 5
_MIN_CLOSEST_WEIGHT = 0.01
_MIN_WEIGHT = 1e-4
# Of the inverse radius; in a plane, that is the density squared. From 5, chance gaps cut spirals.
_DENSITY_EXPONENT = 4.0
# More smoothing fills the valleys between touching clusters; less leaves chance ones inside them.
_SMOOTHING_STEPS = 2
_OWN_WEIGHT = 0.4
# To the median. Far beyond it, the eigensolver's error swamps the rows of lowest degree.
_MAX_RADIUS_RATIO = 100.0
_MAX_CLIPPED_FRACTION = 0.01  # of the rows; the tails of clusters can account for that many
# Density weights fade out between these dimensions. Images of digits, above them, lose by those.
_LOW_DIMENSION = 5.0
_HIGH_DIMENSION = 7.0

_BYTES_PER_EDGE = 110  # at the peak of a fit, with the multigrid's copies


class Neighbours(NamedTuple):
    """Each row's nearest others, nearest first, as (n_samples, n_neighbors) host arrays."""

    indexes: Array
    squared_distances: Array


def nearest_neighbours(X: Array, n_neighbors: int) -> Neighbours:
    """Return that many neighbours of every row, or all the other rows if there are fewer."""
    n_samples = X.shape[0]
    n_neighbors = max(min(n_neighbors, n_samples - 1), 1)
    return Neighbours(*neighbours(X, np.arange(n_samples), n_neighbors, Rules()))


def connectivity_graph(X: Array, n_neighbors: int) -> Array:
    """Return a graph with 1 between mutual neighbours, and 1/2 between one-sided ones.

    A row counts as its own first neighbour, as in scikit-learn, but gets no loop.
    """
    if X.shape[0] == 1:
        return csr_array((1, 1))
    indexes = nearest_neighbours(X, n_neighbors - 1).indexes
    return _symmetric_graph(indexes, np.ones(indexes.shape))


def density_weighted_graph(X: Array, n_neighbors: int) -> Array:
    """Return a locally scaled kernel between neighbours, times the density at the sparser end.

    In few dimensions the kernel alone is nearly blind to density: with many rows, a cut through
    the middle of a shape costs less than one along the sparse valley between two. The rows must be
    distinct.
    """
    if X.shape[0] == 1:
        return csr_array((1, 1))
    indexes, squares = nearest_neighbours(X, n_neighbors)
    squares = np.maximum(squares, 1e-300)  # so that each has a logarithm
    weights = _locally_scaled_kernel(indexes, squares)
    exponent = _density_exponent(squares, X.shape[1])
    if exponent > 0:
        densities = _inverse_radii(indexes, squares) ** exponent
        weights *= np.minimum(densities[:, None], densities[indexes])
    return _symmetric_graph(indexes, weights)


def require_graph_memory(n_samples: int, n_neighbors: int) -> None:
    """Refuse a neighbour graph that cannot fit on the host."""
    require_memory(
        _BYTES_PER_EDGE * n_samples * min(n_neighbors, n_samples),
        np.empty(0),
        f"A graph of {n_samples:,} rows with n_neighbors={n_neighbors:,}",
        "Lower n_neighbors.",
    )


def _locally_scaled_kernel(indexes: Array, squares: Array) -> Array:
    """Return exp(-c d^2 / (s_i s_j)) for the neighbours, given their squared distances d^2.

    s is a row's root mean square distance to its nearest few. This is Zelnik-Manor and Perona's
    kernel (2004) at a narrower width, which parts shapes that come close.
    """
    scales = np.sqrt(squares[:, :_SCALE_NEIGHBORS].mean(axis=1))
    with np.errstate(all="ignore"):
        weights = np.exp(-_KERNEL_SHARPNESS * squares / scales[:, None] / scales[indexes])
    weights[:, :_N_CLOSEST] = np.maximum(weights[:, :_N_CLOSEST], _MIN_CLOSEST_WEIGHT)
    return np.maximum(weights, _MIN_WEIGHT)


def _inverse_radii(indexes: Array, squares: Array) -> Array:
    """Return, for each row, the median radius of a neighbourhood over the radius of its own.

    Averaging along the edges steadies a radius as a wider search would, at far less cost.
    """
    log_radii = np.log(squares.mean(axis=1)) / 2
    for _ in range(_SMOOTHING_STEPS):
        log_radii = _OWN_WEIGHT * log_radii + (1 - _OWN_WEIGHT) * log_radii[indexes].mean(axis=1)
    log_ratios = np.median(log_radii) - log_radii
    limit = math.log(_MAX_RADIUS_RATIO)
    if np.mean(np.abs(log_ratios) > limit) > _MAX_CLIPPED_FRACTION:
        # Clipping would erase the valleys of a whole group. Scaling a component changes no cut.
        graph = _directed_graph(indexes, squares)
        n_components, components = connected_components(graph, directed=False)
        log_ratios -= ndimage.median(log_ratios, components, np.arange(n_components))[components]
    return np.exp(np.clip(log_ratios, -limit, limit))


def _density_exponent(squares: Array, n_features: int) -> float:
    """Return the power of the inverse radii, which fades to 0 as the intrinsic dimension rises.

    In many dimensions a valley already has few edges across it, and a radius says more about a
    cluster's spread than about its border. The estimate is Levina and Bickel's (2004).
    """
    if n_features <= _LOW_DIMENSION or squares.shape[1] == 1:
        return _DENSITY_EXPONENT
    logs = np.log(squares)
    inverse_dimension = np.median(logs[:, -1] - logs[:, :-1].mean(axis=1)) / 2
    dimension = 1 / max(inverse_dimension, 1 / n_features)
    return float(np.interp(dimension, [_LOW_DIMENSION, _HIGH_DIMENSION], [_DENSITY_EXPONENT, 0]))


def _symmetric_graph(indexes: Array, weights: Array) -> Array:
    """Return the mean of the directed graph and its transpose."""
    half = _directed_graph(indexes, weights / 2)
    return (half + half.T).tocsr()


def _directed_graph(indexes: Array, weights: Array) -> Array:
    """Return the graph with an edge of ``weights[i, k]`` from row i to row ``indexes[i, k]``."""
    n_samples, n_neighbors = indexes.shape
    index_dtype = np.int32 if indexes.size < 2**30 else np.int64
    indptr = np.arange(0, indexes.size + 1, n_neighbors, dtype=index_dtype)
    return csr_array((weights.ravel(), indexes.ravel(), indptr), shape=(n_samples, n_samples))
