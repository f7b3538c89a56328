"""Group sums in 64-bit fixed point, with no sort and no float atomics.

Integer addition is associative, so the sums do not depend on the order in which atomics land. A
first pass finds the exponents of each group's largest terms, which set that group's fixed-point
scale: a term is truncated to about ``n_samples * 2**-61`` of the largest. A second pass adds the
terms. For float64 samples, a second integer ("limb") sums what the first one truncates.

In the kernels, ``D`` is n_features, and a tile has ``BM`` samples and ``BK`` features.
"""

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, namespace
from gpuclust._kernels.caches import GroupSumsCache
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.launcher import launch, ready
from gpuclust._kernels.gpu.tiles import ceil_div, features_per_step, paired_differences, row_range

# These change results, though only by rounding.
_SUM_BITS = 61  # of an int64, leaving one for the sign and two for terms above their exponent
# Smaller biased exponents count as this one, so that a fixed-point scale cannot overflow.
_MIN_EXPONENT = tl.constexpr(64)

# These change only speed.
SPAN_ROWS = 256  # samples whose labels one program compares
TILE_ROWS = 16  # samples that it reads at a time, of those whose label has changed
CONVERTED_CELLS = 256
# Small tables are replicated, so that atomics seldom wait for one address.
_MAX_REPLICAS = 64
_MAX_REPLICATED_CELLS = 1 << 18

# The layout of a float64.
_MANTISSA_BITS = tl.constexpr(52)
_EXPONENT_BIAS = tl.constexpr(1023)
_NOT_FINITE_EXPONENT = tl.constexpr(2047)
_NAN_BITS = tl.constexpr(4095 << 51)


def group_table(
    X: Array,
    labels: Array,
    anchors: Array,
    weights: Array | None,
    previous: Array | None,
    cache: GroupSumsCache | None = None,
) -> Array:
    """Return the (n_groups, n_features + 2) table of `group_sums`."""
    xp = namespace(X)
    n_samples, n_features = X.shape
    n_groups = len(anchors)
    table = xp.empty((n_groups, n_features + 2))
    n_programs = ceil_div(n_samples, SPAN_ROWS)
    n_replicas = max(1, min(_MAX_REPLICAS, _MAX_REPLICATED_CELLS // table.size, n_programs))
    n_limbs = 2 if X.dtype == np.float64 else 1

    # The accumulators are two exponents for each group, and then the cells of the tables. Each
    # call zeroes those of the next, which saves that one a launch.
    cache = cache or GroupSumsCache()
    n_accumulators = 2 * n_groups + n_replicas * table.size * n_limbs
    accumulators = cache.zeroed_accumulators
    cache.zeroed_accumulators = None  # in case this call fails half way
    if accumulators is None or len(accumulators) != n_accumulators:
        accumulators = xp.zeros(n_accumulators, dtype=xp.int64)
    exponents = accumulators[: 2 * n_groups]
    cells = accumulators[2 * n_groups :]
    term_bits = _SUM_BITS - n_samples.bit_length()
    fixed_point = exponents, cells, np.int32(term_bits), np.int32(n_groups), np.int32(n_replicas)

    X = ready(X)
    labels = ready(labels, np.int32)
    anchors = ready(anchors, np.float64)
    # An array that is absent is never read, so any other may hold its place.
    optional = (
        anchors if weights is None else ready(weights, np.float64),
        np.int32(weights is not None),
        labels if previous is None else ready(previous, np.int32),
        np.int32(previous is not None),
    )
    for finds_exponents in (True, False):
        launch(
            _accumulate,
            n_programs,
            *(X, labels, anchors, *optional, np.int64(n_samples), *fixed_point),
            D=n_features,
            SPAN=SPAN_ROWS,
            BM=TILE_ROWS,
            BK=features_per_step(n_features, 32),
            LIMBS=n_limbs,
            FINDS_EXPONENTS=finds_exponents,
        )

    next_accumulators = xp.empty_like(accumulators)
    launch(
        _convert_to_float64,
        ceil_div(table.size, CONVERTED_CELLS),
        *(table, next_accumulators, *fixed_point),
        D=n_features,
        SIZE=CONVERTED_CELLS,
        LIMBS=n_limbs,
    )
    cache.zeroed_accumulators = next_accumulators
    return table


@jit
def _accumulate(
    X: tl.tensor,
    labels: tl.tensor,
    anchors: tl.tensor,
    weights: tl.tensor,
    has_weights: tl.tensor,
    previous: tl.tensor,
    has_previous: tl.tensor,
    n_samples: tl.tensor,
    exponents: tl.tensor,
    cells: tl.tensor,
    term_bits: tl.tensor,
    n_groups: tl.tensor,
    n_replicas: tl.tensor,
    D: tl.constexpr,
    SPAN: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    LIMBS: tl.constexpr,
    FINDS_EXPONENTS: tl.constexpr,
) -> None:
    """Make either pass over the samples of one span whose label has changed."""
    span = row_range(tl.program_id(0), SPAN)
    n_previous = tl.where(has_previous != 0, n_samples, 0)
    old_labels = tl.load(previous + span, mask=span < n_previous, other=-1)
    changed = (tl.load(labels + span, mask=span < n_samples, other=-1) != old_labels).to(tl.int32)
    n_changed = tl.sum(changed, axis=0)
    n_changed_so_far = tl.cumsum(changed, axis=0)
    n_with_previous = tl.where(has_previous != 0, n_changed, 0)
    n_with_weights = tl.where(has_weights != 0, n_changed, 0)
    replica_start = (tl.program_id(0) % n_replicas).to(tl.int64) * n_groups

    for n_done in range(0, n_changed, BM):
        ranks = n_done + tl.arange(0, BM)  # among the changed samples
        positions = tl.sum((n_changed_so_far[None, :] <= ranks[:, None]).to(tl.int32), axis=1)
        rows = tl.program_id(0).to(tl.int64) * SPAN + positions
        group = tl.load(labels + rows, mask=ranks < n_changed, other=-1)
        old_group = tl.load(previous + rows, mask=ranks < n_with_previous, other=-1)
        weight = tl.load(weights + rows, mask=ranks < n_with_weights, other=1.0)

        for _ in range(1 + has_previous):  # add to the new group, then subtract from the old one
            live = group >= 0
            first_cell = (replica_start + group) * (D + 2)
            square = tl.zeros((BM,), tl.float64)
            offset_scale, weight_scale, square_scale = _scales(
                exponents + 2 * group, live, term_bits
            )
            for start in range(0, D, BK):
                columns = start + tl.arange(0, BK)
                differences = paired_differences(X, rows, anchors, group, live, columns, D)
                square += tl.sum(differences * differences, axis=1)
                if not FINDS_EXPONENTS:
                    offsets = differences * (weight * offset_scale)[:, None]
                    mask = live[:, None] & (columns < D)[None, :]
                    targets = first_cell[:, None] + columns[None, :]
                    _add_terms(cells, targets, offsets, mask, term_bits, LIMBS)
            square *= weight
            if FINDS_EXPONENTS:
                _update_max_exponents(exponents + 2 * group, weight, live)
                _update_max_exponents(exponents + 2 * group + 1, square, live)
            else:
                _add_terms(cells, first_cell + D, weight * weight_scale, live, term_bits, LIMBS)
                _add_terms(cells, first_cell + D + 1, square * square_scale, live, term_bits, LIMBS)
            group = old_group
            weight = -weight


@jit
def _convert_to_float64(
    table: tl.tensor,
    next_accumulators: tl.tensor,
    exponents: tl.tensor,
    cells: tl.tensor,
    term_bits: tl.tensor,
    n_groups: tl.tensor,
    n_replicas: tl.tensor,
    D: tl.constexpr,
    SIZE: tl.constexpr,
    LIMBS: tl.constexpr,
) -> None:
    """Fill the table with the sum of the replicas, and ``next_accumulators`` with zeros."""
    indexes = row_range(tl.program_id(0), SIZE)
    table_size = n_groups.to(tl.int64) * (D + 2)
    live = indexes < table_size
    high = tl.zeros((SIZE,), tl.int64)
    low = tl.zeros((SIZE,), tl.int64)
    tl.store(next_accumulators + indexes, 0, indexes < 2 * n_groups)
    for replica in range(n_replicas):
        cell = (table_size * replica + indexes) * LIMBS
        high += tl.load(cells + cell, live, 0)
        if LIMBS == 2:
            low += tl.load(cells + cell + 1, live, 0)
        for limb in tl.static_range(LIMBS):
            tl.store(next_accumulators + 2 * n_groups + cell + limb, 0, live)
    total = high.to(tl.float64) + low.to(tl.float64) * _power_of_two(-term_bits)

    group = indexes // (D + 2)
    column = indexes % (D + 2)
    offset_scale, weight_scale, square_scale = _scales(exponents + 2 * group, live, term_bits)
    scale = tl.where(column < D, offset_scale, tl.where(column == D, weight_scale, square_scale))
    tl.store(table + indexes, total / scale, live)


@jit
def _update_max_exponents(exponents: tl.tensor, values: tl.tensor, live: tl.tensor) -> None:
    """Raise each of ``exponents`` to the biased exponent of its float64 value, if that is more."""
    exponent = (values.to(tl.int64, bitcast=True) >> _MANTISSA_BITS) & _NOT_FINITE_EXPONENT
    # An outdated load costs a needless atomic at worst.
    is_larger = live & (exponent > tl.load(exponents, live, 0))
    tl.atomic_max(exponents, exponent, mask=is_larger, sem="relaxed")


@jit
def _add_terms(
    cells: tl.tensor,
    indexes: tl.tensor,
    terms: tl.tensor,
    live: tl.tensor,
    term_bits: tl.tensor,
    LIMBS: tl.constexpr,
) -> None:
    """Add scaled float64 terms to the cells: their integer parts, and fractions to second limbs."""
    high = terms.to(tl.int64)
    tl.atomic_add(cells + indexes * LIMBS, high, mask=live, sem="relaxed")
    if LIMBS == 2:
        low = ((terms - high.to(tl.float64)) * _power_of_two(term_bits)).to(tl.int64)
        tl.atomic_add(cells + indexes * LIMBS + 1, low, mask=live, sem="relaxed")


@jit
def _scales(exponents: tl.tensor, live: tl.tensor, term_bits: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return the factors that take a group's offsets, weights and squares to fixed point."""
    weight = tl.load(exponents, live, 0)
    square = tl.load(exponents + 1, live, 0)
    # An offset is at most the geometric mean of the largest weight and the largest square.
    offset = (tl.maximum(weight, _MIN_EXPONENT) + tl.maximum(square, _MIN_EXPONENT) + 1) // 2
    return _scale(offset, term_bits), _scale(weight, term_bits), _scale(square, term_bits)


@jit
def _scale(exponent: tl.tensor, term_bits: tl.tensor) -> tl.tensor:
    """Return the power of two that takes a float64 of this biased exponent to 2**term_bits.

    It is NaN for the exponent of NaN and infinity, so that bad values show in the sums.
    """
    biased = (term_bits + 2 * _EXPONENT_BIAS - tl.maximum(exponent, _MIN_EXPONENT)).to(tl.int64)
    bits = tl.where(exponent < _NOT_FINITE_EXPONENT, biased << _MANTISSA_BITS, _NAN_BITS)
    return bits.to(tl.float64, bitcast=True)


@jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    """Return 2**exponent as a float64."""
    return ((exponent + _EXPONENT_BIAS).to(tl.int64) << _MANTISSA_BITS).to(tl.float64, bitcast=True)
