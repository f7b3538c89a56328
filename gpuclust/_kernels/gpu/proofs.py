"""Which binaries have given right answers on which device. No other may run on users' rows."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_proved: set[Hashable] = set()
_on_trial: ContextVar[set[Hashable] | None] = ContextVar("on_trial", default=None)


class KernelError(RuntimeError):
    """A Triton kernel could not be built or launched, or has not proved itself."""


@contextmanager
def trial() -> Iterator[None]:
    """Let any binary run. Those that do count as proved, unless the block raises."""
    launched: set[Hashable] = set()
    token = _on_trial.set(launched)
    try:
        yield
    finally:
        _on_trial.reset(token)
    _proved.update(launched)


def in_trial() -> bool:
    return _on_trial.get() is not None


def admit(binary: Hashable, name: str) -> None:
    """Raise unless this binary is proved, or on trial."""
    if binary in _proved:
        return
    launched = _on_trial.get()
    if launched is None:
        raise KernelError(f"this build of {name} has had no trial")
    launched.add(binary)
