"""Minimising det S_W or maximising tr S_W^-1 S_B (Friedman and Rubin, 1967).

The rows are first whitened so that S_T = I. Then tr S_W^-1 S_B = tr S_W^-1 - n_features, and S_W is
the rows' fixed second moments less those of the means. A batch step is a Lloyd step in the metric
that the current S_W defines.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, constant, namespace, serial_blas, serial_blas_for, to_host
from gpuclust._core.context import Context
from gpuclust._core.iteration import Progress, Result, iterate
from gpuclust._data import ResidentRows, Sample, assignment
from gpuclust._ops.projection import project
from gpuclust._ops.scatter import scatter
from gpuclust.cluster.kmeans.lloyd import Lloyd
from gpuclust.cluster.kmeans.starts import rough_centres

# These change results.
_RIDGE = 1e-9  # of S_T; keeps S_W invertible when a direction has no spread within the clusters
# Eigenvalues of the correlations below this fraction of the largest are float64's rounding.
_MIN_EIGENVALUE = 1e-12
_ROTATION_SAMPLE_ROWS = 256  # and two for each column, so that they span all the rows do


class Whitening(NamedTuple):
    axes: Array  # (rank, n_features), on the host
    log_determinant: float  # of S_T, within the span of the rows


def whitening(context: Context) -> Whitening:
    """Return axes that give the same coordinates after any invertible linear change of the columns.

    Constant and collinear columns are dropped. The rest is fixed only up to a rotation, which is
    then chosen by a fixed combination of the rows themselves.
    """
    mean, rng = context.validate().mean, np.random.default_rng(0)
    sample = context.rows.draw(_ROTATION_SAMPLE_ROWS + 2 * context.n_features, rng)
    centred = to_host(sample.X) - to_host(mean)
    eps = float(context.device.xp.finfo(context.X.dtype).eps)
    with serial_blas():
        total = to_host(scatter(context.X, mean, None, context.weights))
        scales = np.sqrt(total.diagonal())
        inverse_scales = 1 / np.where(scales > 0, scales, np.inf)
        values, vectors = np.linalg.eigh(total * inverse_scales * inverse_scales[:, None])
        is_spanned = values > max(_MIN_EIGENVALUE, (16 * eps) ** 2) * values[-1]
        if not is_spanned.any():
            return Whitening(np.zeros((1, context.n_features)), -np.inf)
        axes = (vectors[:, is_spanned] / np.sqrt(values[is_spanned])).T * inverse_scales

        combination = axes @ centred.T @ rng.standard_normal((len(centred), len(axes)))
        rotation, triangle = np.linalg.qr(combination)
        axes = (rotation * np.where(triangle.diagonal() < 0, -1, 1)).T @ axes
    log_determinant = np.log(values[is_spanned]).sum() + 2 * np.log(scales[scales > 0]).sum()
    return Whitening(axes, float(log_determinant))


class ScatterState(NamedTuple):
    """A partition of whitened rows. All but the labels is on the host."""

    labels: Array
    means: Array
    eigenvalues: Array  # of S_W
    transform: Array  # a matrix after which the criterion prefers the nearest mean for a new row
    loss: float


@dataclass(frozen=True)
class ScatterSearch:
    """Batch steps on whitened float64 rows as a `Method`, and the transfers that may follow."""

    sample: Sample
    invariant: bool

    def run(
        self, means: Array, transform: Array, max_iter: int, transfers: bool, progress: Progress
    ) -> Result[ScatterState]:
        """Take batch steps while they lower the loss, and then single rows' moves if asked."""
        start = self._assign(means, transform)
        progress(start.loss)
        result = iterate(self, start, max_iter - 1, progress)
        n_useful_steps = result.n_iter if result.converged else result.n_iter + 1
        if not transfers:
            return Result(result.state, n_useful_steps, result.converged)
        from gpuclust.cluster.kmeans.transfer import Transfers  # imports Numba

        method = Transfers(*self.sample, self._within_scatter, self.invariant)
        moved = method.run(result.state.labels, result.state.means, max_iter)
        labels, means = moved.state.labels, moved.state.means
        sizes = np.bincount(labels, self.sample.weights, len(means))
        state = self._evaluate(labels, means, sizes)
        return Result(state, n_useful_steps + moved.n_iter, moved.converged)

    def step(self, state: ScatterState) -> ScatterState:
        """Assign the rows under the current S_W. A step that would not lower the loss is void."""
        candidate = self._assign(state.means, state.transform)
        return state if candidate.loss >= state.loss else candidate

    def has_converged(self, previous: ScatterState, state: ScatterState) -> bool:
        return state is previous

    def objective(self, state: ScatterState) -> float:
        return state.loss

    def start_in_own_units(
        self, axes: Array, n_clusters: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the means of k-means on the unwhitened columns, and the transform to those."""
        with serial_blas():
            transform = np.linalg.qr(np.linalg.pinv(axes, rtol=0), mode="r")
        centres = to_host(rough_centres(self._transformed(transform), n_clusters, rng))
        return np.linalg.solve(transform, centres.T).T, transform

    def _transformed(self, transform: Array) -> ResidentRows:
        X, weights = self.sample
        origin = namespace(X).zeros_like(X[0, :])
        return ResidentRows(project(X, origin, constant(transform, X)), weights)

    def _assign(self, means: Array, transform: Array) -> ScatterState:
        """Give each row to the nearest mean after the transform, and evaluate that partition."""
        lloyd = Lloyd(self._transformed(transform))
        clustering = lloyd.without_empty_clusters(lloyd.assign_and_average(means @ transform.T))
        labels = lloyd.rows.map(assignment.labels, clustering.centres)
        transformed_means = clustering.centres + clustering.sums.mean_offsets()
        with serial_blas_for(len(transform)):
            means = np.linalg.solve(transform, transformed_means.T).T
        return self._evaluate(labels, means, clustering.sums.weights)

    def _evaluate(self, labels: Array, means: Array, sizes: Array) -> ScatterState:
        with serial_blas_for(means.shape[1]):
            eigenvalues, vectors = np.linalg.eigh(self._within_scatter(means, sizes))
        eigenvalues = np.maximum(eigenvalues, _RIDGE)
        if self.invariant:
            loss, transform = -np.sum(1 / eigenvalues), (vectors / eigenvalues).T
        else:
            loss, transform = np.log(eigenvalues).sum(), (vectors / np.sqrt(eigenvalues)).T
        return ScatterState(labels, means, eigenvalues - _RIDGE, transform, float(loss))

    def _within_scatter(self, means: Array, sizes: Array) -> Array:
        """Return S_W, with the ridge."""
        return self._second_moments + _RIDGE * np.eye(means.shape[1]) - means.T * sizes @ means

    @cached_property
    def _second_moments(self) -> Array:
        X, weights = self.sample
        return to_host(scatter(X, namespace(X).zeros_like(X[0, :]), None, weights))
