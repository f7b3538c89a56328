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
    (nearest, "SCREEN_TILE"): (1024, 64),
    (nearest, "REFINE_TILE"): (1024, 16),
    (nearest, "ENCODE_ROWS"): 256,
    (group_sums, "SPAN_ROWS"): 1024,
    (group_sums, "TILE_ROWS"): 256,
    (group_sums, "FINISHED_CELLS"): 4096,
    (distances, "PAIRED_ROWS"): 1024,
    (soft_sums, "ROWS_PER_WARP"): 512,
    (soft_sums, "_LEAST_SLAB_ROWS"): 4096,
}


@contextmanager
def large_tiles(keep=()):
    """The same kernels on more rows at a time, as the interpreter's time goes by the tile."""
    with nothing_proved() as patch:
        for (module, name), size in _LARGE_TILES.items():
            if name not in keep:
                patch.setattr(module, name, size)
        yield


@contextmanager
def numbers_from_the_cpu():
    """The GPU forms' host code runs and its launches are counted, but Numba gives the results."""
    real_form = dispatch._fused_form

    def form(load, hardware):
        if hardware == "cpu":
            return real_form(load, hardware)

        on_gpu = real_form(load, hardware)
        on_cpu = getattr(getattr(cpu, on_gpu.__module__.rpartition(".")[2]), on_gpu.__name__)

        def count_and_compute(*args):
            on_gpu(*args)
            args = [arg.setdefault("cpu", {}) if type(arg) is dict else arg for arg in args]
            result = on_cpu(*moved(args, lambda array: array.memory))
            return moved(result, lambda array: Array(np.array(array, order="C")))

        return count_and_compute

    with nothing_proved() as patch:
        patch.setattr(launcher, "load", lambda variant: lambda *_: ledger.update(launches=1))
        patch.setattr(dispatch, "_fused_form", form)
        yield


@contextmanager
def nothing_proved():
    """Every kernel is loaded and tried anew. Gives the patch that ends with the block."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "_verdicts", {})
        patch.setattr(proofs, "_proved", set())
        patch.setattr(launcher, "_runners", {})
        yield patch
