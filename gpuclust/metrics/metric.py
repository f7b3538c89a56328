"""Every named metric, as an embedding of the rows followed by a metric that the kernels know.

For instance, the Mahalanobis distance is the Euclidean distance between whitened rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import (
    Array,
    as_float64,
    central_point,
    constant,
    namespace,
    safe_origin,
    to_device_of,
    to_host,
)
from gpuclust._core.validation import check_option, check_real, check_shape
from gpuclust._data import Block
from gpuclust._data.summary import overall_sums
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import COSINE, EUCLIDEAN, Metric
from gpuclust._ops.normalize import cosine_coordinates
from gpuclust._ops.scatter import scatter

# These change results.
# A distance can reach n_features ** (1 / p) times the largest difference, and soon overflows.
_MIN_MINKOWSKI_P = 0.125
# Both are fractions of the largest eigenvalue, after scaling the matrix to a unit diagonal.
_NEGATIVE_BY_ROUNDING = 1e-8  # VI has often lost half of its digits to an inversion
_SINGULAR_EIGENVALUE = 1e-12  # the inverse of a smaller one keeps fewer than four digits

_MANHATTAN = Metric("absolute")
_CHEBYSHEV = Metric("maximum")
_WITHOUT_EMBEDDING = {
    "euclidean": EUCLIDEAN,
    "l2": EUCLIDEAN,
    "sqeuclidean": Metric("squares"),
    "manhattan": _MANHATTAN,
    "cityblock": _MANHATTAN,
    "l1": _MANHATTAN,
    "chebyshev": _CHEBYSHEV,
}
NAMES = (*_WITHOUT_EMBEDDING, "minkowski", "cosine", "correlation", "mahalanobis", "hamming")


class EmbeddedMetric(NamedTuple):
    """The metric ``d(x, y) = base_metric(embedding(x), embedding(y))``."""

    base_metric: Metric
    # ``embedding(X, dtype)`` computes in float64 and rounds to dtype. None is the identity.
    embedding: Callable[[Array, Any], Array] | None = None
    # The float64 (n_features, n_features) matrix of the embedding, if that is linear.
    linear_map: Array | None = None

    def embed(self, X: Array, dtype: Any = None) -> Array:
        """Return the embedded rows of X in ``dtype``.

        By default they are float64, or X itself if the embedding is the identity.
        """
        xp = namespace(X)
        if self.embedding:
            return self.embedding(X, dtype or xp.float64)
        return xp.astype(X, dtype or X.dtype, copy=False)


def check_options(name: str, p: float | None, VI: Any) -> None:
    """Raise if ``p`` or ``VI`` is given, but the metric called ``name`` does not use it."""
    for option, value, owner in (("p", p, "minkowski"), ("VI", VI, "mahalanobis")):
        if value is not None and name != owner:
            raise ValueError(f'{option} belongs to metric="{owner}", not to {name!r}.')


def resolve(
    name: str, tables: list[Array], p: float | None = None, VI: Any = None
) -> EmbeddedMetric:
    """Return the metric called ``name``, for the rows of the (n_samples, n_features) ``tables``."""
    check_option("metric", name, NAMES)
    check_options(name, p, VI)
    if name in _WITHOUT_EMBEDDING:
        return EmbeddedMetric(_WITHOUT_EMBEDDING[name])
    if name == "hamming":
        n_features = tables[0].shape[1]
        return EmbeddedMetric(Metric("unequal", scale=1 / n_features))
    if name == "minkowski":
        return EmbeddedMetric(_minkowski(2 if p is None else p))
    if name == "mahalanobis":
        return _mahalanobis(tables, VI)
    return _cosine(tables, centre_rows=name == "correlation")


def _minkowski(p: float) -> Metric:
    """Return the Minkowski metric of order p, as a faster special case where there is one."""
    if p == math.inf:
        return _CHEBYSHEV
    p = check_real("p", p, minimum=_MIN_MINKOWSKI_P)
    if p == 1:
        return _MANHATTAN
    if p == 2:
        return EUCLIDEAN
    return Metric("power", p=p)


def _cosine(tables: list[Array], centre_rows: bool) -> EmbeddedMetric:
    """Return the cosine distance, which with ``centre_rows`` is the correlation distance.

    Between unit vectors, 1 - cos is half the squared distance, which suffers no cancellation.
    """
    normalise = _correlation_coordinates if centre_rows else cosine_coordinates
    n_values = sum(table.size for table in tables)
    centre = as_float64(central_point(tables[0]))
    xp = namespace(centre)
    # Unit vectors are measured from one amid them, so that float32 keeps their differences.
    zero = xp.zeros(centre.shape[0] + 1, dtype=xp.float64, device=centre.device)
    origin = normalise(centre[None, :], zero, xp.float64, n_values)[0, :]

    def embedding(X: Array, dtype: Any) -> Array:
        return normalise(X, to_device_of(origin, X), dtype, n_values)

    return EmbeddedMetric(COSINE, embedding)


def _correlation_coordinates(X: Array, origin: Array, dtype: Any, n_values: int) -> Array:
    """Return the `cosine_coordinates` of the rows of X, each less its own mean."""

    def of_rows(rows: Array) -> Array:
        shifted = rows - as_float64(rows[:, :1])  # so that a constant row is exactly 0
        centred = shifted - namespace(X).mean(shifted, axis=1, keepdims=True)
        return cosine_coordinates(centred, origin, dtype, n_values)

    return by_rows(of_rows, X, dtype)


def _mahalanobis(tables: list[Array], VI: Any) -> EmbeddedMetric:
    """Return the Mahalanobis distance for the precision VI, or else for that of all the rows."""
    origin = as_float64(safe_origin(tables[0]))
    n_features = origin.shape[0]
    if VI is None:
        factor = _factor_of_inverse(_covariance(tables, origin))
    else:
        factor = _factor_of_precision(check_shape("VI", VI, (n_features, n_features)))
    whitening = constant(factor, origin)
    embedding = partial(by_rows, lambda rows: (rows - origin) @ whitening)
    return EmbeddedMetric(EUCLIDEAN, embedding, whitening)


def _covariance(tables: list[Array], origin: Array) -> Array:
    """Return the host covariance of the rows of all the tables, which lie around ``origin``."""
    n_samples = sum(table.shape[0] for table in tables)
    offsets = sum(overall_sums(Block(table), origin[None, :]).offsets[0, :] for table in tables)
    mean = origin + offsets / n_samples
    total_scatter = sum(scatter(table, mean, None, None) for table in tables)
    return to_host(total_scatter) / max(n_samples - 1, 1)


def _factor_of_precision(precision: Array) -> Array:
    """Return a matrix R such that ``R @ R.T`` is the precision."""
    scales, eigenvalues, eigenvectors = _equilibrated_eigh(precision)
    if eigenvalues[0] < -_NEGATIVE_BY_ROUNDING * abs(eigenvalues[-1]):
        raise ValueError("VI must be positive semi-definite.")
    return scales[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


def _factor_of_inverse(covariance: Array) -> Array:
    """Return a matrix R such that ``R @ R.T`` is the inverse of the covariance."""
    scales, eigenvalues, eigenvectors = _equilibrated_eigh(covariance)
    if eigenvalues[0] <= _SINGULAR_EIGENVALUE * eigenvalues[-1]:
        raise ValueError(
            "The Mahalanobis distance needs an invertible covariance, but a column is constant or "
            "a combination of others, or there are no more rows than columns. Pass VI, or drop "
            "columns."
        )
    return eigenvectors / np.sqrt(eigenvalues) / scales[:, None]


def _equilibrated_eigh(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the scales that give a matrix a unit diagonal, and the eigenpairs of the result.

    The scaling keeps features in unlike units from costing digits. Eigenvalues ascend.
    """
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    eigenvalues, eigenvectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.outer(scales, scales))
    return scales, eigenvalues, eigenvectors
