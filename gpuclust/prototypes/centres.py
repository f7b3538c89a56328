"""What the k-means estimators share: their start, and what they do with fitted centres."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._backend import Array, read
from gpuclust._checks import one_of
from gpuclust._estimator import Estimator, Transformer
from gpuclust._job import Job
from gpuclust._rows import Rows
from gpuclust.prototypes import assignment
from gpuclust.prototypes.geometry import GEOMETRIES, Geometry
from gpuclust.prototypes.seeding import SEEDINGS


class CentresEstimator(Transformer, ClusterMixin, Estimator):
    n_clusters: int
    init: Any
    cluster_centers_: Array

    def predict(self, X: Any) -> Array:
        """The index of the nearest centre to each row; the lowest among equally near ones."""
        with self._facing(X) as (job, centres):
            return job.give(job.rows.map(assignment.labels, centres))

    def transform(self, X: Any) -> Array:
        """The (n_samples, n_clusters) distances from each row to each centre."""
        with self._facing(X) as (job, centres):
            return job.give(job.rows.map(assignment.distance_table, centres, self._geometry.gauge))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X about the fitted centres, so that higher is better."""
        with self._facing(X, sample_weight) as (job, centres):
            return -self._inertia(job, centres)

    @property
    def _geometry(self) -> Geometry:
        return GEOMETRIES["euclidean"]

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])

    @contextmanager
    def _facing(self, X: Any, sample_weight: Any = None) -> Iterator[tuple[Job, Array]]:
        with self._applying(X, "cluster_centers_", sample_weight) as job:
            yield (
                job.changed(self._geometry.embed),
                self._geometry.as_centres(job.take(self.cluster_centers_)),
            )

    def _inertia(self, job: Job, centres: Array) -> float:
        squares = job.rows.fold(assignment.cluster_sums, centres).squares
        return self._geometry.error_scale * read(job.site.xp.sum(squares))[0]

    def _start(self, job: Job, rows: Rows, rng: np.random.Generator) -> Array:
        """Seeded from ``rows``, unless the user's function or array gives it for the job."""
        if isinstance(self.init, str):
            seeding = SEEDINGS[one_of("init", self.init, SEEDINGS)]
            return job.take(seeding(rows, self.n_clusters, rng))
        start = self.init
        if callable(start):
            legacy = np.random.RandomState(rng.integers(2**32))
            start = start(job.give(job.X), self.n_clusters, random_state=legacy)
        return self._geometry.embed(job.take_points(start, "init", self.n_clusters), "init")
