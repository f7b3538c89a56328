"""The E-step, a batch of rows at a time: costs, shares, then sums.

Matrix products run on tensor cores in three-product TF32, on gaps from each component's own
centre. Each program sums a fixed slab of rows into a cell of its own, so there are no atomics.
"""

from collections.abc import Iterator

import numpy as np
import triton
import triton.language as tl

from gpuclust._backend import Array, namespace
from gpuclust._kernels.components import Components, Squares
from gpuclust._kernels.gpu import launcher
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.tiles import depth_step, load_centred, load_rows, row_range

BATCH_CELLS = 1 << 24
_ROWS = 64
_ENOUGH_PROGRAMS = 2048
_MOST_SLABS = 64


def soft_totals(
    X: Array, components: Components, anchors: Array, weights: Array | None, kind: Squares
) -> tuple[Array, ...]:
    xp, (count, width) = namespace(X), anchors.shape
    X, anchors = xp.ascontiguousarray(X), xp.ascontiguousarray(anchors)
    step, full = depth_step(width, 32), kind is Squares.FULL
    tiles = triton.cdiv(width, step) ** (1 + full)
    slabs = min(
        triton.cdiv(_ENOUGH_PROGRAMS, count * tiles), _MOST_SLABS, triton.cdiv(len(X), _ROWS)
    )
    shapes = (count,), (count, width), (count, width, width) if full else (count, width)
    partials = [xp.empty((slabs, *shape)) for shape in shapes]
    totals, offsets, squares = sums = [xp.zeros(shape) for shape in shapes]
    negligible = np.float32(components.negligible(X.dtype))
    objective = xp.zeros(())
    for part, table, _, objectives in _batches(X, components, counts=True):
        own = objectives if weights is None else xp.ascontiguousarray(weights[part])
        launcher.launch(
            _add_moments,
            slabs * count * tiles,
            *(X[part], anchors, table, own, *partials, negligible),
            *(np.int64(len(objectives)), np.int32(count), np.int32(slabs)),
            D=width,
            BM=_ROWS,
            BK=step,
            FULL=full,
            WEIGHTED=weights is not None,
            warps=8,
        )
        objective += (objectives if weights is None else own * objectives).sum(dtype=xp.float64)
        for running, partial in zip(sums, partials, strict=True):
            running += partial.sum(axis=0)
    return (
        totals,
        offsets,
        (squares + squares.transpose(0, 2, 1)) / 2 if full else squares,
        objective,
    )


def soft_findings(X: Array, components: Components, keep_shares: bool) -> tuple[Array, ...]:
    xp, count = namespace(X), len(components.centres)
    labels, objectives = xp.empty(len(X), dtype=xp.int32), xp.empty(len(X), dtype=X.dtype)
    shares = xp.empty((len(X), count), dtype=X.dtype) if keep_shares else None
    for part, table, *findings in _batches(xp.ascontiguousarray(X), components, counts=False):
        labels[part], objectives[part] = findings
        if shares is not None:
            shares[part] = table.T
    return labels, objectives, shares


def _batches(
    X: Array, components: Components, counts: bool
) -> Iterator[tuple[slice, Array, Array, Array]]:
    """Rows; their (k, rows) shares, or how much they count; their labels; their objectives."""
    xp, (count, width) = namespace(X), components.centres.shape
    parameters = [xp.ascontiguousarray(array) for array in components[:3]]
    m = components.fuzzifier or 2.0
    size = _ROWS * triton.cdiv(BATCH_CELLS, count * _ROWS)  # keeps every batch aligned
    for start in range(0, len(X), size):
        rows = X[start : start + size]
        table = xp.empty((count, len(rows)), dtype=X.dtype)
        labels, objectives = xp.empty(len(rows), dtype=xp.int32), xp.empty(len(rows), dtype=X.dtype)
        blocks, sizes = triton.cdiv(len(rows), _ROWS), (np.int64(len(rows)), np.int32(count))
        launcher.launch(
            _fill_costs,
            blocks * count,
            *(rows, *parameters, table, *sizes),
            D=width,
            BM=_ROWS,
            BK=depth_step(width, 32),
            TRIANGULAR=components.factors.ndim == 3,
        )
        launcher.launch(
            _normalise,
            triton.cdiv(len(rows), 2 * _ROWS),
            *(table, labels, objectives, *sizes, np.float32(1 / (m - 1)), np.float32(1 - m)),
            BM=2 * _ROWS,
            FUZZY=components.fuzzifier is not None,
            COUNTS=counts,
        )
        yield slice(start, start + len(rows)), table, labels, objectives


@jit
def _fill_costs(
    X: tl.tensor,
    centres: tl.tensor,
    factors: tl.tensor,
    biases: tl.tensor,
    table: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    TRIANGULAR: tl.constexpr,
) -> None:
    rows, j = row_range(tl.program_id(0) // k, BM), (tl.program_id(0) % k).to(tl.int64)
    live = rows < n
    costs = tl.zeros((BM,), tl.float32)
    for first in range(0, D, BK):
        columns = first + tl.arange(0, BK)
        if TRIANGULAR:
            whitened = tl.zeros((BM, BK), tl.float32)
            for start in range(0, first + BK, BK):
                inner = start + tl.arange(0, BK)
                gaps = load_centred(X, centres + j * D, rows, live, inner, D)
                factor = load_rows(factors + j * D * D, inner, inner < D, columns, D)
                whitened = tl.dot(gaps, factor, whitened, input_precision="tf32x3")
        else:
            scales = tl.load(factors + j * D + columns, mask=columns < D, other=0.0)
            whitened = load_centred(X, centres + j * D, rows, live, columns, D) * scales[None, :]
        costs += tl.sum(whitened * whitened, axis=1)
    tl.store(table + j * n + rows, costs + tl.load(biases + j), mask=live)


@jit
def _normalise(
    table: tl.tensor,
    labels: tl.tensor,
    objectives: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    power: tl.tensor,
    one_less_m: tl.tensor,
    BM: tl.constexpr,
    FUZZY: tl.constexpr,
    COUNTS: tl.constexpr,
) -> None:
    rows = row_range(tl.program_id(0), BM)
    live = rows < n
    least, label = tl.full((BM,), float("inf"), tl.float32), tl.zeros((BM,), tl.int32)
    for j in range(k):
        cost = tl.load(table + n * j + rows, mask=live, other=0.0)
        label, least = tl.where(cost < least, j, label), tl.minimum(cost, least)
    total = tl.zeros((BM,), tl.float32)
    for j in range(k):
        cost = tl.load(table + n * j + rows, mask=live, other=0.0)
        total += _odds(cost, least, power, FUZZY)

    scale = 1 / total
    if FUZZY:
        damping = tl.exp(tl.log(total) * one_less_m)
        objective = least * damping
        if COUNTS:
            scale *= damping
            power += 1
    else:
        objective = least - tl.log(total)
    tl.store(labels + rows, label, mask=live)
    tl.store(objectives + rows, objective, mask=live)
    for j in range(k):
        cost = tl.load(table + n * j + rows, mask=live, other=0.0)
        tl.store(table + n * j + rows, _odds(cost, least, power, FUZZY) * scale, mask=live)


@jit
def _odds(cost: tl.tensor, least: tl.tensor, power: tl.tensor, FUZZY: tl.constexpr) -> tl.tensor:
    exponent = least - cost
    if FUZZY:
        exponent = tl.where(cost == least, 0.0, tl.log(least / cost) * power)
    return tl.exp(exponent)


@jit
def _add_moments(
    X: tl.tensor,
    anchors: tl.tensor,
    table: tl.tensor,
    weights: tl.tensor,
    totals: tl.tensor,
    offsets: tl.tensor,
    squares: tl.tensor,
    negligible: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    slabs: tl.tensor,
    D: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    FULL: tl.constexpr,
    WEIGHTED: tl.constexpr,
) -> None:
    cell = (tl.program_id(0) % (slabs * k)).to(tl.int64)
    slab, j, tile = cell // k, cell % k, tl.program_id(0) // (slabs * k)
    across = (D + BK - 1) // BK
    columns, others = tile % across * BK + tl.arange(0, BK), tile // across * BK + tl.arange(0, BK)

    total, first = tl.zeros((BM,), tl.float64), tl.zeros((BK,), tl.float64)
    diagonal, matrix = tl.zeros((BK,), tl.float64), tl.zeros((BK, BK), tl.float64)
    for start in range(slab * BM, n, slabs * BM):
        rows = start + tl.arange(0, BM).to(tl.int64)
        counts = tl.load(table + j * n + rows, mask=rows < n, other=0.0)
        if tl.max(counts, axis=0) > negligible:
            if WEIGHTED:
                counts *= tl.load(weights + rows, mask=rows < n, other=0.0).to(tl.float32)
            gaps = load_centred(X, anchors + j * D, rows, rows < n, columns, D)
            pulls = gaps * counts[:, None]
            total += counts.to(tl.float64)
            first += tl.sum(pulls, axis=0).to(tl.float64)
            if FULL:
                gaps = load_centred(X, anchors + j * D, rows, rows < n, others, D)
                matrix += tl.dot(tl.trans(pulls), gaps, input_precision="tf32x3").to(tl.float64)
            else:
                diagonal += tl.sum(pulls * gaps, axis=0).to(tl.float64)

    if tile == 0:
        tl.store(totals + cell, tl.sum(total, axis=0))
    if tile < across:
        tl.store(offsets + cell * D + columns, first, mask=columns < D)
    if FULL:
        mask = (columns < D)[:, None] & (others < D)[None, :]
        tl.store(squares + (cell * D + columns[:, None]) * D + others[None, :], matrix, mask=mask)
    else:
        tl.store(squares + cell * D + columns, diagonal, mask=columns < D)
