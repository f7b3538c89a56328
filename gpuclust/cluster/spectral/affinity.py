"""How alike two rows are: neighbour graphs, and the width of the RBF kernel."""

import math

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from gpuclust._backend import Array, as_float64, constant, namespace, require_memory
from gpuclust._core.validation import check_real
from gpuclust._ops.duplicates import distinct_rows
from gpuclust._ops.neighbours import Rules, neighbours

# With more neighbours or a wider kernel, the arms of a spiral merge. With fewer or a narrower
# one, chance gaps split clusters.
_SCALE_NEIGHBORS = 8
_NARROWING = 2.0
_FIRM_RANK, _FIRM_WEIGHT = 5, 0.01
_LEAST_WEIGHT = 1e-4
# Of the radius; in a plane, that is the density squared. From 5, chance gaps start to cut spirals.
_DENSITY_EXPONENT = 4.0
# More smoothing fills the valleys between touching clusters; less leaves chance ones inside them.
_SMOOTHING_STEPS, _OWN_WEIGHT = 2, 0.4
# To the median. Far beyond it, the eigensolver's error swamps the rows of least degree.
_MAX_RADIUS_RATIO = 100.0
_FEW_CLIPPED = 0.01  # a fraction of the rows that the tails of clusters can account for
_LOW_DIMENSION, _HIGH_DIMENSION = 5.0, 7.0  # images of digits, above these, lose by density weights
_BYTES_PER_EDGE = 110  # at the peak of a fit, with the multigrid's copies
_WIDTH_SAMPLE = 2000


def connectivity_graph(X: Array, n_neighbors: int) -> Array:
    """1 between mutual neighbours and 1/2 between one-sided ones. A row counts as its own first."""
    indexes, squares = _nearest(X, n_neighbors - 1)
    return _symmetric(indexes, np.ones_like(squares))


def density_weighted_graph(X: Array, n_neighbors: int) -> Array:
    """A locally scaled kernel between neighbours, times the density at an edge's sparser end.

    In few dimensions the kernel alone is nearly blind to density: with many rows, a cut through
    the middle of a shape costs less than one along the sparse valley between two. The rows must be
    distinct.
    """
    if X.shape[0] == 1:
        return csr_array((1, 1))
    indexes, squares = _nearest(X, n_neighbors)
    squares = np.maximum(squares, 1e-300)
    weights = _locally_scaled_kernel(indexes, squares)
    if exponent := _density_exponent(squares, X.shape[1]):
        densities = _inverse_radii(indexes, squares) ** exponent
        weights *= np.minimum(densities[:, None], densities[indexes])
    return _symmetric(indexes, weights)


def _locally_scaled_kernel(indexes: Array, squares: Array) -> Array:
    """exp(-c d^2 / (s_i s_j)), where s is a row's root mean square distance to its nearest few.

    This is Zelnik-Manor and Perona's kernel (2004) at a narrower width, which parts shapes that
    come close.
    """
    scales = np.sqrt(squares[:, :_SCALE_NEIGHBORS].mean(axis=1))
    with np.errstate(all="ignore"):
        weights = np.exp(-_NARROWING * squares / scales[:, None] / scales[indexes])
    # A few outliers must not come loose, or each would take an eigenvector for itself.
    weights[:, :_FIRM_RANK] = np.maximum(weights[:, :_FIRM_RANK], _FIRM_WEIGHT)
    return np.maximum(weights, _LEAST_WEIGHT)


def _inverse_radii(indexes: Array, squares: Array) -> Array:
    """The median radius of a neighbourhood over each row's own.

    Averaging along the edges steadies a radius as a wider search would, at far less cost.
    """
    log_radii = np.log(squares.mean(axis=1)) / 2
    for _ in range(_SMOOTHING_STEPS):
        log_radii = _OWN_WEIGHT * log_radii + (1 - _OWN_WEIGHT) * log_radii[indexes].mean(axis=1)
    log_ratios, limit = np.median(log_radii) - log_radii, math.log(_MAX_RADIUS_RATIO)
    if np.mean(np.abs(log_ratios) > limit) > _FEW_CLIPPED:
        # Clipping would erase the valleys of a whole group. Scaling a component changes no cut.
        n_components, components = connected_components(_directed(indexes, squares), directed=False)
        log_ratios -= ndimage.median(log_ratios, components, np.arange(n_components))[components]
    return np.exp(np.clip(log_ratios, -limit, limit))


def _density_exponent(squares: Array, n_features: int) -> float:
    """Fades to 0 as the rows' intrinsic dimension rises.

    In many dimensions a valley already has few edges across it, and a radius says more about a
    cluster's spread than about its border. The estimate is Levina and Bickel's (2004).
    """
    if n_features <= _LOW_DIMENSION or squares.shape[1] == 1:
        return _DENSITY_EXPONENT
    logs = np.log(squares)
    inverse_dimension = np.median(logs[:, -1] - logs[:, :-1].mean(axis=1)) / 2
    dimension = 1 / max(inverse_dimension, 1 / n_features)
    return float(np.interp(dimension, [_LOW_DIMENSION, _HIGH_DIMENSION], [_DENSITY_EXPONENT, 0]))


def require_graph_memory(n_rows: int, n_neighbors: int) -> None:
    """Refuse a neighbour graph that cannot fit on the host."""
    require_memory(
        _BYTES_PER_EDGE * n_rows * min(n_neighbors, n_rows),
        np.empty(0),
        f"A graph of {n_rows:,} rows with n_neighbors={n_neighbors:,}",
        "Lower n_neighbors.",
    )


def resolve_gamma(gamma: float | str, X: Array) -> float:
    """For "auto", 1 / the median squared distance to the sqrt(m)-th neighbour among m rows."""
    if gamma != "auto":
        return check_real("gamma", gamma)
    # Copies go first, or a row of fill values could crowd all others out of the sample.
    chosen = np.random.default_rng(0).permutation(distinct_rows(X).rows)[:_WIDTH_SAMPLE]
    sample = namespace(X).take(X, constant(chosen, X), axis=0)
    if sample.shape[0] == 1:
        return 1.0
    return float(1 / np.median(_nearest(as_float64(sample), math.isqrt(sample.shape[0]))[1][:, -1]))


def _nearest(X: Array, count: int) -> tuple[Array, Array]:
    return neighbours(X, np.arange(X.shape[0]), max(min(count, X.shape[0] - 1), 1), Rules())


def _symmetric(indexes: Array, weights: Array) -> Array:
    if len(indexes) == 1:
        return csr_array((1, 1))
    half = _directed(indexes, weights / 2)
    return (half + half.T).tocsr()


def _directed(indexes: Array, weights: Array) -> Array:
    n_rows, count = indexes.shape
    starts = np.arange(
        0, indexes.size + 1, count, dtype=np.int32 if indexes.size < 2**30 else np.int64
    )
    return csr_array((weights.ravel(), indexes.ravel(), starts), shape=(n_rows, n_rows))
