"""What `KMeans` and `MiniBatchKMeans` share: their start, and the use of their fitted centres."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust._backend import Array, read_scalars
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator, Transformer
from gpuclust._data import Rows, assignment
from gpuclust.cluster.kmeans.geometry import EUCLIDEAN_SPACE, Geometry
from gpuclust.cluster.kmeans.starts import initial_centres


class BaseKMeans(Transformer, ClusterMixin, Estimator):
    """An estimator whose model is a set of centres."""

    n_clusters: int
    init: Any

    cluster_centers_: Annotated[Array, "n_clusters, n_features"]
    labels_: Annotated[Array, "n_samples"]
    inertia_: float
    n_iter_: int

    def predict(self, X: Any) -> Array:
        """Give each row to its nearest centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to label.

        Returns
        -------
        array of shape (n_samples,)
            The index of the nearest centre; the lowest among equally near ones.

        Examples
        --------
        >>> from gpuclust import KMeans
        >>> model = KMeans(2, init=[[0], [9]]).fit([[0], [2], [9]])
        >>> model.predict([[8], [3]]).tolist()
        [1, 0]
        """
        with self._rows_and_centres(X) as (context, centres):
            return context.to_output(context.rows.map(assignment.labels, centres))

    def transform(self, X: Any) -> Array:
        """Compute the distance from each row to each centre.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to measure.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            The distances, in the model's metric.

        Examples
        --------
        >>> from gpuclust import KMeans
        >>> KMeans(2, init=[[0], [9]]).fit([[0], [2], [9]]).transform([[4]])
        array([[3., 5.]])
        """
        with self._rows_and_centres(X) as (context, centres):
            table = context.rows.map(assignment.distance_table, centres, self._geometry.metric)
            return context.to_output(table)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute minus the inertia of X about the fitted centres, so that higher is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to score.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        float
            Minus the weighted sum of squared distances to the nearest centres.

        Examples
        --------
        >>> from gpuclust import KMeans
        >>> KMeans(2, init=[[0], [9]]).fit([[0], [2], [9]]).score([[4]])
        -9.0
        """
        with self._rows_and_centres(X, sample_weight) as (context, centres):
            return -self._inertia(context, centres)

    @property
    def _geometry(self) -> Geometry:
        return EUCLIDEAN_SPACE

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])

    @contextmanager
    def _rows_and_centres(
        self, X: Any, sample_weight: Any = None
    ) -> Iterator[tuple[Context, Array]]:
        """Yield the context of new rows and the fitted centres, both in the model's geometry."""
        geometry = self._geometry
        with self._predict_context(X, "cluster_centers_", sample_weight) as context:
            centres = geometry.as_centres(context.to_device(self.cluster_centers_))
            yield context.transformed(geometry.embed), centres

    def _inertia(self, context: Context, centres: Array) -> float:
        sums = context.rows.map_reduce(assignment.cluster_sums, centres)
        (squared_error,) = read_scalars(context.device.xp.sum(sums.squares))
        return self._geometry.inertia_per_squared_error * squared_error

    def _start(self, context: Context, rows: Rows, rng: np.random.Generator) -> Array:
        """Return centres seeded from ``rows``, or those of the user's array or function."""
        options = ("k-means++", "random")
        centres = initial_centres(context, self.init, self.n_clusters, rng, options, rows)
        return centres if isinstance(self.init, str) else self._geometry.embed(centres, "init")
