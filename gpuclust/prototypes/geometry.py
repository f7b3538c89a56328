"""The two spaces that k-means works in.

On the unit sphere |x - c|^2 = 2 (1 - cos), so cosine k-means is Euclidean k-means with rows and
centres held to unit length.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpuclust._backend import Array, namespace, read, squared_lengths
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import EUCLIDEAN, Gauge
from gpuclust._ops.sphere import directions


def unit_rows(X: Array, name: str = "X") -> Array:
    """A copy of X with rows of length 1. Raises ValueError if a row has no direction."""
    xp, units = namespace(X), directions(X)
    if count := read(xp.count_nonzero(by_rows(squared_lengths, units, X.dtype) == 0))[0]:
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
    return xp.where(xp.any(means != 0, axis=1, keepdims=True), directions(means), former)


class Geometry(NamedTuple):
    embed: Callable[..., Array]  # rows, and perhaps their name for errors
    best_centres: Callable[[Array, Array], Array]  # for clusters' means and former centres
    gauge: Gauge
    error_scale: float  # from the squared Euclidean error


GEOMETRIES = {
    "euclidean": Geometry(_as_they_are, lambda means, _: means, EUCLIDEAN, 1.0),
    "cosine": Geometry(unit_rows, _on_sphere, Gauge(scale=0.5), 0.5),
}
