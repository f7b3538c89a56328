"""How many threads gpuclust may use, and keeping BLAS off their cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock, local
from typing import Any, NamedTuple

import joblib
from threadpoolctl import ThreadpoolController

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
def serial_blas(own_threads: int | None = None) -> Iterator[None]:
    """For host algebra between passes over the rows. `thread_count` stays, or is ``own_threads``.

    BLAS threads would make its rounding depend on their number, and would go on spinning while
    the next pass needs their cores.
    """
    outer = getattr(_this_thread, "count", None)
    _this_thread.count = own_threads or thread_count()
    try:
        if outer:
            yield
        else:
            with _serial_shared_blas(), _pools().per_thread_blas.limit(limits=1):
                yield
    finally:
        _this_thread.count = outer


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
                with _shared_limit:
                    pass
