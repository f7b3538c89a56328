"""Which rows may be each other's neighbours, and at what cost."""

from typing import NamedTuple

from gpuclust._backend import Array
from gpuclust._kernels.metric import Metric


class Rules(NamedTuple):
    """The arrays are on the host, with an entry for each row."""

    metric: Metric = Metric()  # one that finishes by scaling
    sizes: Array | None = None  # multiply costs by the harmonic mean of two sizes, as Ward does
    groups: Array | None = None  # int32; rows of one group are not neighbours
    limits: Array | None = None  # a row's neighbours that cost more than this may be left out
