"""Indices that compare a clustering with known classes. Counts are exact at any size."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._core.validation import check_option
from gpuclust.metrics.labels import Labels, encode

_AVERAGES: dict[str, Callable[[float, float], float]] = {
    "arithmetic": lambda a, b: (a + b) / 2,
    "geometric": lambda a, b: math.sqrt(a * b),
    "min": min,
    "max": max,
}


class PairCounts(NamedTuple):
    """The result of `pair_counts`: how many pairs of samples each partition puts together.

    Attributes
    ----------
    a : int
        The pairs that are together in both partitions.
    b : int
        The pairs that are together only in the clustering.
    c : int
        The pairs that are together only in the classes.
    d : int
        The pairs that are apart in both.
    """

    a: int
    b: int
    c: int
    d: int


def pair_counts(labels_true: Any, labels_pred: Any) -> PairCounts:
    """Count the pairs of samples on which two partitions agree and disagree.

    Parameters
    ----------
    labels_true : array of shape (n_samples,)
        The known class of each sample. Labels may be of any type.
    labels_pred : array of shape (n_samples,)
        The cluster of each sample.

    Returns
    -------
    PairCounts
        The numbers of pairs that are together in both partitions (``a``), only in ``labels_pred``
        (``b``), only in ``labels_true`` (``c``), and in neither (``d``).

    Examples
    --------
    >>> from gpuclust.metrics import pair_counts
    >>> pair_counts([0, 0, 1, 1], [0, 0, 0, 1])
    PairCounts(a=1, b=2, c=1, d=2)
    """
    classes, clusters = _encode_both(labels_true, labels_pred)
    a = _count_pairs_within(_contingency_table(classes, clusters).counts)
    b = _count_pairs_within(clusters.sizes) - a
    c = _count_pairs_within(classes.sizes) - a
    d = math.comb(len(classes.codes), 2) - a - b - c
    return PairCounts(a, b, c, d)


def rand_score(labels_true: Any, labels_pred: Any) -> float:
    """Compute the Rand index: the fraction of pairs on which two partitions agree.

    Parameters
    ----------
    labels_true : array of shape (n_samples,)
        The known class of each sample. Labels may be of any type.
    labels_pred : array of shape (n_samples,)
        The cluster of each sample.

    Returns
    -------
    float
        The index, from 0 to 1. Identical partitions score 1.

    References
    ----------
    W. M. Rand (1971). Objective criteria for the evaluation of clustering methods. Journal of the
    American Statistical Association 66.

    Examples
    --------
    >>> from gpuclust.metrics import rand_score
    >>> rand_score([0, 0, 1, 1], [0, 0, 0, 1])
    0.5
    """
    a, b, c, d = pair_counts(labels_true, labels_pred)
    if b == c == 0:
        return 1.0
    return (a + d) / (a + b + c + d)


def adjusted_rand_score(labels_true: Any, labels_pred: Any) -> float:
    """Compute the Rand index, corrected for chance.

    Parameters
    ----------
    labels_true : array of shape (n_samples,)
        The known class of each sample. Labels may be of any type.
    labels_pred : array of shape (n_samples,)
        The cluster of each sample.

    Returns
    -------
    float
        The index, which is about 0 for random labels, and 1 for identical partitions.

    References
    ----------
    L. Hubert and P. Arabie (1985). Comparing partitions. Journal of Classification 2.

    Examples
    --------
    >>> from gpuclust.metrics import adjusted_rand_score
    >>> adjusted_rand_score(["cat", "cat", "dog", "dog"], [1, 1, 0, 0])
    1.0
    >>> adjusted_rand_score([0, 0, 1, 1], [0, 0, 0, 1])
    0.0
    """
    a, b, c, d = pair_counts(labels_true, labels_pred)
    if b == c == 0:
        return 1.0
    return 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d))


def pair_jaccard_score(labels_true: Any, labels_pred: Any) -> float:
    """Compute the Jaccard index of the pairs that each partition puts together.

    Parameters
    ----------
    labels_true : array of shape (n_samples,)
        The known class of each sample. Labels may be of any type.
    labels_pred : array of shape (n_samples,)
        The cluster of each sample.

    Returns
    -------
    float
        Of the pairs that are together in either partition, the fraction that are in both.
        Identical partitions score 1.

    Examples
    --------
    >>> from gpuclust.metrics import pair_jaccard_score
    >>> pair_jaccard_score([0, 0, 1, 1], [0, 0, 0, 1])
    0.25
    """
    a, b, c, _ = pair_counts(labels_true, labels_pred)
    if b == c == 0:
        return 1.0
    return a / (a + b + c)


def fowlkes_mallows_score(labels_true: Any, labels_pred: Any) -> float:
    """Compute the geometric mean of precision and recall over pairs of samples.

    Parameters
    ----------
    labels_true : array of shape (n_samples,)
        The known class of each sample. Labels may be of any type.
    labels_pred : array of shape (n_samples,)
        The cluster of each sample.

    Returns
    -------
    float
        The index, from 0 to 1. Identical partitions score 1.

    References
    ----------
    E. B. Fowlkes and C. L. Mallows (1983). A method for comparing two hierarchical clusterings.
    Journal of the American Statistical Association 78.

    Examples
    --------
    >>> from gpuclust.metrics import fowlkes_mallows_score
    >>> round(fowlkes_mallows_score([0, 0, 1, 1], [0, 0, 0, 1]), 3)
    0.408
    """
    a, b, c, _ = pair_counts(labels_true, labels_pred)
    if b == c == 0:
        return 1.0
    if a == 0:
        return 0.0
    return math.sqrt(a * a / ((a + b) * (a + c)))


def normalized_mutual_info_score(
    labels_true: Any, labels_pred: Any, *, average_method: str = "arithmetic"
) -> float:
    """Compute the mutual information of two partitions, over an average of their entropies.

    Parameters
    ----------
    labels_true : array of shape (n_samples,)
        The known class of each sample. Labels may be of any type.
    labels_pred : array of shape (n_samples,)
        The cluster of each sample.
    average_method : {"arithmetic", "geometric", "min", "max"}, default="arithmetic"
        How the two entropies are averaged.

    Returns
    -------
    float
        The index, which is 0 for independent partitions, and 1 for identical ones.

    References
    ----------
    N. X. Vinh, J. Epps and J. Bailey (2010). Information theoretic measures for clusterings
    comparison. Journal of Machine Learning Research 11.

    Examples
    --------
    >>> from gpuclust.metrics import normalized_mutual_info_score
    >>> round(normalized_mutual_info_score([0, 0, 1, 1], [0, 0, 1, 2]), 3)
    0.8
    """
    average = _AVERAGES[check_option("average_method", average_method, _AVERAGES)]
    classes, clusters = _encode_both(labels_true, labels_pred)
    table = _contingency_table(classes, clusters)
    if len(table.counts) == len(classes.sizes) == len(clusters.sizes):
        return 1.0  # each class is one cluster

    # The information and the entropies all carry a factor of n_samples, which cancels.
    n_samples = len(classes.codes)
    expected_counts = classes.sizes[table.rows] / n_samples * clusters.sizes[table.columns]
    information = float(np.sum(table.counts * np.log(table.counts / expected_counts)))
    class_entropy = float(np.sum(classes.sizes * np.log(n_samples / classes.sizes)))
    cluster_entropy = float(np.sum(clusters.sizes * np.log(n_samples / clusters.sizes)))
    entropy = average(class_entropy, cluster_entropy)
    if entropy == 0:
        return 0.0
    return min(max(information / entropy, 0.0), 1.0)


def majority_labels(labels: Any, y: Any) -> dict[Any, Any]:
    """Name each cluster after its most common class.

    Parameters
    ----------
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type.
    y : array of shape (n_samples,)
        The known class of each sample.

    Returns
    -------
    dict
        The class of each cluster. A tie goes to the class that sorts first.

    Examples
    --------
    >>> from gpuclust.metrics import majority_labels
    >>> majority_labels([0, 0, 0, 1], ["cat", "cat", "dog", "dog"])
    {0: 'cat', 1: 'dog'}
    """
    clusters = encode(labels, "labels")
    classes = encode(y, "y", len(clusters.codes))
    table = _contingency_table(clusters, classes)
    by_row_then_count = np.lexsort((-table.counts, table.rows))
    row_starts = np.searchsorted(table.rows, np.arange(len(clusters.names)))
    majority = table.columns[by_row_then_count[row_starts]]
    return dict(zip(clusters.names.tolist(), classes.names[majority].tolist(), strict=True))


class _ContingencyTable(NamedTuple):
    """The cells of a contingency table that are not empty, in row order."""

    rows: Array
    columns: Array
    counts: Array


def _contingency_table(first: Labels, second: Labels) -> _ContingencyTable:
    """Count the samples with each pair of labels, with a row for each label of ``first``."""
    n_columns = len(second.names)
    cells = first.codes * np.int64(n_columns) + second.codes
    if len(first.names) * n_columns <= len(cells):  # the dense table is small
        dense = np.bincount(cells)
        cells = np.flatnonzero(dense)
        counts = dense[cells]
    else:
        cells, counts = np.unique(cells, return_counts=True)
    return _ContingencyTable(cells // n_columns, cells % n_columns, counts)


def _encode_both(labels_true: Any, labels_pred: Any) -> tuple[Labels, Labels]:
    """Return the encoded classes and clusters, which must be equally long."""
    classes = encode(labels_true, "labels_true")
    return classes, encode(labels_pred, "labels_pred", len(classes.codes))


def _count_pairs_within(sizes: Array) -> int:
    """Return the number of pairs within groups of these sizes, as an unbounded Python integer."""
    distinct_sizes, frequencies = np.unique(sizes, return_counts=True)
    return sum(
        frequency * math.comb(size, 2)
        for size, frequency in zip(distinct_sizes.tolist(), frequencies.tolist(), strict=True)
    )
