"""Each row's core distance: the radius of the smallest ball about it with ``min_samples`` rows."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._ops.neighbours import Rules
from gpuclust.metrics.spaces import Neighbours, Space

# These change only speed. Listed neighbours spare later searches, so dear ones call for more.
_MIN_LISTED, _MIN_LISTED_IF_DEAR, _MAX_LISTED = 4, 16, 64


class Cores(NamedTuple):
    """The core distance of each row, on the host."""

    costs: Array  # as costs of the space; infinite if a graph stores too few neighbours
    edge_rows: Array  # the row that is that far away, or the row itself
    lists: Neighbours | None  # the nearest few, if the search has found them on its way


def find_cores(space: Space, min_samples: int) -> Cores:
    """Return the core distances, for which a row counts itself. There must be that many rows."""
    rows, rank = np.arange(space.n_samples), min_samples - 1
    lists = None
    if rank > _MAX_LISTED:
        edge_rows, costs = space.kth_neighbour(rank)
    else:
        edge_rows, costs = rows, np.zeros(space.n_samples)
        min_listed = _MIN_LISTED_IF_DEAR if space.searches_every_pair else _MIN_LISTED
        if n_listed := min(max(rank, min_listed), space.n_samples - 1):
            lists = space.neighbours(rows, n_listed, Rules())
        if lists and rank:
            edge_rows, costs = (table[:, rank - 1] for table in lists)
    return Cores(costs, np.where(edge_rows >= 0, edge_rows, rows), lists)
