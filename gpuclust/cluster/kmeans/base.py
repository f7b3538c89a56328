"""What the k-means estimators share: their start, and what they do with fitted centres."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._backend import Array, read_scalars
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator, Transformer
from gpuclust._core.validation import check_option
from gpuclust._data import Rows, assignment
from gpuclust.cluster.kmeans.geometry import GEOMETRIES, Geometry
from gpuclust.cluster.kmeans.seeding import SEEDINGS


class CentresEstimator(Transformer, ClusterMixin, Estimator):
    n_clusters: int
    init: Any
    cluster_centers_: Array

    def predict(self, X: Any) -> Array:
        """The index of the nearest centre to each row; the lowest among equally near ones."""
        with self._facing(X) as (context, centres):
            return context.to_output(context.rows.map(assignment.labels, centres))

    def transform(self, X: Any) -> Array:
        """The (n_samples, n_clusters) distances from each row to each centre."""
        with self._facing(X) as (context, centres):
            return context.to_output(
                context.rows.map(assignment.distance_table, centres, self._geometry.metric)
            )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X about the fitted centres, so that higher is better."""
        with self._facing(X, sample_weight) as (context, centres):
            return -self._inertia(context, centres)

    @property
    def _geometry(self) -> Geometry:
        return GEOMETRIES["euclidean"]

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])

    @contextmanager
    def _facing(self, X: Any, sample_weight: Any = None) -> Iterator[tuple[Context, Array]]:
        with self._predict_context(X, "cluster_centers_", sample_weight) as context:
            yield (
                context.transformed(self._geometry.embed),
                self._geometry.as_centres(context.to_device(self.cluster_centers_)),
            )

    def _inertia(self, context: Context, centres: Array) -> float:
        squares = context.rows.map_reduce(assignment.cluster_sums, centres).squares
        return self._geometry.error_scale * read_scalars(context.device.xp.sum(squares))[0]

    def _start(self, context: Context, rows: Rows, rng: np.random.Generator) -> Array:
        """Seeded from ``rows``, unless the user's function or array gives it for the job."""
        if isinstance(self.init, str):
            seeding = SEEDINGS[check_option("init", self.init, SEEDINGS)]
            return context.to_device(seeding(rows, self.n_clusters, rng))
        start = self.init
        if callable(start):
            legacy = np.random.RandomState(rng.integers(2**32))
            start = start(context.to_output(context.X), self.n_clusters, random_state=legacy)
        return self._geometry.embed(context.checked_points(start, "init", self.n_clusters), "init")
