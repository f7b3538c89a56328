"""Where the backends' linear algebra differs: how it fails, and its threads."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

import array_api_compat as compat
import numpy as np
from threadpoolctl import ThreadpoolController

from gpuclust._backend.arrays import Array, namespace

_lock, _limit, _users = Lock(), ExitStack(), 0


@cache
def thread_pools() -> Any:
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """For small host algebra between passes over the rows.

    BLAS threads would make its rounding depend on their number, and would go on spinning while
    the next pass needs their cores. The limit is process-wide, so the last user lifts it.
    """
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(thread_pools().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


def cholesky(matrices: Array) -> Array | None:
    """The lower factors of a stack of matrices, or None if one is not positive definite."""
    checking: AbstractContextManager[Any] = nullcontext()
    if compat.is_cupy_array(matrices):
        import cupyx

        checking = cupyx.errstate(linalg="raise")  # otherwise it gives garbage in silence
    try:
        with checking:
            return namespace(matrices).linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return None
