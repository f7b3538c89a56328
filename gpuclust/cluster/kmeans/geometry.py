"""The two spaces that k-means works in.

On the unit sphere |x - c|^2 = 2 (1 - cos), so cosine k-means is Euclidean k-means with rows and
centres held to unit length (Dhillon and Modha, 2001).
"""

from gpuclust._backend import Array, namespace, read_scalars, squared_norms
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import COSINE, EUCLIDEAN
from gpuclust._ops.normalize import l2_normalize

_UNIT_ROUNDING = 1e-6  # the most that float32 can change an entry of a unit vector, with a margin


class Geometry:
    """Euclidean space, in which rows stay as they are and a cluster's centre is its mean."""

    metric = EUCLIDEAN
    inertia_per_squared_error = 1.0

    def embed(self, X: Array, name: str = "X") -> Array:
        """Return rows as points of the space. Errors call them by ``name``."""
        return X

    def centres_of(self, means: Array, previous_centres: Array) -> Array:
        """Return the best centres for clusters with these means."""
        return means

    def as_centres(self, points: Array) -> Array:
        """Return fitted centres, which may have been set by hand, as points of the space."""
        return points


class Sphere(Geometry):
    """The unit sphere, on which only a row's direction counts."""

    metric = COSINE
    inertia_per_squared_error = COSINE.scale

    def embed(self, X: Array, name: str = "X") -> Array:
        unit_rows = l2_normalize(X)
        is_zero = by_rows(squared_norms, unit_rows, X.dtype) == 0
        if n_zero_rows := read_scalars(namespace(X).count_nonzero(is_zero))[0]:
            raise ValueError(
                f"{name} has {n_zero_rows:,.0f} rows of all zeros, which have no cosine with "
                'anything. Drop them, or use metric="euclidean".'
            )
        return unit_rows

    def centres_of(self, means: Array, previous_centres: Array) -> Array:
        xp = namespace(means)
        has_direction = xp.any(means != 0, axis=1, keepdims=True)  # rows can cancel out
        return xp.where(has_direction, l2_normalize(means), previous_centres)

    def as_centres(self, points: Array) -> Array:
        xp = namespace(points)
        unit_points = self.embed(points, "cluster_centers_")
        # Centres of length 1 keep their bits, so that predict repeats labels_.
        is_unit = xp.all(xp.abs(points - unit_points) < _UNIT_ROUNDING, axis=1, keepdims=True)
        return xp.where(is_unit, points, unit_points)


EUCLIDEAN_SPACE, SPHERE = Geometry(), Sphere()
GEOMETRIES = {"euclidean": EUCLIDEAN_SPACE, "cosine": SPHERE}
