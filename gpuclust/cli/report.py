"""The facts about a fit, and how they are shown."""

from collections import Counter
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table as Grid

from gpuclust import metrics
from gpuclust._backend import Array
from gpuclust.cli.methods import SILHOUETTE_ROWS
from gpuclust.tables.model import TableModel
from gpuclust.tables.table import Table

_HINTS = {
    "silhouette": "higher is better; below 0.25 the clusters are weak",
    "davies_bouldin": "lower is better",
    "calinski_harabasz": "higher is better",
    "adjusted_rand": "agreement with the target: 0 by chance, 1 if complete",
    "normalized_mutual_info": "likewise, from 0 to 1",
}
_MOST_SHOWN = 40


def internal_indices(X: Array, labels: Array, seed: int) -> dict[str, float | None]:
    """None stands for infinity, which JSON lacks."""
    if not 1 < np.count_nonzero(np.bincount(labels)) < len(X):
        return {}
    indices = {
        "davies_bouldin": metrics.davies_bouldin_score(X, labels),
        "calinski_harabasz": metrics.calinski_harabasz_score(X, labels),
    }
    sample = np.random.default_rng(seed).permutation(len(X))[:SILHOUETTE_ROWS]
    if len(np.unique(labels[sample])) > 1:
        indices = {"silhouette": metrics.silhouette_score(X[sample], labels[sample])} | indices
    return {name: value if value < np.inf else None for name, value in indices.items()}


def external_indices(classes: Array, labels: Array) -> dict[str, float | None]:
    names = "adjusted_rand", "normalized_mutual_info"
    return {name: getattr(metrics, f"{name}_score")(classes, labels) for name in names}


def describe_clusters(table: Table, model: TableModel, labels: Array) -> list[dict[str, Any]]:
    """A centre has the mean of each number, in the user's units, and the commonest of each text."""
    kept, sizes = labels >= 0, np.bincount(labels[labels >= 0])
    present = np.flatnonzero(sizes).tolist()
    centres: dict[str, Any] = {
        name: (np.bincount(labels[kept], table.numbers(name)[kept]) / np.maximum(sizes, 1)).tolist()
        for name in model.numeric
    }
    for name in model.nominal:
        pairs = Counter(zip(labels.tolist(), table.texts(name), strict=True)).most_common()
        centres[name] = dict(pair for pair, _ in reversed(pairs))
    return [
        {
            "cluster": number,
            "name": (model.cluster_names_ or {}).get(number),
            "size": int(sizes[number]),
            "centre": {name: values[number] for name, values in centres.items()},
        }
        for number in present
    ]


def show(facts: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    skipped, rows = facts["rows_without_cluster"], facts["rows"]
    scaling = (
        "standardised (--no-scale keeps their units)"
        if facts["standardised"]
        else "in their own units"
    )
    lines = {
        "Rows": f"{rows:,}"
        + f", of which {skipped:,} lack a value or are a total, and get no cluster" * bool(skipped),
        "Columns": facts["columns"] and f"{_listed(facts['columns'])}; {scaling}",
        "Nominal": _listed(facts["nominal"]),
        "Left out": _listed([f"{name} ({why})" for name, why in facts["left_out"].items()]),
        "PCA": facts["pca_components"] and f"{facts['pca_components']} components",
        "Method": f"{facts['method']} on {facts['backend']}, {facts['k']} clusters"
        + f" (chosen by {facts['k_chosen_by']})" * bool(facts["k_chosen_by"]),
    }
    for title, line in lines.items():
        if line:
            console.print(f"{title:<10}{_printable(line)}", soft_wrap=True)
    console.print()

    clusters = facts["clusters"][:_MOST_SHOWN]
    columns = list(clusters[0]["centre"])[:_MOST_SHOWN]
    named = ["name"] * any(cluster["name"] for cluster in clusters)
    grid = Grid(box=None, pad_edge=False)
    for title in ("cluster", *named, "size", *columns):
        grid.add_column(_printable(title), justify="right")
    for cluster in clusters:
        values = [cluster[key] for key in ("cluster", *named, "size")] + [
            cluster["centre"][c] for c in columns
        ]
        grid.add_row(*map(_cell, values))
    # At its natural width: a wrapped or shortened number would mislead.
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(grid)
    if len(clusters) < facts["k"] or len(columns) < len(clusters[0]["centre"]):
        console.print(f"Only the first {_MOST_SHOWN} are shown; --json has all.")

    console.print()
    for name, value in facts["indices"].items():
        sampled = f" (on {SILHOUETTE_ROWS:,} rows)" * (
            name == "silhouette" and rows - skipped > SILHOUETTE_ROWS
        )
        shown = "infinite" if value is None else f"{value:,.3f}"
        console.print(f"{name:<24}{shown:>10}  {_HINTS[name]}{sampled}", soft_wrap=True)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_SHOWN]) + f" and {len(names) - _MOST_SHOWN:,} more" * (
        len(names) > _MOST_SHOWN
    )


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"
    return "" if value is None else _printable(str(value))


def _printable(text: str) -> str:
    """Text from a file must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
