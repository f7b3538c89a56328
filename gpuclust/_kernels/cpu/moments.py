"""The weighted moments of rows about each component's anchor, which `soft_sums` adds up.

Here the lanes of a vector are features. Rows are summed in their own dtype, a run at a time, and
the total of each run is added in float64.
"""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.components import SecondMoments
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.search.work_lists import enqueue, first_lanes
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import lanes_for

# This changes results, by rounding. A float32 sum of so few rows loses only a few bits, and the
# additions in float64 are then too rare to cost time.
RUN_ROWS = 256


class _Sums(NamedTuple):
    """One thread's running float64 sums, with the features padded to whole vectors."""

    weights: Array  # (n_components,)
    offsets: Array  # (n_components, padded)
    products: Array  # (n_components, 1, padded) for diagonals; whole tiles of rows for matrices


class _Scratch(NamedTuple):
    """One thread's space for one run and one component. Only full moments need the last two."""

    work_list: Array  # the rows of the run whose weight is not negligible
    row_weights: Array
    differences: Array | None  # as panels, one for each vector of features
    weighted: Array | None  # the differences times the weights, a row to a line


class MomentAccumulator:
    """Adds batches of the rows of X to sums about the (n_components, n_features) ``anchors``.

    A row is left out of a component's sums if its weight there is at most ``negligible``. Threads
    share the accumulator, and each has its own sums and scratch space.
    """

    def __init__(
        self, X: Array, anchors: Array, second_moments: SecondMoments, negligible: float
    ) -> None:
        self._X = X
        self._anchors = frozen(anchors)
        self._negligible = negligible
        self._is_full = second_moments is SecondMoments.FULL
        self._is_dense = second_moments is SecondMoments.NONE and negligible == 0
        self._lanes = lanes_for(X.dtype)
        self._padded = round_up(X.shape[1], max(self._lanes, COLUMNS))

    def new_sums(self) -> _Sums:
        """Return sums of zero."""
        n_components, n_features = self._anchors.shape
        height = round_up(n_features, COLUMNS) if self._is_full else 1
        return _Sums(
            weights=np.zeros(n_components),
            offsets=aligned((n_components, self._padded), float),
            products=aligned((n_components, height, self._padded), float),
        )

    def new_scratch(self) -> _Scratch:
        """Return the scratch space that `add` needs."""
        dtype = self._X.dtype
        differences = weighted = None
        if self._is_full:
            differences = aligned((self._padded // self._lanes, RUN_ROWS, self._lanes), dtype)
            # One more vector to a line keeps the lines out of each other's cache sets.
            weighted = aligned((RUN_ROWS, self._padded + self._lanes), dtype)
        work_list = np.empty(RUN_ROWS, np.uint32)
        return _Scratch(work_list, aligned((RUN_ROWS,), dtype), differences, weighted)

    def add(
        self,
        sums: _Sums,
        scratch: _Scratch,
        table: Array,
        rows: slice,
        sample_weights: Array | None,
    ) -> None:
        """Add ``X[rows]`` to the sums, weighted by ``table`` times their sample weights.

        The table is (n_panels, n_components, lanes), and may be overwritten.
        """
        if sample_weights is None:
            padded_weights = np.zeros(0, table.dtype)  # one compiled kernel serves both cases
        else:
            padded_weights = np.zeros(len(table) * self._lanes, table.dtype)
            padded_weights[: len(sample_weights)] = sample_weights
        inputs = self._X[rows], self._anchors, table, padded_weights
        if self._is_dense:
            _add_all_rows(sums.weights, sums.offsets, *inputs)
        else:
            _add_relevant_rows(*sums, *inputs, self._negligible, *scratch)

    def unpadded(self, weights: Array, offsets: Array, products: Array) -> tuple[Array, ...]:
        """Return the sums in the shapes of `SoftSums`, with each matrix made symmetric."""
        n_features = self._X.shape[1]
        offsets = offsets[:, :n_features]
        if not self._is_full:
            return weights, offsets, products[:, 0, :n_features]
        upper = products[:, :n_features, :n_features]
        return weights, offsets, np.where(np.tri(n_features, dtype=bool), upper.mT, upper)


@kernel
def _add_relevant_rows(
    total_weights: Array,
    offsets: Array,
    products: Array,
    X: Array,
    anchors: Array,
    table: Array,
    sample_weights: Array,
    negligible: float,
    work_list: Array,
    row_weights: Array,
    differences: Array,
    weighted: Array,
) -> None:
    """Add to all three `_Sums`, for each component only the rows whose weight is not negligible.

    The products are full matrices if `_Scratch` has ``differences``, and otherwise diagonals.
    """
    n_samples, n_features = X.shape
    n_components = len(anchors)
    lanes = simd.lanes_of(X)
    for run in range(0, n_samples, RUN_ROWS):
        for j in range(n_components):
            n_listed = 0
            for row in range(run, min(run + RUN_ROWS, n_samples), lanes):
                weights = simd.load(table, row * n_components + j * lanes)
                relevant = simd.bits(weights > negligible) & first_lanes(n_samples - row)
                n_listed = enqueue(work_list, n_listed, row - run, relevant)
                if len(sample_weights):
                    weights = weights * simd.load(sample_weights, row)
                simd.store(row_weights, row - run, weights)
            if n_listed == 0:
                continue

            total_weight = simd.zeros_like(X)
            for feature in range(0, n_features, lanes):
                n_left = n_features - feature
                anchor = simd.load_first(anchors, j * n_features + feature, n_left)
                total_weight = first_moment = second_moment = simd.zeros_like(X)
                for position in range(n_listed):
                    i = work_list[position]
                    x = simd.load_first(X, (run + i) * n_features + feature, n_left)
                    difference = x - anchor
                    term = difference * row_weights[i]
                    total_weight = total_weight + row_weights[i]
                    first_moment = first_moment + term
                    if differences is None:
                        second_moment = simd.fma(term, difference, second_moment)
                    else:
                        simd.store(differences, feature * RUN_ROWS + position * lanes, difference)
                        simd.store(weighted, position * weighted.shape[1] + feature, term)
                simd.add_to(offsets, j * offsets.shape[1] + feature, first_moment)
                if differences is None:
                    simd.add_to(products, j * offsets.shape[1] + feature, second_moment)
                else:
                    _add_outer_products(products, j, feature, differences, weighted, n_listed)
            total_weights[j] += simd.total(total_weight) / lanes  # every lane holds the same sum


@inlined
def _add_outer_products(
    products: Array, j: int, feature: int, differences: Array, weighted: Array, n_listed: int
) -> None:
    """Add to one vector of columns of ``products[j]``, from ``feature``, down to the diagonal."""
    _, height, padded = products.shape
    lanes = differences.shape[2]
    stride = weighted.shape[1]
    for row in range(0, min(feature + lanes, height), COLUMNS):
        tile = tiles.products(differences, feature * RUN_ROWS, weighted, row, 1, stride, n_listed)
        for offset in range(COLUMNS):
            at = (j * height + row + offset) * padded + feature
            simd.add_to(products, at, tiles.column_of(tile, offset))


@kernel
def _add_all_rows(
    total_weights: Array,
    offsets: Array,
    X: Array,
    anchors: Array,
    table: Array,
    sample_weights: Array,
) -> None:
    """Add every row to the weights and offsets of every component, with no second moments.

    Four components, a to d, share each load of a row. The table is multiplied by the sample weights
    in place.
    """
    n_samples, n_features = X.shape
    n_panels, n_components, _ = table.shape
    lanes = simd.lanes_of(X)
    last = n_components - 1
    for lane in range(n_samples - (n_panels - 1) * lanes, lanes):  # those past the last row
        for j in range(n_components):
            table[-1, j, lane] = 0

    for run in range(0, n_samples, RUN_ROWS):
        end = min(run + RUN_ROWS, n_samples)
        for j in range(n_components):
            total_weight = simd.zeros_like(X)
            for row in range(run, end, lanes):
                weights = simd.load(table, row * n_components + j * lanes)
                if len(sample_weights):
                    weights = weights * simd.load(sample_weights, row)
                    simd.store(table, row * n_components + j * lanes, weights)
                total_weight += weights
            total_weights[j] += simd.total(total_weight)

        for feature in range(0, n_features, lanes):
            n_left = n_features - feature
            for a in range(0, n_components, 4):
                b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
                anchor_a = simd.load_first(anchors, a * n_features + feature, n_left)
                anchor_b = simd.load_first(anchors, b * n_features + feature, n_left)
                anchor_c = simd.load_first(anchors, c * n_features + feature, n_left)
                anchor_d = simd.load_first(anchors, d * n_features + feature, n_left)
                sum_a = sum_b = sum_c = sum_d = simd.zeros_like(X)
                for p in range(run // lanes, -(-end // lanes)):
                    for lane in range(min(lanes, end - p * lanes)):
                        x = simd.load_first(X, (p * lanes + lane) * n_features + feature, n_left)
                        sum_a = simd.fma(x - anchor_a, table[p, a, lane], sum_a)
                        sum_b = simd.fma(x - anchor_b, table[p, b, lane], sum_b)
                        sum_c = simd.fma(x - anchor_c, table[p, c, lane], sum_c)
                        sum_d = simd.fma(x - anchor_d, table[p, d, lane], sum_d)
                # zip stops at the last component, and so drops the sums that repeat it.
                sums = sum_a, sum_b, sum_c, sum_d
                for j, offset in zip(range(a, n_components), sums):  # noqa: B905
                    simd.add_to(offsets, j * offsets.shape[1] + feature, offset)
