"""Two ways to get whole fits through the slow interpreter."""

from contextlib import contextmanager

import numpy as np
import pytest

from gpuclust._data.blocked import moved
from gpuclust._kernels import cpu
from gpuclust._kernels.gpu import distances, group_sums, launcher, nearest, proofs, soft_sums
from gpuclust._ops import dispatch
from tests.stand_in.arrays import Array, ledger

_LARGE_TILES = {
    (nearest, "FILTER_TILE"): (1024, 64),
    (nearest, "REFINE_TILE"): (1024, 16),
    (nearest, "QUANTISE_ROWS"): 256,
    (group_sums, "SPAN_ROWS"): 1024,
    (group_sums, "TILE_ROWS"): 256,
    (group_sums, "CONVERTED_CELLS"): 4096,
    (distances, "PAIRED_ROWS"): 1024,
    (soft_sums, "ROWS_PER_WARP"): 512,
    (soft_sums, "_MIN_SLAB_ROWS"): 4096,
}


@contextmanager
def large_tiles(keep=()):
    """Give the kernels larger tiles, except those in ``keep``, as each tile costs the same time."""
    with no_trials_passed() as patch:
        for (module, name), size in _LARGE_TILES.items():
            if name not in keep:
                patch.setattr(module, name, size)
        yield


@contextmanager
def numbers_from_the_cpu():
    """Run the GPU forms' host code and count its launches, but take the results from Numba."""

    def load_both_forms(load):
        on_gpu = load()
        module_name = on_gpu.__module__.rpartition(".")[2]
        on_cpu = getattr(getattr(cpu, module_name), on_gpu.__name__)

        def count_and_compute(*args):
            on_gpu(*args)
            result = on_cpu(*map(_as_host_argument, args))
            if module_name in ("neighbours", "ball_search"):  # whose results are on the host
                return result
            return moved(result, lambda array: Array(np.array(array, order="C")))

        return count_and_compute

    with no_trials_passed() as patch:
        patch.setattr(launcher, "load", lambda variant: lambda *_: ledger.update(launches=1))
        patch.setattr(dispatch, "_load_triton_form", load_both_forms)
        yield


def _as_host_argument(argument):
    """Return an operation's argument with NumPy arrays. A cache has fields for both forms."""
    if type(argument).__name__.endswith("Cache"):
        return argument
    return moved(argument, lambda array: getattr(array, "memory", array))


@contextmanager
def no_trials_passed():
    """Have every kernel loaded and tried anew. Yield the patch that ends with the block."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "_is_build_trusted", {})
        patch.setattr(proofs, "_passed", set())
        patch.setattr(launcher, "_runners", {})
        yield patch
