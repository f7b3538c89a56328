"""The E-step on the GPU, in two passes: each row's normaliser, then each component's sums.

Both work on differences from a component's own centre, in the dtype of the rows. Where a row fits
in one tile, the second pass computes its costs again, so that no table of all costs is stored.
Wider rows leave their costs in a table, a chunk at a time. Each program sums a fixed slab of rows
into cells of its own, so there are no atomics.

`_fused_rule` is where the assignment rule is recognised. Under both known rules a row's membership
is its `_odds` against the row's best component, times a scale that the first pass finds.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, chunks, namespace
from gpuclust._kernels.components import (
    AssignmentRule,
    Components,
    FuzzyRule,
    SecondMoments,
    SoftmaxRule,
)
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.tiles import (
    INF,
    add_product,
    add_product_in_float64,
    ceil_div,
    features_per_step,
    load_centred,
    load_rows,
    row_range,
)

# These change results, though only by rounding, as they set the order of the sums.
ROWS_PER_WARP = 32  # one for each thread
_ENOUGH_PROGRAMS = 4096  # to fill a large card; more slabs would only add partial sums
_MIN_SLAB_ROWS = 512  # enough to outweigh writing the slab's partial sums

# These change only speed.
_SCORE_WARPS = 4
_MEMBERSHIP_ROWS = 1024  # to a program


class _FusedRule(NamedTuple):
    """An assignment rule as the kernels take it."""

    name: str  # their constant RULE
    power: float  # of a ratio of costs, which gives a ratio of fuzzy memberships


def _fused_rule(rule: AssignmentRule) -> _FusedRule:
    """Return the kernels' arguments for one of the two rules that they know."""
    match rule:
        case SoftmaxRule():
            return _FusedRule("softmax", power=1.0)  # which does not use the power
        case FuzzyRule(m=m):
            return _FusedRule("fuzzy", power=1 / (m - 1))
    raise TypeError(f"{type(rule).__name__} has no Triton form")


class _Scores(NamedTuple):
    """What the first pass finds. All but the last are (n_samples,)."""

    labels: Array
    min_costs: Array
    scales: Array  # from a row's `_odds` to its memberships, or to its weights in the sums
    objectives: Array
    costs: Array  # (n_components, n_samples), if they are kept


class _Scorer:
    """The first pass, with the arguments that the second one shares.

    ``has_products`` says whether either pass multiplies matrices, which limits the size of a tile.
    """

    def __init__(self, components: Components, has_products: bool) -> None:
        centres, factors, biases, rule = components
        self.n_components, n_features = centres.shape
        self.parameters = ready(centres), ready(factors), ready(biases)
        self.rule = _fused_rule(rule)
        self.step = features_per_step(n_features, 32 if has_products else 256 // centres.itemsize)
        self.rows_fit_a_tile = n_features <= self.step
        self.constants: dict[str, Any] = {
            "D": n_features,
            "TRIANGULAR": factors.ndim == 3,
            "RULE": self.rule.name,
        }

    def score(self, X: Array, as_weights: bool, keep_costs: bool) -> _Scores:
        """Score rows that are `ready`. The scales give weights if asked, and else memberships."""
        xp = namespace(X)
        n_samples = len(X)
        scores = _Scores(
            labels=xp.empty(n_samples, dtype=xp.int32),
            min_costs=xp.empty(n_samples, dtype=X.dtype),
            scales=xp.empty(n_samples, dtype=X.dtype),
            objectives=xp.empty(n_samples, dtype=X.dtype),
            costs=xp.empty((self.n_components, n_samples) if keep_costs else 1, dtype=X.dtype),
        )
        rows_per_program = ROWS_PER_WARP * _SCORE_WARPS
        launch(
            _score_rows,
            ceil_div(n_samples, rows_per_program),
            X,
            *self.parameters,
            np.int64(n_samples),
            np.int32(self.n_components),
            X.dtype.type(self.rule.power),
            *scores,
            **self.constants,
            BK=self.step if self.rows_fit_a_tile else 16,  # a loop of deeper steps spills registers
            BM=rows_per_program,
            AS_WEIGHTS=as_weights,
            KEEP_COSTS=keep_costs,
            warps=_SCORE_WARPS,
        )
        return scores


def soft_totals(
    X: Array,
    components: Components,
    anchors: Array,
    weights: Array | None,
    second_moments: SecondMoments,
) -> tuple[Array, ...]:
    """Return the fields of `SoftSums`."""
    xp = namespace(X)
    n_components, n_features = anchors.shape
    is_full = second_moments is SecondMoments.FULL
    has_products = is_full or components.factors.ndim == 3
    scorer = _Scorer(components, has_products)
    stores_costs = not scorer.rows_fit_a_tile
    weight_power = 1 + scorer.rule.power  # a fuzzy weight is u ** m, and m / (m - 1) is this
    negligible = components.rule.negligible_weight(n_components, X.dtype)

    # A warp multiplies 16 rows of a tile. More warps than that would repeat its products.
    warps = scorer.step // 16 if has_products else 2
    tiles_across = ceil_div(n_features, scorer.step)
    programs_per_slab = n_components * (tiles_across**2 if is_full else tiles_across)
    products_shape = (*anchors.shape, n_features) if is_full else anchors.shape
    offsets_end = n_components + anchors.size
    n_sums = offsets_end + math.prod(products_shape)

    sums = objective = None
    for chunk in chunks(len(X), n_components, X) if stores_costs else [slice(None)]:
        rows = ready(X[chunk])
        scores = scorer.score(rows, as_weights=True, keep_costs=stores_costs)
        scales = scores.scales
        objectives = scores.objectives
        if weights is not None:
            scales *= weights[chunk]
            objectives = objectives * weights[chunk]
        n_slabs = min(
            ceil_div(_ENOUGH_PROGRAMS, programs_per_slab), ceil_div(len(rows), _MIN_SLAB_ROWS)
        )
        partial_sums = xp.empty((n_slabs, n_sums))
        launch(
            _add_moments,
            n_slabs * programs_per_slab,
            rows,
            *scorer.parameters,
            np.int64(len(rows)),
            np.int32(n_components),
            X.dtype.type(weight_power),
            scores.labels,
            scores.min_costs,
            scales,
            scores.costs,
            ready(anchors, X.dtype),
            X.dtype.type(negligible),
            partial_sums,
            np.int32(n_slabs),
            **scorer.constants,
            BK=scorer.step,
            BM=ROWS_PER_WARP if has_products else ROWS_PER_WARP * warps,
            STORED_COSTS=stores_costs,
            FULL=is_full,
            warps=warps,
        )
        chunk_sums = partial_sums.sum(axis=0)
        chunk_objective = objectives.sum(dtype=xp.float64)
        # Starting from zeros would cost more launches.
        sums = chunk_sums if sums is None else sums + chunk_sums
        objective = chunk_objective if objective is None else objective + chunk_objective

    assert sums is not None
    offsets = sums[n_components:offsets_end].reshape(anchors.shape)
    products = sums[offsets_end:].reshape(products_shape)
    return sums[:n_components], offsets, products, objective


def soft_assign(X: Array, components: Components, keep_memberships: bool) -> tuple[Array, ...]:
    """Return the fields of `SoftRows`."""
    scorer = _Scorer(components, has_products=components.factors.ndim == 3)
    if not keep_memberships:
        scores = scorer.score(ready(X), as_weights=False, keep_costs=False)
        return scores.labels, scores.objectives, None

    xp = namespace(X)
    n_components = scorer.n_components
    labels = xp.empty(len(X), dtype=xp.int32)
    objectives = xp.empty(len(X), dtype=X.dtype)
    memberships = xp.empty((len(X), n_components), dtype=X.dtype)
    for chunk in chunks(len(X), n_components, X):
        scores = scorer.score(ready(X[chunk]), as_weights=False, keep_costs=True)
        chunk_size = len(scores.labels)
        transposed = xp.empty_like(scores.costs)
        launch(
            _fill_memberships,
            ceil_div(chunk_size, _MEMBERSHIP_ROWS) * n_components,
            scores.costs,
            scores.min_costs,
            scores.scales,
            transposed,
            np.int64(chunk_size),
            np.int32(n_components),
            X.dtype.type(scorer.rule.power),
            RULE=scorer.rule.name,
            BM=_MEMBERSHIP_ROWS,
        )
        labels[chunk] = scores.labels
        objectives[chunk] = scores.objectives
        memberships[chunk] = transposed.T
    return labels, objectives, memberships


@jit
def _odds(cost: tl.tensor, min_cost: tl.tensor, power: tl.tensor, RULE: tl.constexpr) -> tl.tensor:
    """Return a row's membership at ``cost``, divided by its membership at ``min_cost``."""
    log_odds = tl.log(min_cost / cost) * power if RULE == "fuzzy" else min_cost - cost
    return tl.where(cost == min_cost, 1.0, tl.exp(log_odds))  # also where both are 0 or infinite


@jit
def _scale_and_objective(
    total_odds: tl.tensor,
    min_cost: tl.tensor,
    power: tl.tensor,
    RULE: tl.constexpr,
    AS_WEIGHTS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return each row's scale for `_Scores` and its objective, from the sum of its `_odds`."""
    scale = 1 / total_odds
    if RULE == "fuzzy":
        total_power = tl.exp(-tl.log(total_odds) / power)  # total_odds ** (1 - m)
        objective = min_cost * total_power
        if AS_WEIGHTS:
            scale *= total_power
    else:
        objective = min_cost - tl.log(total_odds)
    return scale, objective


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
    """Return the cost of each of ``X[rows]`` at component j, as `Components` defines it."""
    costs = tl.zeros(rows.shape, X.dtype.element_ty)
    at = j.to(tl.int64) * D
    for first in range(0, D, BK):
        features = first + tl.arange(0, BK)
        if TRIANGULAR:
            whitened = tl.zeros((rows.shape[0], BK), costs.dtype)
            for start in range(0, first + BK, BK):  # the factor is zero below these rows
                inner = start + tl.arange(0, BK)
                differences = load_centred(X, centres + at, rows, live, inner, D)
                factor = load_rows(factors + at * D, inner, inner < D, features, D)
                whitened = add_product(whitened, differences, factor)
        else:
            diagonal = tl.load(factors + at + features, mask=features < D, other=0.0)
            whitened = load_centred(X, centres + at, rows, live, features, D) * diagonal[None, :]
        costs += tl.sum(whitened * whitened, axis=1)
    # A load for each row makes Triton give each row one thread from here on. Otherwise all the
    # threads that shared its features would repeat its exponentials.
    return costs + tl.load(biases + j + tl.zeros_like(rows))


@jit
def _score_rows(
    X: tl.tensor,
    centres: tl.tensor,
    factors: tl.tensor,
    biases: tl.tensor,
    n_samples: tl.tensor,
    n_components: tl.tensor,
    power: tl.tensor,
    labels: tl.tensor,
    min_costs: tl.tensor,
    scales: tl.tensor,
    objectives: tl.tensor,
    costs: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    TRIANGULAR: tl.constexpr,
    RULE: tl.constexpr,
    BM: tl.constexpr,
    AS_WEIGHTS: tl.constexpr,
    KEEP_COSTS: tl.constexpr,
) -> None:
    """Fill the `_Scores` of one block of rows, in one sweep over the components.

    As in the online softmax, the sum of the odds is rescaled whenever the minimum cost falls.
    """
    rows = row_range(tl.program_id(0), BM)
    live = rows < n_samples
    min_cost = tl.full((BM,), INF, X.dtype.element_ty)
    label = tl.zeros((BM,), tl.int32)
    total_odds = tl.zeros((BM,), min_cost.dtype)
    for component in range(n_components):
        j = tl.full((), component, tl.int32)
        cost = _costs(X, rows, live, centres, factors, biases, j, D, BK, TRIANGULAR)
        if KEEP_COSTS:
            tl.store(costs + n_samples * j + rows, cost, mask=live)
        is_new_min = cost < min_cost
        higher_cost = tl.where(is_new_min, min_cost, cost)
        min_cost = tl.where(is_new_min, cost, min_cost)
        label = tl.where(is_new_min, j, label)
        odds = _odds(higher_cost, min_cost, power, RULE)
        total_odds = tl.where(is_new_min, total_odds * odds + 1, total_odds + odds)

    scale, objective = _scale_and_objective(total_odds, min_cost, power, RULE, AS_WEIGHTS)
    tl.store(labels + rows, label, mask=live)
    tl.store(min_costs + rows, min_cost, mask=live)
    tl.store(scales + rows, scale, mask=live)
    tl.store(objectives + rows, objective, mask=live)


@jit
def _fill_memberships(
    costs: tl.tensor,
    min_costs: tl.tensor,
    scales: tl.tensor,
    memberships: tl.tensor,
    n_samples: tl.tensor,
    n_components: tl.tensor,
    power: tl.tensor,
    RULE: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    """Fill one block of one line of the (n_components, n_samples) memberships, from `_Scores`."""
    rows = row_range(tl.program_id(0) // n_components, BM)
    j = tl.program_id(0) % n_components
    live = rows < n_samples
    cost = tl.load(costs + n_samples * j + rows, live)
    odds = _odds(cost, tl.load(min_costs + rows, live), power, RULE)
    tl.store(memberships + n_samples * j + rows, odds * tl.load(scales + rows, live), mask=live)


@jit
def _add_moments(
    X: tl.tensor,
    centres: tl.tensor,
    factors: tl.tensor,
    biases: tl.tensor,
    n_samples: tl.tensor,
    n_components: tl.tensor,
    power: tl.tensor,
    labels: tl.tensor,
    min_costs: tl.tensor,
    scales: tl.tensor,
    costs: tl.tensor,
    anchors: tl.tensor,
    negligible: tl.tensor,
    partial_sums: tl.tensor,
    n_slabs: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    TRIANGULAR: tl.constexpr,
    RULE: tl.constexpr,
    BM: tl.constexpr,
    STORED_COSTS: tl.constexpr,
    FULL: tl.constexpr,
) -> None:
    """Sum one slab of rows for one tile of one component's moments.

    A slab is every ``n_slabs``-th block of rows. Its line of ``partial_sums`` has the weights,
    offsets and second moments, one after the other. Programs with the same slab are neighbours, so
    that they find its rows in the cache.
    """
    ACROSS: tl.constexpr = (D + BK - 1) // BK
    TILES: tl.constexpr = ACROSS * ACROSS if FULL else ACROSS
    tile = tl.program_id(0) % TILES
    slab_and_component = (tl.program_id(0) // TILES).to(tl.int64)
    slab = slab_and_component // n_components
    j = slab_and_component % n_components
    features = tile % ACROSS * BK + tl.arange(0, BK)
    other_features = tile // ACROSS * BK + tl.arange(0, BK)
    # A tile above the diagonal sums nothing, as its mirror image writes both.
    end = tl.where(tile // ACROSS > tile % ACROSS, 0, n_samples)

    total_weight = tl.zeros((BM,), tl.float64)
    offset = tl.zeros((BK,), tl.float64)
    diagonal = tl.zeros((BK,), tl.float64)
    matrix = tl.zeros((BK, BK), tl.float64)
    for start in range(slab * BM, end, n_slabs * BM):
        rows = start + tl.arange(0, BM).to(tl.int64)
        live = rows < n_samples
        min_cost = tl.load(min_costs + rows, mask=live, other=0.0)
        if STORED_COSTS:
            cost = tl.load(costs + j * n_samples + rows, mask=live, other=0.0)
        else:
            cost = _costs(X, rows, live, centres, factors, biases, j, D, BK, TRIANGULAR)
            # It may be rounded differently this time, and the winner must stay the winner.
            is_winner = tl.load(labels + rows, mask=live, other=0) == j
            cost = tl.where(is_winner, min_cost, tl.maximum(cost, min_cost))
        odds = tl.where(live, _odds(cost, min_cost, power, RULE), 0.0)
        if tl.max(odds, axis=0) > negligible:
            weights = odds * tl.load(scales + rows, mask=live, other=0.0)
            differences = load_centred(X, anchors + j * D, rows, live, features, D)
            weighted = differences * weights[:, None]
            total_weight += weights.to(tl.float64)
            offset += tl.sum(weighted, axis=0).to(tl.float64)
            if FULL:
                if ACROSS > 1:
                    differences = load_centred(X, anchors + j * D, rows, live, other_features, D)
                matrix = add_product_in_float64(matrix, tl.trans(weighted), differences)
            else:
                diagonal += tl.sum(weighted * differences, axis=0).to(tl.float64)

    total_weights = partial_sums + slab * n_components * (1 + D + (D * D if FULL else D))
    offsets = total_weights + n_components
    products = offsets + n_components.to(tl.int64) * D
    if tile == 0:
        tl.store(total_weights + j, tl.sum(total_weight, axis=0))
    if tile < ACROSS:
        tl.store(offsets + j * D + features, offset, mask=features < D)
    if FULL:
        row = features[:, None]
        column = other_features[None, :]
        in_lower_triangle = (features < D)[:, None] & (column <= row)
        tl.store(products + (j * D + row) * D + column, matrix, mask=in_lower_triangle)
        tl.store(products + (j * D + column) * D + row, matrix, mask=in_lower_triangle)
    else:
        tl.store(products + j * D + features, diagonal, mask=features < D)
