"""How many threads gpuclust may use, and keeping BLAS off their cores."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import Lock, local
from typing import Any, NamedTuple

import joblib
from threadpoolctl import ThreadpoolController

# BLAS starts no threads for smaller matrices, on which setting the limit takes as long as the work.
_LEAST_THREADED_SIDE = 16

_lock, _users = Lock(), 0
_shared_limit: Any = None
_this_thread = local()


class _Pools(NamedTuple):
    cores: int
    followed: list[Any]
    per_thread_blas: Any  # built on OpenMP, whose limit each thread has for itself
    shared_blas: Any


@cache
def _pools() -> _Pools:
    pools = ThreadpoolController()
    blas = pools.select(user_api="blas")
    per_thread = blas.select(threading_layer="openmp")
    shared = [lib.filepath for lib in blas.lib_controllers if lib not in per_thread.lib_controllers]
    followed = pools.select(user_api="openmp").lib_controllers or pools.lib_controllers
    return _Pools(joblib.cpu_count(), followed, per_thread, blas.select(filepath=shared))


def core_count() -> int:
    return _pools().cores


def thread_count() -> int:
    """Follows OpenMP's limit, which ``OMP_NUM_THREADS``, threadpoolctl and joblib all set."""
    cores, followed, *_ = _pools()
    kept = getattr(_this_thread, "count", None)
    return int(kept or min([cores, *(pool.num_threads or cores for pool in followed)]))


@contextmanager
def kernel_threads(count: int) -> Iterator[None]:
    """Make `thread_count` give ``count`` in this thread."""
    outer = getattr(_this_thread, "count", None)
    _this_thread.count = count
    try:
        yield
    finally:
        _this_thread.count = outer


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, for host algebra between passes over the rows.

    BLAS threads would make its rounding depend on their number, and would go on spinning while
    the next pass needs their cores. The limit binds the whole process, so keep the block short.
    """
    if getattr(_this_thread, "limits_blas", False):
        yield
        return
    _this_thread.limits_blas = True
    try:
        with (
            kernel_threads(thread_count()),  # which may follow BLAS
            _serial_shared_blas(),
            _pools().per_thread_blas.limit(limits=1),
        ):
            yield
    finally:
        _this_thread.limits_blas = False


def serial_blas_for(side: int) -> AbstractContextManager[None]:
    """`serial_blas`, if matrices with this many rows and columns are large enough to need it."""
    return serial_blas() if side >= _LEAST_THREADED_SIDE else nullcontext()


@contextmanager
def _serial_shared_blas() -> Iterator[None]:
    """The limit is process-wide, so the last user lifts it.

    threadpoolctl ignores all threads but the one that set a limit, until that leaves a ``with``.
    """
    global _users, _shared_limit
    with _lock:
        if not _users:
            _shared_limit = _pools().shared_blas.limit(limits=1)
            with _pools().shared_blas.limit():
                pass
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _lift_shared_limit()


def _lift_shared_limit() -> None:
    """Unless the program has set another in the meantime."""
    if all(library.num_threads == 1 for library in _pools().shared_blas.lib_controllers):
        with _shared_limit:
            pass


def _forget_other_threads() -> None:
    """In a forked child, the threads that held the limit do not exist."""
    global _users
    own = int(getattr(_this_thread, "limits_blas", False))
    if _users and not own:
        _lift_shared_limit()
    _users = own
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
    )
