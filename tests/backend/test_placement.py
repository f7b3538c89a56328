"""Where calls run and what comes back. A second array-api-strict device stands in for a GPU."""

from importlib.util import find_spec

import array_api_strict as strict
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import AgglomerativeClustering, BackendFallbackWarning, JobTooLargeError, KMeans
from gpuclust._backend import Device, Workload, gpu
from tests.support import hard_table, host

X = hard_table("plain", (200, 4), np.float32)
needs_no_gpu = pytest.mark.skipif("gpu.why_unavailable() is None", reason="a GPU is present")


@pytest.fixture
def stand_in_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "why_unavailable", lambda: None)
    monkeypatch.setattr(gpu, "current", lambda: (strict, strict.Device("device1")))
    monkeypatch.setattr(gpu, "free_bytes", lambda device: 10**5)


def test_results_come_back_where_the_input_was(backend):
    on_device = backend.put(X)
    model = KMeans(3, random_state=0).fit(on_device)
    assert model.backend_ == backend.name
    results = (
        model.labels_,
        model.cluster_centers_,
        model.predict(on_device),
        model.transform(on_device),
    )
    assert all(Device.of(result) == backend for result in results)


def test_a_model_predicts_on_another_backend(backend):
    there, here = (KMeans(3, random_state=0).fit(rows) for rows in (backend.put(X), X))
    assert_allclose(host(there.cluster_centers_), here.cluster_centers_, atol=1e-5)
    assert type(there.predict(X)) is np.ndarray
    assert_array_equal(there.predict(X), host(here.predict(backend.put(X))))


def test_numpy_can_be_asked_for(backend):
    model = KMeans(3, backend="numpy").fit(backend.put(X))
    assert model.backend_ == "numpy"
    assert Device.of(model.labels_) == backend


def test_float64_centres_keep_their_digits_for_float32_rows(backend):
    model = KMeans(2, init=[[-1], [1 - 1e-12]]).fit([[-1], [1 - 1e-12]])
    assert host(model.predict(backend.put(np.float32([[0]])))) == [1]


@needs_no_gpu
def test_cupy_without_a_gpu_warns_once_and_says_why(monkeypatch):
    monkeypatch.delenv("GPUCLUST_STRICT", raising=False)
    why = "cannot reach a GPU" if find_spec("cupy") else "not installed"
    with pytest.warns(BackendFallbackWarning, match=why) as caught:
        model = KMeans(3, backend="cupy").fit(X)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.backend_ == "numpy"


@needs_no_gpu
def test_strict_mode_refuses_the_fallback(monkeypatch):
    monkeypatch.setenv("GPUCLUST_STRICT", "1")
    with pytest.raises(RuntimeError, match="GPUCLUST_STRICT"):
        KMeans(3, backend="cupy").fit(X)


def test_auto_moves_only_large_calls(stand_in_gpu, monkeypatch):
    assert KMeans(3).fit(X).backend_ == "numpy"
    monkeypatch.setattr(Workload, "repays_a_gpu", lambda *_, **__: True)
    model = KMeans(3).fit(X)
    assert model.backend_ == "array_api_strict"
    assert type(model.labels_) is type(model.cluster_centers_) is np.ndarray


def test_rows_too_large_for_the_gpu(stand_in_gpu, monkeypatch):
    monkeypatch.setattr(Workload, "repays_a_gpu", lambda *_, **__: True)
    large = np.tile(X, (20, 1))
    assert KMeans(3).fit(large).backend_ == "array_api_strict"  # in blocks
    assert AgglomerativeClustering().fit(large).backend_ == "numpy"
    with pytest.raises(JobTooLargeError, match="on the GPU"):
        AgglomerativeClustering(backend="cupy").fit(large)
