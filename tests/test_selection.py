import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import cluster, metrics

from gpuclust import PCA, FuzzyCMeans, GaussianMixture, KMeans, sweep
from gpuclust._backend import Placement
from tests.support import blobs, host, pd

X, _ = blobs([[0, 0], [9, 0], [0, 9]], 30, 1)


@pytest.mark.parametrize(("name", "k"), [("s1", 15), ("hepta", 7)])
def test_public_sets(public_table, name, k):
    rows = public_table(f"{name}.csv.gz")[:, :-1]
    assert sweep(KMeans(random_state=0), rows, range(2, 21)).best_.n_clusters == k


@pytest.mark.parametrize("model", [KMeans(), FuzzyCMeans(), GaussianMixture()], ids=repr)
def test_finds_three_blobs(backend, model):
    result = sweep(model.set_params(random_state=0), backend.put(X), range(1, 5))
    assert result.best_k_ == 3
    assert result.criterion == ("bic" if isinstance(model, GaussianMixture) else "silhouette")
    assert Placement.of(result.best_.labels_) == backend
    assert np.isnan(result["silhouette"][0])
    assert result["silhouette"][2] == pytest.approx(
        metrics.silhouette_score(X, host(result.best_.labels_))
    )
    assert "<- best" in repr(result).splitlines()[3]


@pytest.mark.parametrize("model", [KMeans(), cluster.KMeans(n_init=5)])
def test_the_best_model_knows_the_frame(model):
    frame = pd.DataFrame(X, columns=["a", "b"])
    best = sweep(model, frame, criterion="davies_bouldin", sample_size=50).best_
    assert best.get_params() == model.get_params() | {"n_clusters": 3}
    assert_array_equal(best.predict(frame), best.labels_)


def test_bad_input():
    with pytest.raises(TypeError, match="clustering estimator"):
        sweep(PCA(), X)
    with pytest.raises(ValueError, match="criterion"):
        sweep(KMeans(), X, criterion="bic")
    with pytest.raises(ValueError, match="finite silhouette"):
        sweep(KMeans(), X, [1])
