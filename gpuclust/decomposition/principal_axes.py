"""The exact principal axes of a table: the eigenvectors of its scatter matrix.

There are four solvers. `decompose` tries them from the fastest to the most accurate, and takes the
first whose wanted eigenvalues stand clear of its rounding.
"""

import math
from contextlib import nullcontext
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import (
    Array,
    as_float64,
    central_point,
    constant,
    largest_eigenpairs,
    namespace,
    read_scalars,
    require_memory,
    serial_blas,
    to_host,
    with_fewest_rows,
)
from gpuclust._core.context import Context
from gpuclust._data import Block, ResidentRows, Rows
from gpuclust._data.summary import overall_sums
from gpuclust._linalg.eigensolver import Operator, block_size, davidson
from gpuclust._ops.scatter import scatter, scatter_times
from gpuclust._ops.soft_sums import (
    Components,
    SecondMoments,
    SoftAssignment,
    SoftmaxRule,
    SoftSums,
    soft_sums,
)
from gpuclust.decomposition.rank import choose_rank

# These change results.
_EPS = float(np.finfo(np.float64).eps)
# An eigenvalue keeps three or four digits down to this many eps of the largest.
_RELIABLE_EPS_MULTIPLE = 1e3
# The Gram matrix's axes are divided by the singular values, which costs digits of their own.
_GRAM_EPS = 1e4 * _EPS
_MIN_DAVIDSON_TOL = 1e-14  # float64 residuals stall not far below this
# Eigenvalues below these fractions of the largest are rounding. The SVD never forms the squares.
_EIGH_RESOLUTION = 1e-15
_SVD_RESOLUTION = 1e-28

# These change only speed, and with it the rounding.
_N_ANCHOR_SAMPLES = 64
_TYPICAL_DAVIDSON_ITERATIONS = 20
_MIN_TWO_PASS_FEATURES = 48  # from here, a pass for the mean and one of BLAS beat one fused pass
_MAX_FULL_EIGH_SIZE = 100  # larger matrices give only the wanted eigenpairs
_MIN_FLOAT32_EIGH_SIZE = 400
_MIN_THREADED_EIGH_SIZE = 1500


class Decomposition(NamedTuple):
    """The float64 eigenpairs of a scatter matrix, with the mean that it is about."""

    mean: Array  # (n_features,)
    # Descending. Those of the axes that were not computed are all equal to their mean.
    eigenvalues: Array
    axes: Array  # (n_computed, n_features)
    total_weight: Array
    resolution: float = _EIGH_RESOLUTION

    def leading(self, rank: int) -> tuple[Array, Array]:
        """Return at least ``rank`` host eigenvalues, and the first ``rank`` axes.

        The entry of greatest magnitude in each axis is positive.
        """
        xp = namespace(self.axes)
        eigenvalues = to_host(self.eigenvalues)
        eigenvalues = np.where(eigenvalues > self.resolution * eigenvalues[0], eigenvalues, 0.0)
        n_nonzero = min(int(np.count_nonzero(eigenvalues)), rank)
        axes = self.axes[:n_nonzero, :]
        if n_nonzero < rank:
            axes = _extend_basis(axes, rank)
        largest = xp.take_along_axis(axes, xp.argmax(xp.abs(axes), axis=1)[:, None], axis=1)
        return np.pad(eigenvalues, (0, max(rank - len(eigenvalues), 0))), axes * xp.sign(largest)


def decompose(context: Context, n_components: Any, force_svd: bool) -> tuple[Decomposition, int]:
    """Return the decomposition of the rows, and the rank that ``n_components`` stands for.

    The rows need not have been validated. That takes a pass, which the usual solver can do without.
    """
    rows = context.rows
    n_samples, n_features = rows.shape
    n_axes = int(n_components) if isinstance(n_components, Integral) else n_features
    is_tall = n_samples >= n_features

    def rank_of(decomposition: Decomposition) -> int:
        return choose_rank(n_components, to_host(decomposition.eigenvalues), rows)

    if not force_svd:
        if found := _by_davidson(context, n_axes):
            return found, n_axes

        if is_tall and (found := _by_scatter_matrix(rows, n_axes, in_float64=False)):
            rank = rank_of(found)
            eps = float(context.device.xp.finfo(rows.like.dtype).eps)
            if eps == _EPS or _is_reliable(found.eigenvalues, rank, eps):
                return found, rank

        context.validate()
        if is_tall and (found := _by_scatter_matrix(rows, n_axes, in_float64=True)):
            return found, rank_of(found)

        found = _by_gram_matrix(context.X, context.weights, n_axes)
        rank = rank_of(found)
        max_rank = max(n_samples - 1, 1)  # centring leaves the rows one dimension short
        if _is_reliable(found.eigenvalues, min(rank, max_rank), _GRAM_EPS):
            return found, rank

    context.validate()
    found = _by_svd(context.X, context.weights)
    return found, rank_of(found)


def _is_reliable(eigenvalues: Array, rank: int, eps: float) -> bool:
    """Return whether products of precision ``eps`` leave the first ``rank`` values their digits."""
    is_clear = eigenvalues[rank - 1] >= _RELIABLE_EPS_MULTIPLE * eps * eigenvalues[0]
    return bool(read_scalars(is_clear)[0])


def _by_davidson(context: Context, n_axes: int) -> Decomposition | None:
    """Find a few axes of a large table from products with it, never forming the scatter matrix.

    Return None where forming a matrix is faster, or is the only way to get all the digits.
    """
    max_rank = min(context.rows.shape)
    max_iter = max_rank // (2 * block_size(n_axes))  # these cost about what the matrix would
    if not isinstance(context.rows, ResidentRows) or max_iter < _TYPICAL_DAVIDSON_ITERATIONS:
        return None

    X = context.X
    xp = namespace(X)
    limits = xp.finfo(X.dtype)
    summary = context.validate()
    trace = summary.variance * summary.weight * context.n_features
    if summary.variance <= math.sqrt(limits.smallest_normal) or trace >= math.sqrt(limits.max):
        return None  # the squared norms of the products would underflow or overflow

    weights = context.weights
    if weights is not None and not (has_weight := to_host(weights) > 0).all():
        # The summary says nothing of the rows of weight 0, whose products might overflow.
        kept = constant(np.flatnonzero(has_weight), X)
        X = xp.take(X, kept, axis=0)
        weights = xp.take(weights, kept, axis=0)

    tol = max(2 * float(limits.eps), _MIN_DAVIDSON_TOL)
    operator = Operator(partial(scatter_times, X, summary.mean, weights), X.shape[1], X, tol)
    with serial_blas():
        found = davidson(operator, n_axes, np.random.default_rng(0), tol, max_iter)
    remainder = trace - found.values.sum()
    if found.excess or min(found.values[-1], remainder) < _RELIABLE_EPS_MULTIPLE * tol * trace:
        return None
    eigenvalues = _pad_with_mean(constant(found.values.copy(), X), trace, max_rank)
    return Decomposition(summary.mean, eigenvalues, found.vectors.T, constant(summary.weight, X))


@np.errstate(all="ignore")
def _by_scatter_matrix(rows: Rows, n_axes: int, in_float64: bool) -> Decomposition | None:
    """Decompose the scatter matrix, whose products are in the rows' dtype unless ``in_float64``.

    Return None if the rows or the matrix are not finite, or if the products may have underflowed.
    """
    xp = namespace(rows.like)
    n_features = rows.shape[1]
    n_bytes = 48 * n_features**2  # six float64 matrices
    require_memory(n_bytes, rows.like, f"PCA of {n_features:,} columns", "Use fewer columns.")
    # Sums about a point amid the rows keep their digits, wherever the origin is.
    sample = rows.draw(_N_ANCHOR_SAMPLES, np.random.default_rng(0))
    anchor = central_point(sample.X[sample.weights > 0])[None, :]
    in_float64 = in_float64 or n_features == 1  # for one feature, that is the faster way too

    if in_float64 or n_features >= _MIN_TWO_PASS_FEATURES:
        sums = rows.map_reduce(overall_sums, as_float64(anchor))
        total_weight = sums.weights[0]
        mean = anchor[0, :] + sums.mean_offsets()[0, :]
        origin = mean if in_float64 else xp.astype(mean, anchor.dtype)
        matrix = rows.map_reduce(_scatter_about, origin, in_float64)
        _shift_to_mean(matrix, mean - origin, total_weight)
        (total_variance,) = read_scalars(xp.linalg.trace(matrix) / total_weight)
    else:
        moments = rows.map_reduce(_moments_about, anchor)
        total_weight = moments.weights[0]
        offset = moments.mean_offsets()[0, :]
        mean = anchor[0, :] + offset
        matrix = moments.second_moments[0, ...]
        _shift_to_mean(matrix, offset, total_weight)
        total_variance, total_cost = read_scalars(
            xp.linalg.trace(matrix) / total_weight, moments.objective
        )
        # The fused kernels leave a row that is not finite out of the moments, but not of the cost.
        if not math.isfinite(total_cost):
            return None

    min_variance = 0 if in_float64 else xp.finfo(anchor.dtype).smallest_normal ** 0.5
    if not math.isfinite(total_variance) or total_variance < min_variance:
        return None
    # In a large matrix, the eigenproblem is worth no more digits than the products had.
    is_small = n_features < _MIN_FLOAT32_EIGH_SIZE
    dtype = xp.float64 if in_float64 or is_small else anchor.dtype
    eigenvalues, axes = _leading_eigenpairs(matrix, n_axes, dtype)
    return Decomposition(mean, eigenvalues, axes, total_weight)


def _by_gram_matrix(X: Array, weights: Array | None, n_axes: int) -> Decomposition:
    """Decompose the (n_samples, n_samples) Gram matrix. It is fast, but squares the condition."""
    xp = namespace(X)
    centred, mean, total_weight = _centre_and_weight(X, weights)
    eigenvalues, left_vectors = _leading_eigenpairs(centred @ centred.T, n_axes, xp.float64)
    n_computed = left_vectors.shape[0]
    if n_computed == X.shape[0]:  # centring leaves the rows one dimension short
        eigenvalues[-1] = 0
    singular_values = xp.sqrt(xp.where(eigenvalues > 0, eigenvalues, 1.0))[:n_computed]
    axes = (left_vectors / singular_values[:, None]) @ centred
    return Decomposition(mean, eigenvalues, axes, total_weight)


def _by_svd(X: Array, weights: Array | None) -> Decomposition:
    """Take the SVD of a centred float64 copy of X, which is the slowest and most accurate way."""
    centred, mean, total_weight = _centre_and_weight(X, weights)
    vectors, singular_values, _ = namespace(X).linalg.svd(
        with_fewest_rows(centred).T, full_matrices=False
    )
    return Decomposition(mean, singular_values**2, vectors.T, total_weight, _SVD_RESOLUTION)


def _centre_and_weight(X: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """Return the float64 rows ``sqrt(w) (x - mean)``, the mean, and the total weight."""
    xp = namespace(X)
    require_memory(32 * X.size, X, f"PCA of {X.shape[0]:,} x {X.shape[1]:,}", "Use fewer rows.")
    if weights is None:
        weights = as_float64(xp.ones_like(X[:, 0]))
    total_weight = xp.sum(weights)
    # Not just any row: one of weight 0 may hold a fill value, which would round the others away.
    anchor = as_float64(xp.take(X, xp.argmax(weights, keepdims=True), axis=0))[0, :]
    centred = X - anchor
    offset = weights @ centred / total_weight
    centred -= offset
    centred *= xp.sqrt(weights)[:, None]
    return centred, anchor + offset, total_weight


def _leading_eigenpairs(matrix: Array, n_axes: int, dtype: Any) -> tuple[Array, Array]:
    """Return the descending eigenvalues, and at least ``n_axes`` eigenvectors as rows.

    The eigenproblem is solved in ``dtype``, and the results are float64.
    """
    xp = namespace(matrix)
    size = matrix.shape[0]
    trace = xp.linalg.trace(matrix)
    # With a trace of 1, the matrix is within the range of float32.
    normalised = xp.astype(matrix / xp.where(trace > 0, trace, 1.0), dtype, copy=False)
    n_computed = n_axes if size > _MAX_FULL_EIGH_SIZE else size
    with serial_blas() if size < _MIN_THREADED_EIGH_SIZE else nullcontext():
        fractions, vectors = largest_eigenpairs(normalised, n_computed)
    eigenvalues = trace * xp.maximum(as_float64(fractions), 0.0)
    return _pad_with_mean(eigenvalues, trace, size), as_float64(vectors.T)


def _pad_with_mean(leading: Array, trace: Array, size: int) -> Array:
    """Return ``size`` eigenvalues: the leading ones, then equal parts of the rest of the trace."""
    xp = namespace(leading)
    n_others = size - leading.shape[0]
    mean_of_others = xp.maximum(trace - xp.sum(leading), 0.0) / max(n_others, 1)
    return xp.concat([leading, xp.broadcast_to(mean_of_others, (n_others,))])


def _extend_basis(axes: Array, n_axes: int) -> Array:
    """Return ``n_axes`` orthonormal rows that begin with ``axes``.

    An axis with no variance could point anywhere. It gets a fixed direction rather than one that
    rounding picks, so that all backends and row orders agree.
    """
    xp = namespace(axes)
    n_given, n_features = axes.shape
    what = f"A table of {n_axes:,} axes in {n_features:,} columns"
    require_memory(32 * n_axes * n_features, axes, what, "Lower n_components.")
    added = constant(np.random.default_rng(0).standard_normal((n_axes - n_given, n_features)), axes)
    for _ in range(2):  # the second orthogonalisation removes what rounding left
        added = xp.linalg.qr((added - added @ axes.T @ axes).T)[0].T
    return xp.concat([axes, added])


def _shift_to_mean(matrix: Array, offset: Array, total_weight: Array) -> None:
    """Turn the scatter about ``mean - offset`` into that about the mean, in place."""
    matrix -= total_weight * offset[:, None] * offset


def _scatter_about(block: Block, origin: Array, in_float64: bool) -> Array:
    """Return the block's (n_features, n_features) scatter about ``origin``."""
    return scatter(block.X, origin, None, block.weights, in_float64)


class _OneComponent(SoftmaxRule):
    """The softmax of a single cost is 1."""

    def __call__(self, costs: Array) -> SoftAssignment:
        ones = namespace(costs).ones_like(costs)
        return SoftAssignment(ones, ones, objectives=costs[0, :])


def _moments_about(block: Block, anchor: Array) -> SoftSums:
    """Return the block's first and second moments about the (1, n_features) anchor, in one pass.

    They are the sums of an E-step with one component, which gives every finite row a cost of 0.
    """
    zeros = namespace(anchor).zeros_like(anchor)
    component = Components(anchor, zeros, zeros[:, 0], _OneComponent())
    return soft_sums(block.X, component, anchor, block.weights, SecondMoments.FULL)
