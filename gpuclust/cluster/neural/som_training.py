"""Training a self-organising map (Kohonen, 2001), with h the neighbourhood function on the grid:

batch:    w_j  = sum_i h(j, winner(i)) x_i / sum_i h(j, winner(i))
online:   w_j += rate h(j, winner(i)) (x_i - w_j)
"""

from dataclasses import dataclass
from typing import NamedTuple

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
from gpuclust._core.iteration import Progress, Result, iterate
from gpuclust._data import Rows, assignment
from gpuclust._ops.group_sums import GroupSums
from gpuclust.cluster.kmeans.geometry import SPHERE, Geometry
from gpuclust.cluster.neural.grid import Grid

# These change results.
_PLANE_SAMPLE_ROWS = 512  # the start needs only the rough direction of two axes
# Of all rows. A unit with less is lost in an FFT's rounding, and stays where it is.
_MIN_SMOOTHED_FRACTION = 1e-10
_FINAL_RATE_FRACTION = 0.04  # from 0.5 to 0.02, the rate that Kohonen advises for fine tuning


@dataclass(frozen=True)
class MapTraining:
    """A map's grid and the schedule of its neighbourhood, which narrows geometrically."""

    grid: Grid
    geometry: Geometry
    is_bubble: bool
    first_width: float
    final_width: float
    n_passes: int

    def batch(self, rows: Rows, units: Array, progress: Progress) -> Result[Array]:
        """Return the units after all passes of the batch rule."""
        what = f"A schedule of max_iter={self.n_passes:,} passes"
        require_memory(32 * self.n_passes, np.empty(0), what, "Lower max_iter.")
        # Reversed, so that a single pass has the final width.
        widths = np.geomspace(self.final_width, self.first_width, self.n_passes)[::-1]
        result = iterate(_BatchMap(self, rows, widths), _BatchState(units), self.n_passes, progress)
        return Result(result.state.units, result.n_iter, result.converged)

    def online(
        self,
        context: Context,
        units: Array,
        learning_rate: float,
        rng: np.random.Generator,
        progress: Progress,
    ) -> Result[Array]:
        """Return the units after all passes of the online rule, which narrows faster at first."""
        from gpuclust.cluster.neural.online import Learner, Neighbourhood, Schedule  # imports Numba

        def schedule(draw_numbers: Array) -> Schedule:
            fraction_done = draw_numbers / (context.n_samples * self.n_passes)
            narrowing = (self.final_width / self.first_width) ** np.sqrt(fraction_done)
            rates = learning_rate * _FINAL_RATE_FRACTION**fraction_done
            return Schedule(rates, widths=self.first_width * narrowing)

        neighbourhood = Neighbourhood(self.grid.positions(), self.is_bubble)
        learner = Learner(as_float64(units), self.geometry is SPHERE, neighbourhood)
        return learner.train(context.X, context.weights, self.n_passes, schedule, rng, progress)


class _BatchState(NamedTuple):
    units: Array
    n_passes: int = 0
    sums: GroupSums | None = None  # of the last pass


@dataclass(frozen=True)
class _BatchMap:
    """The batch rule, as a `Method` that ends with its schedule."""

    training: MapTraining
    rows: Rows
    widths: Array

    def step(self, state: _BatchState) -> _BatchState:
        """Move each unit to the mean of all rows, weighted by its nearness to their winners."""
        units, training = state.units, self.training
        xp, origin = namespace(units), as_float64(units[:1, :])
        sums = self.rows.map_reduce(assignment.cluster_sums, units)
        hits = sums.weights[:, None]
        row_sums = sums.offsets + hits * (units - origin)

        width = self.widths[state.n_passes]
        smoothed = training.grid.smooth(
            xp.concat([row_sums, hits], axis=1), width, training.is_bubble
        )
        smoothed_sums, smoothed_hits = smoothed[:, :-1], smoothed[:, -1:]
        has_rows = smoothed_hits > _MIN_SMOOTHED_FRACTION * xp.sum(hits)
        means = origin + smoothed_sums / xp.where(has_rows, smoothed_hits, 1.0)
        new_units = training.geometry.centres_of(xp.where(has_rows, means, units), units)
        return _BatchState(xp.astype(new_units, units.dtype), state.n_passes + 1, sums)

    def has_converged(self, previous: _BatchState, state: _BatchState) -> bool:
        return state.n_passes == len(self.widths)

    def objective(self, state: _BatchState) -> float:
        assert state.sums
        xp = namespace(state.units)
        return read_scalars(xp.sum(state.sums.squares) / xp.sum(state.sums.weights))[0]


@serial_blas()
def principal_plane(rows: Rows, grid: Grid, rng: np.random.Generator) -> Array:
    """Return units spread over a sample's two principal axes, the longer side on the first."""
    X, weights = map(to_host, rows.draw(_PLANE_SAMPLE_ROWS, rng))
    fractions = weights / weights.sum()
    anchor = X[weights.argmax()].astype(float)
    mean = anchor + fractions @ (X - anchor)
    weighted = (X - mean) * np.sqrt(fractions)[:, None]
    _, deviations, axes = np.linalg.svd(weighted, full_matrices=False)
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]

    positions = grid.positions()[::-1] if grid.n_columns > grid.n_rows else grid.positions()
    positions = positions[: len(axes)]
    centred = positions - positions.mean(axis=1, keepdims=True)
    scores = centred / (positions.std(axis=1, keepdims=True) + 1e-300)
    units = mean + scores.T @ (deviations[:, None] * axes)[: len(scores)]
    return constant(units.astype(X.dtype), rows.like)
