"""Lloyd's algorithm: give each row to its nearest centre, move each centre to its rows' mean."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from gpuclust._backend import Array, as_float64, namespace, read_scalars, squared_norms
from gpuclust._core.iteration import Progress, silent
from gpuclust._data import ResidentRows, Rows
from gpuclust._data.assignment import cluster_sums, labels
from gpuclust._data.summary import Summary
from gpuclust._ops.group_sums import GroupSums
from gpuclust.cluster.kmeans.geometry import GEOMETRIES, Geometry
from gpuclust.cluster.kmeans.seeding import refill

# A squared move below this share of its cluster's squared radius is rounding, not progress.
_ROUNDING = 2.0**-76
# One extreme value can make the variance any size, and with it a tolerance that rests on it.
# Ordinary clusters leave more than a hundredth of it as their error.
_MOST_VARIANCE_PER_ERROR = 100


@dataclass(frozen=True)
class Settings:
    max_iter: int
    least_shift: float  # stop when the centres' squared moves add up to no more
    geometry: Geometry = GEOMETRIES["euclidean"]
    progress: Progress = silent
    least_shift_per_error: float = inf  # but not before they are no more than this times the error

    @classmethod
    def with_tolerance(cls, max_iter: int, tol: float, summary: Summary) -> "Settings":
        """``tol`` times the mean variance of the columns, unless far rows make up most of that."""
        n_values = summary.weight * summary.mean.shape[0]
        per_error = tol * _MOST_VARIANCE_PER_ERROR / n_values
        return cls(max_iter, tol * summary.variance, least_shift_per_error=per_error)

    def is_settled(self, shift: float, error: float) -> bool:
        """Whether centres that moved so far, at this squared error, need move no farther."""
        return shift <= self.least_shift and not shift > self.least_shift_per_error * error


@dataclass(frozen=True)
class Clustering:
    """Centres, and how they divide the rows."""

    centres: Array
    sums: GroupSums  # of the rows nearest to each centre, about it
    error: float
    n_empty: int
    following: Array  # the best centres for this division
    shift: float  # the sum of squared moves to `following`; infinite if it refills a cluster


class Descent(NamedTuple):
    clustering: Clustering
    n_iter: int
    converged: bool


def divide(rows: Rows, centres: Array, settings: Settings) -> Clustering:
    """Give each row to its nearest centre, and work out where the centres should go next."""
    xp = namespace(centres)
    sums = rows.map_reduce(cluster_sums, centres)
    means = settings.geometry.best_centres(centres + sums.mean_offsets(), centres)
    following = xp.astype(means, centres.dtype, copy=False)
    steps = as_float64(following - centres)
    moves = squared_norms(steps)
    moves = xp.where(moves * sums.weights > _ROUNDING * sums.squares, moves, 0.0)
    empty = sums.weights <= 0
    error, n_empty, shift = read_scalars(
        xp.sum(sums.squares), xp.count_nonzero(empty), xp.sum(moves)
    )
    settings.progress(settings.geometry.error_scale * error)
    if n_empty and error:
        following, shift = xp.where(empty[:, None], refill(rows, centres, empty), following), inf
    return Clustering(centres, sums, error, int(n_empty), following, shift)


def lloyd(rows: Rows, start: Array, settings: Settings) -> Descent:
    """Descend from ``start`` to a local minimum of the squared error."""
    state = divide(rows, start, settings)
    for n_iter in range(1, settings.max_iter + 1):
        shift = state.shift
        if shift:
            state = divide(rows, state.following, settings)
        if settings.is_settled(shift, state.error) and state.shift < inf:
            return Descent(state, n_iter, converged=True)
    state = without_empty(rows, state, settings)
    return Descent(
        state, settings.max_iter, converged=settings.is_settled(state.shift, state.error)
    )


def without_empty(rows: Rows, state: Clustering, settings: Settings) -> Clustering:
    """Move the centres that have no rows, and no others."""
    for _ in range(state.centres.shape[0]):
        if state.shift < inf:
            break
        state = divide(rows, refill(rows, state.centres, state.sums.weights <= 0), settings)
    return state


def hartigan(X: Array, weights: Array | None, start: Descent, settings: Settings) -> Descent:
    """Go on from a descent on host rows, until moving no single row would lower the error."""
    from gpuclust.cluster.kmeans.transfer import transfer  # imports Numba

    rows, centres = ResidentRows(X, weights), start.clustering.centres
    moved = transfer(X, weights, rows.map(labels, centres), centres, settings.max_iter)
    state = divide(rows, moved.means.astype(X.dtype), settings)
    return Descent(state, start.n_iter + moved.n_passes, moved.converged)
