"""Which binaries have given right answers on which device. No other may run on users' data."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_passed: set[Hashable] = set()
_launched_in_trial: ContextVar[set[Hashable] | None] = ContextVar("on_trial", default=None)


class KernelError(RuntimeError):
    """A Triton kernel could not be built or launched, or has not passed a trial."""


@contextmanager
def trial() -> Iterator[None]:
    """Let any binary run in the block. Those that do have passed, unless the block raises."""
    launched: set[Hashable] = set()
    token = _launched_in_trial.set(launched)
    try:
        yield
    finally:
        _launched_in_trial.reset(token)
    _passed.update(launched)


def in_trial() -> bool:
    """Return whether the caller is inside a `trial` block."""
    return _launched_in_trial.get() is not None


def admit(binary: Hashable, name: str) -> None:
    """Raise `KernelError` unless this binary has passed a trial, or is in one."""
    if binary in _passed:
        return
    launched = _launched_in_trial.get()
    if launched is None:
        raise KernelError(f"this build of {name} has had no trial")
    launched.add(binary)
