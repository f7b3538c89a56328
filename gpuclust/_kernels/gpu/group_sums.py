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
_EXPONENT_BIAS, _NOT_FINITE, _LEAST_EXPONENT = 1023, 2047, 64


def group_table(
    X: Array, labels: Array, anchors: Array, weights: Array | None, previous: Array | None
) -> Array:
    xp, (n_rows, width), n_groups = namespace(X), X.shape, len(anchors)
    copies = max(1, min(_MOST_COPIES, _MOST_CELLS // (n_groups * (width + 2))))
    cells = xp.zeros((copies, n_groups, width + 2), dtype=xp.int64)
    exponents = xp.full((n_groups, 2), _LEAST_EXPONENT, dtype=xp.int32)
    # An array that is absent is never read, so any other may hold its place.
    given = X, labels, anchors, anchors if weights is None else weights
    inputs = [xp.ascontiguousarray(a) for a in (*given, labels if previous is None else previous)]

    def run(units: Array, measuring: bool) -> None:
        launcher.launch(
            _add_rows,
            triton.cdiv(n_rows, _ROWS),
            *(*inputs, exponents, units, cells),
            *(np.int64(n_rows), np.int32(n_groups), np.int32(copies)),
            D=width,
            BM=_ROWS,
            BK=depth_step(width, 32),
            WEIGHTED=weights is not None,
            CHANGES=previous is not None,
            MEASURING=measuring,
        )

    run(inputs[2], measuring=True)
    # An offset is at most the geometric mean of the largest weight and the largest square.
    of_offsets = (exponents[:, :1] + exponents[:, 1:] + 1) // 2
    tops = xp.concatenate([of_offsets, exponents], axis=1)
    powers = xp.ldexp(xp.ones(tops.shape), 61 - n_rows.bit_length() + _EXPONENT_BIAS - tops)
    units = xp.where(tops < _NOT_FINITE, powers, xp.nan)
    run(units, measuring=False)

    table = cells.sum(axis=0).astype(xp.float64)
    table[:, :-2] /= units[:, :1]
    table[:, -2:] /= units[:, 1:]
    return table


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
    exponents: tl.tensor,
    units: tl.tensor,
    cells: tl.tensor,
    n: tl.tensor,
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
            for start in range(0, D, BK):
                columns = start + tl.arange(0, BK)
                gaps = paired_gaps(X, rows, anchors, group, live, columns, D)
                square += tl.sum(gaps * gaps, axis=1)
                if not MEASURING:
                    factor = weight * tl.load(units + 3 * group, live, 0.0)
                    mask = live[:, None] & (columns < D)[None, :]
                    _add_fixed(line[:, None] + columns[None, :], gaps * factor[:, None], mask)
            square *= weight
            if MEASURING:
                _raise_exponents(exponents + 2 * group, weight, live)
                _raise_exponents(exponents + 2 * group + 1, square, live)
            else:
                _add_fixed(line + D, weight * tl.load(units + 3 * group + 1, live, 0.0), live)
                _add_fixed(line + D + 1, square * tl.load(units + 3 * group + 2, live, 0.0), live)
            group, weight = former, -weight
