import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from gpuclust import SpectralClustering, kernel_eigh
from gpuclust._linalg import eigensolver
from gpuclust._linalg.eigensolver import Operator, leading_eigenpairs
from tests.support import blobs, hard_table, host, squares


@pytest.fixture
def iterative(monkeypatch):
    monkeypatch.setattr(eigensolver, "MAX_DENSE_SIZE", 0)


def assert_eigenpairs(matrix, values, vectors, tolerance):
    values, vectors, want = host(values), host(vectors), np.linalg.eigvalsh(matrix)[::-1]
    close = {"atol": tolerance * np.abs(want).max(), "rtol": 0}
    assert_allclose(values, want[: len(values)], **close)
    assert_allclose(matrix @ vectors, vectors * values, **close)
    assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=tolerance)


@pytest.mark.triton
@pytest.mark.parametrize("n_samples", [30, 130])
def test_kernel_eigenpairs(backend, dtype, iterative, n_samples):
    X = hard_table("far origin", (n_samples, 3), dtype)
    found = kernel_eigh(backend.put(X), 5, 0.3)
    assert_eigenpairs(np.exp(-0.3 * squares(X, X)), *found, 1e-5 if dtype == np.float32 else 1e-9)


@pytest.mark.parametrize(
    "leading",
    [
        [1, 1, 1, 1, 0.9],
        [1] * 40,
        1 - 1e-7 * np.arange(8),
        [3, 2],
        [0],
        [-0.1, -0.2, -0.3, -0.4, -0.5],
    ],
    ids=["repeated", "beyond the block", "clustered", "low rank", "zero", "negative"],
)
def test_hard_spectra(backend, iterative, leading):
    rng = np.random.default_rng(0)
    rest = np.linspace(-1, 0.8, 300) if len(leading) > 2 else np.zeros(300)
    if leading[0] < 0:
        rest -= 1.4
    axes = np.linalg.qr(rng.standard_normal((300, 300)))[0]
    matrix = axes * np.r_[leading, rest][:300] @ axes.T
    on_device = backend.put(matrix)
    found = leading_eigenpairs(
        Operator(lambda V: on_device @ V, 300, on_device, 1e-14), 5, rng, 1e-10
    )
    assert_eigenpairs(matrix, found.values, found.vectors, 1e-9)


def test_running_out_of_steps_warns(monkeypatch):
    monkeypatch.setattr(eigensolver, "_MAX_ITER", 2)
    with pytest.warns(ConvergenceWarning, match="residual"):
        kernel_eigh(hard_table("plain", (500, 2), float), 3, 20)


@pytest.mark.parametrize("pieces", [1, 2])
def test_a_long_thin_graph_takes_few_products(pieces):
    X = np.c_[np.linspace(0, 1, 1500) + (np.arange(1500) >= 1500 / pieces), np.zeros(1500)]
    model = SpectralClustering(5, random_state=0).fit(X)
    graph = model.affinity_matrix_.toarray()
    roots = np.sqrt(graph.sum(axis=1))
    want = 1 - np.linalg.eigvalsh(graph / np.outer(roots, roots))[::-1][:5]
    assert want[-1] < 1e-3
    assert_allclose(1 - model.eigenvalues_, want, rtol=1e-3, atol=1e-12)
    assert model.n_iter_ < 40


def test_the_dense_kernel_takes_few_passes(backend, dtype):
    X = blobs(4 * np.eye(4), 150, 1)[0].astype(dtype)
    model = SpectralClustering(4, affinity="rbf", gamma=0.2, random_state=0).fit(backend.put(X))
    kernel = np.exp(-0.2 * squares(X, X)) - np.eye(600)
    roots = np.sqrt(kernel.sum(axis=1, keepdims=True))
    vectors = host(model.embedding_) * roots
    assert_eigenpairs(kernel / roots / roots.T, model.eigenvalues_, vectors, 1e-4)
    assert model.n_iter_ <= 10


def test_the_kernel_of_wide_rows(backend, dtype):
    X = hard_table("plain", (450, 50), dtype) * 0.8 ** np.arange(50, dtype=dtype)
    values, _ = kernel_eigh(backend.put(X), 3, gamma=0.1)
    want = np.linalg.eigvalsh(np.exp(-0.1 * squares(X, X)))[::-1][:3]
    assert_allclose(host(values), want, rtol=1e-5)
