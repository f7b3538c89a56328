"""Moving single rows between clusters for as long as that improves a criterion. On the host.

Moving x, of weight w, from cluster i to j turns S_W into S_W - alpha u u' + beta v v', where
u = x - m_i, v = x - m_j, alpha = w n_i / (n_i - w) and beta = w n_j / (n_j + w). So the change of
each criterion, and of the inverse of S_W, follows without a pass over the rows (Duda, Hart and
Stork, 10.8).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, serial_blas
from gpuclust._kernels.cpu.compiler import frozen, inlined, kernel
from gpuclust._ops.group_sums import group_sums
from gpuclust._progress import Progress, silent

_VALUES_BETWEEN_INTERRUPTS = 1 << 28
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
    progress: Progress = silent,
) -> Transferred:
    """Lower tr S_W; or, given S_W as ``within(means, sizes)``, lower det S_W or raise tr S_W^-1."""
    X, labels, means = frozen(X), labels.astype(np.int32), means.astype(float)
    row_weights = np.ones(len(X)) if weights is None else frozen(weights).copy()
    (count, width), n_passes, moves = means.shape, 0, 1
    span = 1 + _VALUES_BETWEEN_INTERRUPTS // (width * (4 * count + width))
    while True:
        sums = group_sums(X, labels, means, weights)  # afresh, so that rounding cannot build up
        means = means + sums.mean_offsets()
        if not moves or n_passes == max_passes:
            return Transferred(labels, means, n_passes, converged=not moves)
        columns, inverse, images = means.T.copy(), None, None
        if within:
            with serial_blas():
                inverse = np.ascontiguousarray(np.linalg.inv(within(means, sums.weights)))
                images = inverse @ columns
        members = np.bincount(labels, row_weights > 0, count)
        state = labels, columns, sums.weights.copy(), members, inverse, images, invariant
        scratch = np.empty((4, count)), np.empty((2, width))
        spans = ((start, min(start + span, len(X))) for start in range(0, len(X), span))
        moves = sum(_transfer_rows(X, row_weights, *state, *scratch, *rows) for rows in spans)
        n_passes += 1
        progress(moves)


@kernel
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
    forms: Array,
    vectors: Array,
    start: int,
    stop: int,
) -> int:
    """``means`` is (d, k), and ``images`` is the inverse times it."""
    (width, count), moves = means.shape, 0
    for row in range(start, stop):
        i, weight = labels[row], weights[row]
        if not weight or members[i] < 2 or sizes[i] <= weight:
            continue
        # With A the inverse: v'Av, u'Av, |Av|^2 and Au.Av, for every cluster's v.
        for j in range(count):
            forms[0, j] = forms[1, j] = forms[2, j] = forms[3, j] = 0
        for column in range(width):
            x = X[row, column]
            if inverse is None:
                for j in range(count):
                    forms[0, j] += (x - means[column, j]) ** 2
            else:
                image = 0.0
                for other in range(width):
                    image += inverse[column, other] * X[row, other]
                own = image - images[column, i]
                for j in range(count):
                    v, av = x - means[column, j], image - images[column, j]
                    forms[0, j] += v * av
                    forms[1, j] += v * own
                    forms[2, j] += av * av
                    forms[3, j] += av * own

        alpha = weight * sizes[i] / (sizes[i] - weight)
        best, least = i, -_WORTHWHILE * alpha * forms[2 if invariant else 0, i]
        for j in range(count):
            beta = weight * sizes[j] / (sizes[j] + weight)
            leave, join, cross = alpha * forms[0, i], beta * forms[0, j], alpha * beta * forms[1, j]
            change = join - leave
            if inverse is not None:
                change += cross * forms[1, j] - leave * join  # the determinant's, as a share
                if invariant:
                    rise = alpha * (1 + join) * forms[2, i] - beta * (1 - leave) * forms[2, j]
                    # The trace of the inverse is to be raised.
                    change = -(rise - 2 * cross * forms[3, j]) / max(1 + change, 1e-300)
            if change < least and j != i:
                best, least = np.int32(j), change
        if best == i:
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
    for column in range(width):
        vectors[1, column] = 0
        for other in range(width):
            vectors[1, column] += inverse[column, other] * vectors[0, other]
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
