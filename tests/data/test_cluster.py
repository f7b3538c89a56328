"""On a real cluster of worker processes, on loopback."""

import os
import signal
from contextlib import nullcontext

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from gpuclust import GaussianMixture, KMeans
from gpuclust._core import iteration
from tests.support import hard_table

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
X = hard_table("plain", (900, 3), float)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    "model", [KMeans(4, init=X[:4]), GaussianMixture(2, random_state=0)], ids=type
)
def test_the_result_is_that_in_memory(client, model):
    weights = np.linspace(1, 2, len(X))
    want = model.fit(X, sample_weight=weights).labels_, model.score(X)
    model.fit(da.from_array(X, (200, 3)).persist(), sample_weight=weights)
    assert_array_equal(model.labels_.compute(), want[0])
    assert model.score(X) == pytest.approx(want[1], rel=1e-12)


def test_a_nan_in_one_block(client):
    rows = da.from_array(np.r_[X, [[0, np.nan, 0]]], (200, 3))
    with pytest.raises(ValueError, match="X contains NaN"):
        KMeans(2).fit(rows)


def test_a_worker_dies_in_mid_fit(client, monkeypatch):
    want, victims = KMeans(4, init=X[:4]).fit(X), list(client.run(os.getpid).values())[:1]
    passes = iter(range(1000))

    def kill_at_the_third_pass(error):
        if next(passes) == 2:
            os.kill(victims.pop(), signal.SIGKILL)

    monkeypatch.setattr(iteration, "progress_bar", lambda *_: nullcontext(kill_at_the_third_pass))
    model = KMeans(4, init=X[:4]).fit(da.from_array(X, (200, 3)).persist())
    assert not victims
    assert_allclose(model.cluster_centers_, want.cluster_centers_, atol=1e-12)
