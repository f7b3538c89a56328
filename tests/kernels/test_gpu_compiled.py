"""Compiles what the host code asks for, and launches it on a mock of CuPy. Needs no GPU."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

triton = pytest.importorskip("triton")

from gpuclust._kernels.gpu import (  # noqa: E402
    ball_search,
    compiler,
    distances,
    group_sums,
    kernel_apply,
    launcher,
    metrics,
    nearest,
    neighbours,
    proofs,
    soft_sums,
)
from gpuclust._ops.ball_search import Ball  # noqa: E402
from gpuclust._ops.distances import Metric  # noqa: E402
from gpuclust._ops.neighbours import Rules  # noqa: E402
from gpuclust._ops.soft_sums import Components, SecondMoments  # noqa: E402
from tests.support import assignment_rule  # noqa: E402

pytestmark = pytest.mark.compiles
CONSUMER_SHARED_BYTES = 99 * 1024
MAX_SPILLED_BYTES = 96
REGISTERS_IN_A_MULTIPROCESSOR = 65536
# A limit on registers: how many blocks must fit on a multiprocessor. For other kernels it is 2.
MIN_BLOCKS = {
    "filter_in_float16": 1,
    "_add_moments": 4,
    "_refine": 4,
    "_accumulate": 3,
    "loosen_bounds": 4,
}


class MockFunction:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, path):
        assert Path(path).read_bytes().startswith(b"\x7fELF")

    def __call__(self, grid, block, args, shared_mem):
        assert shared_mem <= self.max_dynamic_shared_size_bytes
        assert grid[0] >= 1
        assert block[0] in (32, 64, 128, 256)
        assert all(isinstance(arg, SimpleNamespace | np.generic) for arg in args)


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def binaries(request, monkeypatch):
    """Yield a live view of the binaries that a test launches."""
    cupy = SimpleNamespace(
        cuda=SimpleNamespace(
            Device=lambda: SimpleNamespace(id=-1, compute_capability=request.param)
        ),
        RawModule=lambda path: SimpleNamespace(get_function=lambda name: MockFunction(path)),
    )
    built = {}
    launch = launcher.launch

    def on_device(value):
        if not isinstance(value, np.ndarray):
            return value
        return SimpleNamespace(dtype=value.dtype, flags=value.flags, data=SimpleNamespace(ptr=256))

    def build(variant):
        binary = compiler.build(variant)
        built[binary.path] = binary
        return binary

    def mock_launch(*args, **options):
        with monkeypatch.context() as patch, proofs.trial():
            patch.setitem(sys.modules, "cupy", cupy)
            launch(*map(on_device, args), **options)

    monkeypatch.setattr(launcher, "build", build)
    monkeypatch.setattr(launcher, "_runners", {})
    for module in (
        ball_search,
        distances,
        metrics,
        group_sums,
        kernel_apply,
        nearest,
        neighbours,
        soft_sums,
    ):
        monkeypatch.setattr(module, "launch", mock_launch, raising=False)
        monkeypatch.setattr(module, "ready", np.ascontiguousarray, raising=False)
    with np.errstate(all="ignore"):  # the mock leaves outputs unwritten
        yield built.values()


def dump(binary, option):
    """Return what cuobjdump prints about a binary."""
    command = [triton.knobs.nvidia.cuobjdump.path, option, binary.path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def assert_sound(binaries, n_binaries, on_tensor_cores=()):
    """Assert the number of binaries, their use of resources, and which use tensor cores."""
    assert len(binaries) == n_binaries
    for binary in binaries:
        usage = dump(binary, "-res-usage")
        registers = int(re.search(r"REG:(\d+)", usage)[1]) * binary.threads
        blocks = REGISTERS_IN_A_MULTIPROCESSOR // registers
        assert blocks >= MIN_BLOCKS.get(binary.name, 2), binary.name
        assert int(re.search(r"STACK:(\d+)", usage)[1]) <= MAX_SPILLED_BYTES, binary.name
        assert binary.shared_bytes <= CONSUMER_SHARED_BYTES, binary.name
        assert not re.search(r"\b(atom|red)\.[\w.]*\.f(16|32|64)", binary.ptx), "a float atomic"
        if binary.name in on_tensor_cores:
            assert re.search(r"wgmma\.mma_async|mma\.sync", binary.ptx), binary.name
    assert set(on_tensor_cores) <= {binary.name for binary in binaries}


@pytest.fixture(params=[3, 32, 203])
def X(request, dtype):
    return np.ones((300, request.param), dtype)


def test_nearest(binaries, X):
    nearest.nearest(X, X[:9])
    if X.shape[1] > 8:
        assert_sound(binaries, 5, on_tensor_cores=["filter_in_float16"])
    else:
        assert_sound(binaries, 4)


@pytest.mark.parametrize(
    "metric", [Metric(finish="decay"), Metric("power", p=3), Metric("jaccard")]
)
def test_other_metrics_and_reductions(binaries, metric, dtype):
    X = np.ones((300, 37), dtype)
    distances.distances(X, X[:9], metric)
    kernel_apply.kernel_apply(X, X[:9], X[:9], metric)
    kernel_apply.label_reductions(X, X[:9], np.array([0, 4, 9]), metric)
    assert_sound(binaries, 3, on_tensor_cores=["_multiply"])


@pytest.mark.parametrize("n_neighbors", [1, 10, 64])
def test_neighbours(binaries, n_neighbors, dtype):
    neighbours.neighbours(np.ones((300, 37), dtype), np.arange(9), n_neighbors, Rules())
    assert_sound(binaries, 2 if dtype == np.float64 else 1, on_tensor_cores=["_search"])


@pytest.mark.parametrize(
    "metric", [Metric(finish="arc"), Metric("unequal"), Metric("canberra"), Metric("bray_curtis")]
)
def test_tables_under_the_remaining_metrics(binaries, metric, dtype):
    X = np.ones((300, 3), dtype)
    distances.distances(X, X[:9], metric)
    assert_sound(binaries, 1)


@pytest.mark.parametrize(
    ("metric", "n_features"), [(Metric(), 2), (Metric(), 37), (Metric("absolute"), 37)]
)
def test_ball_search(binaries, metric, n_features):
    ball = Ball(1.0, np.ones(300), metric)
    ball_search.ball_search(np.ones((300, n_features)), np.arange(9), np.ones(9), ball)
    is_filtered = metric == Metric()
    assert_sound(
        binaries, 1 + is_filtered, ["_weigh_balls"] if is_filtered and n_features > 8 else []
    )


def test_distances(binaries, X):
    distances.distances(X, X[:9])
    distances.paired_squared_distances(X, X[:9], np.zeros(len(X), np.int32))
    assert_sound(binaries, 2, on_tensor_cores=["_fill_table"] if X.shape[1] > 8 else [])


def test_group_sums(binaries, X):
    labels = np.zeros(len(X), np.int32)
    anchors = X[:9].astype(float)
    for weights in (None, np.ones(len(X))):
        for previous in (None, labels):
            group_sums.group_table(X, labels, anchors, weights, previous)
    assert_sound(binaries, 3)


def components_for(X, full, m=None):
    """Return two components with full or diagonal factors, fuzzy if there is a fuzzifier m."""
    n_features = X.shape[1]
    factors = np.ones((2, n_features, n_features) if full else (2, n_features), X.dtype)
    return Components(X[:2], factors, X[0, :2], assignment_rule(m))


@pytest.mark.parametrize(("full", "m"), [(True, None), (False, 2.0)])
def test_soft_sums(binaries, X, full, m):
    components = components_for(X, full, m)
    kind = SecondMoments.FULL if full else SecondMoments.NONE
    soft_sums.soft_totals(X, components, X[:2], np.ones(len(X)) if m else None, kind)
    soft_sums.soft_assign(X, components, True)
    assert_sound(binaries, 4, on_tensor_cores=["_score_rows", "_add_moments"] if full else [])


def test_no_warp_repeats_anothers_products(binaries):
    X = np.ones((300, 32), np.float32)
    soft_sums.soft_totals(X, components_for(X, full=True), X[:2], None, SecondMoments.FULL)
    (binary,) = (binary for binary in binaries if binary.name == "_add_moments")
    warps = binary.threads // 32
    per_warp = dump(binary, "-sass").count("HMMA.1688")
    # Whitening and moments, of 32 rows, each in three products.
    assert warps * per_warp * (16 * 8 * 8) == 2 * 3 * 32**3
