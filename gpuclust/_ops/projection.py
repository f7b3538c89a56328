"""Products with centred rows, with no centred copy of them all."""

from gpuclust._backend import Array, as_float64, chunks, namespace, row_chunks
from gpuclust._ops.forms import operation, pair_work

_LEAST_GRAM_ROWS = 1024  # fewer would spend the time on adding up d x d matrices


@operation(work=lambda X, origin, axes: pair_work(X.shape[0], *axes.shape) // 16)
def project(X: Array, origin: Array, axes: Array) -> Array:
    """``(X - origin) @ axes.T``."""
    xp = namespace(X)
    scores = xp.empty((X.shape[0], axes.shape[0]), dtype=X.dtype, device=X.device)
    for part in row_chunks(X):
        scores[part, :] = (X[part, :] - origin) @ axes.T
    return scores


def scatter(X: Array, centres: Array, labels: Array | None, weights: Array | None) -> Array:
    """The float64 sum of w (x - c)(x - c)', where c is the row's own centre or the only one."""
    xp, width = namespace(X), X.shape[1]
    total = xp.zeros((width, width), dtype=xp.float64, device=X.device)
    for part in chunks(X.shape[0], width, X, least=_LEAST_GRAM_ROWS):
        own = centres if labels is None else xp.take(centres, labels[part], axis=0)
        gaps = X[part, :] - as_float64(own)
        if weights is not None:
            gaps *= xp.sqrt(weights[part])[:, None]
        total += gaps.T @ gaps
    return total


def directions(points: Array) -> Array:
    """Rows at length 1. Rows of zeros stay so."""
    xp = namespace(points)
    peaks = xp.max(xp.abs(points), axis=1, keepdims=True)
    points = points / xp.where(peaks > 0, peaks, 1.0)  # so that no square overflows
    return points / xp.maximum(xp.sqrt(xp.vecdot(points, points)), 1.0)[:, None]
