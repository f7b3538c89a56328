"""Checks of the checks: the interpreter's guard, and the kernels' trial on first use."""

import os

import numpy as np
import pytest

from gpuclust import BackendFallbackWarning, KMeans
from gpuclust._backend import Placement, gpu
from gpuclust._ops import forms
from gpuclust._ops.nearest import nearest
from tests.support import hard_table, squares

pytestmark = [
    pytest.mark.triton,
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
