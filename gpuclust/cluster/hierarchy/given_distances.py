"""Merges from distances that the user has computed, square or condensed."""

import math
from collections.abc import Callable

import numpy as np

from gpuclust._backend import Array, as_float64, namespace, read_scalars
from gpuclust._core.iteration import Progress, silent
from gpuclust._ops.distances import require_table
from gpuclust._ops.linkage_table import Triangle, triangle_of
from gpuclust.cluster.hierarchy.rounds import agglomerate
from gpuclust.cluster.hierarchy.rules import Linkage, Merges, joined
from gpuclust.cluster.hierarchy.stores import Table
from gpuclust.metrics.precomputed import check_distances, check_symmetric, is_rounding

Conversion = Callable[[Array], Array]


def merge_square(table: Array, rule: Linkage, progress: Progress) -> Merges:
    least = check_distances(table)
    check_symmetric(table)
    n_samples = table.shape[0]
    dtype = namespace(table).float64 if rule.of_centres else table.dtype
    to_costs, to_heights = _conversions(table, least, rule)
    triangle = triangle_of(lambda part: to_costs(table[part, : part.stop]), n_samples, dtype, table)
    merges = joined(agglomerate(Table(rule, triangle), np.ones(n_samples), progress))
    return merges._replace(costs=to_heights(merges.costs))


def count_condensed(n_distances: int) -> int:
    """How many rows have this many distances between them."""
    n_samples = round((2 * n_distances) ** 0.5 + 0.5)
    if n_samples * (n_samples - 1) != 2 * n_distances:
        raise ValueError("A 1-D X must be condensed distances. For one column, use X[:, None].")
    return int(n_samples)


def merge_condensed(column: Array, rule: Linkage) -> Merges:
    """Read backward, the distances are the lower half of the table of the rows in reverse order."""
    xp, n_samples = namespace(column), count_condensed(column.shape[0])
    (least,) = read_scalars(xp.min(column))
    if least < 0 and not is_rounding(least, column):
        raise ValueError(f"Condensed distances must not be negative, but one is {least:g}.")
    # Beside the copy, squares take two float64 temporaries.
    require_table(column, 5 if rule.of_centres else 1, "Pass the rows themselves.")
    to_costs, to_heights = _conversions(column, least, rule)
    # One more cell stands for the last entry of the diagonal.
    cells = to_costs(xp.concat([xp.flip(column[:, 0]), column[:1, 0]]))
    numbers = np.arange(n_samples)
    store = Table(rule, Triangle(cells, numbers * (numbers - 1) // 2))
    firsts, seconds, costs = joined(agglomerate(store, np.ones(n_samples), silent))
    return Merges(n_samples - 1 - firsts, n_samples - 1 - seconds, to_heights(costs))


def _conversions(distances: Array, least: float, rule: Linkage) -> tuple[Conversion, Conversion]:
    """From distances to the costs that a `Table` holds, and from its costs to heights."""
    xp = namespace(distances)
    if not rule.of_centres:
        return lambda values: xp.maximum(values, 0.0) if least < 0 else values, lambda costs: costs
    # A power of two changes no digit, and keeps the squares within range.
    unit = 2.0 ** (math.frexp(read_scalars(xp.max(distances))[0])[1] - 1)
    return lambda values: (as_float64(values) / unit) ** 2, lambda costs: unit * np.sqrt(costs)
