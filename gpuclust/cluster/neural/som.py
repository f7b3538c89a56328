"""The self-organising map estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import Array, Device, Workload, constant, namespace, require_memory, to_host
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator, Transformer
from gpuclust._core.iteration import progress_bar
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
from gpuclust.cluster.kmeans.geometry import unit_rows
from gpuclust.cluster.neural.grid import Grid
from gpuclust.cluster.neural.map_training import MapTrainer, principal_plane

# The last width of the window, for maps whose longer side has these lengths. Below about 0.7 a unit
# no longer feels its neighbours and the map turns speckled; but a map of a few units is used for
# clustering, and a wide window would pull them together.
_MAP_SIDES = (3, 6, 24)
_LAST_WIDTHS = {"gaussian": (0.35, 0.7, 1.0), "bubble": (0.9, 1.5, 1.5)}


class SelfOrganizingMap(Transformer, ClusterMixin, Estimator):
    """Fit a grid of units to the rows, such that neighbours on the grid win similar rows.

    Parameters
    ----------
    shape : int, (int,) or (int, int), default=(10, 10)
    algorithm : {"batch", "online"}, default="batch"
        "online" takes one row at a time, on the host.
    max_iter : int, default=30
        Passes over the rows. The schedule is spread over all of them.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
    neighborhood : {"gaussian", "bubble"}, default="gaussian"
    normalize : bool, default=False
        The textbook's form, with rows and units held to length 1.
    init : {"pca", "random"} or array of shape (n_units, n_features), default="pca"
    sigma, final_sigma : float, optional
        The window's first and last width, in grid steps. By default a third of the longer side,
        and from 0.35 for a side of 3 through 0.7 for 6 to 1 for 24 (for "bubble", 0.9 to 1.5).
        A narrower last window gives a map that fits more closely but is less smooth.
    learning_rate : float, default=0.5
        At the first draw; it shrinks to a twenty-fifth. Only "online" has one.
    verbose : bool, default=False
    random_state : int, Generator, RandomState or None
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    cluster_centers_ : array of shape (n_units, n_features)
        In row-major order of the grid.
    positions_ : array of shape (n_units, 2)
        How far down and across the grid each unit is.
    labels_ : array of shape (n_samples,)
    hits_ : array of the grid's shape
        How many rows, or how much weight, each unit won.
    n_iter_ : int
    backend_, kernels_ : str
    """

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
        """Train the map. A weight of 2 counts a row twice."""
        grid, n_passes = self._grid, check_integer("max_iter", self.max_iter)
        online = check_option("algorithm", self.algorithm, ("batch", "online")) == "online"
        is_bubble = check_option("neighborhood", self.neighborhood, _LAST_WIDTHS) == "bubble"
        rate, rng = (
            check_fraction("learning_rate", self.learning_rate),
            as_generator(self.random_state),
        )
        if not online:
            self._refuse_changed('algorithm="batch"', "learning_rate")
        work = Workload("centres", grid.size, n_passes)
        with (
            self._fitting(X, sample_weight, work, in_blocks=True, on_host=online) as context,
            progress_bar(self.verbose, "SOM", "width" if online else "squared error") as progress,
        ):
            n_bytes = 96 * grid.size * (context.rows.shape[1] + 8)
            require_memory(
                n_bytes, context.rows.like, f"A map of {grid.size:,} units", "Use a smaller shape."
            )
            context = self._embedded(context)
            # Every unit is a mean over all rows, so one extreme value would drag them all.
            training, extremes = context.with_extremes_pulled_in()
            trainer = MapTrainer(
                grid, is_bubble, bool(self.normalize), self._widths(), n_passes, progress
            )
            start = self._start(training, rng)
            if extremes and not isinstance(self.init, str):
                start = extremes.pulled_in(start)
            if online:
                units = trainer.online(training, start, rate, rng)
            else:
                units = trainer.in_batches(training.rows, start)
            if extremes:
                units = extremes.put_back(units)
            self.cluster_centers_, self.positions_ = (
                context.to_output(units),
                context.to_output(grid.positions().T.copy()),
            )
            self.labels_ = context.to_output(context.rows.map(assignment.labels, units))
            self.hits_, self.n_iter_ = self._hits(context, units), n_passes
        return self

    def predict(self, X: Any) -> Array:
        """The nearest unit to each row."""
        with self._facing(X) as (context, units):
            return context.to_output(context.rows.map(assignment.labels, units))

    def transform(self, X: Any) -> Array:
        """The (n_samples, n_units) distances from each row to each unit."""
        with self._facing(X) as (context, units):
            return context.to_output(context.rows.map(assignment.distance_table, units, EUCLIDEAN))

    def hit_counts(self, X: Any) -> Array:
        """How many rows each unit wins, in the grid's shape."""
        with self._facing(X) as (context, units):
            return self._hits(context, units)

    def quantization_error(self, X: Any) -> float:
        """The mean distance from a row to its unit."""
        with self._facing(X) as (context, units):
            return context.rows.map_reduce(assignment.total_distance, units) / context.rows.shape[0]

    def topographic_error(self, X: Any) -> float:
        """The share of rows whose two nearest units do not touch on the grid."""
        with self._facing(X) as (context, units):
            pairs = to_host(context.rows.map(assignment.nearest_two, units))
        return float(np.mean(~self._grid.are_adjacent(*pairs.T)))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the quantisation error, so that higher is better."""
        return -self.quantization_error(X)

    def u_matrix(self) -> Array:
        """Each unit's mean distance to those that it touches. Ridges in it part the clusters."""
        check_is_fitted(self, "cluster_centers_")
        units, (first, second) = to_host_float64(self.cluster_centers_), self._grid.adjacent_pairs()
        gaps, ends = np.linalg.norm(units[first] - units[second], axis=1), np.r_[first, second]
        counts = np.maximum(np.bincount(ends, minlength=len(units)), 1)
        heights = np.bincount(ends, np.r_[gaps, gaps], len(units)) / counts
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
        return Grid(n_rows, n_columns, topology == "hexagonal")

    @property
    def _n_features_out(self) -> int:
        return int(self.cluster_centers_.shape[0])

    def _widths(self) -> tuple[float, float]:
        first = max(max(self._sides) / 3, 1.0) if self.sigma is None else self.sigma
        first = check_real("sigma", first, least=0.01)
        usual = float(np.interp(max(self._sides), _MAP_SIDES, _LAST_WIDTHS[self.neighborhood]))
        last = min(usual, first) if self.final_sigma is None else self.final_sigma
        return first, check_real("final_sigma", last, least=0.01)

    def _embedded(self, context: Context) -> Context:
        return context.transformed(unit_rows) if self.normalize else context

    @contextmanager
    def _facing(self, X: Any) -> Iterator[tuple[Context, Array]]:
        with self._predict_context(X, "cluster_centers_") as context:
            if (n_units := np.shape(self.cluster_centers_)[0]) != self._grid.size:
                raise ValueError(f"shape={self.shape!r} does not suit {n_units} cluster_centers_.")
            yield self._embedded(context), context.to_device(self.cluster_centers_)

    def _start(self, context: Context, rng: np.random.Generator) -> Array:
        grid = self._grid
        if not isinstance(self.init, str):
            units = context.checked_points(self.init, "init", grid.size)
        elif check_option("init", self.init, ("pca", "random")) == "pca":
            units = principal_plane(context.rows, grid, rng)
        else:
            units = context.rows.draw_distinct(min(grid.size, context.rows.shape[0]), rng)
            chosen = rng.permutation(grid.size) % units.shape[0]
            units = namespace(units).take(units, constant(chosen, units), axis=0)
        units = context.to_device(units)
        return l2_normalize(units) if self.normalize else units

    def _hits(self, context: Context, units: Array) -> Array:
        xp, hits = (
            context.device.xp,
            context.rows.map_reduce(assignment.cluster_sums, units).weights,
        )
        hits = xp.astype(xp.round(hits), xp.int64) if context.weights is None else hits
        return context.to_output(xp.reshape(hits, self._sides))
