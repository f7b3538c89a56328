"""Running tasks, and reporting each as a ratio to its fastest rival."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend import Device, gpu
from gpuclust._core.config import configuration
from gpuclust._core.files import replacing
from gpuclust.cli._bench.families import FAMILIES, Problem
from gpuclust.cli._bench.tasks import Task
from gpuclust.cli._bench.timing import peak_bytes, race

Record = dict[str, Any]
Contenders = Mapping[str, Callable[[], Any]]

HEADER = (
    "| job | time | fastest rival | its time | ratio | aim | objective / rival's | extra memory |\n"
    "|---|--:|---|--:|--:|--:|--:|--:|"
)


def on_backend(task: Task, problem: Problem, backend: str) -> Callable[[], Any]:
    """The task's public call. Unless it is `from_host`, the rows are on the GPU already."""
    run = FAMILIES[task.family].run
    if backend == "numpy" or task.from_host:
        return partial(run, problem, backend)
    card = Device(*gpu.current())
    resident = replace(problem, X=card.put(problem.X))

    def run_and_wait() -> Any:
        result = run(resident, backend)
        card.handle.synchronize()
        return result

    return run_and_wait


def cpu_backend(task: Task, problem: Problem) -> Contenders:
    return {"our CPU backend": on_backend(task, problem, "numpy")}


def run_tasks(
    tasks: Iterable[Task],
    backend: str,
    rivals: Callable[[Task, Problem], Contenders],
    output: Path | None,
    show_aims: bool = True,
) -> list[Record]:
    """Print a Markdown table a row at a time, and rewrite the JSON file after each row."""
    records: list[Record] = []
    print(HEADER)
    for task in tasks:
        records.append(measure(task, backend, rivals))
        print(table_row(records[-1], show_aims), flush=True)
        if output:
            write_report(output, configuration(), backend, records)
    return records


def write_report(
    output: Path, machine: dict[str, str], backend: str, records: list[Record], **more: Any
) -> None:
    report = {"configuration": machine, "backend": backend, "jobs": records, **more}
    with replacing(output) as file:
        file.write(json.dumps(report, indent=1).encode() + b"\n")


def compare_backends(tasks: Iterable[Task], output: Path | None) -> None:
    if why_unavailable := gpu.why_unavailable():
        print(f"Timing the CPU alone: {why_unavailable}.\n")
        run_tasks(tasks, "numpy", lambda *_: {}, output, show_aims=False)
    else:
        print("Timing the GPU against the CPU.\n")
        run_tasks(tasks, "cupy", cpu_backend, output, False)


def measure(task: Task, backend: str, rivals: Callable[[Task, Problem], Contenders]) -> Record:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        problem = FAMILIES[task.family].pose(task)
        ours = on_backend(task, problem, backend)
        timings = race({"gpuclust": ours, **rivals(task, problem)})
        peak_host_bytes = peak_bytes(ours)
    others = {name: timing.median for name, timing in timings.items() if name != "gpuclust"}
    fastest = min(others, key=others.__getitem__, default=None)
    return {
        "name": task.name,
        **asdict(task),
        "rival": fastest,
        "ratio": fastest and others[fastest] / timings["gpuclust"].median,
        "input_bytes": problem.X.nbytes,
        "peak_host_bytes": peak_host_bytes,
        "contenders": {
            name: {
                "seconds": timing.median,
                "all_seconds": [round(seconds, 6) for seconds in timing.seconds],
                "first_call_seconds": timing.first_call,
                "objective": FAMILIES[task.family].score(problem, timing.result),
            }
            for name, timing in timings.items()
        },
    }


def table_row(record: Record, show_aim: bool) -> str:
    def duration(contender: Record) -> str:
        return f"{1000 * contender['seconds']:,.1f} ms" + " (busy)" * (not contender["all_seconds"])

    ours, versus = record["contenders"]["gpuclust"], [""] * 5
    if record["rival"]:
        rival = record["contenders"][record["rival"]]
        aim = f"{record['target']:g}x" + " missed" * (record["ratio"] < record["target"])
        versus = [
            record["rival"],
            duration(rival),
            f"{record['ratio']:.1f}x",
            aim * show_aim,
            f"{ours['objective'] / rival['objective']:.5f}",
        ]
    memory = f"{record['peak_host_bytes'] / 1e6:,.0f} MB"
    return "| " + " | ".join([record["name"], duration(ours), *versus, memory]) + " |"
