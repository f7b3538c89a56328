"""From a (panels, k, lanes) table of costs to shares, in place."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.elementary import exp, log


@inlined
def _cheapest(table: Array, p: int, labels: Array) -> Any:
    _, k, lanes = table.shape
    least, label = simd.load(table, p * k * lanes), simd.zeros_like(table)
    for j in range(1, k):
        cost = simd.load(table, (p * k + j) * lanes)
        label, least = simd.where(cost < least, j, label), simd.minimum(cost, least)
    simd.store(labels, p * lanes, label)
    return least


@kernel
def by_exponential(table: Array, labels: Array, objectives: Array) -> None:
    n_panels, k, lanes = table.shape
    for p in range(n_panels):
        least, total = _cheapest(table, p, labels), simd.zeros_like(table)
        for at in range(p * k * lanes, (p + 1) * k * lanes, lanes):
            odds = exp(least - simd.load(table, at))
            simd.store(table, at, odds)
            total = total + odds
        simd.store(objectives, p * lanes, least - log(total))
        scale = 1 / total
        for at in range(p * k * lanes, (p + 1) * k * lanes, lanes):
            simd.store(table, at, simd.load(table, at) * scale)


@kernel
def by_power(table: Array, labels: Array, objectives: Array, m: float, counts: bool) -> None:
    """With ``counts``, leaves share ** m, which is share * ratio * total ** (1 - m)."""
    n_panels, k, lanes = table.shape
    for p in range(n_panels):
        least, total = _cheapest(table, p, labels), simd.zeros_like(table)
        for at in range(p * k * lanes, (p + 1) * k * lanes, lanes):
            cost = simd.load(table, at)
            ratio = simd.where(cost == least, 1, least / cost)
            odds = ratio if m == 2 else exp(log(ratio) * (1 / (m - 1)))
            simd.store(table, at, odds * ratio if counts else odds)
            total = total + odds
        damping = exp(log(total) * (1 - m))
        simd.store(objectives, p * lanes, least * damping)
        scale = damping / total if counts else 1 / total
        for at in range(p * k * lanes, (p + 1) * k * lanes, lanes):
            simd.store(table, at, simd.load(table, at) * scale)


@kernel
def copy_by_row(rows: Array, table: Array) -> None:
    lanes = simd.lanes_of(table)
    for i in range(len(rows)):
        p, lane = np.uint64(i // lanes), np.uint64(i % lanes)
        for j in range(rows.shape[1]):
            rows[i, j] = table[p, j, lane]
