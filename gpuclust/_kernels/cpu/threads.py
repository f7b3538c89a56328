"""Running serial kernels over spans of consecutive rows, on as many threads as the user allows.

Numba's own ``parallel=True`` is avoided: its OpenMP layer kills forked children, and its
workqueue layer aborts when called from several threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from threading import Lock
from typing import Any

from gpuclust._backend import core_count, thread_count

# These change only speed.
# Multiply-adds in one call of a kernel: enough to repay waking a thread, and never so many that
# Ctrl-C has to wait.
_MIN_SPAN_WORK = 1 << 22
_MAX_SPAN_WORK = 1 << 30
_SPANS_PER_THREAD = 4
VALUES_BETWEEN_INTERRUPTS = 1 << 28  # the most that one call of a sequential loop should read


@cache
def _executor() -> ThreadPoolExecutor:
    """Return the process's pool of worker threads, which is made on first use."""
    return ThreadPoolExecutor(core_count(), thread_name_prefix="gpuclust")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)


def balanced_span(n_samples: int, work_per_sample: int, multiple: int = 1) -> int:
    """Return how many samples to give one call of a kernel, as a multiple of ``multiple``.

    It depends on the thread count, so the kernel's result must not depend on the division.
    """
    even_work = n_samples * work_per_sample / (_SPANS_PER_THREAD * thread_count())
    work = min(max(even_work, _MIN_SPAN_WORK), _MAX_SPAN_WORK)
    return (int(work / work_per_sample) // multiple + 1) * multiple


def over_spans[Result](
    task: Callable[[int, int], Result], n_samples: int, span: int
) -> list[Result]:
    """Call ``task(start, stop)`` for each ``span`` samples, and return the results in order.

    The calling thread takes part. The others see its context variables, which hold ``np.errstate``
    and the record of kernels.
    """
    starts = range(0, n_samples, span)
    if len(starts) == 1:
        return [task(0, n_samples)]
    # A cancelled worker stays queued until a thread wakes. It reaches the caller's arrays only
    # through these two containers, which end up empty.
    pending = [(task, start) for start in reversed(starts)]
    results: dict[int, Result] = {}

    def work() -> None:
        while True:
            try:
                run, start = pending.pop()
            except IndexError:
                return
            results[start] = run(start, min(start + span, n_samples))

    n_workers = min(thread_count(), len(starts)) - 1
    workers = [_executor().submit(copy_context().run, work) for _ in range(n_workers)]
    try:
        work()
    finally:
        pending.clear()  # after an error or Ctrl-C, workers stop at the end of their span
        for worker in workers:
            if not worker.cancel():
                worker.result()
    return [results.pop(start) for start in starts]


def sum_over_spans(task: Callable[[int, int], list[Any]], n_samples: int, span: int) -> list[Any]:
    """Return the sums over all spans of the arrays that ``task(start, stop)`` returns.

    They are added in the order of the spans, and as early as that allows, to free their memory.
    """
    totals: list[Any] = []
    finished: dict[int, list[Any]] = {}
    next_start = 0
    lock = Lock()

    def run_and_add(start: int, stop: int) -> None:
        nonlocal next_start
        finished[start] = task(start, stop)
        with lock:
            while next_start in finished:
                terms = finished.pop(next_start)
                next_start += span
                if totals:
                    for total, term in zip(totals, terms, strict=True):
                        total += term
                else:
                    totals.extend(terms)

    over_spans(run_and_add, n_samples, span)
    return totals
