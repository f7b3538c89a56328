"""Time gpuclust against its peers: prints a table, and writes JSON and a plot."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.peers import contenders
from gpuclust.cli._bench.families import Problem
from gpuclust.cli._bench.runner import Contenders, cpu_backend, run_tasks
from gpuclust.cli._bench.tasks import CPU_TASKS, Task, select


def main(
    out: Annotated[Path, typer.Option(help="Folder for the JSON and the plot.")] = Path("results"),
    only: Annotated[
        str, typer.Option(help="Run the jobs whose name contains this, or one of a|b.")
    ] = "",
    quick: Annotated[bool, typer.Option("--quick", help="Use a twentieth of the rows.")] = False,
) -> None:
    """Time gpuclust against the peers that are installed."""
    try:
        tasks = select(CPU_TASKS, only, quick)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--only") from error

    def rivals(task: Task, problem: Problem) -> Contenders:
        peers = contenders(task, problem, on_gpu=False)
        return peers or cpu_backend(task, problem)

    out.mkdir(parents=True, exist_ok=True)
    stem = out / "cpu"
    records = run_tasks(tasks, "numpy", rivals, stem.with_suffix(".json"))
    if find_spec("matplotlib"):
        from benchmarks.plot import plot_ratios

        plot_ratios(records, stem.with_suffix(".png"))


if __name__ == "__main__":
    typer.run(main)
