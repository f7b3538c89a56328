"""Reductions of a table of distances that is never stored.

Unlike `distances`, these do not mend overflow: squared gaps must be within the range of the dtype.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from gpuclust._backend import Array, as_float64, chunks, namespace
from gpuclust._ops.distances import Gauge, distances, gauge_variant
from gpuclust._ops.forms import operation, pair_work


def _work(X: Array, Y: Array, *_: Any) -> int:
    return pair_work(X.shape[0], *Y.shape)


def _variant(Y: Array, _: Array, gauge: Gauge) -> tuple[Gauge]:
    return gauge_variant(gauge)


@operation(_work, lambda form, X, gauge: form(X, X[:70, :], X[70:140, :9], gauge), _variant)
def kernel_apply(X: Array, Y: Array, V: Array, gauge: Gauge) -> Array:
    """``distances(X, Y, gauge) @ V``, as float64. All three have one dtype."""
    xp = namespace(X)
    product = xp.empty((X.shape[0], V.shape[1]), dtype=xp.float64, device=X.device)
    for part in chunks(X.shape[0], Y.shape[0], X):
        product[part, :] = as_float64(distances(X[part, :], Y, gauge) @ V)
    return product


def _label_trial(form: Callable[..., Array], X: Array, gauge: Gauge) -> Array:
    return form(X, X[:100, :], np.array([0, 1, 30, 100]), gauge)


@operation(_work, _label_trial, _variant)
def label_reductions(X: Array, Y: Array, starts: Array, gauge: Gauge) -> Array:
    """For each label and row of X, the sum, least and greatest distance to that label's rows of Y.

    Label j has the rows ``starts[j]:starts[j + 1]``, at least one; ``starts`` is on the host. The
    result is (3, labels, n), in float64.
    """
    xp = namespace(X)
    parts = chunks(X.shape[0], Y.shape[0], X)
    return xp.concat(
        [reduced_by_label(distances(Y, X[p, :], gauge), starts) for p in parts], axis=2
    )


def reduced_by_label(table: Array, starts: Array) -> Array:
    """`label_reductions` of a stored table, which has a row for each row of Y."""
    xp = namespace(table)
    reduced = xp.empty((3, len(starts) - 1, table.shape[1]), dtype=xp.float64, device=table.device)
    for label, (start, stop) in enumerate(pairwise(starts.tolist())):
        own = table[start:stop, :]
        reduced[0, label, :] = xp.sum(own, axis=0, dtype=xp.float64)
        reduced[1, label, :] = as_float64(xp.min(own, axis=0))
        reduced[2, label, :] = as_float64(xp.max(own, axis=0))
    return reduced
