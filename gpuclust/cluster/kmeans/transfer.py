"""Moving single rows between clusters for as long as that improves a criterion, on the host.

Moving x, of weight w, from cluster i to j turns S_W into S_W - alpha u u' + beta v v', where
u = x - m_i, v = x - m_j, alpha = w n_i / (n_i - w) and beta = w n_j / (n_j + w). So the change of
each criterion, and of A = S_W^-1, follows without a pass over the rows (Duda, Hart and Stork,
10.8). For the trace of S_W, A is taken as the identity, and this is Hartigan's k-means.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, serial_blas_for
from gpuclust._core.iteration import Result, iterate
from gpuclust._data import Block, ResidentRows, assignment
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, round_up
from gpuclust._kernels.cpu.sequential import sequential
from gpuclust._kernels.cpu.threads import VALUES_BETWEEN_INTERRUPTS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.argmin import first_argmin
from gpuclust._kernels.cpu.vector.simd import lanes_for
from gpuclust._ops.group_sums import group_sums
from gpuclust.cluster.kmeans.lloyd import Clustering, Lloyd

_LANES = lanes_for(np.float64)
_MIN_GAIN = 1e-11  # a smaller relative gain may be rounding, and could go round in circles


class Partition(NamedTuple):
    labels: Array  # int32
    means: Array  # float64
    sizes: Array  # the clusters' weights
    n_moves: int = 0  # in the pass that led here


@dataclass(frozen=True)
class Transfers:
    """Passes of single-row moves over host rows, as a `Method`.

    They lower tr S_W. Given S_W as ``within_scatter(means, sizes)``, they lower det S_W instead, or
    raise tr S_W^-1 if ``invariant``.
    """

    X: Array
    weights: Array | None
    within_scatter: Callable[[Array, Array], Array] | None = None
    invariant: bool = False

    def run(self, labels: Array, near_means: Array, max_passes: int) -> Result[Partition]:
        """Make passes from these labels until one moves no row."""
        start = self._partition(labels.astype(np.int32), near_means.astype(float))
        return iterate(self, start, max_passes)

    def step(self, state: Partition) -> Partition:
        """Offer each row in turn its best move."""
        X, labels = frozen(self.X), state.labels.copy()
        n_clusters, n_features = state.means.shape
        weights = np.ones(len(X)) if self.weights is None else frozen(self.weights).copy()
        means = _padded(state.means.T)
        sizes = _padded(state.sizes[None, :])[0]
        n_members = np.bincount(labels, weights > 0, n_clusters)
        inverse = inverse_means = None
        if self.within_scatter:
            with serial_blas_for(n_features):
                inverse = _padded(np.linalg.inv(self.within_scatter(state.means, state.sizes)))
                inverse_means = inverse[:, :n_features] @ means

        clusters = labels, means, sizes, n_members
        criterion = inverse, inverse_means, self.invariant
        scratch = np.empty(means.shape[1]), _padded(np.zeros((2, n_features)))
        span = 1 + VALUES_BETWEEN_INTERRUPTS // (n_features * (4 * n_clusters + n_features))
        n_moves = 0
        for start in range(0, len(X), span):
            stop = min(start + span, len(X))
            n_moves += _transfer_rows(X, weights, *clusters, *criterion, *scratch, start, stop)
        return self._partition(labels, state.means, n_moves)

    def has_converged(self, previous: Partition, state: Partition) -> bool:
        return not state.n_moves

    def objective(self, state: Partition) -> float:
        return state.n_moves

    def _partition(self, labels: Array, near_means: Array, n_moves: int = 0) -> Partition:
        """Take the means afresh, so that the rounding of single moves cannot build up."""
        sums = group_sums(frozen(self.X), labels, near_means, self.weights)
        return Partition(labels, near_means + sums.mean_offsets(), sums.weights, n_moves)


def hartigan(block: Block, descent: Result[Clustering], max_passes: int) -> Result[Clustering]:
    """Go on from a descent of Lloyd's on all these rows, until no single move lowers inertia."""
    X, weights = block.X, block.weights
    rows, centres = ResidentRows(X, weights), descent.state.centres
    result = Transfers(X, weights).run(rows.map(assignment.labels, centres), centres, max_passes)
    clustering = Lloyd(rows).assign_and_average(result.state.means.astype(X.dtype))
    return Result(clustering, descent.n_iter + result.n_iter, result.converged)


def _padded(matrix: Array) -> Array:
    """Return an aligned copy, with zeros that fill each row to whole vectors."""
    padded = aligned((len(matrix), round_up(matrix.shape[1], _LANES)), float)
    padded[:, : matrix.shape[1]] = matrix
    return padded


@sequential
def _transfer_rows(
    X: Array,
    weights: Array,
    labels: Array,
    means: Array,
    sizes: Array,
    n_members: Array,
    inverse: Array,
    inverse_means: Array,
    invariant: bool,
    changes: Array,
    vectors: Array,
    start: int,
    stop: int,
) -> int:
    """Move each of the rows ``start:stop`` that gains by it, and return how many moved.

    ``means`` is (n_features, n_clusters), and ``inverse_means`` is A times it. Names spell their
    products: ``uau`` is u'Au and ``avau`` is (Av)'(Au). The last two arrays are scratch.
    """
    n_features, stride = means.shape
    n_moves = 0
    for row in range(start, stop):
        i, weight = labels[row], weights[row]
        if not weight or n_members[i] < 2 or sizes[i] <= weight:
            continue

        # What the row's own cluster saves when it leaves. This puts Ax and Au in the two vectors.
        uau = auau = 0.0
        if inverse is not None:
            _multiply(vectors, 0, inverse, X[row])
        for column in range(n_features):
            u = au = X[row, column] - means[column, i]
            if inverse is not None:
                vectors[1, column] = au = vectors[0, column] - inverse_means[column, i]
            uau += u * au
            auau += au * au
        alpha = weight * sizes[i] / (sizes[i] - weight)
        leave = alpha * uau

        # The change of the criterion if it joins each cluster, a vector of clusters at a time.
        for first in range(0, stride, _LANES):
            vav = vau = avav = avau = simd.zeros_like(means)
            for column in range(n_features):
                v = av = X[row, column] - simd.load(means, column * stride + first)
                if inverse is not None:
                    av = vectors[0, column] - simd.load(inverse_means, column * stride + first)
                    vau = simd.fma(v, vectors[1, column], vau)
                    avav = simd.fma(av, av, avav)
                    avau = simd.fma(av, vectors[1, column], avau)
                vav = simd.fma(v, av, vav)
            beta = weight * simd.load(sizes, first) / (simd.load(sizes, first) + weight)
            join = beta * vav
            change = join - leave
            if inverse is not None:
                cross = alpha * beta * vau
                change = change + cross * vau - leave * join  # of the determinant, relative
                if invariant:  # the trace of the inverse is to be raised
                    rise = alpha * auau * (1 + join) - (1 - leave) * beta * avav - 2 * cross * avau
                    change = (0 - rise) / simd.maximum(1 + change, 1e-300)
            simd.store(changes, first, change)

        changes[i] = -_MIN_GAIN * alpha * (auau if invariant else uau)  # which a move must beat
        j = np.int32(first_argmin(changes, len(n_members)))
        if not changes[j] < changes[i]:
            continue
        labels[row] = j
        n_moves += 1
        for cluster, added_weight in ((j, weight), (i, -weight)):
            rate = added_weight / (sizes[cluster] + added_weight)
            if inverse is not None:
                factor = rate * sizes[cluster]
                _update_inverse(
                    inverse, inverse_means, means, vectors, X[row], cluster, factor, rate
                )
            for column in range(n_features):
                means[column, cluster] += rate * (X[row, column] - means[column, cluster])
            sizes[cluster] += added_weight
            n_members[cluster] += 1 if added_weight > 0 else -1
    return n_moves


@inlined
def _multiply(products: Array, index: int, symmetric: Array, vector: Array) -> None:
    """Set ``products[index]`` to a padded symmetric matrix times a vector."""
    n_features, stride = symmetric.shape
    for first in range(0, stride, _LANES):
        total = simd.zeros_like(symmetric)
        for column in range(n_features):
            total = simd.fma(simd.load(symmetric, column * stride + first), vector[column], total)
        simd.store(products, index * stride + first, total)


@inlined
def _update_inverse(
    inverse: Array,
    inverse_means: Array,
    means: Array,
    vectors: Array,
    x: Array,
    cluster: int,
    factor: float,
    rate: float,
) -> None:
    """Apply Sherman and Morrison's formula for S_W += factor v v', as the mean moves by rate v."""
    n_features, n_clusters = means.shape
    for column in range(n_features):
        vectors[0, column] = x[column] - means[column, cluster]
    _multiply(vectors, 1, inverse, vectors[0])
    vav = 0.0
    for column in range(n_features):
        vav += vectors[0, column] * vectors[1, column]
    shrink = factor / max(1 + factor * vav, 1e-300)

    for j in range(n_clusters):
        av_mean = 0.0
        for column in range(n_features):
            av_mean += vectors[1, column] * means[column, j]
        own_move = rate * (1 - shrink * vav) if j == cluster else 0.0
        gain = own_move - shrink * av_mean
        for column in range(n_features):
            inverse_means[column, j] += gain * vectors[1, column]
    for column in range(n_features):
        for other in range(n_features):
            inverse[column, other] -= shrink * vectors[1, column] * vectors[1, other]
