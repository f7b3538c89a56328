"""The E-step on the CPU, a batch of rows at a time, so that each batch stays in cache.

A batch has one table of shape (n_panels, n_components, lanes), in which each row has a lane of a
panel. A first kernel fills it with costs. A second applies the assignment rule to it in place, and
`_rule_kernel` is where that rule is recognised. Then `moments` adds up the weighted rows.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.components import (
    AssignmentRule,
    Components,
    FuzzyRule,
    SecondMoments,
    SoftmaxRule,
)
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.moments import RUN_ROWS, MomentAccumulator
from gpuclust._kernels.cpu.search.work_lists import fetch_next_panel, line_up_next
from gpuclust._kernels.cpu.threads import balanced_span, over_spans, sum_over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.elementary import exp, log
from gpuclust._kernels.cpu.vector.simd import LANES, lanes_for

# These change results, though only by rounding, as they set the order of the sums. None depends on
# the thread count, so neither does the result.
_BATCH_BYTES = 1 << 19  # of a batch's rows and table, which should fit in a core's L2 cache
_SPAN_WORK = 1 << 25  # multiply-adds in one thread's task: enough to repay waking it
_MIN_SPAN_ROWS = 1024  # enough to outweigh merging the span's sums
_RULE_WORK = 32  # multiply-adds that the rule takes for one row and component


def soft_totals(
    X: Array,
    components: Components,
    anchors: Array,
    weights: Array | None,
    second_moments: SecondMoments,
) -> tuple[Array, ...]:
    """Return the fields of `SoftSums`. Threads sum spans of rows, which are merged in order."""
    assigner = _Assigner(X, components, as_weights=True)
    negligible = components.rule.negligible_weight(len(anchors), X.dtype)
    accumulator = MomentAccumulator(assigner.X, anchors, second_moments, negligible)

    def span_totals(start: int, stop: int) -> list[Array]:
        sums = accumulator.new_sums()
        scratch = accumulator.new_scratch()
        objective = np.zeros(())
        for batch in assigner.batches(start, stop):
            sample_weights = None if weights is None else weights[batch.rows]
            accumulator.add(sums, scratch, batch.table, batch.rows, sample_weights)
            if sample_weights is None:
                objective += np.sum(batch.objectives, dtype=float)
            else:
                objective += np.sum(sample_weights * batch.objectives, dtype=float)
        return [*sums, objective]

    span = round_up(max(_SPAN_WORK // assigner.work_per_row, _MIN_SPAN_ROWS), RUN_ROWS)
    *sums, objective = sum_over_spans(span_totals, len(X), span)
    return *accumulator.unpadded(*sums), objective


def soft_assign(X: Array, components: Components, keep_memberships: bool) -> tuple[Array, ...]:
    """Return the fields of `SoftRows`."""
    assigner = _Assigner(X, components, as_weights=False)
    n_samples = len(X)
    labels = np.empty(n_samples, np.int32)
    objectives = np.empty(n_samples, X.dtype)
    memberships = None
    if keep_memberships:
        memberships = np.empty((n_samples, len(components.centres)), X.dtype)

    def fill(start: int, stop: int) -> None:
        for batch in assigner.batches(start, stop):
            labels[batch.rows] = batch.labels
            objectives[batch.rows] = batch.objectives
            if memberships is not None:
                _copy_by_row(memberships[batch.rows], batch.table)

    over_spans(fill, n_samples, balanced_span(n_samples, assigner.work_per_row, LANES))
    return labels, objectives, memberships


class _Batch(NamedTuple):
    """The soft assignment of some consecutive rows of X."""

    rows: slice
    table: Array  # (n_panels, n_components, lanes): memberships, or the rows' weights in the sums
    labels: Array
    objectives: Array


class _Assigner:
    """Computes costs and applies the rule, for any span of X and on any thread.

    Its tables hold the rule's weights if ``as_weights``, and otherwise its memberships.
    """

    def __init__(self, X: Array, components: Components, as_weights: bool) -> None:
        centres, factors, biases, rule = components
        self.X = frozen(X)
        self._n_components, n_features = centres.shape
        self.work_per_row = factors.size + _RULE_WORK * self._n_components
        self._apply_rule = _rule_kernel(rule, as_weights)
        if factors.ndim == 3:
            self._fill_costs = _fill_triangular_costs
            shape = self._n_components, round_up(n_features, COLUMNS), n_features
            transposed = np.zeros(shape, X.dtype)
            transposed[:, :n_features] = factors.mT
            factors = transposed
        else:
            self._fill_costs = _fill_diagonal_costs
        self._parameters = frozen(centres), frozen(factors), frozen(biases)

    def batches(self, start: int, stop: int) -> Iterator[_Batch]:
        """Yield the assignment of ``X[start:stop]`` in batches, each overwritten by the next."""
        X = self.X
        n_features = X.shape[1]
        lanes = lanes_for(X.dtype)
        bytes_per_row = X.itemsize * (self._n_components + n_features)
        batch_size = max(_BATCH_BYTES // bytes_per_row, RUN_ROWS)
        batch_size = round_up(min(batch_size, stop - start), LANES)

        buffer = aligned((batch_size // lanes, self._n_components, lanes), X.dtype)
        labels = np.empty(batch_size, np.int32)
        objectives = np.empty(batch_size, X.dtype)
        panel = tiles.new_panel(n_features, X.dtype)
        differences = tiles.new_panel(n_features, X.dtype)
        indexes = np.empty(LANES, np.int32)
        for first in range(start, stop, batch_size):
            size = min(batch_size, stop - first)
            table = buffer[: round_up(size, lanes) // lanes]
            self._fill_costs(table, X, first, size, *self._parameters, panel, differences, indexes)
            self._apply_rule(table, labels, objectives)
            yield _Batch(slice(first, first + size), table, labels[:size], objectives[:size])


@kernel
def _fill_diagonal_costs(
    table: Array,
    X: Array,
    first: int,
    size: int,
    centres: Array,
    factors: Array,
    biases: Array,
    panel: Array,
    differences: Array,
    indexes: Array,
) -> None:
    """Fill the table with the costs of ``X[first:first + size]``, for diagonal factors.

    The last three arguments are scratch space. Only triangular factors need ``differences``.
    """
    n_panels, n_components, lanes = table.shape
    for p in range(n_panels):
        line_up_next(indexes, first + p * lanes, first + size)
        tiles.pack(panel, X, indexes, 0, None, None)
        fetch_next_panel(X, first + p * lanes)
        for block in range(0, n_components, COLUMNS):
            tile = tiles.squared_differences(panel, (centres, factors), block)
            for offset in range(COLUMNS):  # a fixed count, so that the tile stays in registers
                j = block + offset
                if j < n_components:
                    cost = tiles.column_of(tile, offset) + biases[j]
                    simd.store(table, (p * n_components + j) * lanes, cost)


@kernel
def _fill_triangular_costs(
    table: Array,
    X: Array,
    first: int,
    size: int,
    centres: Array,
    factors: Array,
    biases: Array,
    panel: Array,
    differences: Array,
    indexes: Array,
) -> None:
    """Fill the table with the costs of ``X[first:first + size]``, for triangular factors.

    Each factor is transposed, and so lower triangular, and padded with rows of zeros to whole
    tiles. The last three arguments are scratch space.
    """
    n_panels, n_components, lanes = table.shape
    _, height, n_features = factors.shape
    for p in range(n_panels):
        line_up_next(indexes, first + p * lanes, first + size)
        tiles.pack(panel, X, indexes, 0, None, None)
        fetch_next_panel(X, first + p * lanes)
        for j in range(n_components):
            for feature in range(n_features):
                at = feature * lanes
                simd.store(differences, at, simd.load(panel, at) - centres[j, feature])
            cost = simd.zeros_like(panel)
            for row in range(0, n_features, COLUMNS):
                depth = min(row + COLUMNS, n_features)  # the rest of these rows is zero
                row_at = (j * height + row) * n_features
                tile = tiles.products(differences, 0, factors, row_at, n_features, 1, depth)
                for offset in range(COLUMNS):
                    whitened = tiles.column_of(tile, offset)
                    cost = simd.fma(whitened, whitened, cost)
            simd.store(table, (p * n_components + j) * lanes, cost + biases[j])


def _rule_kernel(rule: AssignmentRule, as_weights: bool) -> Any:
    """Return ``apply(table, labels, objectives)``, the fused form of one of the two known rules.

    It turns a table of costs into weights or memberships in place, and fills the other two arrays.
    """
    match rule:
        case SoftmaxRule():  # whose weights are its memberships
            return _apply_softmax_rule
        case FuzzyRule(m=m):
            return lambda *arrays: _apply_fuzzy_rule(*arrays, m, as_weights)
    raise TypeError(f"{type(rule).__name__} has no Numba form")


@kernel
def _apply_softmax_rule(table: Array, labels: Array, objectives: Array) -> None:
    """Turn costs into responsibilities, as `SoftmaxRule` defines them."""
    n_panels, n_components, lanes = table.shape
    for p in range(n_panels):
        start = p * n_components * lanes
        stop = start + n_components * lanes
        min_cost = _min_cost_and_label(table, p, labels)
        marginal = simd.zeros_like(table)
        for at in range(start, stop, lanes):
            joint = exp(min_cost - simd.load(table, at))
            simd.store(table, at, joint)
            marginal = marginal + joint
        simd.store(objectives, p * lanes, min_cost - log(marginal))
        scale = 1 / marginal
        for at in range(start, stop, lanes):
            simd.store(table, at, simd.load(table, at) * scale)


@kernel
def _apply_fuzzy_rule(
    table: Array, labels: Array, objectives: Array, m: float, as_weights: bool
) -> None:
    """Turn costs into the memberships u of `FuzzyRule`, or into its weights u ** m.

    With ratio = min cost / cost, u is ``ratio ** (1 / (m - 1))`` divided by its total over the
    components. So u ** m is ``u * ratio * total ** (1 - m)``, which takes only one more power.
    """
    n_panels, n_components, lanes = table.shape
    for p in range(n_panels):
        start = p * n_components * lanes
        stop = start + n_components * lanes
        min_cost = _min_cost_and_label(table, p, labels)
        total = simd.zeros_like(table)
        for at in range(start, stop, lanes):
            cost = simd.load(table, at)
            ratio = simd.where(cost == min_cost, 1, min_cost / cost)  # also where both are 0
            closeness = ratio if m == 2 else exp(log(ratio) * (1 / (m - 1)))
            simd.store(table, at, closeness * ratio if as_weights else closeness)
            total = total + closeness
        total_power = exp(log(total) * (1 - m))
        simd.store(objectives, p * lanes, min_cost * total_power)
        scale = total_power / total if as_weights else 1 / total
        for at in range(start, stop, lanes):
            simd.store(table, at, simd.load(table, at) * scale)


@inlined
def _min_cost_and_label(table: Array, p: int, labels: Array) -> Any:
    """Return the vector of lowest costs in panel ``p``, and write their components to labels."""
    _, n_components, lanes = table.shape
    min_cost = simd.load(table, p * n_components * lanes)
    label = simd.zeros_like(table)
    for j in range(1, n_components):
        cost = simd.load(table, (p * n_components + j) * lanes)
        label = simd.where(cost < min_cost, j, label)
        min_cost = simd.minimum(cost, min_cost)
    simd.store(labels, p * lanes, label)
    return min_cost


@kernel
def _copy_by_row(memberships: Array, table: Array) -> None:
    """Copy a batch's table into the (batch size, n_components) array ``memberships``."""
    lanes = simd.lanes_of(table)
    for i in range(len(memberships)):
        p = np.uint64(i // lanes)  # unsigned, which spares the check for a negative index
        lane = np.uint64(i % lanes)
        for j in range(memberships.shape[1]):
            memberships[i, j] = table[p, j, lane]
