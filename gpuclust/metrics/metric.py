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
    safe_origin,
    to_device_of,
    to_host,
)
from gpuclust._core.validation import check_option, check_real, check_shape
from gpuclust._data import Block
from gpuclust._data.summary import overall_sums
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import EUCLIDEAN, Metric
from gpuclust._ops.normalize import cosine_coordinates
from gpuclust._ops.scatter import scatter

_MANHATTAN, _CHEBYSHEV = Metric("absolute"), Metric("maximum")
_PLAIN = {
    "euclidean": EUCLIDEAN,
    "l2": EUCLIDEAN,
    "sqeuclidean": Metric("squares"),
    "manhattan": _MANHATTAN,
    "cityblock": _MANHATTAN,
    "l1": _MANHATTAN,
    "chebyshev": _CHEBYSHEV,
}
NAMES = (*_PLAIN, "minkowski", "cosine", "correlation", "mahalanobis", "hamming")


class EmbeddedMetric(NamedTuple):
    base_metric: Metric
    change: Callable[[Array, Any], Array] | None = None  # works in float64, and gives that dtype
    root: Array | None = None  # if the change is linear, the float64 matrix that it multiplies by

    def embed(self, X: Array, dtype: Any = None) -> Array:
        """X in the metric's coordinates. New ones are float64 unless ``dtype`` is given."""
        if self.change:
            return self.change(X, dtype or namespace(X).float64)
        return namespace(X).astype(X, dtype or X.dtype, copy=False)


def check_options(name: str, p: float | None, VI: Any) -> None:
    for option, value, owner in (("p", p, "minkowski"), ("VI", VI, "mahalanobis")):
        if value is not None and name != owner:
            raise ValueError(f'{option} belongs to metric="{owner}", not to {name!r}.')


def resolve(
    name: str, tables: list[Array], p: float | None = None, VI: Any = None
) -> EmbeddedMetric:
    """The metric called ``name``, for the rows of ``tables``."""
    check_option("metric", name, NAMES)
    check_options(name, p, VI)
    if name in _PLAIN:
        return EmbeddedMetric(_PLAIN[name])
    if name == "hamming":
        return EmbeddedMetric(Metric("unequal", scale=1 / tables[0].shape[1]))
    if name == "minkowski":
        p = 2 if p is None else p if p == math.inf else check_real("p", p, least=0.125)
        return EmbeddedMetric(
            {1: _MANHATTAN, 2: EUCLIDEAN, math.inf: _CHEBYSHEV}.get(p, Metric("power", p=p))
        )
    if name == "mahalanobis":
        origin = as_float64(safe_origin(tables[0]))
        root = constant(_precision_root(tables, origin, VI), origin)
        return EmbeddedMetric(EUCLIDEAN, partial(by_rows, lambda X: (X - origin) @ root), root)
    origin = as_float64(central_point(tables[0]))
    # Between unit vectors, 1 - cos is half the squared distance, which does not cancel.
    form = cosine_coordinates if name == "cosine" else _centred_on_sphere
    lift = partial(form, job_values=sum(table.size for table in tables))
    xp = namespace(origin)
    nowhere = xp.zeros(origin.shape[0] + 1, dtype=xp.float64, device=origin.device)
    pole = lift(origin[None, :], nowhere, xp.float64)[0, :]
    return EmbeddedMetric(
        Metric("squares", scale=0.5), lambda X, dtype: lift(X, to_device_of(pole, X), dtype)
    )


def _centred_on_sphere(X: Array, origin: Array, dtype: Any, job_values: int) -> Array:
    def lifted(rows: Array) -> Array:
        rows = rows - as_float64(rows[:, :1])
        return cosine_coordinates(
            rows - namespace(X).mean(rows, axis=1, keepdims=True), origin, dtype, job_values
        )

    return by_rows(lifted, X, dtype)


def _precision_root(tables: list[Array], origin: Array, VI: Any) -> Array:
    """A host matrix R such that R R' is VI, or else the inverse covariance of all the rows."""
    width = origin.shape[0]
    if VI is None:
        count = sum(table.shape[0] for table in tables)
        totals = (overall_sums(Block(table), origin[None, :]).offsets[0, :] for table in tables)
        mean = origin + sum(totals) / count
        matrix = to_host(sum(scatter(table, mean, None, None) for table in tables)) / max(
            count - 1, 1
        )
    else:
        matrix = check_shape("VI", VI, (width, width))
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
