"""The ``gpuclust`` command. Each subcommand imports what it needs, so that help is instant."""

import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import gpuclust

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class Backend(StrEnum):
    auto = "auto"
    numpy = "numpy"
    cupy = "cupy"


@app.callback()
def main() -> None:
    """Classical clustering, fast and exact, on the CPU or a GPU."""
    warnings.showwarning = _show_warning


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    typer.echo(f"Warning: {message}", err=True)


@app.command()
def demo(
    backend: Annotated[Backend, typer.Option(help="Where to compute.")] = Backend.auto,
) -> None:
    """Cluster 1,797 handwritten digits and report the time and quality."""
    from gpuclust.cli.digits import cluster_digits

    cluster_digits(backend.value)


@app.command()
def info() -> None:
    """Show the devices, kernels and threads in use."""
    gpuclust.show_config()


@app.command()
def bench(
    only: Annotated[
        str, typer.Option(help="Run the jobs whose name contains this, or one of a|b.")
    ] = "",
    quick: Annotated[bool, typer.Option("--quick", help="Use a twentieth of the rows.")] = False,
    json: Annotated[Path | None, typer.Option(help="Also write the results here.")] = None,
) -> None:
    """Time the CPU against the GPU, if there is one."""
    from gpuclust._bench.runner import compare_backends
    from gpuclust._bench.tasks import CPU_TASKS, select

    try:
        tasks = select(CPU_TASKS, only, quick)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--only") from error
    compare_backends(tasks, json)
