"""Reductions of a table of distances that is never stored.

Unlike `distances`, these do not mend overflow: squared gaps must be within the range of the dtype.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from gpuclust._backend import Array, as_float64, chunks, namespace
from gpuclust._kernels import cpu, gpu
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.distances import Metric, distances, metric_variant


def _work(X: Array, Y: Array, *_: Any) -> int:
    return pair_work(X.shape[0], *Y.shape)


def _variant(Y: Array, _: Array, metric: Metric) -> tuple[Metric]:
    return metric_variant(metric)


@operation(
    cpu=lambda: cpu.kernel_apply.kernel_apply,
    gpu=lambda: gpu.kernel_apply.kernel_apply,
    work=_work,
    trial=lambda form, X, metric: form(X, X[:70, :], X[70:140, :9], metric),
    variant=_variant,
)
def kernel_apply(X: Array, Y: Array, V: Array, metric: Metric) -> Array:
    """``distances(X, Y, gauge) @ V``, as float64. All three have one dtype."""
    xp = namespace(X)
    product = xp.empty((X.shape[0], V.shape[1]), dtype=xp.float64, device=X.device)
    for part in chunks(X.shape[0], Y.shape[0], X):
        product[part, :] = as_float64(distances(X[part, :], Y, metric) @ V)
    return product


def _label_trial(form: Callable[..., Array], X: Array, metric: Metric) -> Array:
    return form(X, X[:100, :], np.array([0, 1, 30, 100]), metric)


@operation(
    cpu=lambda: cpu.kernel_apply.label_reductions,
    gpu=lambda: gpu.kernel_apply.label_reductions,
    work=_work,
    trial=_label_trial,
    variant=_variant,
)
def label_reductions(X: Array, Y: Array, starts: Array, metric: Metric) -> Array:
    """For each label and row of X, the sum, least and greatest distance to that label's rows of Y.

    Label j has the rows ``starts[j]:starts[j + 1]``, at least one; ``starts`` is on the host. The
    result is (3, labels, n), in float64.
    """
    xp = namespace(X)
    parts = chunks(X.shape[0], Y.shape[0], X)
    return xp.concat(
        [_reduced_by_label(distances(Y, X[p, :], metric), starts) for p in parts], axis=2
    )


def stored_label_reductions(table: Array, rows: Array, columns: Array, starts: Array) -> Array:
    """`label_reductions`, where the distances are those rows and columns of a stored table."""
    xp = namespace(table)

    def reduced(own: Array) -> Array:
        block = xp.take(xp.take(table, own[:, 0], axis=0), columns, axis=1)
        return xp.permute_dims(_reduced_by_label(block.T, starts), (2, 0, 1))

    # With many labels, chunks are longer, so that the loop over labels does not take over.
    values_each = table.shape[1] // (1 + min(len(starts) // 16, 16))
    return xp.permute_dims(by_rows(reduced, rows[:, None], xp.float64, values_each), (1, 2, 0))


def _reduced_by_label(table: Array, starts: Array) -> Array:
    """The table has a row for each row of Y."""
    xp = namespace(table)
    reduced = xp.empty((3, len(starts) - 1, table.shape[1]), dtype=xp.float64, device=table.device)
    for label, (start, stop) in enumerate(pairwise(starts.tolist())):
        own = table[start:stop, :]
        reduced[0, label, :] = xp.sum(own, axis=0, dtype=xp.float64)
        reduced[1, label, :] = as_float64(xp.min(own, axis=0))
        reduced[2, label, :] = as_float64(xp.max(own, axis=0))
    return reduced
