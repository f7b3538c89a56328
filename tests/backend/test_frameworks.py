"""PyTorch and JAX arrays on the CPU, and the bfloat16 of each library."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuclust
from gpuclust import metrics
from gpuclust._backend import Device, gpu
from tests.support import OptionalModule, assert_same_partition, blobs, host

torch, jnp, ml_dtypes = map(OptionalModule, ("torch", "jax.numpy", "ml_dtypes"))
X, TRUTH = blobs(9 * np.eye(3, 5), 30, 1)
X = np.float32(np.round(X * 8) / 8)  # exact in bfloat16

FORMS = {
    "torch": lambda values: torch.tensor(values),
    "torch, requires_grad": lambda values: torch.tensor(values, requires_grad=True) * 1,
    "torch, bfloat16": lambda values: torch.tensor(values).bfloat16(),
    "torch, both": lambda values: torch.tensor(values).bfloat16().requires_grad_(),
    "jax": lambda values: jnp.asarray(values),
    "jax, bfloat16": lambda values: jnp.asarray(values, jnp.bfloat16),
    "numpy, bfloat16": lambda values: values.astype(ml_dtypes.bfloat16),
}
SEEDED = {"random_state": 0}
CALLS = {
    "kmeans": lambda X: gpuclust.KMeans(3, **SEEDED).fit(X).transform(X),
    "given start": lambda X: gpuclust.KMeans(3, init=X[:3]).fit(X).cluster_centers_,
    "weights": lambda X: gpuclust.KMeans(1).fit(X, sample_weight=abs(X[:, 0])).cluster_centers_,
    "minibatch": lambda X: (
        gpuclust.MiniBatchKMeans(3, **SEEDED).partial_fit(X).partial_fit(X).cluster_centers_
    ),
    "mixture": lambda X: gpuclust.GaussianMixture(3, **SEEDED).fit(X).score_samples(X),
    "samples": lambda X: gpuclust.GaussianMixture(3, **SEEDED).fit(X).sample(5)[0],
    "fuzzy": lambda X: gpuclust.FuzzyCMeans(3, **SEEDED).fit(X).predict_proba(X),
    "pca": lambda X: (pca := gpuclust.PCA(2)).inverse_transform(pca.fit_transform(X)),
    "precision": lambda X: gpuclust.PCA(2).fit(X).get_precision(),
    "som": lambda X: gpuclust.SelfOrganizingMap(3, **SEEDED).fit(X).u_matrix(),
    "lvq": lambda X: gpuclust.LVQ(**SEEDED).fit(X, TRUTH).prototypes_,
    "spectral": lambda X: gpuclust.SpectralClustering(3, **SEEDED).fit(X).eigenvalues_,
    "linkage": lambda X: gpuclust.linkage(X, "ward"),
    "condensed": lambda X: gpuclust.linkage(abs(X[:45, 0])),
    "distances": lambda X: metrics.pairwise_distances(X, X[:4], "cosine"),
    "batch": lambda X: metrics.rbf_kernel(X.reshape(2, -1, 5)),
    "silhouette": lambda X: metrics.silhouette_samples(X, TRUTH),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("call", CALLS)
def test_results_are_those_of_float32_in_the_callers_library(form, call):
    given = FORMS[form](X)
    want = CALLS[call](X)
    got = CALLS[call](given)
    assert type(got) is type(given)
    assert_allclose(host(got), want, rtol=1e-5, atol=1e-6)
    assert want.dtype != np.float32 or host(got).dtype == np.float32


@pytest.mark.parametrize("form", FORMS)
def test_labels(form):
    labels = FORMS[form](TRUTH.astype(np.float32))
    assert metrics.adjusted_rand_score(labels, TRUTH) == 1


@pytest.mark.gpu
@pytest.mark.skipif(bool(gpu.why_unavailable()), reason="needs a GPU")
def test_bfloat16_in_cupy():
    model = gpuclust.KMeans(3, algorithm="lloyd", **SEEDED)
    model.fit(Device(*gpu.current()).put(X.astype(ml_dtypes.bfloat16)))
    assert model.cluster_centers_.dtype == np.float32
    assert_same_partition(model.labels_, TRUTH)
