"""Group sums in 64-bit fixed point, with no sort and no float atomics.

Integer addition is associative, so the sums do not depend on the order in which atomics land.
A first pass finds each group's largest terms, which set that group's unit: a term is cut to
about ``n * 2**-61`` of the largest.
"""

import numpy as np
import triton
import triton.language as tl

from gpuclust._backend import Array, namespace
from gpuclust._kernels.gpu import launcher
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.tiles import depth_step, paired_gaps, row_range

_ROWS = 32
# Small tables are replicated, so that atomics seldom queue for one address.
_MOST_COPIES, _MOST_CELLS = 64, 1 << 18
_FINISHED_CELLS = 256


def group_table(
    X: Array, labels: Array, anchors: Array, weights: Array | None, previous: Array | None
) -> Array:
    xp, (n_rows, width), n_groups = namespace(X), X.shape, len(anchors)
    copies = max(1, min(_MOST_COPIES, _MOST_CELLS // (n_groups * (width + 2))))
    cells = xp.zeros((copies, n_groups, width + 2), dtype=xp.int64)
    exponents, table = xp.zeros((n_groups, 2), dtype=xp.int32), xp.empty(cells.shape[1:])
    # An array that is absent is never read, so any other may hold its place.
    given = X, labels, anchors, anchors if weights is None else weights
    inputs = [xp.ascontiguousarray(a) for a in (*given, labels if previous is None else previous)]
    shared = (
        exponents,
        cells,
        np.int32(61 - n_rows.bit_length()),
        np.int32(n_groups),
        np.int32(copies),
    )
    for measuring in (True, False):
        launcher.launch(
            _add_rows,
            triton.cdiv(n_rows, _ROWS),
            *(*inputs, np.int64(n_rows), *shared),
            D=width,
            BM=_ROWS,
            BK=depth_step(width, 32),
            WEIGHTED=weights is not None,
            CHANGES=previous is not None,
            MEASURING=measuring,
        )
    programs = triton.cdiv(table.size, _FINISHED_CELLS)
    launcher.launch(_finish, programs, table, *shared, D=width, SIZE=_FINISHED_CELLS)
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
def _finish(
    table: tl.tensor,
    exponents: tl.tensor,
    cells: tl.tensor,
    bits: tl.tensor,
    k: tl.tensor,
    copies: tl.tensor,
    D: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    places, count = row_range(tl.program_id(0), SIZE), k.to(tl.int64) * (D + 2)
    live, column, total = places < count, places % (D + 2), tl.zeros((SIZE,), tl.int64)
    for copy in range(copies):
        total += tl.load(cells + count * copy + places, live, 0)
    of_offsets, of_weights, of_squares = _units(exponents + places // (D + 2) * 2, live, bits)
    unit = tl.where(column < D, of_offsets, tl.where(column == D, of_weights, of_squares))
    tl.store(table + places, total.to(tl.float64) / unit, live)


@jit
def _raise_exponents(exponents: tl.tensor, values: tl.tensor, live: tl.tensor) -> None:
    exponent = ((values.to(tl.int64, bitcast=True) >> 52) & 2047).to(tl.int32)
    # A stale look costs a needless atomic at worst.
    tl.atomic_max(exponents, exponent, mask=live & (exponent > tl.load(exponents, live, 0)))


@jit
def _add_fixed(cells: tl.tensor, values: tl.tensor, live: tl.tensor) -> None:
    tl.atomic_add(cells, values.to(tl.int64), mask=live, sem="relaxed")


@jit
def _add_rows(
    X: tl.tensor,
    labels: tl.tensor,
    anchors: tl.tensor,
    weights: tl.tensor,
    previous: tl.tensor,
    n: tl.tensor,
    exponents: tl.tensor,
    cells: tl.tensor,
    bits: tl.tensor,
    k: tl.tensor,
    copies: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    WEIGHTED: tl.constexpr,
    CHANGES: tl.constexpr,
    MEASURING: tl.constexpr,
) -> None:
    rows = row_range(tl.program_id(0), BM)
    group = tl.load(labels + rows, mask=rows < n, other=-1)
    former = tl.full((BM,), -1, tl.int32)
    if CHANGES:
        former = tl.load(previous + rows, mask=rows < n, other=-1)
    moved = group != former
    if tl.max(moved.to(tl.int32), axis=0) > 0:
        weight = tl.full((BM,), 1.0, tl.float64)
        if WEIGHTED:
            weight = tl.load(weights + rows, mask=moved, other=0.0)
        for _ in tl.static_range(1 + CHANGES):  # join one group, then leave the other
            live = moved & (group >= 0)
            line = cells + ((tl.program_id(0) % copies).to(tl.int64) * k + group) * (D + 2)
            square = tl.zeros((BM,), tl.float64)
            of_offsets, of_weights, of_squares = _units(exponents + 2 * group, live, bits)
            for start in range(0, D, BK):
                columns = start + tl.arange(0, BK)
                gaps = paired_gaps(X, rows, anchors, group, live, columns, D)
                square += tl.sum(gaps * gaps, axis=1)
                if not MEASURING:
                    factor = weight * of_offsets
                    mask = live[:, None] & (columns < D)[None, :]
                    _add_fixed(line[:, None] + columns[None, :], gaps * factor[:, None], mask)
            square *= weight
            if MEASURING:
                _raise_exponents(exponents + 2 * group, weight, live)
                _raise_exponents(exponents + 2 * group + 1, square, live)
            else:
                _add_fixed(line + D, weight * of_weights, live)
                _add_fixed(line + D + 1, square * of_squares, live)
            group, weight = former, -weight
