"""Running the headline tasks, and reporting each as a ratio to its fastest rival."""

import copy
import warnings
from dataclasses import asdict
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from benchmarks.calls import CALLS
from benchmarks.calls.base import Problem, Timed
from benchmarks.memory import peak_bytes
from benchmarks.tasks import Task
from gpuclust._backend import Device, gpu
from gpuclust.cli.bench import race, waiting_for

Record = dict[str, Any]

HEADER = (
    "| job | time | fastest rival | its time | ratio | aim | objective / rival's | extra memory |\n"
    "|---|--:|---|--:|--:|--:|--:|--:|"
)


def prepare(task: Task, backend: str = "numpy", problem: Problem | None = None) -> Timed:
    """Return gpuclust's call for the task, as a function of no arguments.

    On a GPU the rows are there already, unless the task is ``from_host``.
    """
    call = CALLS[task.call]
    problem = problem or call.make_problem(task)
    if backend == "numpy" or task.from_host:
        return call.prepare(problem, backend)
    device = Device(*gpu.current())
    resident = copy.copy(problem)
    resident.X = device.put(problem.X)
    if problem.Y is not None:
        resident.Y = device.put(problem.Y)
    return waiting_for(device, call.prepare(resident, backend))


def _rivals(task: Task, backend: str, problem: Problem) -> dict[str, Timed]:
    """Prepare the installed peers on this backend. A GPU also competes with our CPU backend."""
    on_gpu = backend == "cupy"
    rivals = {
        peer.name: peer.prepare(problem)
        for peer in CALLS[task.call].peers
        if peer.on_gpu == on_gpu
        and not task.from_host
        and task.dtype in peer.dtypes
        and task.n_samples <= peer.max_samples
        and peer.is_installed
    }
    if on_gpu:
        rivals["our CPU backend"] = prepare(task, "numpy", problem)
    return rivals


def measure(task: Task, backend: str) -> Record:
    """Time the task against its rivals, and return the entry of the JSON report."""
    call = CALLS[task.call]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        problem = call.make_problem(task)
        ours = prepare(task, backend, problem)
        rivals = _rivals(task, backend, problem)
        timings = race({"gpuclust": ours, **rivals})
        peak_host_bytes = peak_bytes(ours)
    fastest = min(rivals, key=lambda name: timings[name].median, default=None)
    return {
        "name": task.name,
        **asdict(task),
        "rival": fastest,
        "ratio": timings[fastest].median / timings["gpuclust"].median if fastest else None,
        "input_bytes": problem.rows.nbytes,
        "peak_host_bytes": peak_host_bytes,
        "contenders": {
            name: {
                "seconds": timing.median,
                "all_seconds": [round(seconds, 6) for seconds in timing.seconds],
                "first_call_seconds": timing.first_call,
                "objective": call.objective(problem, timing.result),
            }
            for name, timing in timings.items()
        },
    }


def table_row(record: Record) -> str:
    """Format a record as a row under `HEADER`."""
    ours = record["contenders"]["gpuclust"]
    comparison = [""] * 5
    if record["rival"]:
        rival = record["contenders"][record["rival"]]
        verdict = " missed" if record["ratio"] < record["aim"] else ""
        comparison = [
            record["rival"],
            _duration(rival),
            f"{record['ratio']:.1f}x",
            f"{record['aim']:g}x{verdict}",
            f"{ours['objective'] / rival['objective']:.5f}",
        ]
    memory = f"{record['peak_host_bytes'] / 1e6:,.0f} MB"
    return "| " + " | ".join([record["name"], _duration(ours), *comparison, memory]) + " |"


def _duration(contender: Record) -> str:
    """Format a median time, marked as busy if other processes disturbed every round."""
    text = f"{1000 * contender['seconds']:,.1f} ms"
    return text if contender["all_seconds"] else f"{text} (busy)"
