"""Indices that compare a clustering with known classes. Counts are exact at any size."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._core.validation import check_option
from gpuclust.metrics.labels import Labels, encode

_AVERAGES = {
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: math.sqrt(a * b),
    "min": min,
    "max": max,
}


class PairCounts(NamedTuple):
    a: int  # together in both partitions
    b: int  # together only in the clustering
    c: int  # together only in the reference
    d: int  # apart in both


class _Overlaps(NamedTuple):
    """The cells of the contingency table that are not empty, in row order."""

    rows: Array
    columns: Array
    sizes: Array

    @classmethod
    def of(cls, first: Labels, second: Labels) -> "_Overlaps":
        width = len(second.names)
        cells = first.codes * np.int64(width) + second.codes
        if len(first.names) * width <= len(cells):
            counts = np.bincount(cells)
            cells, sizes = np.flatnonzero(counts), counts[counts > 0]
        else:
            cells, sizes = np.unique(cells, return_counts=True)
        return cls(cells // width, cells % width, sizes)


def _both(labels_true: Any, labels_pred: Any) -> tuple[Labels, Labels]:
    classes = encode(labels_true, "labels_true")
    return classes, encode(labels_pred, "labels_pred", len(classes.codes))


def _pairs_within(sizes: Array) -> int:
    distinct, repeats = np.unique(sizes, return_counts=True)
    return sum(
        r * math.comb(s, 2) for s, r in zip(distinct.tolist(), repeats.tolist(), strict=True)
    )


def pair_counts(labels_true: Any, labels_pred: Any) -> PairCounts:
    """How many pairs of rows are together in both, only in ``labels_pred``, only in
    ``labels_true``, and in neither."""
    classes, clusters = _both(labels_true, labels_pred)
    a = _pairs_within(_Overlaps.of(classes, clusters).sizes)
    b, c = _pairs_within(clusters.sizes) - a, _pairs_within(classes.sizes) - a
    return PairCounts(a, b, c, math.comb(len(classes.codes), 2) - a - b - c)


def rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The share of pairs on which the partitions agree."""
    a, b, c, d = pair_counts(labels_true, labels_pred)
    return (a + d) / (a + b + c + d) if b or c else 1.0


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """The Rand index, scaled so that chance gives 0 and agreement 1."""
    a, b, c, d = pair_counts(labels_true, labels_pred)
    return 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d)) if b or c else 1.0


def pair_jaccard_score(labels_true: Any, labels_pred: Any) -> float:
    """Of the pairs that are together in either partition, the share that are in both."""
    a, b, c, _ = pair_counts(labels_true, labels_pred)
    return a / (a + b + c) if b or c else 1.0


def fowlkes_mallows_score(labels_true: Any, labels_pred: Any) -> float:
    """The geometric mean of precision and recall over pairs."""
    a, b, c, _ = pair_counts(labels_true, labels_pred)
    return math.sqrt(a * a / max((a + b) * (a + c), 1)) if b or c else 1.0


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Mutual information over the "arithmetic", "geometric", "min" or "max" of the entropies."""
    average: Any = _AVERAGES[check_option("average_method", average_method, _AVERAGES)]
    classes, clusters = _both(labels_true, labels_pred)
    (rows, columns, sizes), n = _Overlaps.of(classes, clusters), len(classes.codes)
    if len(sizes) == len(classes.sizes) == len(clusters.sizes):
        return 1.0
    expected = classes.sizes[rows] / n * clusters.sizes[columns]
    information = float(np.sum(sizes * np.log(sizes / expected)))
    entropy = average(*(float(np.sum(x.sizes * np.log(n / x.sizes))) for x in (classes, clusters)))
    return min(max(information / entropy, 0.0), 1.0) if entropy else 0.0


def majority_labels(labels: Any, y: Any) -> dict[Any, Any]:
    """For each cluster in ``labels``, its most common class in ``y``; the first among equals."""
    clusters = encode(labels, "labels")
    classes = encode(y, "y", len(clusters.codes))
    rows, columns, sizes = _Overlaps.of(clusters, classes)
    order = np.lexsort((-sizes, rows))
    winners = columns[order[np.searchsorted(rows, np.arange(len(clusters.names)))]]
    return dict(zip(clusters.names.tolist(), classes.names[winners].tolist(), strict=True))
