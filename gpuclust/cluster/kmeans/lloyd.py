"""Lloyd's algorithm (1982), which lowers the inertia sum_i w_i |x_i - c_label(i)|^2 by turns:

    label(i) = the j for which |x_i - c_j| is least
    c_j      = the weighted mean of the rows with label j

One pass over the rows does both, since it gives each cluster's sums about its centre.
"""

from dataclasses import dataclass
from math import inf

import array_api_extra as xpx

from gpuclust._backend import (
    Array,
    as_float64,
    namespace,
    read_scalars,
    squared_norms,
    to_device_of,
)
from gpuclust._core.iteration import Progress, Result, iterate, silent
from gpuclust._data import Block, Rows, assignment
from gpuclust._data.summary import Summary
from gpuclust._ops.distances import distances
from gpuclust._ops.group_sums import GroupSums
from gpuclust.cluster.kmeans.geometry import EUCLIDEAN_SPACE, Geometry

# These change results.
# A squared move below this fraction of its cluster's squared radius is what rounding leaves in
# float64 sums. Counting it would keep a fit with tol=0 going for ever.
_ROUNDING = 2.0**-76
# One extreme value can make the variance any size, and with it a tolerance that rests on it.
# Ordinary clusters leave more than a hundredth of the variance as their error.
_MAX_VARIANCE_PER_ERROR = 100
# The farthest rows are often close to each other, so each empty cluster gets several.
_CANDIDATES_PER_EMPTY_CLUSTER = 16


@dataclass(frozen=True)
class Clustering:
    """Centres, how they divide the rows, and where that sends them next."""

    centres: Array
    sums: GroupSums  # of the rows nearest to each centre, about that centre
    inertia: float
    n_empty: int
    new_centres: Array
    shift: float  # the sum of squared moves to `new_centres`

    @property
    def needs_reseeding(self) -> bool:
        """Whether some centre has no rows, while some row lies on no centre."""
        return bool(self.n_empty and self.inertia)


@dataclass(frozen=True)
class Tolerance:
    """How small a sum of squared moves of the centres ends a fit."""

    max_shift: float = 0.0
    max_shift_per_inertia: float = inf

    @classmethod
    def relative(cls, tol: float, summary: Summary) -> "Tolerance":
        """Return ``tol`` times the columns' mean variance, unless far rows make up most of that."""
        n_values = summary.weight * summary.mean.shape[0]
        return cls(tol * summary.variance, tol * _MAX_VARIANCE_PER_ERROR / n_values)

    def is_met(self, shift: float, inertia: float) -> bool:
        is_large_for_inertia = shift > self.max_shift_per_inertia * inertia  # never, if that is NaN
        return shift <= self.max_shift and not is_large_for_inertia


@dataclass(frozen=True)
class Lloyd:
    """Lloyd's algorithm on some rows, as a `Method` over `Clustering` states."""

    rows: Rows
    geometry: Geometry = EUCLIDEAN_SPACE
    tolerance: Tolerance = Tolerance()

    def assign_and_average(self, centres: Array) -> Clustering:
        """Give each row to its nearest centre, and find the means of the clusters."""
        xp = namespace(centres)
        sums = self.rows.map_reduce(assignment.cluster_sums, centres)
        means = centres + sums.mean_offsets()
        new_centres = xp.astype(self.geometry.centres_of(means, centres), centres.dtype, copy=False)

        is_empty = sums.weights <= 0
        inertia, n_empty, shift = read_scalars(
            xp.sum(sums.squares), xp.count_nonzero(is_empty), _shift(centres, new_centres, sums)
        )
        if n_empty and inertia:
            reseeded = reseed(self.rows, centres, is_empty)
            new_centres = xp.where(is_empty[:, None], reseeded, new_centres)
            shift = inf  # which no tolerance lets pass
        return Clustering(centres, sums, inertia, int(n_empty), new_centres, shift)

    def step(self, state: Clustering) -> Clustering:
        """Move each centre to the mean of its rows, and assign the rows again."""
        return self.assign_and_average(state.new_centres) if state.shift else state

    def has_converged(self, previous: Clustering, state: Clustering) -> bool:
        return self.tolerance.is_met(previous.shift, state.inertia) and not state.needs_reseeding

    def objective(self, state: Clustering) -> float:
        return self.geometry.inertia_per_squared_error * state.inertia

    def run(self, centres: Array, max_iter: int, progress: Progress = silent) -> Result[Clustering]:
        """Descend from these centres to a local minimum of the inertia."""
        result = iterate(self, self.assign_and_average(centres), max_iter, progress)
        if result.converged:
            return result
        state = self.without_empty_clusters(result.state)
        return Result(state, max_iter, self.tolerance.is_met(state.shift, state.inertia))

    def without_empty_clusters(self, state: Clustering) -> Clustering:
        """Move the centres that have no rows, and no others."""
        for _ in range(state.centres.shape[0]):
            if not state.needs_reseeding:
                break
            state = self.assign_and_average(
                reseed(self.rows, state.centres, state.sums.weights <= 0)
            )
        return state


def _shift(centres: Array, new_centres: Array, sums: GroupSums) -> Array:
    """Return the sum of the centres' squared moves, without those that are only rounding."""
    xp = namespace(centres)
    squared_moves = squared_norms(as_float64(new_centres - centres))
    is_real = squared_moves * sums.weights > _ROUNDING * sums.squares
    return xp.sum(xp.where(is_real, squared_moves, 0.0))


def reseed(rows: Rows, centres: Array, is_empty: Array) -> Array:
    """Return the centres, with the empty ones moved to the rows farthest from any centre.

    An empty one stays where it is once every row lies on a centre.
    """
    xp = namespace(centres)
    empty = xp.nonzero(is_empty)[0]
    n_candidates = _CANDIDATES_PER_EMPTY_CLUSTER * empty.shape[0]
    found = rows.map_reduce(_farthest_rows, centres, n_candidates)
    candidates = xp.concat([to_device_of(block_rows, centres) for block_rows, _ in found])
    errors = xp.concat([to_device_of(block_errors, centres) for _, block_errors in found])

    reseeded = xp.asarray(centres, copy=True)
    for cluster in map(int, read_scalars(*xp.unstack(empty))):
        farthest = xp.take(candidates, xp.argmax(errors, keepdims=True), axis=0)
        reseeded[cluster, :] = xp.where(xp.max(errors) > 0, farthest[0, :], centres[cluster, :])
        errors = xp.minimum(errors, as_float64(distances(farthest, candidates))[0, :] ** 2)
    return reseeded


def _farthest_rows(block: Block, centres: Array, n_rows: int) -> list[tuple[Array, Array]]:
    """Return the rows of largest squared error with those errors, in a list that blocks add up."""
    xp = namespace(block.X)
    errors = assignment.squared_errors(block, centres)
    if block.weights is not None:
        errors = xp.where(block.weights > 0, errors, 0.0)
    n_rows = min(n_rows, errors.shape[0])
    farthest = xp.sort(xpx.argpartition(-errors, n_rows - 1, xp=xp)[:n_rows])
    return [(xp.take(block.X, farthest, axis=0), xp.take(errors, farthest))]
