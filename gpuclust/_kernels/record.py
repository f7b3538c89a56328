"""The record of where compiled kernels have run in a call, which gives ``kernels_``.

Every Numba kernel records itself, and dispatch records the Triton forms. The record is a context
variable, so calls in different threads keep theirs apart. The library's own worker threads run in
a copy of the caller's context, and Dask workers send their record back with their results.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_record: ContextVar[set[str] | None] = ContextVar("kernel_record", default=None)


def record_forms(hardware: Iterable[str]) -> None:
    """Note that compiled kernels have run on these kinds of hardware, "cpu" or "gpu"."""
    record = _record.get()
    if record is not None:
        record.update(hardware)


@contextmanager
def recording_forms() -> Iterator[set[str]]:
    """Yield a set that collects the kinds of hardware on which kernels run inside the block.

    What runs in a nested block, such as a fit within a fit, counts for the outer block too.
    """
    record: set[str] = set()
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)
        record_forms(record)
