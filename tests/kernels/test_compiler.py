"""A call survives a damaged cache, a compiler that fails, a fork, and Ctrl-C."""

import itertools
import os
import subprocess
import sys
from types import FunctionType

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from gpuclust import metrics
from gpuclust._kernels.cpu import compiler, distances, failure
from gpuclust._ops import dispatch
from gpuclust.exceptions import BackendFallbackWarning
from tests.support import hard_table


def run_python(program, *arguments, **variables):
    """Run a program in a new interpreter with these variables set, and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        env=os.environ | {"GPUCLUST_STRICT": "0"} | variables,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def _doubled(x):
    return 2 * x


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Return a function that makes a kernel as a new process would, from the cache alone."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return lambda: compiler.kernel(FunctionType(_doubled.__code__, globals()))


def _flip_a_bit(content):
    at = max(content.find(b"\x7fELF"), 0) + 70  # in the machine code, where pickle sees no fault
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: np.random.default_rng(0).bytes(len(content)),
    "one bit": _flip_a_bit,
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_compiled_again_and_repaired(new_kernel, tmp_path, suffix, damage):
    new_kernel()(1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    for n_hits in (0, 1):
        doubled = new_kernel()
        assert doubled(21) == 42
        assert doubled.__wrapped__.stats.cache_hits.total() == n_hits


def test_code_filed_under_another_signature_is_not_run(new_kernel, tmp_path):
    doubled = new_kernel()
    doubled(1), doubled(1.0)
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    doubled = new_kernel()
    assert doubled(0.25) == 0.5
    assert not doubled.__wrapped__.stats.cache_hits


def test_a_cache_that_can_be_neither_read_nor_replaced(new_kernel, tmp_path):
    new_kernel()(1)
    for path in list(tmp_path.rglob("*.nb?")):
        path.unlink()
        path.mkdir()  # which stops root too
    assert new_kernel()(21) == 42


def test_a_full_disk(new_kernel, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(compiler.IndexDataCacheFile, "_open_for_write", refuse)
    assert new_kernel()(21) == 42


@pytest.fixture
def broken_kernel(monkeypatch):
    """Make the kernel behind `pairwise_distances` fail to compile."""

    def fail(*_):
        raise RuntimeError("cannot select an instruction")

    unbuilt = compiler.kernel(lambda *arguments: None)
    monkeypatch.setattr(distances, "_fill_table", unbuilt)
    monkeypatch.setattr(Dispatcher, "compile", fail)
    monkeypatch.setattr(dispatch, "_unbuildable", set())
    monkeypatch.setattr(failure, "_failure_counter", itertools.count())
    monkeypatch.delenv("GPUCLUST_STRICT", raising=False)


def test_a_kernel_that_cannot_be_built_falls_back_with_one_warning(broken_kernel):
    X = hard_table("plain", (400, 3), float)
    with pytest.warns(BackendFallbackWarning, match="cannot select") as caught:
        tables = [metrics.pairwise_distances(X, backend="numpy") for _ in range(2)]
    assert len(caught) == 1
    assert_allclose(tables, [cdist(X, X)] * 2)


def test_strict_mode_refuses_to_fall_back(broken_kernel, monkeypatch):
    monkeypatch.setenv("GPUCLUST_STRICT", "1")
    with pytest.raises(RuntimeError, match="GPUCLUST_STRICT"):
        metrics.pairwise_distances(hard_table("plain", (400, 3), float), backend="numpy")


EVERY_LOOP = """
import numpy as np, gpuclust as g
from scipy.spatial.distance import pdist

X = np.random.default_rng(0).normal(size=(2100, 3))
few = X[:70]
common = {"random_state": 0, "backend": "numpy"}
results = [
    g.KMeans(8, init=X[:8], **common).fit(X).cluster_centers_,
    g.linkage(X, "single", backend="numpy"),
    g.linkage(X[:200], "centroid", backend="numpy"),
    g.linkage(pdist(few), "median", backend="numpy"),
    g.KMeans(4, algorithm="hartigan", **common).fit(few).cluster_centers_,
    g.ScatterClustering(3, n_init=1, **common).fit(few).cluster_centers_,
    g.SelfOrganizingMap((3, 3), algorithm="online", max_iter=3, **common).fit(few).cluster_centers_,
    g.CompetitiveLearning(3, algorithm="online", tol=1, **common).fit(few).weights_,
    g.LVQ(max_iter=3, **common).fit(few, few[:, 0] > 0).prototypes_,
]
"""
RECORDED = """
import sys, warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    exec(sys.argv[1])
print([warning.category.__name__ for warning in caught])
"""


def test_without_the_compiler_every_method_gives_the_same_result(tmp_path):
    program = EVERY_LOOP + "np.savez(sys.argv[2], *results)"
    path = tmp_path / "results.npz"
    warned = run_python(RECORDED, program, str(path), NUMBA_DISABLE_JIT="1")
    assert warned == "['BackendFallbackWarning']"
    compiled = {}
    exec(EVERY_LOOP, compiled)
    with np.load(path) as portable:
        for got, want in zip(portable.values(), compiled["results"], strict=True):
            assert_allclose(got, want, rtol=1e-8)


def test_without_numba_operations_run_portably():
    program = """
sys.modules["numba"] = None
import numpy as np, gpuclust as g
X = np.arange(2100.0)[:, None] ** 1.5
assert np.allclose(g.linkage(X, backend="numpy")[:, 2], np.diff(X[:, 0]))
assert g.KMeans(8, backend="numpy").fit(X).kernels_ == "portable"
assert g.linkage(X[:600], "ward", backend="numpy")[-1, 3] == 600  # few reciprocal neighbours
g.show_config()
"""
    output = run_python(RECORDED, program)
    assert "portable: Numba could not" in output
    assert output.endswith("\n['BackendFallbackWarning']")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forks_while_another_thread_imports_and_compiles(tmp_path):
    program = """
import os, signal, sys, threading, time, numpy as np
from gpuclust.metrics import calinski_harabasz_score

X = np.random.default_rng(0).random((20_000, 3))
score = lambda: calinski_harabasz_score(X, X[:, 0] > 0.5, backend="numpy")
(thread := threading.Thread(target=score)).start()
for stage in ("numba", "numba.cpython.charseq"):  # the second is imported by the first compilation
    while stage not in sys.modules and thread.is_alive():
        time.sleep(0.001)
    if not os.fork():
        signal.alarm(100)
        os._exit(not score() > 0)
print(os.wait()[1], os.wait()[1])
"""
    assert run_python(program, NUMBA_CACHE_DIR=str(tmp_path)) == "0 0"
