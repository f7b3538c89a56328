"""``kernels_`` is "fused" exactly if a compiled kernel ran, whichever route or thread it took."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuclust import KMeans
from gpuclust._kernels.cpu import compiler, threads
from gpuclust._kernels.cpu.failure import BuildError
from gpuclust._kernels.record import recording_forms
from gpuclust._ops import dispatch
from tests.support import da, hard_table

X = hard_table("plain", (40, 3), np.float32)


@compiler.kernel
def _doubled(x):
    return 2 * x


def test_a_kernel_called_outside_any_operation_is_recorded():
    with recording_forms() as record:
        assert _doubled(21) == 42
    assert record == {"cpu"}


def test_a_kernel_that_cannot_be_built_is_not_recorded():
    with recording_forms() as record, pytest.raises(BuildError):
        _doubled(None)
    assert not record


def test_a_kernel_that_only_a_worker_thread_runs_is_recorded(monkeypatch):
    caller = threading.current_thread()
    both_have_a_span = threading.Barrier(2, timeout=60)

    def task(start, stop):
        both_have_a_span.wait()
        if threading.current_thread() is not caller:
            _doubled(start)

    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    with recording_forms() as record:
        threads.over_spans(task, 2, 1)
    assert record == {"cpu"}


def test_kernels_of_another_threads_call_are_not_recorded():
    with recording_forms() as record, ThreadPoolExecutor(1) as pool:
        pool.submit(_doubled, 21).result()
    assert not record


def test_a_fit_counts_the_kernels_of_a_fit_within_it(monkeypatch):
    def start_from_a_fused_fit(X, n_clusters, random_state):
        with monkeypatch.context() as patch:
            patch.setattr(dispatch, "COMPILE_WORTHY_WORK", 0)
            return KMeans(n_clusters, init=X[:n_clusters], backend="numpy").fit(X).cluster_centers_

    model = KMeans(3, init=X[:3], backend="numpy")
    assert model.fit(X).kernels_ == "portable"
    assert model.set_params(init=start_from_a_fused_fit).fit(X).kernels_ == "fused"


@pytest.mark.parametrize(("min_work", "kernels"), [(0, "fused"), (np.inf, "portable")])
def test_dask_workers_report_their_kernels(monkeypatch, min_work, kernels):
    monkeypatch.setattr(dispatch, "COMPILE_WORTHY_WORK", min_work)
    model = KMeans(3, init=X[:3], backend="numpy").fit(da.from_array(X, chunks=(20, 3)))
    assert model.kernels_ == kernels
