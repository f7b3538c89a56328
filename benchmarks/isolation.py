"""Running each job in a process of its own, since one CUDA error spoils a whole process."""

import faulthandler
import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple


class Outcome(NamedTuple):
    """What became of a job: the value that it returned, or else the error."""

    name: str
    seconds: float
    value: Any = None
    error: str | None = None


def run_isolated(
    jobs: Mapping[str, Callable[[], Any]],
    seconds_each: float,
    seconds_in_all: float,
    n_processes: int = 1,
) -> Iterator[Outcome]:
    """Yield each job's outcome as it ends. Jobs are forked, so the caller must not use CUDA."""
    context = multiprocessing.get_context("fork")
    deadline = time.monotonic() + seconds_in_all
    waiting = list(jobs)
    running: dict[Any, tuple[str, float, Any]] = {}
    while waiting or running:
        if waiting and len(running) < n_processes:
            name = waiting.pop(0)
            now = time.monotonic()
            if now >= deadline:
                yield Outcome(name, 0.0, error="not run, as the time was up")
                continue
            receiver, sender = context.Pipe(duplex=False)
            limit = min(seconds_each, deadline - now)
            process = context.Process(target=_run, args=(jobs[name], limit, sender))
            process.start()
            sender.close()
            running[receiver] = name, now, process
            continue
        ended: Any = wait(list(running))[0]
        name, start, process = running.pop(ended)
        try:
            value, error = ended.recv()
        except EOFError:
            value, error = None, "crashed or ran out of time; the traceback is in the log"
        process.kill()  # tearing down a CUDA context in good order takes seconds
        process.join()
        yield Outcome(name, time.monotonic() - start, value, error)


def _run(job: Callable[[], Any], seconds: float, sender: Connection) -> None:
    # Unlike a signal handler, this also ends a job that is stuck inside the driver.
    faulthandler.enable(file=2)
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    try:
        sender.send((job(), None))
    except Exception:
        sender.send((None, traceback.format_exc()))
