"""How the facts about a fit are shown."""

from typing import Any

from rich.console import Console
from rich.table import Table as Grid

from gpuclust.cli.methods import SILHOUETTE_ROWS
from gpuclust.cli.terminal import printable

_HINTS = {
    "silhouette": "higher is better; below 0.25 the clusters are weak",
    "davies_bouldin": "lower is better",
    "calinski_harabasz": "higher is better",
    "adjusted_rand": "agreement with the target: 0 by chance, 1 if complete",
    "normalized_mutual_info": "likewise, from 0 to 1",
}
_MOST_SHOWN = 40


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
            console.print(f"{title:<10}{printable(line)}", soft_wrap=True)
    console.print()

    clusters = facts["clusters"][:_MOST_SHOWN]
    columns = list(clusters[0]["centre"])[:_MOST_SHOWN]
    named = ["name"] * any(cluster["name"] for cluster in clusters)
    grid = Grid(box=None, pad_edge=False)
    for title in ("cluster", *named, "size", *columns):
        grid.add_column(printable(title), justify="right")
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
    return "" if value is None else printable(str(value))
