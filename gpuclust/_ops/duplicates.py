"""Finding equal rows, which would otherwise tie everywhere in a search for neighbours."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, chunks, row_chunks, to_host


class Distinct(NamedTuple):
    """On the host."""

    rows: Array  # the first of each set of equal rows, ascending
    inverse: Array  # for every row, its place in `rows`


def distinct_rows(X: Array) -> Distinct:
    """Only rows that share a hash of their bits are compared."""
    rows = np.ascontiguousarray(to_host(X))
    multipliers = np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(rows), np.uint64)
    for part in row_chunks(rows):
        bits = (rows[part] + 0.0).view(f"u{rows.itemsize}").astype(np.uint64)  # -0.0 + 0.0 is 0.0
        hashes[part] = (bits ^ (bits >> 29)) @ multipliers

    order = np.argsort(hashes)
    starts = np.flatnonzero(np.r_[True, np.diff(hashes[order]) != 0])
    first = np.empty_like(order)
    first[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
    copies = np.flatnonzero(first != np.arange(len(rows)))
    for part in chunks(len(copies), X.shape[1], rows):
        collisions = copies[part][np.any(rows[copies[part]] != rows[first[copies[part]]], axis=1)]
        first[collisions] = collisions
    is_first = first == np.arange(len(rows))
    return Distinct(np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first])
