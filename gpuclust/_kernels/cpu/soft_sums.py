"""The E-step, a batch of rows at a time: costs, shares, then sums, all while it is in cache."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.components import Components, SecondMoments
from gpuclust._kernels.cpu import costs, moments, shares, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, round_up
from gpuclust._kernels.cpu.threads import balanced_span, over_spans, sum_over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector.simd import LANES, lanes_for

_BATCH_BYTES = 1 << 19
# A span's size depends on the job alone, never on the thread count, so rounding is always the same.
_SPAN_WORK, _LEAST_SPAN = 1 << 25, 1024


class Batch(NamedTuple):
    rows: slice
    table: Array  # (panels, k, lanes): shares, or how much each row counts
    labels: Array
    objectives: Array


class _Scorer:
    def __init__(self, X: Array, components: Components, wants_counts: bool) -> None:
        self.X, self._fuzzifier, self._wants_counts = frozen(X), components.fuzzifier, wants_counts
        centres, factors, biases = components[:3]
        self._count, width = centres.shape
        self.work_per_row = factors.size + 32 * self._count
        self._fill_costs = costs.fill_diagonal
        if factors.ndim == 3:
            self._fill_costs = costs.fill_triangular
            transposed = np.zeros((self._count, round_up(width, COLUMNS), width), X.dtype)
            transposed[:, :width] = factors.mT
            factors = transposed
        self._parameters = frozen(centres), frozen(factors), frozen(biases)

    def batches(self, start: int, stop: int) -> Iterator[Batch]:
        """Each is overwritten by the next."""
        X, dtype, lanes = self.X, self.X.dtype, lanes_for(self.X.dtype)
        size = max(_BATCH_BYTES // (X.itemsize * (self._count + X.shape[1])), moments.RUN)
        size = round_up(min(size, stop - start), LANES)
        table = aligned((size // lanes, self._count, lanes), dtype)
        labels, objectives = np.empty(size, np.int32), np.empty(size, dtype)
        panels = tiles.new_panel(X.shape[1], dtype), tiles.new_panel(X.shape[1], dtype)
        queue = np.empty(LANES, np.int32)
        for first in range(start, stop, size):
            count = min(size, stop - first)
            used = table[: -(-count // lanes)]
            self._fill_costs(used, X, first, count, *self._parameters, *panels, queue)
            if self._fuzzifier is None:
                shares.by_exponential(used, labels, objectives)
            else:
                shares.by_power(used, labels, objectives, self._fuzzifier, self._wants_counts)
            yield Batch(slice(first, first + count), used, labels[:count], objectives[:count])


def soft_totals(
    X: Array, components: Components, anchors: Array, weights: Array | None, squares: SecondMoments
) -> tuple[Array, ...]:
    scorer = _Scorer(X, components, wants_counts=True)
    adder = moments.Adder(scorer.X, anchors, squares, components.negligible(X.dtype))

    def span_totals(start: int, stop: int) -> list[Array]:
        sums, scratch, objective = adder.new_sums(), adder.new_scratch(), np.zeros(())
        for batch in scorer.batches(start, stop):
            own = None if weights is None else weights[batch.rows]
            adder.add(sums, scratch, batch.table, batch.rows, own)
            objective += np.sum(
                batch.objectives if own is None else own * batch.objectives, dtype=float
            )
        return [*sums, objective]

    span = round_up(max(_SPAN_WORK // scorer.work_per_row, _LEAST_SPAN), moments.RUN)
    *sums, objective = sum_over_spans(span_totals, len(X), span)
    return *adder.unpadded(*sums), objective


def soft_findings(X: Array, components: Components, keep_memberships: bool) -> tuple[Array, ...]:
    scorer, count = _Scorer(X, components, wants_counts=False), len(components.centres)
    labels, objectives = np.empty(len(X), np.int32), np.empty(len(X), X.dtype)
    table = np.empty((len(X), count), X.dtype) if keep_memberships else None

    def fill(start: int, stop: int) -> None:
        for batch in scorer.batches(start, stop):
            labels[batch.rows], objectives[batch.rows] = batch.labels, batch.objectives
            if table is not None:
                shares.copy_by_row(table[batch.rows], batch.table)

    over_spans(fill, len(X), balanced_span(len(X), scorer.work_per_row, LANES))
    return labels, objectives, table
