"""Scatter matrices, and products with them, with no centred copy of all the rows."""

from gpuclust._backend import Array, as_float64, chunks, namespace
from gpuclust._ops.chunked import sum_of_chunks

_GRAM_ROWS = 2048  # fewer would spend the time on adding up d x d matrices
_HUGE = 1500  # columns past which threads share one product, rather than each hold a matrix


def scatter(
    X: Array, centres: Array, labels: Array | None, weights: Array | None, in_float64: bool = True
) -> Array:
    """The float64 sum of w (x - c)(x - c)', where c is the row's own centre or the only one.

    Unless ``in_float64``, products are in the dtype of X, over few enough rows at a time for that.
    """
    xp, (n_rows, width) = namespace(X), X.shape
    centres = xp.astype(centres, xp.float64 if in_float64 else X.dtype, copy=False)

    def of_chunk(part: slice) -> Array:
        gaps = X[part, :] - (centres if labels is None else xp.take(centres, labels[part], axis=0))
        if weights is not None:
            gaps *= xp.astype(xp.sqrt(weights[part]), gaps.dtype, copy=False)[:, None]
        return as_float64(gaps.T @ gaps)

    runs = (slice(start, min(start + _GRAM_ROWS, n_rows)) for start in range(0, n_rows, _GRAM_ROWS))
    parts = chunks(n_rows, width, X, _GRAM_ROWS) if in_float64 else runs
    return sum(map(of_chunk, parts)) if width > _HUGE else sum_of_chunks(of_chunk, parts, X)


def scatter_times(X: Array, mean: Array, weights: Array | None, V: Array) -> Array:
    """``scatter(X, mean, None, weights) @ V`` without the matrix, from products in X's dtype."""
    xp = namespace(X)
    mean, V = (xp.astype(array, X.dtype) for array in (mean, V))

    def of_chunk(part: slice) -> Array:
        gaps = X[part, :] - mean
        scores = gaps @ V
        if weights is not None:
            scores *= xp.astype(weights[part], X.dtype)[:, None]
        return as_float64(scores.T @ gaps)

    return sum_of_chunks(of_chunk, chunks(X.shape[0], X.shape[1], X, least=8 * V.shape[1]), X).T
