"""The report of a fit: its validity indices, what each cluster is like, and how it is printed."""

from collections import Counter
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table as Grid

from gpuclust import metrics
from gpuclust._backend import Array
from gpuclust._core.validation import as_table
from gpuclust._data import ResidentRows
from gpuclust._persistence.table_model import TableModel
from gpuclust.cli.methods import MAX_SILHOUETTE_ROWS
from gpuclust.cli.tables.table import Table
from gpuclust.cli.terminal import printable
from gpuclust.metrics.labels import encode
from gpuclust.metrics.silhouette import sampled_silhouette

Report = dict[str, Any]  # what ``--json`` prints

_HINTS = {
    "silhouette": "higher is better; below 0.25 the clusters are weak",
    "davies_bouldin": "lower is better",
    "calinski_harabasz": "higher is better",
    "adjusted_rand": "agreement with the target: 0 by chance, 1 if complete",
    "normalized_mutual_info": "likewise, from 0 to 1",
}
_MAX_SHOWN = 40  # clusters, columns or names in a list


def internal_indices(X: Array, labels: Array, seed: int, backend: str) -> dict[str, float | None]:
    """Return the indices that need no classes, with None for infinity, which JSON lacks.

    There are none for a single cluster, or if each row is a cluster.
    """
    n_clusters = np.count_nonzero(np.bincount(labels))
    if not 1 < n_clusters < len(X):
        return {}
    X = as_table(X)  # in row order once, for all three
    silhouette = sampled_silhouette(
        ResidentRows(X), encode(labels, "labels"), MAX_SILHOUETTE_ROWS, seed, backend
    )
    indices = {
        "silhouette": silhouette,
        "davies_bouldin": metrics.davies_bouldin_score(X, labels, backend=backend),
        "calinski_harabasz": metrics.calinski_harabasz_score(X, labels, backend=backend),
    }
    return {name: value if value < np.inf else None for name, value in indices.items()}


def external_indices(classes: Array, labels: Array) -> dict[str, float | None]:
    """Return the indices that compare the clusters with known classes."""
    return {
        "adjusted_rand": metrics.adjusted_rand_score(classes, labels),
        "normalized_mutual_info": metrics.normalized_mutual_info_score(classes, labels),
    }


def describe_clusters(table: Table, model: TableModel, labels: Array) -> list[dict[str, Any]]:
    """Return the number, name, size and centre of each cluster that has rows.

    A centre has the mean of each numeric column, in the user's units, and the mode of each
    nominal one.
    """
    clustered = labels >= 0
    sizes = np.bincount(labels[clustered])
    centres: dict[str, Any] = {}
    for column in model.numeric:
        sums = np.bincount(labels[clustered], table.numbers(column)[clustered])
        centres[column] = (sums / np.maximum(sizes, 1)).tolist()
    for column in model.nominal:
        counts = Counter(zip(labels.tolist(), table.texts(column), strict=True))
        modes: dict[int, str | None] = {}
        for (cluster, text), _ in counts.most_common():
            modes.setdefault(cluster, text)
        centres[column] = modes
    names = model.cluster_names_ or {}
    return [
        {
            "cluster": cluster,
            "name": names.get(cluster),
            "size": int(sizes[cluster]),
            "centre": {column: values[cluster] for column, values in centres.items()},
        }
        for cluster in np.flatnonzero(sizes).tolist()
    ]


def print_report(report: Report) -> None:
    """Print what was done, a table of the clusters, and the indices."""
    console = _console()
    for title, line in _summary_lines(report).items():
        if line:
            console.print(f"{title:<10}{printable(line)}", soft_wrap=True)
    console.print()

    clusters = report["clusters"]
    if not clusters:
        console.print(
            "Every row is noise. Lower --min-samples or --min-cluster-size, or raise --eps."
        )
        return
    # At its natural width: a wrapped or shortened number would mislead.
    _console(width=10_000).print(_cluster_grid(clusters[:_MAX_SHOWN]))
    if max(len(clusters), len(clusters[0]["centre"])) > _MAX_SHOWN:
        console.print(f"Only the first {_MAX_SHOWN} are shown; --json has all.")
    console.print()

    n_clustered = report["rows"] - report["rows_without_cluster"] - report["noise"]
    for name, value in report["indices"].items():
        hint = _HINTS[name]
        if name == "silhouette" and n_clustered > MAX_SILHOUETTE_ROWS:
            hint += f" (on {MAX_SILHOUETTE_ROWS:,} rows)"
        shown = "infinite" if value is None else f"{value:,.3f}"
        console.print(f"{name:<24}{shown:>10}  {hint}", soft_wrap=True)


def _console(width: int | None = None) -> Console:
    """Return a console that prints text as it is, since some of it comes from the user's file."""
    return Console(markup=False, highlight=False, emoji=False, width=width)


def _summary_lines(report: Report) -> dict[str, str]:
    """Return the report's first lines by title. One that has nothing to say is empty."""
    rows = f"{report['rows']:,}"
    if n_skipped := report["rows_without_cluster"]:
        rows += f", of which {n_skipped:,} lack a value or are a total, and get no cluster"

    noise = ""
    if report["noise"]:
        fraction = report["noise"] / (report["rows"] - n_skipped)
        noise = f"{report['noise']:,} of the rows ({fraction:.1%}), labelled -1 and not judged"

    columns = _listed(report["columns"])
    if columns and report["standardised"]:
        columns += "; standardised (--no-scale keeps their units)"
    elif columns:
        columns += "; in their own units"

    method = f"{report['method']} on {report['backend']}, {report['k']} cluster"
    if report["k"] != 1:
        method += "s"
    if report["k_chosen_by"]:
        method += f" (chosen by {report['k_chosen_by']})"

    return {
        "Rows": rows,
        "Columns": columns,
        "Nominal": _listed(report["nominal"]),
        "Left out": _listed([f"{name} ({reason})" for name, reason in report["left_out"].items()]),
        "PCA": f"{report['pca_components']} components" if report["pca_components"] else "",
        "Method": method,
        "Noise": noise,
    }


def _cluster_grid(clusters: list[dict[str, Any]]) -> Grid:
    """Return a table with one row for each cluster."""
    has_names = any(cluster["name"] for cluster in clusters)
    keys = ["cluster", "name", "size"] if has_names else ["cluster", "size"]
    columns = list(clusters[0]["centre"])[:_MAX_SHOWN]
    grid = Grid(box=None, pad_edge=False)
    for title in keys + columns:
        grid.add_column(printable(title), justify="right")
    for cluster in clusters:
        values = [cluster[key] for key in keys]
        values += [cluster["centre"][column] for column in columns]
        grid.add_row(*map(_format_cell, values))
    return grid


def _listed(names: list[str]) -> str:
    """Join the first names with commas, and count the rest."""
    text = ", ".join(names[:_MAX_SHOWN])
    if len(names) > _MAX_SHOWN:
        text += f" and {len(names) - _MAX_SHOWN:,} more"
    return text


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
    return "" if value is None else printable(str(value))
