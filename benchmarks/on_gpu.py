"""Time the GPU backend against its peers and the CPU backend, the headline jobs first."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import runner
from benchmarks.isolation import run_isolated
from benchmarks.tasks import GPU_TASKS, Task, select
from gpuclust._core.config import configuration
from gpuclust.cli.bench import write_json

_SECONDS_EACH = 60


def _measure(task: Task) -> tuple[runner.Record, dict[str, str]]:
    """Return the task's record, and the configuration, which only a forked job may ask CUDA for."""
    return runner.measure(task, "cupy"), configuration()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the JSON file, rewritten after each job")
    parser.add_argument("--only", default="", help="jobs whose name has this, or one of a|b")
    parser.add_argument("--seconds", type=float, default=3600, help="start no job after this")
    parser.add_argument("--rows", type=int, help="use this many rows in every job")
    options = parser.parse_args()
    try:
        tasks = select(GPU_TASKS, options.only, quick=False)
    except ValueError as error:
        parser.error(str(error))
    tasks = [replace(task, n_samples=options.rows or task.n_samples) for task in tasks]

    jobs = {task.name: partial(_measure, task) for task in tasks}
    records = []
    failures = {}
    machine = {}
    print(runner.HEADER, flush=True)
    for outcome in run_isolated(jobs, _SECONDS_EACH, options.seconds):
        if outcome.error:
            failures[outcome.name] = outcome.error
            print(f"| {outcome.name} | {outcome.error.splitlines()[-1]} |", flush=True)
        else:
            record, machine = outcome.value
            records.append(record)
            print(runner.table_row(record), flush=True)
        report = {"configuration": machine, "backend": "cupy", "jobs": records}
        write_json(report | {"failures": failures}, options.out)
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
