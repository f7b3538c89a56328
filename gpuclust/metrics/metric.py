"""Every named metric, as a change of coordinates followed by a gauge of the gaps."""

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
    squared_lengths,
    to_host,
)
from gpuclust._checks import one_of, real_number, shaped
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import EUCLIDEAN, Gauge
from gpuclust._ops.projection import directions, scatter

_MANHATTAN, _CHEBYSHEV = Gauge("absolute"), Gauge("maximum")
_PLAIN = {
    "euclidean": EUCLIDEAN,
    "l2": EUCLIDEAN,
    "sqeuclidean": Gauge("squares"),
    "manhattan": _MANHATTAN,
    "cityblock": _MANHATTAN,
    "l1": _MANHATTAN,
    "chebyshev": _CHEBYSHEV,
}
NAMES = (*_PLAIN, "minkowski", "cosine", "correlation", "mahalanobis", "hamming")


class Metric(NamedTuple):
    gauge: Gauge
    change: Callable[[Array], Array] | None = None  # of float64 rows

    def embed(self, X: Array, dtype: Any = None) -> Array:
        """X in the new coordinates, in float64 unless ``dtype`` is given."""
        if (change := self.change) is None:
            return X
        return by_rows(lambda rows: change(as_float64(rows)), X, dtype or namespace(X).float64)


def resolve(name: str, tables: list[Array], p: float | None = None, VI: Any = None) -> Metric:
    """The metric called ``name``, for the rows of ``tables``."""
    one_of("metric", name, NAMES)
    for option, value, owner in (("p", p, "minkowski"), ("VI", VI, "mahalanobis")):
        if value is not None and name != owner:
            raise ValueError(f'{option} belongs to metric="{owner}", not to {name!r}.')
    if name in _PLAIN:
        return Metric(_PLAIN[name])
    if name == "hamming":
        return Metric(Gauge("unequal", scale=1 / tables[0].shape[1]))
    if name == "minkowski":
        p = 2 if p is None else p if p == math.inf else real_number("p", p, least=0.125)
        return Metric(
            {1: _MANHATTAN, 2: EUCLIDEAN, math.inf: _CHEBYSHEV}.get(p, Gauge("power", p=p))
        )
    origin = as_float64(central_point(tables[0]))
    if name == "mahalanobis":
        root = constant(_precision_root(tables, origin, VI), origin)
        return Metric(EUCLIDEAN, lambda X: (X - origin) @ root)
    # Between unit vectors, 1 - cos is half the squared distance, which does not cancel.
    on_sphere = partial(_on_sphere, centred=name == "correlation")
    origin = on_sphere(origin[None, :])
    return Metric(Gauge("squares", scale=0.5), lambda X: on_sphere(X) - origin)


def _on_sphere(X: Array, centred: bool) -> Array:
    """Rows with no direction get an axis of their own, at right angles to all others."""
    xp = namespace(X)
    if centred:
        X = X - X[:, :1]
        X = X - xp.mean(X, axis=1, keepdims=True)
    units = directions(X)
    return xp.concat([units, as_float64(squared_lengths(units) == 0)[:, None]], axis=1)


def _precision_root(tables: list[Array], origin: Array, VI: Any) -> Array:
    """A host matrix R such that R R' is VI, or else the inverse covariance of all the rows."""
    width = origin.shape[0]
    if VI is None:
        xp, count = namespace(origin), sum(table.shape[0] for table in tables)
        mean = origin + sum(xp.sum(table - origin, axis=0) for table in tables) / count
        matrix = to_host(sum(scatter(table, mean, None, None) for table in tables)) / max(
            count - 1, 1
        )
    else:
        matrix = shaped("VI", VI, (width, width))
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.outer(scales, scales))
    if VI is not None:
        if values[0] < -1e-8 * abs(values[-1]):
            raise ValueError("VI must be positive semi-definite.")
        return scales[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    if values[0] <= 1e-12 * values[-1]:
        raise ValueError(
            "The Mahalanobis distance needs an invertible covariance, but a column is constant or "
            "a combination of others, or there are no more rows than columns. Pass VI, or drop "
            "columns."
        )
    return vectors / np.sqrt(values) / scales[:, None]
