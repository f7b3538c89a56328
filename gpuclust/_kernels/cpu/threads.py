"""Running serial kernels over spans of rows, on as many threads as the user allows.

Numba's own ``parallel=True`` is avoided: its OpenMP layer kills forked children, and its
workqueue layer aborts when called from several threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from gpuclust._backend import core_count, thread_count

Result = TypeVar("Result")

# Multiply-adds in one call of a kernel: enough to repay waking a thread, and never so many that
# Ctrl-C has to wait.
_LEAST_WORK = 1 << 22
_MOST_WORK = 1 << 30
_SPANS_PER_THREAD = 4
VALUES_BETWEEN_INTERRUPTS = 1 << 28  # the like for one call of a sequential loop


@cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), thread_name_prefix="gpuclust")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)


def balanced_span(n_rows: int, work_per_row: int, multiple: int = 1) -> int:
    """Rows for one call of a kernel whose result does not depend on how rows are divided."""
    even_share = n_rows * work_per_row / (_SPANS_PER_THREAD * thread_count())
    work = min(max(even_share, _LEAST_WORK), _MOST_WORK)
    return (int(work / work_per_row) // multiple + 1) * multiple


def over_spans(task: Callable[[int, int], Result], n_rows: int, span: int) -> list[Result]:
    """``task(start, stop)`` for each ``span`` rows, with the results in row order."""
    starts = range(0, n_rows, span)
    if len(starts) == 1:
        return [task(0, n_rows)]
    # A cancelled helper stays queued until a thread wakes. It reaches the caller's arrays only
    # through these two containers, which end up empty.
    waiting = [(task, start) for start in reversed(starts)]
    results: dict[int, Result] = {}

    def work() -> None:
        while True:
            try:
                run, start = waiting.pop()
            except IndexError:
                return
            results[start] = run(start, min(start + span, n_rows))

    helpers = [_executor().submit(work) for _ in range(min(thread_count(), len(starts)) - 1)]
    try:
        work()
    finally:
        waiting.clear()  # after an error or Ctrl-C, helpers stop at the end of their span
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results.pop(start) for start in starts]


def sum_over_spans(task: Callable[[int, int], list[Any]], n_rows: int, span: int) -> list[Any]:
    """The sums of the arrays that ``task`` gives, added in row order and as soon as possible."""
    totals: list[Any] = []
    ready: dict[int, list[Any]] = {}
    lock, turn = Lock(), 0

    def run_and_add(start: int, stop: int) -> None:
        nonlocal turn
        ready[start] = task(start, stop)
        with lock:
            while turn in ready:
                parts, turn = ready.pop(turn), turn + span
                for total, part in zip(totals, parts, strict=False):
                    total += part
                totals[:] = totals or parts

    over_spans(run_and_add, n_rows, span)
    return totals
