"""Keeping a forked child from waiting for ever on what another thread had begun.

A child has only the thread that forked, so a lock that another held is never released. A fork
therefore waits until no kernel is being imported or compiled.
"""

import os
import sys
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from threading import RLock, local
from typing import Any

build_lock = RLock()  # held while a kernel is imported or compiled
compiler_locks: list[AbstractContextManager[Any]] = []  # Numba's, which other code may hold

_forking_thread = local()


def _wait_for_builds() -> None:
    """Before a fork, let running imports and compilations end, and hold off new ones."""
    held = _forking_thread.held = ExitStack()
    held.enter_context(build_lock)
    for name in sys.modules.copy():
        if name.startswith("gpuclust."):
            import_module(name)  # returns once another thread's import of it is complete
    for lock in compiler_locks:
        held.enter_context(lock)


def _resume() -> None:
    """After a fork, release the locks that `_wait_for_builds` took."""
    _forking_thread.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_builds, after_in_parent=_resume, after_in_child=_resume)
