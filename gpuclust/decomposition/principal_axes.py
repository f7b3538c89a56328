"""The exact principal axes of a table."""

import math
from contextlib import nullcontext
from functools import partial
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
from gpuclust._data import Block, Rows
from gpuclust._data.summary import Summary, overall_sums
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

_ANCHOR_ROWS = 64
_FEW_AXES, _LARGE_EIGH, _THREADED_EIGH = 100, 400, 1500
_USUAL_PRODUCTS = 20
_WIDE = 48  # columns from which a pass for the mean and one of BLAS beat a single fused pass
# A sum of squares keeps about four digits down to this many eps of the largest.
_RELIABLE = 1e3


class Axes(NamedTuple):
    mean: Array
    squares: Array  # the sum of squares along each axis, descending
    axes: Array  # one to a row; any that were not asked for are missing, and have equal squares
    weight: Array
    resolution: float = 1e-15  # squares below this share of the largest are rounding

    def leading(self, count: int) -> tuple[Array, Array]:
        """At least ``count`` squares, on the host, and that many axes.

        An axis with no variance could point anywhere. It gets a fixed direction rather than one
        that rounding picks, so that all backends and row orders agree.
        """
        xp, squares = namespace(self.axes), to_host(self.squares)
        squares = np.where(squares > self.resolution * squares[0], squares, 0.0)
        rank = min(int(np.count_nonzero(squares)), count)
        axes = self.axes[:rank, :]
        if rank < count:
            what = f"A table of {count:,} axes in {axes.shape[1]:,} columns"
            require_memory(32 * count * axes.shape[1], axes, what, "Lower n_components.")
            fill = constant(
                np.random.default_rng(0).standard_normal((count - rank, axes.shape[1])), axes
            )
            for _ in range(2):  # the second time removes what rounding left
                fill = xp.linalg.qr((fill - fill @ axes.T @ axes).T)[0].T
            axes = xp.concat([axes, fill])
        largest = xp.take_along_axis(axes, xp.argmax(xp.abs(axes), axis=1)[:, None], axis=1)
        return np.pad(squares, (0, max(count - len(squares), 0))), axes * xp.sign(largest)


@np.errstate(all="ignore")
def of_tall_table(rows: Rows, count: int, in_float64: bool) -> Axes | None:
    """From the scatter matrix: with products in the rows' dtype or in float64.

    None if that matrix is not finite, or may have underflowed.
    """
    xp, width = namespace(rows.like), rows.shape[1]
    require_memory(48 * width**2, rows.like, f"PCA of {width:,} columns", "Use fewer columns.")
    sample = rows.draw(_ANCHOR_ROWS, np.random.default_rng(0))
    anchor = central_point(sample.X[sample.weights > 0])[None, :]
    in_float64 = in_float64 or width == 1  # for one column, that is the faster way too
    if in_float64 or width >= _WIDE:
        totals = rows.map_reduce(overall_sums, as_float64(anchor))
        mean, weight = anchor[0, :] + totals.mean_offsets()[0, :], totals.weights[0]
        origin = mean if in_float64 else xp.astype(mean, anchor.dtype)
        matrix, step = rows.map_reduce(_scatter_about, origin, in_float64), mean - origin
        matrix -= weight * step[:, None] * step
    else:
        sums = rows.map_reduce(_sums_about, anchor)
        step, weight = sums.mean_offsets()[0, :], sums.weights[0]
        mean, matrix = (
            anchor[0, :] + step,
            sums.second_moments[0, ...] - weight * step[:, None] * step,
        )
        matrix += 0 * sums.objective  # a row of NaN counts toward nothing, and shows only there
    (spread,) = read_scalars(xp.linalg.trace(matrix) / weight)
    least = 0 if in_float64 else xp.finfo(anchor.dtype).smallest_normal ** 0.5
    if not least <= spread < np.inf:
        return None
    # In a large matrix, the eigenproblem is worth no more digits than the products had.
    dtype = xp.float64 if in_float64 or width < _LARGE_EIGH else anchor.dtype
    return Axes(mean, *_descending(matrix, count, dtype), weight)


def is_reliable(squares: Array, count: int, eps: float) -> bool:
    """Whether the first ``count`` came out of products of this precision with their digits."""
    return bool(read_scalars(squares[count - 1] >= _RELIABLE * eps * squares[0])[0])


def of_wide_table(X: Array, weights: Array | None, count: int, by_svd: bool) -> Axes:
    """From the rows' own Gram matrix, which is fast but squares the condition, or by SVD."""
    xp = namespace(X)
    require_memory(32 * X.size, X, f"PCA of {X.shape[0]:,} x {X.shape[1]:,}", "Use fewer rows.")
    weights = as_float64(xp.ones_like(X[:, 0])) if weights is None else weights
    # Not just any row: one of weight 0 may hold a fill value, which would round the others away.
    anchor = as_float64(xp.take(X, xp.argmax(weights, keepdims=True), axis=0))[0, :]
    centred, weight = X - anchor, xp.sum(weights)
    step = weights @ centred / weight
    centred -= step
    centred *= xp.sqrt(weights)[:, None]
    if by_svd:
        axes, lengths, _ = xp.linalg.svd(with_fewest_rows(centred).T, full_matrices=False)
        return Axes(anchor + step, lengths**2, axes.T, weight, resolution=1e-28)
    squares, mixes = _descending(centred @ centred.T, count, xp.float64)
    if mixes.shape[0] == X.shape[0]:  # centring leaves the rows one dimension short
        squares[-1] = 0
    lengths = xp.sqrt(xp.where(squares > 0, squares, 1.0))[: mixes.shape[0]]
    return Axes(anchor + step, squares, (mixes / lengths[:, None]) @ centred, weight)


def by_products(X: Array, weights: Array | None, summary: Summary, count: int) -> Axes | None:
    """A few axes of a large table, to the precision of its dtype, without the scatter matrix.

    None where that matrix is the faster way, or the only one to get all the digits.
    """
    side, limits = min(X.shape), namespace(X).finfo(X.dtype)
    affordable = side // (2 * block_size(count))  # these cost about what the matrix would
    total, tol = summary.variance * summary.weight * X.shape[1], max(2 * float(limits.eps), 1e-14)
    if summary.variance <= math.sqrt(limits.smallest_normal) or total >= math.sqrt(limits.max):
        return None
    if weights is not None and not (has_weight := to_host(weights) > 0).all():
        # The summary says nothing of the other rows, whose products might overflow.
        kept = constant(np.flatnonzero(has_weight), X)
        X, weights = (namespace(X).take(array, kept, axis=0) for array in (X, weights))
    operator = Operator(partial(scatter_times, X, summary.mean, weights), X.shape[1], X, tol)
    with serial_blas():
        found = davidson(operator, count, np.random.default_rng(0), tol, affordable)
    rest = total - found.values.sum()
    if found.excess or min(found.values[-1], rest) < _RELIABLE * tol * total:
        return None
    squares = _completed(constant(found.values.copy(), X), total, side)
    return Axes(summary.mean, squares, found.vectors.T, constant(summary.weight, X))


def suits_products(shape: tuple[int, int], count: int) -> bool:
    return min(shape) >= 2 * _USUAL_PRODUCTS * block_size(count)


def _descending(matrix: Array, count: int, dtype: Any) -> tuple[Array, Array]:
    xp, size = namespace(matrix), matrix.shape[0]
    total = xp.linalg.trace(matrix)
    shares = xp.astype(matrix / xp.where(total > 0, total, 1.0), dtype, copy=False)
    with serial_blas() if size < _THREADED_EIGH else nullcontext():
        values, vectors = largest_eigenpairs(shares, count if size > _FEW_AXES else size)
    return _completed(total * xp.maximum(as_float64(values), 0.0), total, size), as_float64(
        vectors.T
    )


def _completed(squares: Array, total: Array, size: int) -> Array:
    """With what is left of the total shared evenly among the other axes."""
    xp, others = namespace(squares), size - squares.shape[0]
    share = xp.maximum(total - xp.sum(squares), 0.0) / max(others, 1)
    return xp.concat([squares, xp.broadcast_to(share, (others,))])


class _OneComponent(SoftmaxRule):
    """The softmax of a single cost is 1."""

    def __call__(self, costs: Array) -> SoftAssignment:
        ones = namespace(costs).ones_like(costs)
        return SoftAssignment(ones, ones, costs[0, :])


def _sums_about(block: Block, anchor: Array) -> SoftSums:
    """An E-step with one component, to which every row belongs in full."""
    zeros = namespace(anchor).zeros_like(anchor)
    return soft_sums(
        block.X,
        Components(anchor, zeros, zeros[:, 0], _OneComponent()),
        anchor,
        block.weights,
        SecondMoments.FULL,
    )


def _scatter_about(block: Block, origin: Array, in_float64: bool) -> Array:
    return scatter(block.X, origin, None, block.weights, in_float64)
