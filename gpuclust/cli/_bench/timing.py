"""Timing several contenders fairly, in one run."""

import os
import statistics
import time
import tracemalloc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import psutil

_SPARE_ROUNDS = 3  # to replace those that were disturbed
_SECONDS_EACH = 2.5  # a slow contender gets fewer rounds
_REST = 0.12  # idle BLAS and OpenMP threads spin for about this long after their last job
_CLOCK_TICKS = 0.03


@dataclass
class Timing:
    first_call: float
    result: Any
    seconds: list[float] = field(default_factory=list)
    disturbed: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        """Of the warm calls that had the cores to themselves, if any did."""
        return statistics.median(self.seconds or self.disturbed)


def race(contenders: Mapping[str, Callable[[], Any]], rounds: int = 5) -> dict[str, Timing]:
    """Warm each contender up, then time them in turns."""
    timings = {}
    for name, call in contenders.items():
        start = time.perf_counter()
        result = call()
        timings[name] = Timing(time.perf_counter() - start, result)
    for _ in range(rounds + _SPARE_ROUNDS):
        for name, timing in timings.items():
            spent = sum(timing.seconds) + sum(timing.disturbed) / 3
            if len(timing.seconds) < rounds and spent < _SECONDS_EACH:
                seconds, had_cores = _time(contenders[name])
                (timing.seconds if had_cores else timing.disturbed).append(seconds)
    return timings


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most host memory that a call holds at once, beyond what existed before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _time(call: Callable[[], Any]) -> tuple[float, bool]:
    time.sleep(_REST)
    taken, start = _cpu_taken_by_others(), time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    taken = _cpu_taken_by_others() - taken
    return seconds, taken < 0.1 * seconds * (os.cpu_count() or 1) + _CLOCK_TICKS


def _cpu_taken_by_others() -> float:
    machine = psutil.cpu_times()
    stolen: float = getattr(machine, "steal", 0.0)
    return machine.user + machine.system + stolen - time.process_time()
