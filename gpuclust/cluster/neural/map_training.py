"""Training a self-organising map (Kohonen, 2001), in batches or one row at a time."""

from dataclasses import dataclass

import numpy as np

from gpuclust._backend import (
    Array,
    as_float64,
    constant,
    namespace,
    read_scalars,
    require_memory,
    serial_blas,
    to_host,
)
from gpuclust._core.context import Context
from gpuclust._core.iteration import Progress, silent
from gpuclust._data import Rows
from gpuclust._data.assignment import cluster_sums
from gpuclust.cluster.kmeans.geometry import GEOMETRIES
from gpuclust.cluster.neural.grid import Grid

_PLANE_ROWS = 512
_OUT_OF_REACH = 1e-10  # a unit that feels less than this share of the rows stays
_LAST_RATE_SHARE = 0.04


@dataclass(frozen=True)
class MapTrainer:
    """The window shrinks geometrically; online it does so faster at first, and the rate with it."""

    grid: Grid
    is_bubble: bool
    unit_length: bool
    widths: tuple[float, float]  # first and last
    n_passes: int
    progress: Progress

    def in_batches(self, rows: Rows, units: Array) -> Array:
        """Each unit goes to the mean of all rows, weighted by the window around their winners."""
        xp, geometry = namespace(units), GEOMETRIES["cosine" if self.unit_length else "euclidean"]
        what = f"A schedule of max_iter={self.n_passes:,} passes"
        require_memory(32 * self.n_passes, np.empty(0), what, "Lower max_iter.")
        for width in np.geomspace(*self.widths[::-1], self.n_passes)[::-1]:
            sums, origin = rows.map_reduce(cluster_sums, units), as_float64(units[:1, :])
            hits = sums.weights[:, None]
            totals = xp.concat([sums.offsets + hits * (units - origin), hits], axis=1)
            felt = self.grid.smooth(totals, width, self.is_bubble)
            reached = felt[:, -1:] > _OUT_OF_REACH * xp.sum(hits)
            means = origin + felt[:, :-1] / xp.where(reached, felt[:, -1:], 1.0)
            means = geometry.best_centres(xp.where(reached, means, units), units)
            units = xp.astype(means, units.dtype)
            if self.progress is not silent:  # nothing else here waits for the device
                self.progress(read_scalars(xp.sum(sums.squares) / xp.sum(hits))[0])
        return units

    def online(
        self, context: Context, units: Array, rate: float, rng: np.random.Generator
    ) -> Array:
        from gpuclust.cluster.neural.online import Learner, Window  # imports Numba

        window = Window(self.grid.positions(), self.is_bubble)
        learner, n_rows = (
            Learner(as_float64(units), self.unit_length, window),
            context.rows.shape[0],
        )
        first, last = self.widths
        for draws, numbers in learner.rounds(n_rows, self.n_passes, context.weights, rng):
            done = numbers / (n_rows * self.n_passes)
            widths = first * (last / first) ** np.sqrt(done)
            learner.learn(context.X, draws, rate * _LAST_RATE_SHARE**done, widths)
            self.progress(widths[-1])
        return context.to_device(learner.prototypes)


@serial_blas()
def principal_plane(rows: Rows, grid: Grid, rng: np.random.Generator) -> Array:
    """Units spread over the two principal axes of a sample, the grid's longer side on the first."""
    X, weights = map(to_host, rows.draw(_PLANE_ROWS, rng))
    shares, anchor = weights / weights.sum(), X[weights.argmax()].astype(float)
    mean = anchor + shares @ (X - anchor)
    _, deviations, axes = np.linalg.svd((X - mean) * np.sqrt(shares)[:, None], full_matrices=False)
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    places = grid.positions()[:: -1 if grid.n_columns > grid.n_rows else 1][: len(axes)]
    places = (places - places.mean(axis=1, keepdims=True)) / (
        places.std(axis=1, keepdims=True) + 1e-300
    )
    units = mean + places.T @ (deviations[:, None] * axes)[: len(places)]
    return constant(units.astype(X.dtype), rows.like)
