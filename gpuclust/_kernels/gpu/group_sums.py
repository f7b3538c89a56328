"""Group sums in 64-bit fixed point, with no sort and no float atomics.

Integer addition is associative, so the sums do not depend on the order in which atomics land.
A first pass finds each group's largest terms, which set that group's unit: a term is cut to
about ``n * 2**-61`` of the largest. For float64 rows a second limb sums what was cut off.
"""

from typing import Any

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, namespace
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.tiles import ceil_div, depth_step, paired_gaps, row_range

# A program looks at the labels of a span of rows, and reads those that moved a tile at a time.
SPAN_ROWS, TILE_ROWS = 256, 16
FINISHED_CELLS = 256
# Small tables are replicated, so that atomics seldom queue for one address.
_MOST_COPIES, _MOST_CELLS = 64, 1 << 18


def group_table(
    X: Array,
    labels: Array,
    anchors: Array,
    weights: Array | None,
    previous: Array | None,
    memory: dict[str, Any] | None = None,
) -> Array:
    xp, (n_rows, width), n_groups = namespace(X), X.shape, len(anchors)
    table, programs = xp.empty((n_groups, width + 2)), ceil_div(n_rows, SPAN_ROWS)
    copies = max(1, min(_MOST_COPIES, _MOST_CELLS // table.size, programs))
    limbs = X.itemsize // 4
    # Each call clears the cells of the next, which saves that one a launch.
    memory, n_zeros = {} if memory is None else memory, 2 * n_groups + copies * table.size * limbs
    zeros = memory.pop("zeros", ())
    if len(zeros) != n_zeros:
        zeros = xp.zeros(n_zeros, dtype=xp.int64)
    exponents, cells = zeros[: 2 * n_groups], zeros[2 * n_groups :]
    bits = 61 - n_rows.bit_length()
    totals = exponents, cells, np.int32(bits), np.int32(n_groups), np.int32(copies)

    X, labels, anchors = ready(X), ready(labels, np.int32), ready(anchors, np.float64)
    # An array that is absent is never read, so any other may hold its place.
    optional = (
        anchors if weights is None else ready(weights, np.float64),
        np.int32(weights is not None),
        labels if previous is None else ready(previous, np.int32),
        np.int32(previous is not None),
    )
    for measuring in (True, False):
        launch(
            _add_rows,
            programs,
            *(X, labels, anchors, *optional, np.int64(n_rows), *totals),
            D=width,
            SPAN=SPAN_ROWS,
            BM=TILE_ROWS,
            BK=depth_step(width, 32),
            LIMBS=limbs,
            MEASURING=measuring,
        )
    programs = ceil_div(table.size, FINISHED_CELLS)
    cleared = xp.empty_like(zeros)
    launch(_finish, programs, table, cleared, *totals, D=width, SIZE=FINISHED_CELLS, LIMBS=limbs)
    memory["zeros"] = cleared
    return table


@jit
def _units(exponents: tl.tensor, live: tl.tensor, bits: tl.tensor) -> tuple[tl.tensor, ...]:
    """What a group's offsets, weights and squares are multiplied by to become integers."""
    weight, square = tl.load(exponents, live, 0), tl.load(exponents + 1, live, 0)
    # An offset is at most the geometric mean of the largest weight and the largest square.
    offset = (tl.maximum(weight, 64) + tl.maximum(square, 64) + 1) // 2
    return _unit(offset, bits), _unit(weight, bits), _unit(square, bits)


@jit
def _unit(exponent: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """The power of two that takes a float64 of this biased exponent to ``2 ** bits``."""
    biased = (bits + 2046 - tl.maximum(exponent, 64)).to(tl.int64)
    not_a_number = 4095 << 51
    return tl.where(exponent < 2047, biased << 52, not_a_number).to(tl.float64, bitcast=True)


@jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 1023).to(tl.int64) << 52).to(tl.float64, bitcast=True)


@jit
def _finish(
    table: tl.tensor,
    cleared: tl.tensor,
    exponents: tl.tensor,
    cells: tl.tensor,
    bits: tl.tensor,
    k: tl.tensor,
    copies: tl.tensor,
    D: tl.constexpr,
    SIZE: tl.constexpr,
    LIMBS: tl.constexpr,
) -> None:
    """Add up the copies, turn fixed point into float64, and fill ``cleared`` with zeros."""
    places, count = row_range(tl.program_id(0), SIZE), k.to(tl.int64) * (D + 2)
    live, column = places < count, places % (D + 2)
    high, low = tl.zeros((SIZE,), tl.int64), tl.zeros((SIZE,), tl.int64)
    tl.store(cleared + places, 0, places < 2 * k)
    for copy in range(copies):
        cell = (count * copy + places) * LIMBS
        high += tl.load(cells + cell, live, 0)
        if LIMBS == 2:
            low += tl.load(cells + cell + 1, live, 0)
        for limb in tl.static_range(LIMBS):
            tl.store(cleared + 2 * k + cell + limb, 0, live)
    total = high.to(tl.float64) + low.to(tl.float64) * _power_of_two(-bits)
    of_offsets, of_weights, of_squares = _units(exponents + places // (D + 2) * 2, live, bits)
    unit = tl.where(column < D, of_offsets, tl.where(column == D, of_weights, of_squares))
    tl.store(table + places, total / unit, live)


@jit
def _raise_exponents(exponents: tl.tensor, values: tl.tensor, live: tl.tensor) -> None:
    exponent = (values.to(tl.int64, bitcast=True) >> 52) & 2047
    # A stale look costs a needless atomic at worst.
    is_larger = live & (exponent > tl.load(exponents, live, 0))
    tl.atomic_max(exponents, exponent, mask=is_larger, sem="relaxed")


@jit
def _add_fixed(
    cells: tl.tensor,
    places: tl.tensor,
    values: tl.tensor,
    live: tl.tensor,
    bits: tl.tensor,
    LIMBS: tl.constexpr,
) -> None:
    high = values.to(tl.int64)
    tl.atomic_add(cells + places * LIMBS, high, mask=live, sem="relaxed")
    if LIMBS == 2:
        low = ((values - high.to(tl.float64)) * _power_of_two(bits)).to(tl.int64)
        tl.atomic_add(cells + places * LIMBS + 1, low, mask=live, sem="relaxed")


@jit
def _add_rows(
    X: tl.tensor,
    labels: tl.tensor,
    anchors: tl.tensor,
    weights: tl.tensor,
    has_weights: tl.tensor,
    previous: tl.tensor,
    has_previous: tl.tensor,
    n: tl.tensor,
    exponents: tl.tensor,
    cells: tl.tensor,
    bits: tl.tensor,
    k: tl.tensor,
    copies: tl.tensor,
    D: tl.constexpr,
    SPAN: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    LIMBS: tl.constexpr,
    MEASURING: tl.constexpr,
) -> None:
    span = row_range(tl.program_id(0), SPAN)
    before = tl.load(previous + span, mask=span < n * has_previous, other=-1)
    moved = (tl.load(labels + span, mask=span < n, other=-1) != before).to(tl.int32)
    n_moved, moved_so_far = tl.sum(moved, axis=0), tl.cumsum(moved, axis=0)
    first_line = (tl.program_id(0) % copies).to(tl.int64) * k

    for done in range(0, n_moved, BM):
        ranks = done + tl.arange(0, BM)
        rows_before = tl.sum((moved_so_far[None, :] <= ranks[:, None]).to(tl.int32), axis=1)
        rows = tl.program_id(0).to(tl.int64) * SPAN + rows_before
        group = tl.load(labels + rows, mask=ranks < n_moved, other=-1)
        former = tl.load(previous + rows, mask=ranks < n_moved * has_previous, other=-1)
        weight = tl.load(weights + rows, mask=ranks < n_moved * has_weights, other=1.0)
        for _ in range(1 + has_previous):  # join one group, then leave the other
            live, line = group >= 0, (first_line + group) * (D + 2)
            square = tl.zeros((BM,), tl.float64)
            of_offsets, of_weights, of_squares = _units(exponents + 2 * group, live, bits)
            for start in range(0, D, BK):
                columns = start + tl.arange(0, BK)
                gaps = paired_gaps(X, rows, anchors, group, live, columns, D)
                square += tl.sum(gaps * gaps, axis=1)
                if not MEASURING:
                    offsets = gaps * (weight * of_offsets)[:, None]
                    mask = live[:, None] & (columns < D)[None, :]
                    _add_fixed(cells, line[:, None] + columns[None, :], offsets, mask, bits, LIMBS)
            square *= weight
            if MEASURING:
                _raise_exponents(exponents + 2 * group, weight, live)
                _raise_exponents(exponents + 2 * group + 1, square, live)
            else:
                _add_fixed(cells, line + D, weight * of_weights, live, bits, LIMBS)
                _add_fixed(cells, line + D + 1, square * of_squares, live, bits, LIMBS)
            group, weight = former, -weight
