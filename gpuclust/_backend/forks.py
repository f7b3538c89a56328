"""Keeping a forked child from waiting for ever on what another thread had begun.

A child has only the thread that forked, so a lock that another held is never released. A fork
therefore waits until no kernel is being imported or compiled.
"""

import os
import sys
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from importlib import import_module
from threading import RLock, local
from typing import Any

build_lock = RLock()  # held while a kernel is imported or compiled
compiler_locks: list[AbstractContextManager[Any]] = []  # Numba's, which other code may hold

_forking_thread = local()


def _own_modules() -> list[str]:
    """Return the names of the imported modules of gpuclust."""
    return [name for name in sys.modules.copy() if name.startswith("gpuclust.")]


def _wait_for_builds() -> None:
    """Before a fork, let running imports and compilations end, and hold off new ones."""
    held = _forking_thread.held = ExitStack()
    held.enter_context(build_lock)
    for name in _own_modules():
        import_module(name)  # returns once another thread's import of it is complete
    for lock in compiler_locks:
        held.enter_context(lock)


def _resume() -> None:
    """After a fork, release the locks that `_wait_for_builds` took."""
    _forking_thread.held.close()


def _unlock_cached_properties() -> None:
    """Give every cached property of gpuclust a new lock, in a forked child.

    Until Python 3.12, all instances share a lock that is held while the value is computed.
    """
    members = (member for name in _own_modules() for member in vars(sys.modules[name]).values())
    for owner in {member for member in members if issubclass(type(member), type)}:
        for attribute in vars(owner).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_builds, after_in_parent=_resume, after_in_child=_resume)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_unlock_cached_properties)
