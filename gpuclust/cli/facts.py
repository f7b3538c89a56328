"""What there is to say about a fit: its indices, and what each cluster is like."""

from collections import Counter
from typing import Any

import numpy as np

from gpuclust import metrics
from gpuclust._backend import Array
from gpuclust._core.validation import as_table
from gpuclust._data import ResidentRows
from gpuclust.cli.methods import SILHOUETTE_ROWS
from gpuclust.cli.tables.model import TableModel
from gpuclust.cli.tables.table import Table
from gpuclust.metrics.labels import encode
from gpuclust.metrics.silhouette import sampled_silhouette


def internal_indices(X: Array, labels: Array, seed: int, backend: str) -> dict[str, float | None]:
    """None stands for infinity, which JSON lacks."""
    if not 1 < np.count_nonzero(np.bincount(labels)) < len(X):
        return {}
    X = as_table(X)  # in row order once, for all three
    rows, clusters = ResidentRows(X), encode(labels, "labels")
    indices = {
        "silhouette": sampled_silhouette(rows, clusters, SILHOUETTE_ROWS, seed, backend),
        "davies_bouldin": metrics.davies_bouldin_score(X, labels, backend=backend),
        "calinski_harabasz": metrics.calinski_harabasz_score(X, labels, backend=backend),
    }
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
