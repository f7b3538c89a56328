"""Starting centres for the methods that refine them in a way of their own."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._core.context import Context
from gpuclust._core.validation import check_option
from gpuclust._data import ResidentRows
from gpuclust._data.columns import broad_sample
from gpuclust.cluster.kmeans.relocation import rough_centres
from gpuclust.cluster.kmeans.seeding import SEEDINGS

_LEAST_ROWS, _ROWS_PER_CLUSTER = 8192, 64


def starting_centres(context: Context, init: Any, count: int, rng: np.random.Generator) -> Array:
    """``init`` is an array, a seeding, or "k-means" for a quick one on a sample."""
    if not isinstance(init, str):
        return context.checked_points(init, "init", count)
    if check_option("init", init, ("k-means", *SEEDINGS)) in SEEDINGS:
        return context.to_device(SEEDINGS[init](context.rows, count, rng))
    sample = broad_sample(
        context.rows, context.validate(), max(_LEAST_ROWS, _ROWS_PER_CLUSTER * count), rng
    )
    return context.to_device(rough_centres(ResidentRows(*sample), count, rng))
