"""Scatter matrices, and products with them, with no centred copy of all the rows."""

from collections.abc import Iterable

from gpuclust._backend import Array, as_float64, chunks, namespace
from gpuclust._ops.chunked import sum_of_chunks

# These change results, though only by rounding, as they set the order of the sums.
# Rows in one product: few enough to sum in float32, and enough to outweigh adding up the matrices.
_ROWS_PER_PRODUCT = 2048
# Beyond this the threads share one product, as a matrix for each would take too much memory.
_MAX_FEATURES_FOR_PARALLEL_CHUNKS = 1500


def scatter(
    X: Array, centres: Array, labels: Array | None, weights: Array | None, in_float64: bool = True
) -> Array:
    """Return the (n_features, n_features) float64 sum of w (x - c)(x - c)' over the rows x.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows.
    centres : array of shape (n_clusters, n_features) or (n_features,)
        A row's c is the centre of its label, or the only centre if ``labels`` is None.
    labels, weights : array of shape (n_samples,) or None
        Each row's label, and its weight w.
    in_float64 : bool
        If False, the product of each chunk is in the dtype of ``X``, and only their sum in float64.
    """
    xp = namespace(X)
    n_samples, n_features = X.shape
    centres = xp.astype(centres, xp.float64 if in_float64 else X.dtype, copy=False)

    def chunk_scatter(chunk: slice) -> Array:
        own_centres = centres if labels is None else xp.take(centres, labels[chunk], axis=0)
        differences = X[chunk, :] - own_centres
        if weights is not None:
            root_weights = xp.astype(xp.sqrt(weights[chunk]), differences.dtype, copy=False)
            differences *= root_weights[:, None]
        return as_float64(differences.T @ differences)

    row_slices: Iterable[slice]
    if in_float64:
        row_slices = chunks(n_samples, n_features, X, _ROWS_PER_PRODUCT)  # or longer, if they fit
    else:
        starts = range(0, n_samples, _ROWS_PER_PRODUCT)
        row_slices = (slice(start, min(start + _ROWS_PER_PRODUCT, n_samples)) for start in starts)
    if n_features > _MAX_FEATURES_FOR_PARALLEL_CHUNKS:
        return sum(map(chunk_scatter, row_slices))
    return sum_of_chunks(chunk_scatter, row_slices, X)


def scatter_times(X: Array, mean: Array, weights: Array | None, V: Array) -> Array:
    """Return ``scatter(X, mean, None, weights) @ V`` without forming the scatter matrix.

    ``V`` and the float64 result are (n_features, n_vectors). Products are in the dtype of ``X``.
    """
    xp = namespace(X)
    mean = xp.astype(mean, X.dtype)
    V = xp.astype(V, X.dtype)

    def chunk_product(chunk: slice) -> Array:
        differences = X[chunk, :] - mean
        scores = differences @ V
        if weights is not None:
            scores *= xp.astype(weights[chunk], X.dtype)[:, None]
        return as_float64(scores.T @ differences)

    min_rows = 8 * V.shape[1]  # so that a chunk's product outweighs adding it to the total
    return sum_of_chunks(chunk_product, chunks(X.shape[0], X.shape[1], X, min_rows), X).T
