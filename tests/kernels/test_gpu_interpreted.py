"""What only the stand-in for a GPU can show: failures on demand, and what a card is asked to do."""

import inspect
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from gpuclust import BackendFallbackWarning, GaussianMixture, JobTooLargeError, KMeans, linkage
from gpuclust._backend import Device, arrays, chunks, gpu, placement
from gpuclust._kernels.gpu import proofs
from gpuclust._kernels.record import recording_forms
from gpuclust._ops import dispatch
from gpuclust._ops.distances import distances
from gpuclust._ops.nearest import nearest
from gpuclust._ops.neighbours import Rules, neighbours
from gpuclust._ops.partition import Partition
from tests.support import hard_table, squares

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        os.environ.get("TRITON_INTERPRET") != "1", reason="needs TRITON_INTERPRET=1"
    ),
]
X = hard_table("plain", (200, 5), np.float32)
NEAREST = squares(X, X[:9]).argmin(axis=1)
ROOT = Path(__file__).parents[2]


def on_card(array):
    return Device(*gpu.current()).put(array)


def _nearest_on_the_card():
    return nearest(on_card(X), on_card(X[:9])).get()


@pytest.fixture(autouse=True)
def ledger(monkeypatch):
    from tests.stand_in.arrays import ledger

    monkeypatch.setenv("GPUCLUST_STRICT", "1")
    ledger.clear()
    return ledger


@pytest.fixture
def corrupt_launches():
    """Yield a function that passes every launch's arguments through its own, and forget trials."""
    from gpuclust._kernels.gpu import launcher
    from tests.stand_in.shortcuts import no_trials_passed

    def corrupt_with(corrupt, load=launcher.load):
        def corrupted_load(variant):
            return lambda n_programs, args: load(variant)(n_programs, corrupt(*args))

        patch.setattr(launcher, "load", corrupted_load)

    with no_trials_passed() as patch:
        yield corrupt_with


@pytest.mark.parametrize("estimator", [KMeans, GaussianMixture])
def test_default_fits_of_the_digits_run_on_the_triton_forms(estimator, dtype, ledger):
    from tests.stand_in.shortcuts import large_tiles

    digits = load_digits().data.astype(dtype)
    want = estimator(10, random_state=0, backend="numpy").fit(digits)
    with large_tiles():
        got = estimator(10, random_state=0, backend="cupy").fit(digits)
    assert (got.backend_, got.kernels_) == ("cupy", "fused")
    assert_array_equal(got.labels_, want.labels_)
    assert got.n_iter_ == want.n_iter_
    close = {"rtol": 0, "atol": 1e-3 if dtype == np.float32 else 1e-10}
    if estimator is KMeans:
        assert_allclose(got.cluster_centers_, want.cluster_centers_, **close)
        assert min(ledger["filter_in_float16"], ledger["_accumulate"]) > got.n_iter_
    else:
        assert_allclose(got.means_, want.means_, **close)
        assert_allclose(got.covariances_, want.covariances_, rtol=0, atol=30 * close["atol"])
        assert min(ledger["_score_rows"], ledger["_add_moments"]) > got.n_iter_


def test_the_smoke_stage_launches_every_kernel(ledger):
    from benchmarks import smoke

    for operation in smoke.OPERATIONS.values():
        smoke.check_operation(operation, hard_table("plain", (80, 32), float))
    modules = (ROOT / "gpuclust/_kernels/gpu").glob("*.py")
    functions = [
        function.fn
        for path in modules
        for function in vars(import_module(f"gpuclust._kernels.gpu.{path.stem}")).values()
        if hasattr(function, "arg_names")
    ]
    kernels = {f.__name__ for f in functions if "tl.program_id" in inspect.getsource(f)}
    assert len(kernels) > 10
    assert kernels <= set(ledger)


def test_wards_search_takes_the_triton_form(dtype, ledger):
    got = linkage(X[:40].astype(dtype), "ward", backend="cupy")
    assert min(ledger["_coarsen"], ledger["_search"]) > 3
    assert_allclose(got, linkage(X[:40].astype(dtype), "ward", backend="numpy"), rtol=1e-13)


@pytest.mark.parametrize("estimator", [KMeans, GaussianMixture])
def test_large_parameters_stay_on_the_card(estimator, monkeypatch, ledger):
    def fit():
        ledger.clear()
        return estimator(3, random_state=0, backend="cupy").fit(X).labels_, ledger["launches"]

    monkeypatch.setattr(gpu, "has_triton", lambda: False)
    labels, launches = fit()
    monkeypatch.setattr(arrays, "MAX_HOST_PARAMETERS", 0)
    labels_there, launches_there = fit()
    assert_array_equal(labels_there, labels)
    assert launches_there > launches


def test_an_overrun_is_caught(corrupt_launches):
    corrupt_launches(lambda *args: [a + 1 if isinstance(a, np.int64) else a for a in args])
    with pytest.raises(RuntimeError, match="out of bounds"):
        _nearest_on_the_card()


def test_a_wrong_kernel_falls_back_with_one_warning(corrupt_launches, monkeypatch):
    monkeypatch.delenv("GPUCLUST_STRICT")
    corrupt_launches(lambda *args: [a // 2 if isinstance(a, np.int32) else a for a in args])
    with pytest.warns(BackendFallbackWarning, match="nearest failed its check") as caught:
        results = [_nearest_on_the_card() for _ in range(2)]
    assert len(caught) == 1
    assert_array_equal(results, [NEAREST] * 2)
    assert not proofs._passed


def test_a_kernel_that_cannot_launch_falls_back(corrupt_launches, monkeypatch):
    def refuse_outside_trials(*args):
        if not proofs.in_trial():
            raise OSError("too many resources requested for launch")
        return args

    monkeypatch.delenv("GPUCLUST_STRICT")
    corrupt_launches(refuse_outside_trials)
    with pytest.warns(BackendFallbackWarning, match="could not run.*too many resources") as caught:
        results = [_nearest_on_the_card() for _ in range(2)]
    assert len(caught) == 1
    assert_array_equal(results, [NEAREST] * 2)


def test_a_binary_that_had_no_trial_never_runs(corrupt_launches, monkeypatch, ledger):
    rows = on_card(X)
    distances(rows, rows)
    monkeypatch.setattr("gpuclust._kernels.gpu.metrics.TILE", (32, 32))
    ledger.clear()
    with pytest.raises(RuntimeError, match="has had no trial"):
        distances(rows, rows)
    assert not ledger["_fill_table"]


@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 200)[1:]], ids=["plain", "weighted"])
@pytest.mark.parametrize("estimator", [KMeans, GaussianMixture])
def test_trials_cover_weights_and_alignment(corrupt_launches, estimator, weights):
    start = {"init" if estimator is KMeans else "means_init": X[:2]}
    model = estimator(2, tol=1e9, **start)
    rows = on_card(X)[1:]
    assert rows.data.ptr % 16
    want = model.fit(X[1:], sample_weight=weights).labels_
    assert_array_equal(model.fit(rows, sample_weight=weights).labels_.get(), want)


@pytest.mark.parametrize("n_neighbors", [64, 300])
def test_many_neighbours(n_neighbors, ledger):
    rows = hard_table("plain", (310, 3), float)
    indexes = neighbours(on_card(rows), np.arange(5), n_neighbors, Rules())[0]
    assert_array_equal(indexes, np.argsort(squares(rows[:5], rows))[:, 1 : n_neighbors + 1])
    assert bool(ledger["_search"]) == (n_neighbors == 64)


def test_threads_share_one_trial(corrupt_launches, monkeypatch):
    trials = []
    run_trial = dispatch._run_trial
    start = threading.Barrier(4)

    def counted_trial(*args):
        trials.append(args)
        run_trial(*args)

    def call_with_the_others(_):
        start.wait()
        return _nearest_on_the_card()

    monkeypatch.setattr(dispatch, "_run_trial", counted_trial)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call_with_the_others, range(4)))
    assert_array_equal(results, [NEAREST] * 4)
    assert len(trials) == 1


def test_a_trial_does_not_wait_for_numba(corrupt_launches, monkeypatch):
    from gpuclust._ops.kernel_apply import kernel_apply

    monkeypatch.setattr(dispatch, "COMPILE_WORTHY_WORK", 0)
    rows = on_card(X[:9])
    with recording_forms() as used:
        kernel_apply(rows, rows, rows, Rules().metric)
    assert used == {"gpu"}


def test_running_out_of_memory_is_not_held_against_a_kernel(corrupt_launches, monkeypatch):
    def exhaust(*args):
        raise MemoryError

    monkeypatch.delenv("GPUCLUST_STRICT")
    corrupt_launches(exhaust)
    with pytest.raises(MemoryError):
        _nearest_on_the_card()
    assert not dispatch._is_build_trusted


def test_a_step_reads_only_the_rows_that_moved(ledger):
    rows = hard_table("plain", (600, 200), np.float32)
    rows[:300] += 1
    partition = Partition(on_card(rows), None)
    centres = rows[[0, -1]]
    partition.sums(centres)
    ledger.clear()
    partition.sums(centres + np.float32(1e-3))
    assert 0 < ledger["bytes"] < rows.nbytes / 4


def test_a_large_upload_pins_no_copy(ledger):
    rows = np.arange(placement._MAX_PINNED_BYTES // 4, dtype=float).reshape(4, -1).T
    assert_array_equal(on_card(rows).get(), rows)
    assert (ledger["uploaded bytes"], ledger["pinned bytes"]) == (rows.nbytes, 0)


def test_chunks_follow_the_pools_limit(monkeypatch):
    import cupy

    def largest_chunk():
        return 8 * next(chunks(10**9, 1, on_card(X))).stop

    assert largest_chunk() > 2**26
    monkeypatch.setattr(cupy.get_default_memory_pool(), "get_limit", lambda: 2**28)
    assert largest_chunk() <= 2**28 / 32


def test_the_stand_in_refuses_what_cupy_does():
    import cupy

    rows = cupy.asarray(X)
    for mistake in (
        lambda: rows + X,
        lambda: np.asarray(rows),
        lambda: cupy.take(rows, 0, mode="clip"),
    ):
        with pytest.raises(TypeError):
            mistake()
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="current device"):
        rows.sum()


def test_a_limit_on_cupys_pool_counts(monkeypatch):
    import cupy

    monkeypatch.setattr(cupy.get_default_memory_pool(), "get_limit", lambda: 5000)
    with pytest.raises(JobTooLargeError, match="on the GPU"):
        linkage(X, backend="cupy")
