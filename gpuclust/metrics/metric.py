"""Every named metric, as an embedding of the rows followed by a metric that the kernels know.

For instance, the Mahalanobis distance is the Euclidean distance between whitened rows.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import (
    Array,
    as_float64,
    central_point,
    constant,
    namespace,
    read_scalars,
    row_chunks,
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
_MAX_LATITUDE = math.pi / 2 * (1 + 1e-6)  # a pole, rounded to float32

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
    "jaccard": Metric("jaccard"),
    "canberra": Metric("canberra"),
    "braycurtis": Metric("bray_curtis"),
}
NAMES = (
    *_WITHOUT_EMBEDDING,
    *("minkowski", "cosine", "correlation", "mahalanobis", "seuclidean", "hamming", "haversine"),
)
_OPTION_OWNERS = {"p": "minkowski", "VI": "mahalanobis", "V": "seuclidean"}


class EmbeddedMetric(NamedTuple):
    """The metric ``d(x, y) = base_metric(embedding(x), embedding(y))``."""

    base_metric: Metric
    # ``embedding(X, dtype)`` computes in float64 and rounds to dtype. None is the identity.
    embedding: Callable[[Array, Any], Array] | None = None
    # The embedding of float64 differences between rows, if it is linear.
    linear_map: Callable[[Array], Array] | None = None

    @property
    def is_on_sphere(self) -> bool:
        """Whether rows are angles, whose mean must be taken of their unit vectors."""
        return self.base_metric.finish == "arc"

    def embed(self, X: Array, dtype: Any = None) -> Array:
        """Return the embedded rows of X in ``dtype``.

        By default they are float64, or X itself if the embedding is the identity.
        """
        xp = namespace(X)
        if self.embedding:
            return self.embedding(X, dtype or xp.float64)
        return xp.astype(X, dtype or X.dtype, copy=False)


def suits_a_tree(name: str) -> bool:
    """Return whether bounding boxes rule out many pairs under the metric of this name."""
    return name not in ("hamming", "jaccard", "canberra", "braycurtis")


def as_options(metric_params: Any) -> dict[str, Any]:
    """Check an estimator's ``metric_params``, and return them as keyword arguments."""
    options = {} if metric_params is None else metric_params
    if not isinstance(options, Mapping) or set(options) - set(_OPTION_OWNERS):
        raise TypeError(f'metric_params must be a dict of "p", "VI" or "V", not {options!r}.')
    return dict(options)


def check_options(name: str, p: float | None = None, VI: Any = None, V: Any = None) -> None:
    """Raise if an option is given, but the metric called ``name`` does not use it."""
    for (option, owner), value in zip(_OPTION_OWNERS.items(), (p, VI, V), strict=True):
        if value is not None and name != owner:
            raise ValueError(f'{option} belongs to metric="{owner}", not to {name!r}.')


def fitted_options(name: str, X: Array, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options, with any that X decides filled in, to measure later rows alike."""
    if name == "seuclidean" and options.get("V") is None:
        # Their last bits follow the order of the rows, and would decide ties.
        mantissas, exponents = np.frexp(_variances([X]))
        return options | {"V": np.ldexp(mantissas.round(11), exponents)}
    if name == "mahalanobis" and options.get("VI") is None:
        factor = _factor_of_inverse(_covariance([X]))
        return options | {"VI": factor @ factor.T}
    return options


def resolve(
    name: str, tables: list[Array], p: float | None = None, VI: Any = None, V: Any = None
) -> EmbeddedMetric:
    """Return the metric called ``name``, for the rows of the (n_samples, n_features) ``tables``."""
    check_option("metric", name, NAMES)
    check_options(name, p, VI, V)
    if name in _WITHOUT_EMBEDDING:
        return EmbeddedMetric(_WITHOUT_EMBEDDING[name])
    if name == "hamming":
        n_features = tables[0].shape[1]
        return EmbeddedMetric(Metric("unequal", scale=1 / n_features))
    if name == "minkowski":
        return EmbeddedMetric(_minkowski(2 if p is None else p))
    if name == "mahalanobis":
        return _mahalanobis(tables, VI)
    if name == "seuclidean":
        return _standardised_euclidean(tables, V)
    if name == "haversine":
        return _haversine(tables)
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


def _haversine(tables: list[Array]) -> EmbeddedMetric:
    """Return the great-circle distance, which follows from the chord between unit vectors."""
    if (n_features := tables[0].shape[1]) != 2:
        raise ValueError(
            f"The haversine metric needs 2 columns, latitude and longitude, not {n_features}."
        )
    # Unit vectors are measured from one amid them, so that float32 keeps their differences.
    origin = on_unit_sphere(central_point(tables[0])[None, :])

    def embedding(X: Array, dtype: Any) -> Array:
        return by_rows(lambda rows: on_unit_sphere(rows) - to_device_of(origin, X), X, dtype)

    return EmbeddedMetric(Metric("squares", "arc"), embedding)


def on_unit_sphere(places: Array) -> Array:
    """Return the float64 (n_samples, 3) unit vectors for rows of latitude and longitude."""
    xp = namespace(places)
    latitudes, longitudes = xp.unstack(as_float64(places), axis=1)
    (max_latitude,) = read_scalars(xp.max(xp.abs(latitudes)))
    if max_latitude > _MAX_LATITUDE:
        raise ValueError(
            f"The haversine metric needs latitude and then longitude, in radians, but a latitude "
            f"is {max_latitude:.4g} from the equator. Convert degrees with numpy.radians."
        )
    radii = xp.cos(latitudes)
    coordinates = radii * xp.cos(longitudes), radii * xp.sin(longitudes), xp.sin(latitudes)
    return xp.stack(coordinates, axis=1)


def places_of(vectors: Array) -> Array:
    """Return the latitudes and longitudes toward which (n_samples, 3) vectors point."""
    xp = namespace(vectors)
    x, y, z = xp.unstack(vectors, axis=1)
    return xp.stack([xp.atan2(z, xp.hypot(x, y)), xp.atan2(y, x)], axis=1)


def _standardised_euclidean(tables: list[Array], V: Any) -> EmbeddedMetric:
    """Return the Euclidean distance in units of the variances V, or else of those of the rows."""
    variances = _variances(tables) if V is None else check_shape("V", V, (tables[0].shape[1],))
    if variances.min() <= 0:
        raise ValueError("The variances in V must be above 0.")
    scales = constant(1 / np.sqrt(variances), tables[0])
    return _euclidean_after(lambda differences: differences * scales, tables)


def _mahalanobis(tables: list[Array], VI: Any) -> EmbeddedMetric:
    """Return the Mahalanobis distance for the precision VI, or else for that of all the rows."""
    n_features = tables[0].shape[1]
    if VI is None:
        factor = _factor_of_inverse(_covariance(tables))
    else:
        factor = _factor_of_precision(check_shape("VI", VI, (n_features, n_features)))
    whitening = constant(factor, tables[0])
    return _euclidean_after(lambda differences: differences @ whitening, tables)


def _euclidean_after(linear_map: Callable[[Array], Array], tables: list[Array]) -> EmbeddedMetric:
    """Return the Euclidean distance between rows that have gone through a linear map."""
    origin = as_float64(safe_origin(tables[0]))
    embedding = partial(by_rows, lambda rows: linear_map(rows - origin))
    return EmbeddedMetric(EUCLIDEAN, embedding, linear_map)


def _mean(tables: list[Array]) -> Array:
    """Return the float64 mean of the rows of all the tables."""
    origin = as_float64(central_point(tables[0]))
    offsets = sum(overall_sums(Block(table), origin[None, :]).offsets[0, :] for table in tables)
    return origin + offsets / sum(table.shape[0] for table in tables)


def _degrees_of_freedom(tables: list[Array]) -> int:
    return int(max(sum(table.shape[0] for table in tables) - 1, 1))


def _variances(tables: list[Array]) -> Array:
    """Return the host variances of all the rows. A constant column adds nothing, so it gets 1."""
    xp, mean = namespace(tables[0]), _mean(tables)
    parts = (table[chunk, :] for table in tables for chunk in row_chunks(table))
    squares = to_host(sum(xp.sum((rows - mean) ** 2, axis=0) for rows in parts))
    return np.where(squares > 0, squares / _degrees_of_freedom(tables), 1.0)


def _covariance(tables: list[Array]) -> Array:
    """Return the host covariance of the rows of all the tables."""
    mean = _mean(tables)
    total_scatter = sum(scatter(table, mean, None, None) for table in tables)
    return to_host(total_scatter) / _degrees_of_freedom(tables)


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
