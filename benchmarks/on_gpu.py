"""Time the GPU backend against its peers and the CPU backend, the headline jobs first."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.isolation import run_isolated
from benchmarks.peers import contenders
from gpuclust._core.config import configuration
from gpuclust.cli._bench import runner
from gpuclust.cli._bench.families import Problem
from gpuclust.cli._bench.tasks import GPU_TASKS, Task, select

_SECONDS_EACH = 60


def _rivals(task: Task, problem: Problem) -> runner.Contenders:
    peers = {} if task.from_host else contenders(task, problem, on_gpu=True)
    return {**peers, **runner.cpu_backend(task, problem)}


def _measure(task: Task) -> tuple[runner.Record, dict[str, str]]:
    return runner.measure(task, "cupy", _rivals), configuration()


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
    tasks = [replace(task, n_rows=options.rows or task.n_rows) for task in tasks]

    jobs = {task.name: partial(_measure, task) for task in tasks}
    records, failures, machine = [], {}, {}
    print(runner.HEADER, flush=True)
    for outcome in run_isolated(jobs, _SECONDS_EACH, options.seconds):
        if outcome.error:
            failures[outcome.name] = outcome.error
            print(f"| {outcome.name} | {outcome.error.splitlines()[-1]} |", flush=True)
        else:
            record, machine = outcome.value
            records.append(record)
            print(runner.table_row(record, show_aim=True), flush=True)
        runner.write_report(options.out, machine, "cupy", records, failures=failures)
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
