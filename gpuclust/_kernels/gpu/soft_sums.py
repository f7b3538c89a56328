"""The E-step in two passes: each row's normaliser, then each component's sums.

Both work on gaps from a component's own centre, in the dtype of the rows. Where a row fits in one
tile, the second pass computes its cost again, so that no n x k table is stored. Wider rows leave
their costs in a table, a batch at a time. Each program sums a fixed slab of rows into cells of its
own, so there are no atomics.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, chunks, namespace
from gpuclust._kernels.components import Components, SecondMoments
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.tiles import (
    INF,
    add_product,
    add_product_in_float64,
    ceil_div,
    depth_step,
    load_centred,
    load_rows,
    row_range,
)

ROWS_PER_WARP, SHARE_ROWS = 32, 1024
_SCORE_WARPS = 4
_ENOUGH_PROGRAMS, _LEAST_SLAB_ROWS = 4096, 512


class Scores(NamedTuple):
    """For each row. It counts toward a component by ``scales`` times its `_odds` there."""

    labels: Array
    least: Array  # the cost at that component
    scales: Array
    objectives: Array
    costs: Array  # (k, n), if they are kept


def soft_totals(
    X: Array, components: Components, anchors: Array, weights: Array | None, kind: SecondMoments
) -> tuple[Array, ...]:
    xp, (count, width), full = namespace(X), anchors.shape, kind is SecondMoments.FULL
    multiplies = full or components.factors.ndim == 3
    constants = _constants(components, multiplies)
    # A warp multiplies 16 rows of a tile. More warps than that would repeat its products.
    warps = constants["BK"] // 16 if multiplies else 2
    across = ceil_div(width, constants["BK"])
    tiles, stored = across * across if full else across, across > 1
    shapes = (count,), (count, width), (count, width, width) if full else (count, width)
    ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    parameters = [ready(array) for array in components[:3]]
    power = 1 + _power(components)  # a row counts by its share to the m

    sums = objective = None
    for part in chunks(len(X), count, X) if stored else [slice(None)]:
        rows = ready(X[part])
        scores = _scores(rows, components, parameters, constants, counts=True, keep=stored)
        scales, objectives = scores.scales, scores.objectives
        if weights is not None:
            scales *= weights[part]
            objectives = objectives * weights[part]
        slabs = ceil_div(_ENOUGH_PROGRAMS, count * tiles)
        slabs = min(slabs, ceil_div(len(rows), _LEAST_SLAB_ROWS))
        partials = xp.empty((slabs, ends[-1]))
        launch(
            _add_moments,
            slabs * count * tiles,
            *(rows, *parameters, np.int64(len(rows)), np.int32(count), X.dtype.type(power)),
            *(scores.labels, scores.least, scales, scores.costs, ready(anchors, X.dtype)),
            *(X.dtype.type(components.negligible(X.dtype)), partials, np.int32(slabs)),
            **constants,
            BM=ROWS_PER_WARP if multiplies else ROWS_PER_WARP * warps,
            STORED=stored,
            FULL=full,
            warps=warps,
        )
        own = partials.sum(axis=0), objectives.sum(dtype=xp.float64)
        sums, objective = own if sums is None else (sums + own[0], objective + own[1])
    assert sums is not None
    parts = (sums[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes, strict=False))
    return *parts, objective


def soft_findings(X: Array, components: Components, keep_memberships: bool) -> tuple[Array, ...]:
    xp, count = namespace(X), len(components.centres)
    constants = _constants(components, multiplies=components.factors.ndim == 3)
    parameters = [ready(array) for array in components[:3]]
    if not keep_memberships:
        scores = _scores(ready(X), components, parameters, constants, counts=False, keep=False)
        return scores.labels, scores.objectives, None

    labels, objectives = xp.empty(len(X), dtype=xp.int32), xp.empty(len(X), dtype=X.dtype)
    shares, power = xp.empty((len(X), count), dtype=X.dtype), X.dtype.type(_power(components))
    for part in chunks(len(X), count, X):
        scores = _scores(ready(X[part]), components, parameters, constants, counts=False, keep=True)
        n_rows, table = len(scores.labels), xp.empty_like(scores.costs)
        launch(
            _fill_shares,
            ceil_div(n_rows, SHARE_ROWS) * count,
            *(scores.costs, scores.least, scores.scales, table),
            *(np.int64(n_rows), np.int32(count), power),
            FUZZY=constants["FUZZY"],
            BM=SHARE_ROWS,
        )
        labels[part], objectives[part], shares[part] = scores.labels, scores.objectives, table.T
    return labels, objectives, shares


def _constants(components: Components, multiplies: bool) -> dict[str, Any]:
    width = components.centres.shape[1]
    return {
        "D": width,
        "BK": depth_step(width, 32 if multiplies else 256 // components.centres.itemsize),
        "TRIANGULAR": components.factors.ndim == 3,
        "FUZZY": components.fuzzifier is not None,
    }


def _power(components: Components) -> float:
    """Of the ratio of two costs, for the ratio of their fuzzy shares."""
    return 1 / (components.fuzzifier - 1) if components.fuzzifier else 1.0


def _scores(
    X: Array,
    components: Components,
    parameters: list[Array],
    constants: dict[str, Any],
    counts: bool,
    keep: bool,
) -> Scores:
    """With ``counts``, the scales give how much a row counts, and otherwise its shares."""
    xp, n_rows, count, number = namespace(X), len(X), len(components.centres), X.dtype.type
    scores = Scores(
        labels=xp.empty(n_rows, dtype=xp.int32),
        least=xp.empty(n_rows, dtype=X.dtype),
        scales=xp.empty(n_rows, dtype=X.dtype),
        objectives=xp.empty(n_rows, dtype=X.dtype),
        costs=xp.empty((count, n_rows) if keep else 1, dtype=X.dtype),
    )
    if constants["D"] > constants["BK"]:
        constants = constants | {"BK": 16}  # a loop over deeper steps spills registers
    launch(
        _score_rows,
        ceil_div(n_rows, ROWS_PER_WARP * _SCORE_WARPS),
        *(X, *parameters, np.int64(n_rows), np.int32(count), number(_power(components)), *scores),
        **constants,
        BM=ROWS_PER_WARP * _SCORE_WARPS,
        COUNTS=counts,
        KEEP=keep,
        warps=_SCORE_WARPS,
    )
    return scores


@jit
def _costs(
    X: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    centres: tl.tensor,
    factors: tl.tensor,
    biases: tl.tensor,
    j: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    TRIANGULAR: tl.constexpr,
) -> tl.tensor:
    """Of the rows at component j."""
    costs, at = tl.zeros(rows.shape, X.dtype.element_ty), j.to(tl.int64) * D
    for first in range(0, D, BK):
        columns = first + tl.arange(0, BK)
        if TRIANGULAR:
            whitened = tl.zeros((rows.shape[0], BK), costs.dtype)
            for start in range(0, first + BK, BK):
                inner = start + tl.arange(0, BK)
                gaps = load_centred(X, centres + at, rows, live, inner, D)
                factor = load_rows(factors + at * D, inner, inner < D, columns, D)
                whitened = add_product(whitened, gaps, factor)
        else:
            scales = tl.load(factors + at + columns, mask=columns < D, other=0.0)
            whitened = load_centred(X, centres + at, rows, live, columns, D) * scales[None, :]
        costs += tl.sum(whitened * whitened, axis=1)
    # A load for each row makes Triton give each row one thread from here on. Otherwise all the
    # threads that shared its columns would repeat its exponentials.
    return costs + tl.load(biases + j + tl.zeros_like(rows))


@jit
def _odds(cost: tl.tensor, least: tl.tensor, power: tl.tensor, FUZZY: tl.constexpr) -> tl.tensor:
    """The share at ``cost``, over that at ``least``."""
    exponent = tl.log(least / cost) * power if FUZZY else least - cost
    return tl.where(cost == least, 1.0, tl.exp(exponent))


@jit
def _score_rows(
    X: tl.tensor,
    centres: tl.tensor,
    factors: tl.tensor,
    biases: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    power: tl.tensor,
    labels: tl.tensor,
    leasts: tl.tensor,
    scales: tl.tensor,
    objectives: tl.tensor,
    table: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    TRIANGULAR: tl.constexpr,
    FUZZY: tl.constexpr,
    BM: tl.constexpr,
    COUNTS: tl.constexpr,
    KEEP: tl.constexpr,
) -> None:
    """Fill the `Scores`. The total of the odds is rescaled whenever the least cost falls."""
    rows = row_range(tl.program_id(0), BM)
    live = rows < n
    least, label = tl.full((BM,), INF, X.dtype.element_ty), tl.zeros((BM,), tl.int32)
    total = tl.zeros((BM,), least.dtype)
    for component in range(k):
        j = tl.full((), component, tl.int32)
        cost = _costs(X, rows, live, centres, factors, biases, j, D, BK, TRIANGULAR)
        if KEEP:
            tl.store(table + n * j + rows, cost, mask=live)
        cheaper = cost < least
        dearer = tl.where(cheaper, least, cost)
        least, label = tl.where(cheaper, cost, least), tl.where(cheaper, j, label)
        odds = _odds(dearer, least, power, FUZZY)
        total = tl.where(cheaper, total * odds + 1, total + odds)

    scale = 1 / total
    if FUZZY:
        damping = tl.exp(-tl.log(total) / power)
        objective = least * damping
        if COUNTS:
            scale *= damping
    else:
        objective = least - tl.log(total)
    tl.store(labels + rows, label, mask=live)
    tl.store(leasts + rows, least, mask=live)
    tl.store(scales + rows, scale, mask=live)
    tl.store(objectives + rows, objective, mask=live)


@jit
def _fill_shares(
    costs: tl.tensor,
    leasts: tl.tensor,
    scales: tl.tensor,
    shares: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    power: tl.tensor,
    FUZZY: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    rows, j = row_range(tl.program_id(0) // k, BM), tl.program_id(0) % k
    live = rows < n
    odds = _odds(tl.load(costs + n * j + rows, live), tl.load(leasts + rows, live), power, FUZZY)
    tl.store(shares + n * j + rows, odds * tl.load(scales + rows, live), mask=live)


@jit
def _add_moments(
    X: tl.tensor,
    centres: tl.tensor,
    factors: tl.tensor,
    biases: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    power: tl.tensor,
    labels: tl.tensor,
    leasts: tl.tensor,
    scales: tl.tensor,
    table: tl.tensor,
    anchors: tl.tensor,
    negligible: tl.tensor,
    partials: tl.tensor,
    slabs: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    TRIANGULAR: tl.constexpr,
    FUZZY: tl.constexpr,
    BM: tl.constexpr,
    STORED: tl.constexpr,
    FULL: tl.constexpr,
) -> None:
    """Sum one slab of rows for one tile of one component's moments.

    A line of ``partials`` has a slab's weights, offsets and squares, one after the other. Programs
    with the same slab are neighbours, so that they find its rows in the cache.
    """
    ACROSS: tl.constexpr = (D + BK - 1) // BK
    TILES: tl.constexpr = ACROSS * ACROSS if FULL else ACROSS
    tile, cell = tl.program_id(0) % TILES, (tl.program_id(0) // TILES).to(tl.int64)
    slab, j = cell // k, cell % k
    columns, others = tile % ACROSS * BK + tl.arange(0, BK), tile // ACROSS * BK + tl.arange(0, BK)
    end = tl.where(tile // ACROSS > tile % ACROSS, 0, n)  # the mirror image has this tile's sums

    total, first = tl.zeros((BM,), tl.float64), tl.zeros((BK,), tl.float64)
    diagonal, matrix = tl.zeros((BK,), tl.float64), tl.zeros((BK, BK), tl.float64)
    for start in range(slab * BM, end, slabs * BM):
        rows = start + tl.arange(0, BM).to(tl.int64)
        live = rows < n
        least = tl.load(leasts + rows, mask=live, other=0.0)
        if STORED:
            cost = tl.load(table + j * n + rows, mask=live, other=0.0)
        else:
            cost = _costs(X, rows, live, centres, factors, biases, j, D, BK, TRIANGULAR)
            # It may be rounded differently this time, and the winner must stay the winner.
            is_winner = tl.load(labels + rows, mask=live, other=0) == j
            cost = tl.where(is_winner, least, tl.maximum(cost, least))
        odds = tl.where(live, _odds(cost, least, power, FUZZY), 0.0)
        if tl.max(odds, axis=0) > negligible:
            counts = odds * tl.load(scales + rows, mask=live, other=0.0)
            gaps = load_centred(X, anchors + j * D, rows, live, columns, D)
            pulls = gaps * counts[:, None]
            total += counts.to(tl.float64)
            first += tl.sum(pulls, axis=0).to(tl.float64)
            if FULL:
                if ACROSS > 1:
                    gaps = load_centred(X, anchors + j * D, rows, live, others, D)
                matrix = add_product_in_float64(matrix, tl.trans(pulls), gaps)
            else:
                diagonal += tl.sum(pulls * gaps, axis=0).to(tl.float64)

    totals = partials + slab * k * (1 + D + (D * D if FULL else D))
    offsets = totals + k
    squares = offsets + k.to(tl.int64) * D
    if tile == 0:
        tl.store(totals + j, tl.sum(total, axis=0))
    if tile < ACROSS:
        tl.store(offsets + j * D + columns, first, mask=columns < D)
    if FULL:
        lower = (columns < D)[:, None] & (others[None, :] <= columns[:, None])
        tl.store(squares + (j * D + columns[:, None]) * D + others[None, :], matrix, mask=lower)
        tl.store(squares + (j * D + others[None, :]) * D + columns[:, None], matrix, mask=lower)
    else:
        tl.store(squares + j * D + columns, diagonal, mask=columns < D)
