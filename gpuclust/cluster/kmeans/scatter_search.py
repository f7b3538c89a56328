"""Minimising det S_W or maximising tr S_W^-1 S_B, on rows whitened so that S_T = I.

There tr S_W^-1 S_B = tr S_W^-1 - d. S_W is the rows' fixed second moments less those of the means.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, constant, namespace, serial_blas, serial_blas_for, to_host
from gpuclust._core.context import Context
from gpuclust._core.iteration import Progress
from gpuclust._data import ResidentRows, Sample, assignment
from gpuclust._ops.projection import project
from gpuclust._ops.scatter import scatter
from gpuclust.cluster.kmeans.lloyd import Settings, divide, without_empty
from gpuclust.cluster.kmeans.relocation import rough_centres

# Keeps S_W invertible when a direction has no spread within the clusters.
_RIDGE = 1e-9
_FRAME_ROWS = 256


class Whitening(NamedTuple):
    axes: Array  # (rank, d), on the host
    log_determinant: float  # of S_T, within the span of the rows


@serial_blas()
def whitening(context: Context) -> Whitening:
    """Gives the same coordinates after any invertible linear change of the columns.

    Constant and collinear columns are dropped. The rest is fixed only up to a rotation, which is
    then settled by a fixed mix of the rows themselves.
    """
    total = to_host(scatter(context.X, context.validate().mean, None, context.weights))
    scales, rng = np.sqrt(total.diagonal()), np.random.default_rng(0)
    inverse_scales = 1 / np.where(scales > 0, scales, np.inf)
    sample = to_host(context.rows.draw(_FRAME_ROWS + 2 * len(scales), rng).X) - to_host(
        context.validate().mean
    )
    noise = max(1e-12, (16 * float(context.device.xp.finfo(context.X.dtype).eps)) ** 2)
    values, vectors = np.linalg.eigh(total * inverse_scales * inverse_scales[:, None])
    spanned = values > noise * values[-1]
    if not spanned.any():
        return Whitening(np.zeros((1, len(scales))), -np.inf)
    axes = (vectors[:, spanned] / np.sqrt(values[spanned])).T * inverse_scales
    rotation, triangle = np.linalg.qr(
        axes @ sample.T @ rng.standard_normal((len(sample), len(axes)))
    )
    axes = (rotation * np.where(triangle.diagonal() < 0, -1, 1)).T @ axes
    return Whitening(
        axes, float(np.log(values[spanned]).sum() + 2 * np.log(scales[scales > 0]).sum())
    )


def unwhitened_start(
    sample: Sample, axes: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Means of whitened rows from k-means in the columns' own units, and the metric of those."""
    X, weights = sample
    with serial_blas():
        metric = np.linalg.qr(np.linalg.pinv(axes, rtol=0), mode="r")
    rows = ResidentRows(project(X, namespace(X).zeros_like(X[0, :]), constant(metric, X)), weights)
    return np.linalg.solve(metric, to_host(rough_centres(rows, count, rng)).T).T, metric


class Partitioning(NamedTuple):
    labels: Array
    means: Array  # on the host, like the next two
    strengths: Array  # the eigenvalues of S_W
    metric: Array  # rows that turn the criterion's rule for a new row into the nearest mean
    loss: float
    n_iter: int = 0
    converged: bool = True


@dataclass(frozen=True)
class ScatterSearch:
    invariant: bool
    transfers: bool
    max_iter: int
    progress: Progress

    def descend(self, sample: Sample, means: Array, metric: Array) -> Partitioning:
        """Batch steps while they help, then transfers."""
        X, weights = sample
        xp, best = namespace(X), None
        with serial_blas_for(X.shape[1]):
            moments = to_host(scatter(X, xp.zeros_like(X[0, :]), None, weights))

        def within(means: Array, sizes: Array) -> Array:
            return moments + _RIDGE * np.eye(len(moments)) - means.T * sizes @ means

        for n_iter in range(1, self.max_iter + 1):
            rows = ResidentRows(project(X, xp.zeros_like(X[0, :]), constant(metric, X)), weights)
            settings = Settings(1, 0.0)
            state = without_empty(rows, divide(rows, means @ metric.T, settings), settings)
            labels = rows.map(assignment.labels, state.centres)
            with serial_blas_for(X.shape[1]):
                means = np.linalg.solve(metric, (state.centres + state.sums.mean_offsets()).T).T
                found = self._judged(labels, means, within(means, state.sums.weights))
            if best and found.loss >= best.loss:
                best = best._replace(converged=True)
                break
            best, metric = found._replace(n_iter=n_iter, converged=False), found.metric
            self.progress(found.loss)
        assert best
        if not self.transfers:
            return best
        from gpuclust.cluster.kmeans.transfer import transfer  # imports Numba

        moved = transfer(X, weights, best.labels, best.means, self.max_iter, within, self.invariant)
        sizes = np.bincount(moved.labels, weights, len(means))
        with serial_blas_for(X.shape[1]):
            found = self._judged(moved.labels, moved.means, within(moved.means, sizes))
        return found._replace(n_iter=best.n_iter + moved.n_passes, converged=moved.converged)

    def _judged(self, labels: Array, means: Array, within: Array) -> Partitioning:
        strengths, axes = np.linalg.eigh(within)
        strengths = np.maximum(strengths, _RIDGE)
        loss = -np.sum(1 / strengths) if self.invariant else np.log(strengths).sum()
        metric = (axes / strengths ** (1 if self.invariant else 0.5)).T
        return Partitioning(labels, means, strengths - _RIDGE, metric, float(loss))
