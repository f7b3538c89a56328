"""What only the stand-in for a GPU can show: failures on demand, and what a card is asked to do."""

import os

import numpy as np
import pytest

from gpuclust import BackendFallbackWarning, JobTooLargeError, KMeans, linkage
from gpuclust._backend import Placement, gpu
from gpuclust._ops import forms
from gpuclust._ops.nearest import nearest
from tests.support import hard_table, squares

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        os.environ.get("TRITON_INTERPRET") != "1", reason="needs TRITON_INTERPRET=1"
    ),
]
X = hard_table("plain", (200, 5), np.float32)


def _nearest_on_the_card():
    rows = Placement(*gpu.current()).put(X)
    return nearest(rows, rows[:9]).get()


@pytest.fixture
def spoil_launches(monkeypatch):
    from gpuclust._kernels.gpu import launcher

    monkeypatch.setattr(forms, "_verdicts", {})
    monkeypatch.setenv("GPUCLUST_STRICT", "1")
    launch = launcher.launch
    return lambda spoil: monkeypatch.setattr(
        launcher,
        "launch",
        lambda kernel, *args, **options: launch(kernel, *spoil(*args), **options),
    )


def test_fits_run_on_the_triton_forms():
    assert KMeans(3, init=X[:3], tol=1e9, backend="cupy").fit(X).kernels_ == "fused"


def test_an_overrun_is_caught(spoil_launches):
    spoil_launches(lambda *args: [a + 1 if isinstance(a, np.int64) else a for a in args])
    with pytest.raises(RuntimeError, match="out of bounds"):
        _nearest_on_the_card()


def test_a_wrong_kernel_gives_way_with_one_warning(spoil_launches, monkeypatch):
    monkeypatch.delenv("GPUCLUST_STRICT")
    spoil_launches(lambda *args: [a // 2 if isinstance(a, np.int32) else a for a in args])
    with pytest.warns(BackendFallbackWarning, match="nearest failed its check") as caught:
        results = [_nearest_on_the_card() for _ in range(2)]
    assert len(caught) == 1
    assert all(np.array_equal(got, squares(X, X[:9]).argmin(axis=1)) for got in results)


def test_running_out_of_memory_is_not_held_against_a_kernel(spoil_launches, monkeypatch):
    def exhaust(*args):
        raise MemoryError

    monkeypatch.delenv("GPUCLUST_STRICT")
    spoil_launches(exhaust)
    with pytest.raises(MemoryError):
        _nearest_on_the_card()
    assert not forms._verdicts


@pytest.mark.parametrize(
    ("method", "launches", "waits"),
    [("k-means", 70, 1), ("fuzzy c-means", 30, 1), ("full EM", 80, 2), ("batch SOM", 80, 0)],
)
def test_an_iteration_asks_no_more_of_the_card(method, launches, waits):
    from tests.stand_in.traffic import per_iteration

    spent = per_iteration(method, 100, "float32")
    assert 0 < spent["launches"] <= launches
    assert spent["waits"] == waits


def test_the_stand_in_refuses_what_cupy_does():
    import cupy

    rows = cupy.asarray(X)
    for mistake in (
        lambda: rows + X,
        lambda: np.asarray(rows),
        lambda: cupy.take(rows, 0, mode="clip"),
    ):
        with pytest.raises(TypeError):
            mistake()
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="current device"):
        rows.sum()


def test_a_limit_on_cupys_pool_counts(monkeypatch):
    import cupy

    monkeypatch.setattr(cupy.get_default_memory_pool(), "get_limit", lambda: 5000)
    with pytest.raises(JobTooLargeError, match="on the GPU"):
        linkage(X, backend="cupy")
