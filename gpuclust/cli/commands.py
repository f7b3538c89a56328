"""The ``gpuclust`` command. Each subcommand imports what it needs, so that help is instant."""

import json as json_format
from pathlib import Path
from typing import Annotated, Any

import typer

import gpuclust
from gpuclust.cli import terminal
from gpuclust.cli.methods import METHODS
from gpuclust.cli.options import Backend, Decimal, Encoding, File, Names, Out, Sep, SkipRows, Where

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Classical clustering, fast and exact, on the CPU or a GPU."""
    terminal.prepare()


def _read(
    path: Path, sep: str | None, decimal: str | None, encoding: str | None, skip: int | None
) -> Any:
    from gpuclust.cli.tables.table import read_table

    sep = "\t" if sep in ("tab", "\\t") else sep
    if decimal not in (None, ".", ",") or (sep is not None and len(sep.encode()) != 1):
        raise ValueError("--decimal must be '.' or ',', and --sep one character or 'tab'.")
    return read_table(path, sep, decimal, encoding, skip)


@app.command()
def fit(
    file: File,
    k: Annotated[str, typer.Option("-k", help="How many clusters, or 'auto'.")] = "auto",
    method: Annotated[str, typer.Option(help=f"One of {', '.join(METHODS)}.")] = "kmeans",
    columns: Annotated[Names, typer.Option(help="Use these columns: a,b,c.")] = None,
    nominal: Annotated[Names, typer.Option(help="Use these text columns too, by VDM.")] = None,
    scale: Annotated[
        bool | None, typer.Option(help="Standardise. On for tables, off for .npy.")
    ] = None,
    pca: Annotated[
        float | None, typer.Option(help="Keep this many components, or this share.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="Compare with the classes in this column.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another start.")] = 0,
    backend: Where = Backend.auto,
    out: Out = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the clusters here: .png, .svg, .pdf.")
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Save the model here, for predict.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    sep: Sep = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    skip_rows: SkipRows = None,
) -> None:
    """Cluster the rows of a file, and judge the result."""
    with terminal.one_line_errors():
        if method not in METHODS:
            raise ValueError(f"--method must be one of {', '.join(METHODS)}, not {method!r}.")
        if k != "auto" and not (k.isdecimal() and int(k)):
            raise ValueError(f"-k must be a whole number from 1, or 'auto', not {k!r}.")
        if pca is not None and not (0 < pca < 1 or (pca >= 1 and pca.is_integer())):
            raise ValueError(f"--pca must be a count, or a share between 0 and 1, not {pca:g}.")
        from gpuclust.cli import fitting, picture, report
        from gpuclust.cli.tables import output
        from gpuclust.cli.tables.model import TableModel

        fitting.check_destinations([file], out, plot, save)
        if plot:
            picture.check(plot)
        table = _read(file, sep, decimal, encoding, skip_rows)
        target = None if target is None else table.find(target)
        numeric, texts, left_out = fitting.choose_columns(
            table, columns or [], nominal or [], target
        )
        scale = not table.is_array and method != "bernoulli" if scale is None else scale
        model = TableModel(numeric, texts, scale, int(pca) if pca and pca >= 1 else pca)
        count = None if k == "auto" else int(k)
        facts, labels, X = fitting.fit(table, model, method, count, target, seed, backend.value)
        facts["left_out"] = left_out
        if out:
            output.write(output.with_labels(table, labels, model.cluster_names_), out)
        if save:
            model.prepare_to_place(X, seed, backend.value)
            gpuclust.save(model, save)
        if plot:
            picture.draw(plot, table, model, labels, X)
        if json:
            typer.echo(json_format.dumps(facts, indent=1))
        else:
            report.show(facts)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="From fit --save, or gpuclust.save.")],
    file: File,
    out: Out = None,
    backend: Where = Backend.auto,
    sep: Sep = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    skip_rows: SkipRows = None,
) -> None:
    """Give new rows their clusters. Without --out, print them as CSV."""
    with terminal.one_line_errors():
        from gpuclust.cli import fitting
        from gpuclust.cli.tables import output

        fitting.check_destinations([file, model], out)
        loaded, table = gpuclust.load(model), _read(file, sep, decimal, encoding, skip_rows)
        fitted = fitting.as_table_model(loaded, table)
        labels = fitted.label(table, backend.value)
        rows = output.with_labels(table, labels, fitted.cluster_names_)
        if out:
            output.write(rows, out)
        else:
            terminal.print_bytes(output.as_csv(rows, ",", not terminal.prints_to_a_file()))
        typer.echo(
            f"{len(labels):,} rows; {(labels < 0).sum():,} lack a value and get no cluster.",
            err=True,
        )


@app.command()
def demo(backend: Where = Backend.auto) -> None:
    """Cluster 1,797 handwritten digits and report the time and quality."""
    from gpuclust.cli.digits import cluster_digits

    with terminal.one_line_errors():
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
    from gpuclust.cli.bench import run_jobs, select_jobs

    try:
        jobs = select_jobs(only, quick)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--only") from error
    with terminal.one_line_errors():
        run_jobs(jobs, json)
