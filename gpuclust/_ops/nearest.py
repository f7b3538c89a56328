"""The nearest centre to each row.

"Nearest" means the least float64 sum of squared differences, and the lowest index among equals.
Every form screens in lower precision with a bound on its error, and recomputes from differences
whatever that bound leaves in doubt, so all forms give the same labels.
"""

from collections.abc import Callable
from typing import Any

from gpuclust._backend import Array, central_point, chunks, namespace, squared_norms
from gpuclust._kernels import cpu, gpu
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.expansion import all_exact_squares, exact_squares, is_tiny


def _trial(form: Callable[..., Array], X: Array) -> Array:
    """Twin and triplet centres put their rows through the rechecks; then the centres move."""
    xp, memory = namespace(X), dict[str, Any]()
    centres = xp.concat([X[:70, :], X[:20, :], X[:5, :]])
    return xp.stack([form(X, centres + move, memory) for move in (0.0, 0.02)])


@operation(
    cpu=lambda: cpu.nearest.nearest,
    gpu=lambda: gpu.nearest.nearest,
    work=lambda X, centres, memory=None: pair_work(X.shape[0], *centres.shape),
    trial=_trial,
)
def nearest(X: Array, centres: Array, memory: dict[str, Any] | None = None) -> Array:
    """For each row of X (n, d), the int32 index of the nearest row of ``centres`` (k, d).

    Calls on the same X may share a ``memory``, at first empty. That changes only their speed,
    as long as the labels that they give are not written to.
    """
    xp = namespace(X)
    if is_tiny(X, centres):
        return xp.astype(xp.argmin(all_exact_squares(X, centres), axis=1), xp.int32)

    limits = xp.finfo(X.dtype)
    rounding = (X.shape[1] + 8) * float(limits.eps)  # bounds the error over |x|^2 + |c|^2
    origin = central_point(centres)
    columns = centres - origin
    column_norms = squared_norms(columns)
    columns = -2 * columns.T

    labels = xp.empty(X.shape[0], dtype=xp.int32, device=X.device)
    for part in chunks(X.shape[0], max(centres.shape), X):
        rows = X[part, :] - origin
        lowest = rows @ columns
        lowest += (1 - rounding) * column_norms
        best = xp.argmin(lowest, axis=1)
        slack = 2 * rounding * (squared_norms(rows) + xp.take(column_norms, best))
        reach = xp.take_along_axis(lowest, best[:, None], axis=1)
        reach += slack[:, None] + limits.smallest_normal / limits.eps
        # Written so that the NaN and infinities of an overflow rule nothing out.
        ruled_out = lowest > xp.where(xp.isfinite(reach), reach, xp.inf)
        doubtful = xp.count_nonzero(ruled_out, axis=1) < centres.shape[0] - 1
        if xp.any(doubtful):
            best[doubtful] = _settle(X[part, :][doubtful], centres, ~ruled_out[doubtful])
        labels[part] = xp.astype(best, xp.int32)
    return labels


def _settle(X: Array, centres: Array, candidates: Array) -> Array:
    xp = namespace(X)
    squares = xp.full(candidates.shape, xp.inf, dtype=xp.float64, device=X.device)
    squares[candidates] = exact_squares(X, centres, candidates)
    return xp.argmin(squares, axis=1)
