"""How many threads gpuclust may use, and keeping BLAS off their cores."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from threading import Lock, local
from typing import Any, NamedTuple

import joblib
from threadpoolctl import ThreadpoolController

# These change only speed.
# BLAS starts no threads for smaller matrices, on which setting the limit takes as long as the work.
_MIN_THREADED_SIZE = 16


class _ThreadState(local):
    """The settings that each thread has for itself."""

    n_kernel_threads: int | None = None
    limits_blas = False


@dataclass
class _SharedLimit:
    """The process-wide limit on BLAS, and how many threads rely on it."""

    n_holders: int = 0
    limiter: Any = None  # threadpoolctl's, which restores the old limit as a ``with`` on it ends


_this_thread = _ThreadState()
_shared_limit = _SharedLimit()
_lock = Lock()  # guards the shared limit


class _Pools(NamedTuple):
    """The process's cores, and threadpoolctl's controllers of its native thread pools."""

    n_cores: int
    followed: list[Any]  # the libraries whose limit gpuclust obeys too
    per_thread_blas: Any  # built on OpenMP, whose limit each thread has for itself
    shared_blas: Any


@cache
def _pools() -> _Pools:
    """Find the thread pools, once, as that takes milliseconds."""
    pools = ThreadpoolController()
    blas = pools.select(user_api="blas")
    per_thread = blas.select(threading_layer="openmp")
    shared = [lib.filepath for lib in blas.lib_controllers if lib not in per_thread.lib_controllers]
    followed = pools.select(user_api="openmp").lib_controllers or pools.lib_controllers
    return _Pools(joblib.cpu_count(), followed, per_thread, blas.select(filepath=shared))


def core_count() -> int:
    """Return the number of cores that this process may use."""
    return _pools().n_cores


def thread_count() -> int:
    """Return how many threads kernels may use.

    This follows OpenMP's limit, which ``OMP_NUM_THREADS``, threadpoolctl and joblib all set.
    """
    if _this_thread.n_kernel_threads:
        return _this_thread.n_kernel_threads
    pools = _pools()
    limits = [pool.num_threads or pools.n_cores for pool in pools.followed]
    return int(min([pools.n_cores, *limits]))


@contextmanager
def kernel_threads(n_threads: int) -> Iterator[None]:
    """Make `thread_count` return ``n_threads`` inside the block, in this thread only."""
    outer = _this_thread.n_kernel_threads
    _this_thread.n_kernel_threads = n_threads
    try:
        yield
    finally:
        _this_thread.n_kernel_threads = outer


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, for host algebra between passes over the rows.

    BLAS threads would make its rounding depend on their number, and would go on spinning while
    the next pass needs their cores. The limit binds the whole process, so keep the block short.
    """
    if _this_thread.limits_blas:
        yield
        return
    _this_thread.limits_blas = True
    try:
        with (
            kernel_threads(thread_count()),  # which would otherwise follow BLAS down to 1
            _serial_shared_blas(),
            _pools().per_thread_blas.limit(limits=1),
        ):
            yield
    finally:
        _this_thread.limits_blas = False


def serial_blas_for(size: int) -> AbstractContextManager[None]:
    """Return `serial_blas` if square matrices of this size need it, or else a null context."""
    return serial_blas() if size >= _MIN_THREADED_SIZE else nullcontext()


@contextmanager
def _serial_shared_blas() -> Iterator[None]:
    """Hold the process-wide limit at one thread. The last holder lifts it.

    threadpoolctl ignores all threads but the one that set a limit, until that leaves a ``with``.
    """
    with _lock:
        if not _shared_limit.n_holders:
            _shared_limit.limiter = _pools().shared_blas.limit(limits=1)
            with _pools().shared_blas.limit():
                pass
        _shared_limit.n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _shared_limit.n_holders -= 1
            if not _shared_limit.n_holders:
                _lift_shared_limit()


def _lift_shared_limit() -> None:
    """Restore the old limit, unless the program has set another in the meantime."""
    if all(library.num_threads == 1 for library in _pools().shared_blas.lib_controllers):
        with _shared_limit.limiter:
            pass


def _forget_other_threads() -> None:
    """Drop, in a forked child, the holds of the threads that exist only in its parent."""
    if _shared_limit.n_holders and not _this_thread.limits_blas:
        _lift_shared_limit()
    _shared_limit.n_holders = 1 if _this_thread.limits_blas else 0
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
    )
