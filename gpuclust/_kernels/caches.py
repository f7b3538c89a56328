"""What `nearest` and `group_sums` keep between calls. Losing it costs time, never correctness."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuclust._backend import Array

if TYPE_CHECKING:  # importing these would import the compilers
    from gpuclust._kernels.cpu.search import bounded_search as cpu_nearest
    from gpuclust._kernels.gpu import nearest as gpu_nearest


@dataclass
class NearestCache:
    """The bounds and the low-precision copy of one X, which calls of `nearest` on it share."""

    cpu_search: "cpu_nearest.BoundedSearch | None" = None
    gpu_search: "gpu_nearest.BoundedSearch | None" = None
    # What calls on the CPU have cost so far. It tells when setting up a search has become cheaper.
    brute_force_cost: int = 0


@dataclass
class GroupSumsCache:
    """The GPU's accumulators, which each call of `group_sums` leaves zeroed for the next."""

    zeroed_accumulators: Array | None = None
