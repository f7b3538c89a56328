"""Moving single rows between clusters for as long as that improves a criterion. On the host.

Moving x, of weight w, from cluster i to j turns S_W into S_W - alpha u u' + beta v v', where
u = x - m_i, v = x - m_j, alpha = w n_i / (n_i - w) and beta = w n_j / (n_j + w). So the change of
each criterion, and of the inverse of S_W, follows without a pass over the rows (Duda, Hart and
Stork, 10.8).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, serial_blas_for
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, round_up
from gpuclust._kernels.cpu.sequential import sequential
from gpuclust._kernels.cpu.threads import VALUES_BETWEEN_INTERRUPTS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.least import place_of_least
from gpuclust._kernels.cpu.vector.simd import lanes_for
from gpuclust._ops.group_sums import group_sums

_LANES = lanes_for(np.float64)
_WORTHWHILE = 1e-11  # a smaller share of gain may be rounding, and could go round in circles


class Transferred(NamedTuple):
    labels: Array
    means: Array
    n_passes: int
    converged: bool


def transfer(
    X: Array,
    weights: Array | None,
    labels: Array,
    means: Array,
    max_passes: int,
    within: Callable[[Array, Array], Array] | None = None,
    invariant: bool = False,
) -> Transferred:
    """Lower tr S_W; or, given S_W as ``within(means, sizes)``, lower det S_W or raise tr S_W^-1."""
    X, labels, means = frozen(X), labels.astype(np.int32), means.astype(float)
    row_weights = np.ones(len(X)) if weights is None else frozen(weights).copy()
    (count, width), n_passes, moves = means.shape, 0, 1
    span = 1 + VALUES_BETWEEN_INTERRUPTS // (width * (4 * count + width))
    while True:
        sums = group_sums(X, labels, means, weights)  # afresh, so that rounding cannot build up
        means = means + sums.mean_offsets()
        if not moves or n_passes == max_passes:
            return Transferred(labels, means, n_passes, converged=not moves)
        columns, inverse, images = _padded(means.T), None, None
        if within:
            with serial_blas_for(width):
                inverse = _padded(np.linalg.inv(within(means, sums.weights)))
                images = inverse[:, :width] @ columns
        members = np.bincount(labels, row_weights > 0, count)
        state = (
            labels,
            columns,
            _padded(sums.weights[None, :])[0],
            members,
            inverse,
            images,
            invariant,
        )
        scratch = np.empty(columns.shape[1]), _padded(np.zeros((2, width)))
        spans = ((start, min(start + span, len(X))) for start in range(0, len(X), span))
        moves = sum(_transfer_rows(X, row_weights, *state, *scratch, *rows) for rows in spans)
        n_passes += 1


def _padded(matrix: Array) -> Array:
    """With zeros that fill each row to whole vectors."""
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
    members: Array,
    inverse: Array,
    images: Array,
    invariant: bool,
    changes: Array,
    vectors: Array,
    start: int,
    stop: int,
) -> int:
    """``means`` is (d, k), and ``images`` is the inverse times it."""
    (width, stride), moves = means.shape, 0
    for row in range(start, stop):
        i, weight = labels[row], weights[row]
        if not weight or members[i] < 2 or sizes[i] <= weight:
            continue
        # With A the inverse: u'Au and |Au|^2, and then the like for every cluster's v.
        uau = auau = 0.0
        if inverse is not None:
            _multiply(vectors, 0, inverse, X[row])
        for column in range(width):
            u = au = X[row, column] - means[column, i]
            if inverse is not None:
                vectors[1, column] = au = vectors[0, column] - images[column, i]
            uau, auau = uau + u * au, auau + au * au
        alpha = weight * sizes[i] / (sizes[i] - weight)
        leave = alpha * uau
        for at in range(0, stride, _LANES):
            vav = vau = avav = avau = simd.zeros_like(means)
            for column in range(width):
                v = av = X[row, column] - simd.load(means, column * stride + at)
                if inverse is not None:
                    av = vectors[0, column] - simd.load(images, column * stride + at)
                    vau = simd.fma(v, vectors[1, column], vau)
                    avav, avau = simd.fma(av, av, avav), simd.fma(av, vectors[1, column], avau)
                vav = simd.fma(v, av, vav)
            beta = weight * simd.load(sizes, at) / (simd.load(sizes, at) + weight)
            join, cross = beta * vav, alpha * beta * vau
            change = join - leave
            if inverse is not None:
                change = change + cross * vau - leave * join  # the determinant's, as a share
                if invariant:  # the trace of the inverse is to be raised
                    rise = alpha * auau * (1 + join) - (1 - leave) * beta * avav - 2 * cross * avau
                    change = (0 - rise) / simd.maximum(1 + change, 1e-300)
            simd.store(changes, at, change)
        changes[i] = -_WORTHWHILE * alpha * (auau if invariant else uau)
        best = np.int32(place_of_least(changes, len(members)))
        if not changes[best] < changes[i]:
            continue
        moves, labels[row] = moves + 1, best
        for cluster, gained in ((best, weight), (i, -weight)):
            step = gained / (sizes[cluster] + gained)
            if inverse is not None:
                _add_outer(
                    inverse, images, means, vectors, X, row, cluster, step * sizes[cluster], step
                )
            for column in range(width):
                means[column, cluster] += step * (X[row, column] - means[column, cluster])
            sizes[cluster] += gained
            members[cluster] += 1 if gained > 0 else -1
    return moves


@inlined
def _multiply(products: Array, line: int, symmetric: Array, vector: Array) -> None:
    width, stride = symmetric.shape
    for at in range(0, stride, _LANES):
        total = simd.zeros_like(symmetric)
        for column in range(width):
            total = simd.fma(simd.load(symmetric, column * stride + at), vector[column], total)
        simd.store(products, line * stride + at, total)


@inlined
def _add_outer(
    inverse: Array,
    images: Array,
    means: Array,
    vectors: Array,
    X: Array,
    row: int,
    cluster: int,
    factor: float,
    step: float,
) -> None:
    """Sherman and Morrison's update for S_W += factor v v', as the mean moves by step v."""
    (width, count), form = means.shape, 0.0
    for column in range(width):
        vectors[0, column] = X[row, column] - means[column, cluster]
    _multiply(vectors, 1, inverse, vectors[0])
    for column in range(width):
        form += vectors[0, column] * vectors[1, column]
    shrink = factor / max(1 + factor * form, 1e-300)
    for j in range(count):
        along = 0.0
        for column in range(width):
            along += vectors[1, column] * means[column, j]
        gain = (step * (1 - shrink * form) if j == cluster else 0.0) - shrink * along
        for column in range(width):
            images[column, j] += gain * vectors[1, column]
    for column in range(width):
        for other in range(width):
            inverse[column, other] -= shrink * vectors[1, column] * vectors[1, other]
