"""Reductions of a table of distances that is never stored: its product, and sums by label.

Unlike `distances`, these do not recover from overflow: squared differences must be within the
range of the dtype.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from gpuclust._backend import Array, as_float64, chunks, namespace
from gpuclust._kernels import cpu, gpu
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.distances import Metric, distances, metric_variant, trial_rows


def _work(X: Array, Y: Array, *_: Any) -> int:
    """Return the multiply-adds for all distances between the rows of X and Y."""
    return pair_work(X.shape[0], *Y.shape)


def _variant(Y: Array, _: Array, metric: Metric) -> tuple[Metric]:
    """Return what decides the Triton binaries of a call, which is only its kind of metric."""
    return metric_variant(metric)


def _product_trial(form: Callable[..., Array], X: Array, metric: Metric) -> Array:
    """Run a form of `kernel_apply` on sample rows."""
    rows = trial_rows(X, metric)
    return form(rows, rows[:70, :], X[70:140, :9], metric)


@operation(
    cpu=lambda: cpu.kernel_apply.kernel_apply,
    gpu=lambda: gpu.kernel_apply.kernel_apply,
    work=_work,
    trial=_product_trial,
    variant=_variant,
)
def kernel_apply(X: Array, Y: Array, V: Array, metric: Metric) -> Array:
    """Return ``distances(X, Y, metric) @ V`` as an (n_samples, n_vectors) float64 array.

    ``V`` is (n_others, n_vectors), and all three arrays have one dtype. With a metric that decays,
    this applies a kernel matrix to the vectors.
    """
    xp = namespace(X)
    product = xp.empty((X.shape[0], V.shape[1]), dtype=xp.float64, device=X.device)
    for chunk in chunks(X.shape[0], Y.shape[0], X):
        product[chunk, :] = as_float64(distances(X[chunk, :], Y, metric) @ V)
    return product


def _label_trial(form: Callable[..., Array], X: Array, metric: Metric) -> Array:
    """Run a form of `label_reductions` on sample rows, with labels of 1, 29 and 70 rows."""
    X = trial_rows(X, metric)
    return form(X, X[:100, :], np.array([0, 1, 30, 100]), metric)


@operation(
    cpu=lambda: cpu.kernel_apply.label_reductions,
    gpu=lambda: gpu.kernel_apply.label_reductions,
    work=_work,
    trial=_label_trial,
    variant=_variant,
)
def label_reductions(X: Array, Y: Array, starts: Array, metric: Metric) -> Array:
    """Return the sum, min and max of the distances from each row of X to each label's rows of Y.

    Y is sorted by label: label j has the rows ``starts[j]:starts[j + 1]``, at least one, and
    ``starts`` is on the host. The result is a (3, n_labels, n_samples) float64 array.
    """
    reductions = [
        _reduce_by_label(distances(Y, X[chunk, :], metric), starts)
        for chunk in chunks(X.shape[0], Y.shape[0], X)
    ]
    return namespace(X).concat(reductions, axis=2)


def stored_label_reductions(table: Array, rows: Array, columns: Array, starts: Array) -> Array:
    """Return `label_reductions` for the precomputed distances ``table[rows][:, columns]``.

    ``rows`` and ``columns`` are arrays of indexes, the second sorted by label.
    """
    xp = namespace(table)

    def reduce_chunk(indexes: Array) -> Array:
        block = xp.take(xp.take(table, indexes[:, 0], axis=0), columns, axis=1)
        return xp.permute_dims(_reduce_by_label(block.T, starts), (2, 0, 1))

    # With many labels, chunks are longer, so that the loop over labels does not take over.
    values_per_row = table.shape[1] // (1 + min(len(starts) // 16, 16))
    reductions = by_rows(reduce_chunk, rows[:, None], xp.float64, values_per_row)
    return xp.permute_dims(reductions, (1, 2, 0))


def _reduce_by_label(table: Array, starts: Array) -> Array:
    """Reduce (n_others, n_samples) distances to their (3, n_labels, n_samples) sum, min and max."""
    xp = namespace(table)
    n_labels = len(starts) - 1
    reductions = xp.empty((3, n_labels, table.shape[1]), dtype=xp.float64, device=table.device)
    for label, (start, stop) in enumerate(pairwise(starts.tolist())):
        of_label = table[start:stop, :]
        reductions[0, label, :] = xp.sum(of_label, axis=0, dtype=xp.float64)
        reductions[1, label, :] = as_float64(xp.min(of_label, axis=0))
        reductions[2, label, :] = as_float64(xp.max(of_label, axis=0))
    return reductions
