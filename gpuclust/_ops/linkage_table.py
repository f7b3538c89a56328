"""Merging clusters in a stored table of the distances between them, in place."""

import numpy as np

from gpuclust._backend import Array, chunks, constant, namespace, to_host
from gpuclust._kernels.pairing import BLEND, GREATEST, LEAST, Pairing
from gpuclust._ops.forms import operation

__all__ = ["BLEND", "GREATEST", "LEAST", "Pairing", "merge_in_table"]


@operation(work=lambda table, *_: table.size)
def merge_in_table(table: Array, lines: Array, pairing: Pairing, rule: int) -> tuple[Array, ...]:
    """Combine the distances of merged clusters by ``rule``.

    Cluster c has column c and row ``lines[c]``, at first row c. Gives the new ``lines``, and each
    asking cluster's nearest other and the distance to it; all on the host.
    """
    xp, before, after = namespace(table), len(lines), len(pairing.kept)
    absorbed, shares = np.arange(before), np.zeros(before)
    absorbed[pairing.firsts], shares[pairing.firsts] = pairing.seconds, pairing.shares
    kept, absorbed = constant(pairing.kept, table), constant(absorbed[pairing.kept], table)
    shares = constant(shares[pairing.kept], table, table.dtype)

    def merged(values: Array) -> Array:
        first, second = xp.take(values, kept, axis=1), xp.take(values, absorbed, axis=1)
        if rule == BLEND:
            return first + shares * (second - first)
        return xp.minimum(first, second) if rule == LEAST else xp.maximum(first, second)

    for part in chunks(before, before, table):
        table[:after, part] = merged(table[:before, part].T).T
    numbers = xp.arange(after, device=table.device)
    partners, costs = [], []
    for part in chunks(after, before, table):
        table[part, :after] = rows = merged(table[part, :before])
        rows = xp.where(numbers[part][:, None] == numbers, xp.inf, rows)
        partners.append(xp.argmin(rows, axis=1))
        costs.append(xp.min(rows, axis=1))
    return np.arange(after), *(to_host(xp.concat(x))[pairing.asking] for x in (partners, costs))
