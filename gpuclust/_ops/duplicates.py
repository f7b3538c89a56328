"""Finding equal rows, which would otherwise tie everywhere in a search for neighbours."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, chunks, row_chunks, to_host


class Distinct(NamedTuple):
    """The sets of equal rows in a table, as indexes on the host."""

    rows: Array  # (n_distinct,): the first of each set, ascending
    inverse: Array  # (n_samples,): for every row, the place of its set in `rows`


def distinct_rows(X: Array) -> Distinct:
    """Return the sets of equal rows of X. Only rows that share a hash are compared."""
    rows = np.ascontiguousarray(to_host(X))
    indexes = np.arange(len(rows))
    first = _first_occurrences(_hashes(rows))
    copies = np.flatnonzero(first != indexes)
    for part in chunks(len(copies), X.shape[1], rows):
        candidates = copies[part]
        collisions = candidates[np.any(rows[candidates] != rows[first[candidates]], axis=1)]
        first[collisions] = collisions
    is_first = first == indexes
    return Distinct(np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first])


def without_surplus_copies(X: Array, max_copies: int) -> Distinct:
    """Return the first ``max_copies`` rows of each set of equal ones, as if they were distinct.

    Each later copy belongs to the last of its set that is kept.
    """
    rows, sets = distinct_rows(X)
    indexes = np.arange(len(sets))
    sizes = np.bincount(sets) if len(rows) < len(sets) else np.ones(1)
    if sizes.max() <= max_copies:
        return Distinct(indexes, indexes)
    by_set = np.argsort(sets, kind="stable")
    last_kept = (np.cumsum(sizes) - sizes + max_copies - 1)[sets[by_set]]
    stand_ins = np.empty_like(indexes)
    stand_ins[by_set] = by_set[np.minimum(indexes, last_kept)]
    is_kept = stand_ins == indexes
    return Distinct(np.flatnonzero(is_kept), (np.cumsum(is_kept) - 1)[stand_ins])


def _hashes(rows: Array) -> Array:
    """Return a 64-bit hash of the bits of each row."""
    rng = np.random.default_rng(0)
    odd_multipliers = rng.integers(2**63, size=rows.shape[1], dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(rows), np.uint64)
    for part in row_chunks(rows):
        bits = (rows[part] + 0.0).view(f"u{rows.itemsize}").astype(np.uint64)  # -0.0 + 0.0 is 0.0
        hashes[part] = (bits ^ (bits >> 29)) @ odd_multipliers
    return hashes


def _first_occurrences(values: Array) -> Array:
    """Return, for each value, the lowest index at which it occurs."""
    order = np.argsort(values)
    run_starts = np.flatnonzero(np.r_[True, np.diff(values[order]) != 0])
    run_lengths = np.diff(run_starts, append=len(order))
    first = np.empty_like(order)
    first[order] = np.repeat(np.minimum.reduceat(order, run_starts), run_lengths)
    return first
