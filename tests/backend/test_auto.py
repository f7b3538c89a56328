"""Which calls ``backend="auto"`` sends to a GPU. No rows exist: each call stops at the choice."""

from types import SimpleNamespace

import numpy as np
import pytest

import gpuclust
from gpuclust import metrics
from gpuclust._backend import gpu, placement, workload

H100 = {"MultiProcessorCount": 132, "SingleToDoublePrecisionPerfRatio": 2}
GAMING_CARD = {"MultiProcessorCount": 46, "SingleToDoublePrecisionPerfRatio": 64}


class Chosen(Exception):
    """Ends a call as soon as its device is chosen. Its argument is whether that is a GPU."""


@pytest.fixture
def goes_to_gpu(monkeypatch):
    """Return a function that tells whether a call on an X of some shape would go to a GPU."""

    def stop_at_the_choice(*args, **options):
        raise Chosen(placement.place(*args, **options).xp is not np)

    def goes_to_gpu(call, shape, dtype="float32", card=H100, threads=16, free=2**36, triton=True):
        device = SimpleNamespace(attributes=card)
        monkeypatch.setattr(gpu, "current", lambda: (SimpleNamespace(__name__="cupy"), device))
        monkeypatch.setattr(gpu, "free_bytes", lambda device: free)
        monkeypatch.setattr(gpu, "runs_triton", lambda device: triton)
        monkeypatch.setattr(workload, "thread_count", lambda: threads)
        with pytest.raises(Chosen) as choice:
            call(np.broadcast_to(np.zeros((), dtype), shape))
        return choice.value.args[0]

    monkeypatch.setattr(gpu, "why_unavailable", lambda: None)
    monkeypatch.setattr("gpuclust._core.context.as_table", lambda X: X)
    monkeypatch.setattr("gpuclust._data.sources.free_host_bytes", lambda: 2**60)
    for module in ("_core.context", "_data.sources"):
        monkeypatch.setattr(f"gpuclust.{module}.place", stop_at_the_choice)
    return goes_to_gpu


def rbf_spectral(X):
    gpuclust.SpectralClustering(affinity="rbf").fit(X)


@pytest.mark.parametrize("n_features", [2, 3, 32])
@pytest.mark.parametrize(
    "call",
    [
        gpuclust.linkage,
        lambda X: gpuclust.linkage(X, "centroid"),
        gpuclust.AgglomerativeClustering().fit,
        gpuclust.SpectralClustering().fit,
        gpuclust.SpectralClustering(affinity="nearest_neighbors").fit,
    ],
)
def test_calls_that_the_tree_serves_stay(goes_to_gpu, call, n_features):
    assert not goes_to_gpu(call, (10_000_000, n_features), threads=1)


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (gpuclust.KMeans(8).fit, (100_000_000, 16)),  # the upload is most of it
        (gpuclust.KMeans(100).fit, (20_000, 50)),  # starting the card is
        (gpuclust.PCA(2).fit, (10_000_000, 64)),
        (metrics.pairwise_distances, (50_000, 32)),  # the download is
        (lambda X: gpuclust.linkage(X, "average", "precomputed"), (30_000, 30_000)),
        (gpuclust.SpectralClustering(affinity="precomputed").fit, (30_000, 30_000)),
        (lambda X: metrics.silhouette_score(X, None, metric="precomputed"), (30_000, 30_000)),
    ],
)
def test_calls_that_cannot_repay_the_transfers_stay(goes_to_gpu, call, shape):
    assert not goes_to_gpu(call, shape)


@pytest.mark.parametrize(
    ("call", "shape", "dtype"),
    [
        (gpuclust.KMeans(4096).fit, (1_000_000, 768), "float32"),
        (gpuclust.KMeans(4096).fit, (1_000_000, 768), "float64"),
        (gpuclust.GaussianMixture(64).fit, (10_000_000, 32), "float64"),
        (rbf_spectral, (200_000, 32), "float32"),
        (gpuclust.linkage, (1_000_000, 768), "float32"),
    ],
)
def test_heavy_calls_move(goes_to_gpu, call, shape, dtype):
    assert goes_to_gpu(call, shape, dtype, threads=2)


def test_the_card_and_the_cores_count(goes_to_gpu):
    case = rbf_spectral, (200_000, 32), "float64"
    assert goes_to_gpu(*case, threads=4)
    assert not goes_to_gpu(*case, threads=128)
    assert not goes_to_gpu(*case, threads=4, card=GAMING_CARD)
    assert not goes_to_gpu(*case, threads=4, triton=False)


def test_streaming_pays_for_an_upload_in_every_pass(goes_to_gpu):
    case = gpuclust.KMeans(1024).fit, (10_000_000, 128)
    assert goes_to_gpu(*case, threads=4)
    assert not goes_to_gpu(*case, threads=4, free=2**30)


def test_a_small_call_does_not_import_cupy(goes_to_gpu, monkeypatch):
    monkeypatch.setattr(gpu, "why_unavailable", lambda: pytest.fail("it looked for a GPU"))
    assert not goes_to_gpu(gpuclust.KMeans(50).fit, (100_000, 32), threads=1)
