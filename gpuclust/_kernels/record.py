"""The record of which compiled kernels have run in a call, which gives ``kernels_``."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_forms_used: ContextVar[set[str] | None] = ContextVar("forms_used", default=None)


def record_forms(hardware: set[str]) -> None:
    if (used := _forms_used.get()) is not None:
        used.update(hardware)


@contextmanager
def recording_forms() -> Iterator[set[str]]:
    """Collect the kinds of hardware on which fused forms ran inside the block."""
    used: set[str] = set()
    token = _forms_used.set(used)
    try:
        yield used
    finally:
        _forms_used.reset(token)
