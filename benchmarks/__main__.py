"""Time gpuclust against its peers: prints a table, and writes JSON and a plot."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.runner import HEADER, measure, table_row
from benchmarks.tasks import CPU_TASKS, select
from gpuclust._core.config import configuration
from gpuclust.cli.bench import write_json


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

    out.mkdir(parents=True, exist_ok=True)
    records = []
    print(HEADER)
    for task in tasks:
        records.append(measure(task, "numpy"))
        print(table_row(records[-1]), flush=True)
        report = {"configuration": configuration(), "backend": "numpy", "jobs": records}
        write_json(report, out / "cpu.json")
    if find_spec("matplotlib"):
        from benchmarks.plot import plot_ratios

        plot_ratios(records, out / "cpu.png")


if __name__ == "__main__":
    typer.run(main)
