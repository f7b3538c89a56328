"""The limit on BLAS binds the whole process, so it must be brief and must always be lifted."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpuclust import GaussianMixture, KMeans
from gpuclust._backend import serial_blas, thread_count
from gpuclust.mixture import covariances
from tests.support import hard_table


def blas_threads():
    """Return the set of the thread limits of all BLAS libraries."""
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def _blas_gets_its_threads_back():
    before = max(blas_threads())
    if before < 2:
        pytest.skip("BLAS has only one thread here")
    yield
    assert blas_threads() == {before}


@contextmanager
def limited_by_another_thread():
    began, may_end = Event(), Event()

    def hold():
        with serial_blas():
            began.set()
            assert may_end.wait(60)

    with ThreadPoolExecutor(1) as pool:
        holding = pool.submit(hold)
        assert began.wait(60)
        try:
            yield
        finally:
            may_end.set()
        holding.result()


def test_a_fit_limits_blas_only_around_its_own_algebra(monkeypatch):
    X = hard_table("plain", (500, 20), np.float64)
    before = blas_threads()
    seen = {}

    def start(X, n_clusters, random_state):
        seen["in the user's function"] = blas_threads()
        return X[:n_clusters]

    def cholesky(matrices):
        seen["in a factorisation"] = blas_threads()
        return np.linalg.cholesky(matrices)

    monkeypatch.setattr(covariances, "cholesky", cholesky)
    KMeans(3, init=start, backend="numpy").fit(X)
    GaussianMixture(2, random_state=0, backend="numpy").fit(X)
    assert seen == {"in the user's function": before, "in a factorisation": {1}}


def test_the_limit_lasts_until_the_last_of_two_users_ends():
    n_kernel_threads = thread_count()
    outlasting = serial_blas()
    with limited_by_another_thread():
        outlasting.__enter__()
    assert (blas_threads(), thread_count()) == ({1}, n_kernel_threads)
    outlasting.__exit__(None, None, None)


def test_a_limit_set_in_the_meantime_is_kept():
    with threadpool_limits(1, user_api="blas"):
        with serial_blas():
            threadpool_limits(2, user_api="blas")
        assert blas_threads() == {2}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_does_not_inherit_the_limit_of_another_thread():
    before = blas_threads()
    with limited_by_another_thread():
        if not (child := os.fork()):
            os._exit(blas_threads() != before)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
