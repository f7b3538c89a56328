"""The two spaces that k-means works in.

On the unit sphere |x - c|^2 = 2 (1 - cos), so cosine k-means is Euclidean k-means with rows and
centres held to unit length.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpuclust._backend import Array, namespace, read_scalars, squared_norms
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import EUCLIDEAN, Metric
from gpuclust._ops.normalize import l2_normalize

_ROUNDING = 1e-6  # of a unit vector in float32


def unit_rows(X: Array, name: str = "X") -> Array:
    """A copy of X with rows of length 1. Raises ValueError if a row has no direction."""
    xp, units = namespace(X), l2_normalize(X)
    if count := read_scalars(xp.count_nonzero(by_rows(squared_norms, units, X.dtype) == 0))[0]:
        raise ValueError(
            f"{name} has {count:,.0f} rows of all zeros, which have no cosine with anything. "
            'Drop them, or use metric="euclidean".'
        )
    return units


def _as_they_are(X: Array, name: str = "X") -> Array:
    return X


def _on_sphere(means: Array, former: Array) -> Array:
    """Rows that cancel out have no mean direction, and their centre stays."""
    xp = namespace(means)
    return xp.where(xp.any(means != 0, axis=1, keepdims=True), l2_normalize(means), former)


def _unit_centres(points: Array) -> Array:
    """Centres of length 1 keep their bits, so that ``predict`` repeats ``labels_``."""
    xp, units = namespace(points), unit_rows(points, "cluster_centers_")
    is_unit = xp.all(xp.abs(points - units) < _ROUNDING, axis=1, keepdims=True)
    return xp.where(is_unit, points, units)


class Geometry(NamedTuple):
    embed: Callable[..., Array]  # rows, and perhaps their name for errors
    best_centres: Callable[[Array, Array], Array]  # for clusters' means and former centres
    as_centres: Callable[[Array], Array]  # for points that may have been set by hand
    metric: Metric
    error_scale: float  # from the squared Euclidean error


GEOMETRIES = {
    "euclidean": Geometry(_as_they_are, lambda means, _: means, _as_they_are, EUCLIDEAN, 1.0),
    "cosine": Geometry(unit_rows, _on_sphere, _unit_centres, Metric(scale=0.5), 0.5),
}
