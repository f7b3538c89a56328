"""Starting centres for the methods that refine them in a way of their own."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._checks import one_of
from gpuclust._job import Job
from gpuclust._rows import ResidentRows
from gpuclust._rows.columns import broad_sample
from gpuclust.prototypes.relocation import rough_centres
from gpuclust.prototypes.seeding import SEEDINGS

_LEAST_ROWS, _ROWS_PER_CLUSTER = 8192, 64


def starting_centres(job: Job, init: Any, count: int, rng: np.random.Generator) -> Array:
    """``init`` is an array, a seeding, or "k-means" for a quick one on a sample."""
    if not isinstance(init, str):
        return job.take_points(init, "init", count)
    if one_of("init", init, ("k-means", *SEEDINGS)) in SEEDINGS:
        return job.take(SEEDINGS[init](job.rows, count, rng))
    sample = broad_sample(job.rows, job.summary, max(_LEAST_ROWS, _ROWS_PER_CLUSTER * count), rng)
    return job.take(rough_centres(ResidentRows(*sample), count, rng))
