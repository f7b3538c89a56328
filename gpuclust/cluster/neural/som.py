"""The self-organising map estimator. Its updates are in `som_training`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import Array, Device, Workload, constant, namespace, to_host
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator, Transformer
from gpuclust._core.iteration import Loop, Progress, Result
from gpuclust._core.validation import (
    Seed,
    as_generator,
    check_fraction,
    check_integer,
    check_option,
    check_real,
    to_host_float64,
)
from gpuclust._data import assignment
from gpuclust._ops.distances import EUCLIDEAN
from gpuclust._ops.normalize import l2_normalize
from gpuclust.cluster.kmeans.geometry import EUCLIDEAN_SPACE, SPHERE, Geometry
from gpuclust.cluster.kmeans.starts import initial_centres
from gpuclust.cluster.neural.grid import Grid
from gpuclust.cluster.neural.som_training import MapTraining, principal_plane

# The final width of the neighbourhood, for maps whose longer side has these lengths. Below about
# 0.7 a unit's neighbours no longer pull on it, and the map turns speckled; but a map of a few units
# is used for clustering, and a wide neighbourhood would draw them together.
_MAP_SIDES = (3, 6, 24)
_FINAL_WIDTHS = {"gaussian": (0.35, 0.7, 1.0), "bubble": (0.9, 1.5, 1.5)}


class SelfOrganizingMap(Transformer, ClusterMixin, Estimator):
    """Fit a grid of units to the rows, such that neighbours on the grid win similar rows.

    Parameters
    ----------
    shape : int, (int,) or (int, int), default=(10, 10)
        The sides of the grid.
    algorithm : {"batch", "online"}, default="batch"
        "online" takes one row at a time, on the host.
    max_iter : int, default=30
        Passes over the rows. The schedule is spread over all of them.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
        How the units are laid out.
    neighborhood : {"gaussian", "bubble"}, default="gaussian"
        How a winner's pull falls off with distance on the grid.
    normalize : bool, default=False
        The textbook's form, with rows and units held to length 1.
    init : {"pca", "random"} or array of shape (n_units, n_features), default="pca"
        "pca" spreads the units over the two principal axes.
    sigma, final_sigma : float, optional
        The neighbourhood's first and last width, in grid steps. By default a third of the longer
        side, and from 0.35 for a side of 3 through 0.7 for 6 to 1 for 24 (for "bubble", 0.9 to
        1.5). A narrower last one gives a map that fits more closely but is less smooth.
    learning_rate : float, default=0.5
        At the first draw; it shrinks to a twenty-fifth. Only "online" has one.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, Generator, RandomState or None
        Seeds the start and the order of the draws.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_units, n_features)
        The units, in row-major order of the grid.
    positions_ : array of shape (n_units, 2)
        How far down and across the grid each unit is.
    labels_ : array of shape (n_samples,)
        Each row's nearest unit.
    hits_ : array of the grid's shape
        How many rows, or how much weight, each unit won.
    n_iter_ : int
        The passes made.
    backend_, kernels_ : str
        As in `KMeans`.

    References
    ----------
    Kohonen, "Self-Organizing Maps", 3rd edition, Springer, 2001.

    Examples
    --------
    >>> import numpy as np
    >>> from gpuclust import SelfOrganizingMap
    >>> X = np.linspace(0, 1, 200)[:, None]
    >>> SelfOrganizingMap(3).fit(X).cluster_centers_.round(1).ravel()
    array([0.2, 0.5, 0.8])
    """

    cluster_centers_: Annotated[Array, "n_units, n_features"]
    positions_: Annotated[Array, "n_units, 2"]
    labels_: Annotated[Array, "n_samples"]
    hits_: Annotated[Array, "n_units or n_grid_rows, n_grid_columns"]
    n_iter_: int

    def __init__(
        self,
        shape: int | tuple[int, ...] = (10, 10),
        algorithm: str = "batch",
        *,
        max_iter: int = 30,
        topology: str = "rectangular",
        neighborhood: str = "gaussian",
        normalize: bool = False,
        init: str | Array = "pca",
        sigma: float | None = None,
        final_sigma: float | None = None,
        learning_rate: float = 0.5,
        verbose: bool | int = False,
        random_state: Seed = None,
        backend: str = "auto",
    ) -> None:
        self.shape = shape
        self.algorithm = algorithm
        self.max_iter = max_iter
        self.topology = topology
        self.neighborhood = neighborhood
        self.normalize = normalize
        self.init = init
        self.sigma = sigma
        self.final_sigma = final_sigma
        self.learning_rate = learning_rate
        self.verbose = verbose
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train the map.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. For "batch" they may be in a ``.npy`` file or in a Dask array.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts a row twice.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import SelfOrganizingMap
        >>> SelfOrganizingMap(2).fit([[0], [1], [9]]).hits_.tolist()
        [2, 1]
        """
        training = self._training()
        is_online = check_option("algorithm", self.algorithm, ("batch", "online")) == "online"
        learning_rate = check_fraction("learning_rate", self.learning_rate)
        if not is_online:
            self._refuse_changed('algorithm="batch"', "learning_rate")
        rng = as_generator(self.random_state)

        n_units = training.grid.size
        loop = Loop("SOM", "rate" if is_online else "squared error", self.verbose)
        work = Workload("centres", n_units, training.n_passes)
        with self._fit_context(
            X, sample_weight, work, in_blocks=True, on_host=is_online
        ) as context:
            context.require_memory_for(
                n_units, f"A map of {n_units:,} units", "Use a smaller shape."
            )
            context = context.transformed(training.geometry.embed)
            # Every unit is a mean over all rows, so one extreme value would drag them all.
            pulled_in, extremes = context.with_extremes_pulled_in()
            start = self._start(pulled_in, rng)
            if extremes and not isinstance(self.init, str):
                start = extremes.pulled_in(start)

            def run(progress: Progress) -> Result[Array]:
                if is_online:
                    return training.online(pulled_in, start, learning_rate, rng, progress)
                return training.batch(pulled_in.rows, start, progress)

            units = context.to_device(loop.best_run(run).state)
            if extremes:
                units = extremes.put_back(units)
            self._set_fitted(
                context,
                cluster_centers_=units,
                positions_=training.grid.positions().T.copy(),
                labels_=context.rows.map(assignment.labels, units),
                hits_=self._hits(context, units),
                n_iter_=training.n_passes,
            )
        return self

    def predict(self, X: Any) -> Array:
        """Give each row to its nearest unit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to label.

        Returns
        -------
        array of shape (n_samples,)
            The index of each row's unit, in row-major order of the grid.

        Examples
        --------
        >>> from gpuclust import SelfOrganizingMap
        >>> SelfOrganizingMap(2).fit([[0], [9]]).predict([[8]]).tolist()
        [1]
        """
        with self._rows_and_units(X) as (context, units):
            return context.to_output(context.rows.map(assignment.labels, units))

    def transform(self, X: Any) -> Array:
        """Compute the distance from each row to each unit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to measure.

        Returns
        -------
        array of shape (n_samples, n_units)
            The Euclidean distances.

        Examples
        --------
        >>> from gpuclust import SelfOrganizingMap
        >>> SelfOrganizingMap(2).fit([[0], [9]]).transform([[2]]).round()
        array([[2., 7.]])
        """
        with self._rows_and_units(X) as (context, units):
            return context.to_output(context.rows.map(assignment.distance_table, units, EUCLIDEAN))

    def hit_counts(self, X: Any) -> Array:
        """Count the rows that each unit wins.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to count.

        Returns
        -------
        array of the grid's shape
            The count for each unit.

        Examples
        --------
        >>> from gpuclust import SelfOrganizingMap
        >>> SelfOrganizingMap(2).fit([[0], [9]]).hit_counts([[7], [8]]).tolist()
        [0, 2]
        """
        with self._rows_and_units(X) as (context, units):
            return context.to_output(self._hits(context, units))

    def quantization_error(self, X: Any) -> float:
        """Measure how closely the map fits the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to measure.

        Returns
        -------
        float
            The mean distance from a row to its unit.

        Examples
        --------
        >>> from gpuclust import SelfOrganizingMap
        >>> SelfOrganizingMap(1).fit([[0], [4]]).quantization_error([[0], [4]])
        2.0
        """
        with self._rows_and_units(X) as (context, units):
            return context.rows.map_reduce(assignment.total_distance, units) / context.n_samples

    def topographic_error(self, X: Any) -> float:
        """Measure how often the map parts units that are neighbours in the data.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to measure.

        Returns
        -------
        float
            The fraction of rows whose two nearest units do not touch on the grid.

        References
        ----------
        Kiviluoto, "Topology preservation in self-organizing maps", ICNN, 1996.

        Examples
        --------
        >>> from gpuclust import SelfOrganizingMap
        >>> X = [[0], [4], [9]]
        >>> SelfOrganizingMap(3).fit(X).topographic_error(X)
        0.0
        """
        with self._rows_and_units(X) as (context, units):
            pairs = to_host(context.rows.map(assignment.nearest_two, units))
        return float(np.mean(~self._grid.are_adjacent(*pairs.T)))

    def score(self, X: Any, y: Any = None) -> float:
        """Compute minus the quantisation error, so that higher is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to score.
        y : None
            Ignored.

        Returns
        -------
        float
            Minus the mean distance from a row to its unit.

        Examples
        --------
        >>> from gpuclust import SelfOrganizingMap
        >>> SelfOrganizingMap(1).fit([[0], [4]]).score([[3]])
        -1.0
        """
        return -self.quantization_error(X)

    def u_matrix(self) -> Array:
        """Compute each unit's mean distance to those that it touches. Ridges part the clusters.

        Returns
        -------
        array of the grid's shape
            The height of each unit.

        References
        ----------
        Ultsch and Siemon, "Kohonen's self organizing feature maps for exploratory data analysis",
        INNC, 1990.

        Examples
        --------
        >>> from gpuclust import SelfOrganizingMap
        >>> SelfOrganizingMap(3).fit([[0], [2], [8]]).u_matrix().round()
        array([2., 3., 5.])
        """
        check_is_fitted(self, "cluster_centers_")
        units = to_host_float64(self.cluster_centers_)
        first, second = self._grid.adjacent_pairs()
        lengths = np.linalg.norm(units[first] - units[second], axis=1)
        ends = np.r_[first, second]
        n_neighbors = np.maximum(np.bincount(ends, minlength=len(units)), 1)
        heights = np.bincount(ends, np.r_[lengths, lengths], len(units)) / n_neighbors
        return Device.of(self.cluster_centers_).put(heights.reshape(self._sides))

    @property
    def _sides(self) -> tuple[int, ...]:
        sides = np.atleast_1d(np.asarray(self.shape, object)).tolist()
        if len(sides) not in (1, 2):
            raise ValueError(f"shape must have one side or two, not {self.shape!r}.")
        return tuple(check_integer("Each side in shape", side) for side in sides)

    @property
    def _grid(self) -> Grid:
        topology = check_option("topology", self.topology, ("rectangular", "hexagonal"))
        n_rows, n_columns = (1, *self._sides)[-2:]
        return Grid(n_rows, n_columns, is_hexagonal=topology == "hexagonal")

    @property
    def _geometry(self) -> Geometry:
        return SPHERE if self.normalize else EUCLIDEAN_SPACE

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])

    def _training(self) -> MapTraining:
        """Return the checked grid and schedule, with the default widths where none are given."""
        neighborhood = check_option("neighborhood", self.neighborhood, _FINAL_WIDTHS)
        longer_side = max(self._sides)
        first_width = max(longer_side / 3, 1.0) if self.sigma is None else self.sigma
        first_width = check_real("sigma", first_width, minimum=0.01)
        usual_width = float(np.interp(longer_side, _MAP_SIDES, _FINAL_WIDTHS[neighborhood]))
        final_width = (
            min(usual_width, first_width) if self.final_sigma is None else self.final_sigma
        )
        return MapTraining(
            self._grid,
            self._geometry,
            is_bubble=neighborhood == "bubble",
            first_width=first_width,
            final_width=check_real("final_sigma", final_width, minimum=0.01),
            n_passes=check_integer("max_iter", self.max_iter),
        )

    def _start(self, context: Context, rng: np.random.Generator) -> Array:
        grid = self._grid
        if not isinstance(self.init, str):
            units = initial_centres(context, self.init, grid.size, rng)
        elif check_option("init", self.init, ("pca", "random")) == "pca":
            units = context.to_device(principal_plane(context.rows, grid, rng))
        else:  # a map may have more units than there are rows
            rows = initial_centres(context, "random", min(grid.size, context.n_samples), rng)
            chosen = rng.permutation(grid.size) % rows.shape[0]
            units = namespace(rows).take(rows, constant(chosen, rows), axis=0)
        return l2_normalize(units) if self.normalize else units

    @contextmanager
    def _rows_and_units(self, X: Any) -> Iterator[tuple[Context, Array]]:
        """Yield the context of new rows, in the map's geometry, and the fitted units."""
        with self._predict_context(X, "cluster_centers_") as context:
            units = context.to_device(self.cluster_centers_)
            if units.shape[0] != self._grid.size:
                raise ValueError(
                    f"shape={self.shape!r} does not suit {units.shape[0]} cluster_centers_."
                )
            yield context.transformed(self._geometry.embed), units

    def _hits(self, context: Context, units: Array) -> Array:
        xp = context.device.xp
        hits = context.rows.map_reduce(assignment.cluster_sums, units).weights
        if context.weights is None:
            hits = xp.astype(xp.round(hits), xp.int64)
        return xp.reshape(hits, self._sides)
