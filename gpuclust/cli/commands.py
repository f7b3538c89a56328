"""The subcommands and their options. Each imports what it needs, so that help is instant."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpuclust
from gpuclust.cli import terminal
from gpuclust.cli.methods import METHODS, check_options

if TYPE_CHECKING:
    from gpuclust.cli.tables.table import Table


class Backend(StrEnum):
    auto = "auto"
    numpy = "numpy"
    cupy = "cupy"


def _text_file_option(text: str, **settings: Any) -> Any:
    """Declare an option that the help lists among those for reading text files."""
    panel = "Reading text files (found out if not set)"
    return typer.Option(help=text, rich_help_panel=panel, **settings)


def _density_option(text: str, **settings: Any) -> Any:
    """Declare an option that the help lists among those for DBSCAN and HDBSCAN."""
    panel = "For dbscan and hdbscan (chosen from the rows if not set)"
    return typer.Option(help=text, rich_help_panel=panel, **settings)


# The arguments and options that several subcommands share.
File = Annotated[Path, typer.Argument(help="CSV, TSV, Parquet or .npy.", show_default=False)]
BackendOption = Annotated[Backend, typer.Option(help="Where to compute.")]
Out = Annotated[Path | None, typer.Option(help="Write the rows and their clusters here.")]
Names = list[str] | None
Separator = Annotated[str | None, _text_file_option("The separator, or 'tab'.")]
DecimalMark = Annotated[str | None, _text_file_option("The decimal mark: '.' or ','.")]
Encoding = Annotated[str | None, _text_file_option("Such as utf-8 or cp1252.")]
SkipRows = Annotated[int | None, _text_file_option("Lines before the table.", min=0)]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Classical clustering, fast and exact, on the CPU or a GPU."""
    terminal.prepare()


def _read(
    path: Path, sep: str | None, decimal: str | None, encoding: str | None, skip_rows: int | None
) -> "Table":
    """Check the options for text files, and read the table."""
    from gpuclust.cli.tables.table import read_table

    if sep in ("tab", "\\t"):
        sep = "\t"
    if decimal not in (None, ".", ",") or (sep is not None and len(sep.encode()) != 1):
        raise ValueError("--decimal must be '.' or ',', and --sep one character or 'tab'.")
    return read_table(path, sep, decimal, encoding, skip_rows)


def _parse_k(k: str) -> int | None:
    """Return the number of clusters that ``-k`` gives, or None for ``auto``."""
    if k == "auto":
        return None
    if not k.isdecimal() or int(k) == 0:
        raise ValueError(f"-k must be a whole number from 1, or 'auto', not {k!r}.")
    return int(k)


def _parse_pca(pca: float | None) -> float | None:
    """Return ``--pca`` as PCA's ``n_components``: an integer, or a fraction of the variance."""
    if pca is None or 0 < pca < 1:
        return pca
    if pca >= 1 and pca.is_integer():
        return int(pca)
    raise ValueError(f"--pca must be a count, or a fraction between 0 and 1, not {pca:g}.")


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
        float | None,
        typer.Option(help="Keep this many components, or this fraction of the variance."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="Compare with the classes in this column.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives another start.")] = 0,
    backend: BackendOption = Backend.auto,
    out: Out = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the clusters here: .png, .svg, .pdf.")
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Save the model here, for predict.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    min_cluster_size: Annotated[
        int | None, _density_option("The fewest rows in a cluster of hdbscan.", min=2)
    ] = None,
    min_samples: Annotated[
        int | None, _density_option("The rows that make a place dense.", min=1)
    ] = None,
    eps: Annotated[
        float | None, _density_option("dbscan's radius, after any standardising.")
    ] = None,
    sep: Separator = None,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
    skip_rows: SkipRows = None,
) -> None:
    """Cluster the rows of a file, and judge the result."""
    with terminal.one_line_errors():
        n_clusters = _parse_k(k)
        options = {"eps": eps, "min_samples": min_samples, "min_cluster_size": min_cluster_size}
        density = {name: value for name, value in options.items() if value is not None}
        check_options(method, n_clusters, density)
        n_components = _parse_pca(pca)
        from gpuclust._persistence.table_model import TableModel
        from gpuclust.cli import fitting, picture
        from gpuclust.cli.report import print_report
        from gpuclust.cli.tables import output

        fitting.check_destinations([file], out, plot, save)
        if plot:
            picture.check_destination(plot)

        table = _read(file, sep, decimal, encoding, skip_rows)
        if target is not None:
            target = table.find(target)
        choice = fitting.choose_columns(table, columns or [], nominal or [], target)
        if scale is None:
            scale = not table.is_array and method != "bernoulli"
        model = TableModel(choice.numeric, choice.nominal, scale, n_components)
        report, labels, X = fitting.fit(
            table, model, method, n_clusters, density, target, seed, backend.value
        )
        report["left_out"] = choice.left_out

        if out:
            output.write(output.with_labels(table, labels, model.cluster_names_), out)
        if save:
            fitting.save(model, X, save, seed, backend.value)
            if METHODS[method].k_parameter is None:
                typer.echo(f"A {method} model holds rows of the table, to predict by.", err=True)
        if plot:
            picture.draw(plot, table, model, labels, X)
        if as_json:
            typer.echo(json.dumps(report, indent=1))
        else:
            print_report(report)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="From fit --save, or gpuclust.save.")],
    file: File,
    out: Out = None,
    backend: BackendOption = Backend.auto,
    sep: Separator = None,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
    skip_rows: SkipRows = None,
) -> None:
    """Give new rows their clusters. Without --out, print them as CSV."""
    with terminal.one_line_errors():
        from gpuclust.cli import fitting
        from gpuclust.cli.tables import output

        fitting.check_destinations([file, model], out)
        loaded = gpuclust.load(model)
        table = _read(file, sep, decimal, encoding, skip_rows)
        fitted = fitting.as_table_model(loaded, table)
        labels = fitted.label(table, backend.value)
        rows = output.with_labels(table, labels, fitted.cluster_names_)
        if out:
            output.write(rows, out)
        else:
            for_terminal = not terminal.prints_to_a_file()
            terminal.print_bytes(output.as_csv(rows, ",", for_terminal))
        n_rows, n_complete = len(labels.is_complete), labels.is_complete.sum()
        summary = f"{n_rows:,} rows; {n_rows - n_complete:,} lack a value and get no cluster"
        if labels.n_noise:
            summary += f"; {labels.n_noise:,} are noise"
        typer.echo(f"{summary}.", err=True)


@app.command()
def demo(backend: BackendOption = Backend.auto) -> None:
    """Cluster 1,797 handwritten digits and report the time and quality."""
    from gpuclust.cli.demo import cluster_digits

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
    json_path: Annotated[
        Path | None, typer.Option("--json", help="Also write the results here.")
    ] = None,
) -> None:
    """Time ten jobs on the CPU, and on the GPU if there is one."""
    from gpuclust.cli.bench import run_jobs, select_jobs

    try:
        jobs = select_jobs(only, quick)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--only") from error
    with terminal.one_line_errors():
        run_jobs(jobs, json_path)
