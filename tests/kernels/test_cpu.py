"""The Numba forms as parts of a process: threads, forks, interrupts, imports and the cache."""

import os
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from joblib import Parallel, delayed
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import gpuclust
from benchmarks.memory import peak_bytes
from gpuclust import FuzzyCMeans, GaussianMixture, KMeans
from gpuclust._kernels.cpu import threads
from tests.support import hard_table


def run_python(program, **options):
    """Run a program in a new interpreter, and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def fingerprint(X, seed=0):
    """Return the bits of a n_clusters-means fit that ran on the Numba forms."""
    model = KMeans(12, tol=1e-2, random_state=seed, backend="numpy").fit(X)
    assert model.kernels_ == "fused"
    return model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_


@pytest.mark.parametrize("shape", [(150_000, 3), (40_000, 50)])
@pytest.mark.parametrize("seed", [0, 1])
def test_the_thread_count_changes_no_bit(dtype, shape, seed):
    X = hard_table("plain", shape, dtype, seed)
    with threadpool_limits(1):
        assert threads.thread_count() == 1
        alone = fingerprint(X, seed)
    assert fingerprint(X, seed) == alone


@pytest.mark.parametrize("model", [GaussianMixture(3, tol=1), FuzzyCMeans(3, tol=1)], ids=repr)
def test_the_thread_count_changes_no_bit_of_soft_sums(model):
    X = hard_table("plain", (12_000, 120), np.float32)
    model.set_params(random_state=0, backend="numpy")
    with threadpool_limits(1):
        alone = model.fit(X).predict_proba(X)
    assert np.array_equal(model.fit(X).predict_proba(X), alone)


def test_fits_from_several_threads():
    X = hard_table("plain", (60_000, 8), np.float32)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(fingerprint, [X] * 3)) == {fingerprint(X)}


def test_an_interrupt_drops_the_remaining_spans():
    started = []

    def task(start, stop):
        started.append(start)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.over_spans(task, 10_000, 1)
    assert len(started) <= threads.thread_count()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_fit():
    program = """
import os, numpy, gpuclust
X = numpy.random.default_rng(0).random((200_000, 8), "f4")
fit = lambda: gpuclust.KMeans(4, random_state=0, backend="numpy").fit(X).inertia_
want = fit()
if not os.fork():
    os._exit(fit() != want)
print(os.wait()[1])
"""
    assert run_python(program, timeout=100) == "0"


@pytest.mark.parametrize("workers", ["loky", "threading"])
def test_fits_under_joblib(workers):
    X = hard_table("plain", (60_000, 8), np.float32)
    model = KMeans(12, tol=1e-2, random_state=0, backend="numpy")
    fits = Parallel(2, backend=workers)(delayed(clone(model).fit)(X) for _ in range(3))
    assert {fit.inertia_ for fit in fits} == {model.fit(X).inertia_}


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_a_fit_and_leaves_the_library_usable():
    program = """
import os, signal, threading, numpy, gpuclust
signal.signal(signal.SIGINT, signal.default_int_handler)
X = numpy.random.default_rng(0).random((200_000, 8), "f4")
model = gpuclust.GaussianMixture(8, tol=1, random_state=0, backend="numpy")
before = model.fit(X).means_
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    model.set_params(tol=0, max_iter=10**9).fit(X)
except KeyboardInterrupt:
    print(model.means_ is before, (model.set_params(tol=1).fit(X).means_ == before).all())
"""
    assert run_python(program, timeout=200) == "True True"


@pytest.mark.skipif(sys.platform == "win32", reason="moves the cache by POSIX variables")
@pytest.mark.parametrize("has_home", [True, False])
def test_an_install_that_cannot_be_written_to(tmp_path, has_home):
    """Files stand where the cache folders would, which stops root too."""
    package = tmp_path / "gpuclust"
    home = tmp_path / "home"
    shutil.copytree(Path(gpuclust.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    if has_home:
        home.mkdir()
    else:
        home.touch()
    program = "import gpuclust as g, numpy; print(g.metrics.rbf_kernel(numpy.ones((300, 4))).sum())"
    own = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    own |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(home))
    assert run_python(program, cwd=tmp_path, env=own) == "90000.0"
    assert any(tmp_path.rglob("*.nbi")) == has_home


def test_heavy_imports_wait_until_they_are_needed():
    program = """
import sys, gpuclust
print("numpy" in sys.modules)
from sklearn.datasets import load_iris
X, y = load_iris(return_X_y=True)
for name in ("AgglomerativeClustering", "SpectralClustering", "GaussianMixture", "PCA"):
    getattr(gpuclust, name)(3).fit(X)
gpuclust.SelfOrganizingMap().fit(X), gpuclust.linkage(X, "average"), gpuclust.kernel_eigh(X, 3)
gpuclust.metrics.silhouette_score(X, y)
print(gpuclust.KMeans(3).fit(X).kernels_, "numba" in sys.modules)
"""
    assert run_python(program).split() == ["False", "portable", "False"]


def test_editing_any_helper_renames_the_cached_kernels(tmp_path):
    package = tmp_path / "gpuclust"
    shutil.copytree(Path(gpuclust.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    program = "import gpuclust._kernels.cpu.nearest as n; print(n._label_span.__qualname__)"
    before = run_python(program, cwd=tmp_path)
    with (package / "_kernels/cpu/vector/simd.py").open("a") as helper:
        helper.write("\n")
    assert run_python(program, cwd=tmp_path) != before


def test_workers_that_never_ran_hold_no_arrays(monkeypatch):
    queued = []
    stalled = SimpleNamespace(submit=lambda *call: queued.append(call) or Future())
    monkeypatch.setattr(threads, "_executor", lambda: stalled)
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    values = np.arange(8)
    parts = threads.over_spans(lambda start, stop, values=values: values[start:stop], 8, 2)
    assert np.concatenate(parts).tolist() == list(range(8))
    survivor = weakref.ref(values)
    del values, parts
    assert queued
    assert survivor() is None


@pytest.mark.parametrize(("n_features", "n_clusters"), [(2, 1000), (64, 1000)])
def test_memory_stays_far_below_a_table(n_features, n_clusters):
    X = hard_table("plain", (100_000, n_features), np.float32)
    model = KMeans(n_clusters, init=X[:n_clusters], tol=1e9, backend="numpy").fit(X)
    peak = peak_bytes(lambda: model.fit(X))
    assert peak < 2 * X.nbytes + 40 * len(X)


def test_samples_times_centres_beyond_int32():
    centres = np.indices((182, 181), np.float32).reshape(2, -1).T
    X = np.tile(centres, (2, 1))
    assert len(X) * len(centres) > 2**31
    labels = KMeans(len(centres), init=centres).fit(X).labels_
    assert np.array_equal(labels, np.arange(len(X)) % len(centres))
