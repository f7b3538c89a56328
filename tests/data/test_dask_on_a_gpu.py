"""Dask arrays of CuPy blocks, and host blocks that are sent to a GPU."""

import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import gpuclust
from gpuclust import metrics
from gpuclust._backend import Device, gpu
from tests.support import blobs, da, dask, host

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(bool(gpu.why_unavailable()), reason="needs a GPU"),
]
counted = pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="needs a ledger")
X, TRUTH = blobs(6 * np.eye(3, 5) + 2, 100, 1)
MODELS = {
    "kmeans": (gpuclust.KMeans(3, random_state=0), "transform"),
    "cosine": (gpuclust.KMeans(3, metric="cosine", random_state=0), "predict"),
    "minibatch": (gpuclust.MiniBatchKMeans(3, random_state=0), "predict"),
    "fuzzy": (gpuclust.FuzzyCMeans(3, random_state=0), "predict_proba"),
    "gaussian": (gpuclust.GaussianMixture(3, random_state=0), "score_samples"),
    "som": (gpuclust.SelfOrganizingMap((2, 3), max_iter=3, random_state=0), "predict"),
    "pca": (gpuclust.PCA(2), "transform"),
}


@pytest.fixture(autouse=True)
def portable_forms(monkeypatch):
    """These tests are about moving arrays. test_sources.py runs the Triton forms on blocks."""
    monkeypatch.setenv("GPUCLUST_STRICT", "1")
    monkeypatch.setattr(gpu, "has_triton", lambda: False)


def cupy_blocks(rows):
    put = Device(*gpu.current()).put
    (blocks,) = dask.persist(da.from_array(rows, (110, -1)).map_blocks(put, meta=put(rows[:0])))
    return blocks


@pytest.fixture(params=["CuPy blocks", "host blocks"])
def rows(request):
    return cupy_blocks(X) if request.param == "CuPy blocks" else da.from_array(X, (110, -1))


def computed_blocks(result):
    return dask.compute(*result.to_delayed().ravel())


@pytest.mark.parametrize("name", MODELS)
def test_estimators_give_the_cpus_results_in_the_same_kind_of_block(rows, name):
    model, method = MODELS[name]
    want = getattr(clone(model).fit(X), method)(X)
    model = clone(model).set_params(backend="cupy").fit(rows)
    assert model.backend_ == "cupy"
    blocks = computed_blocks(getattr(model, method)(rows))
    assert {type(block) for block in blocks} == {type(rows._meta)}
    assert_allclose(np.concatenate([host(block) for block in blocks]), want, atol=1e-8)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan"])
def test_davies_bouldin(rows, metric):
    want = metrics.davies_bouldin_score(X, TRUTH, metric=metric)
    got = metrics.davies_bouldin_score(rows, TRUTH, metric=metric, backend="cupy")
    assert got == pytest.approx(want)


def test_scatter_criteria(rows):
    got = metrics.scatter_criteria(rows, TRUTH, backend="cupy")
    assert_allclose(got, metrics.scatter_criteria(X, TRUTH))


@counted
@pytest.mark.parametrize("has_room", [True, False])
def test_blocks_stay_on_the_card_between_passes_if_it_has_room(has_room, monkeypatch):
    from tests.stand_in.arrays import ledger

    def tables_uploaded(n_passes):
        ledger.clear()
        model = gpuclust.SelfOrganizingMap(2, max_iter=n_passes, init=X[:2], backend="cupy")
        model.fit(da.from_array(X, (110, -1)))
        return ledger["uploaded bytes"] / X.nbytes

    if not has_room:
        monkeypatch.setattr(gpu, "free_bytes", lambda device: gpu.capacity(device) // 3)
    with dask.config.set(scheduler="synchronous"):
        each_pass = (tables_uploaded(7) - tables_uploaded(2)) / 5
    assert each_pass == pytest.approx(0 if has_room else 1, abs=0.1)


@counted
def test_results_for_cupy_blocks_do_not_pass_through_the_host():
    from tests.stand_in.arrays import ledger

    table = gpuclust.KMeans(50, init=X[:50]).fit(X).transform(cupy_blocks(X))
    ledger.clear()
    computed_blocks(table)
    assert ledger["downloaded bytes"] < table.nbytes / 20


def test_a_kept_block_does_not_travel_between_workers():
    pytest.importorskip("dask")
    from gpuclust._data.distributed import _BlockCache

    cache = _BlockCache()
    cache.block = X
    assert pickle.loads(pickle.dumps(cache)).pop() is None
