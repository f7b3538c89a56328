"""The groups of the value difference metric where no classes are given: clusters of k-means."""

import copy
import math
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._ops.duplicates import distinct_rows
from gpuclust.cluster.kmeans.estimator import KMeans
from gpuclust.metrics.clusters import open_clusters
from gpuclust.metrics.silhouette import mean_silhouette
from gpuclust.preprocessing.mixed_table import Column, mean_and_deviation, ordinary_values

# These change results.
_MAX_GROUPS = 8  # each group adds an output column for every nominal one
_MAX_SILHOUETTE_SAMPLES = 2000  # ample for that many groups, and the time grows with the square
_MAX_ONE_HOT_COLUMNS = 64  # for each column, so that one of names cannot make an n x n table


class Grouping(NamedTuple):
    """A group for each sample, and the record of how they were found."""

    labels: Array  # (n_samples,)
    backend: str = "numpy"
    used_fused_kernels: bool = False


def cluster_samples(
    nominal_columns: list[Column],
    numbers: list[Array],
    n_groups: int | None,
    rng: np.random.Generator,
    backend: str,
) -> Grouping:
    """Run k-means on the one-hot nominal columns and the standardised continuous ``numbers``.

    If ``n_groups`` is None, the silhouette of a sample chooses it.
    """
    features = [_standard_scores(values) for values in numbers]
    for column in nominal_columns:
        features += _one_hot(column.categories.codes)
    X = np.stack(features, axis=1, dtype=np.float32)

    sample = X[rng.permutation(len(X))[:_MAX_SILHOUETTE_SAMPLES]]
    max_groups = min(len(np.unique(sample, axis=0)), len(sample) - 1, _MAX_GROUPS)
    used_fused_kernels = False
    if n_groups is None:
        n_groups, used_fused_kernels = _choose_n_groups(sample, max_groups, rng)
    elif n_groups > max_groups:
        n_distinct = len(distinct_rows(X).rows)
        if n_groups > n_distinct:
            raise ValueError(f"X has only {n_distinct} distinct rows, but n_groups={n_groups}.")

    model = KMeans(n_groups, random_state=rng, backend=backend).fit(X)
    return Grouping(model.labels_, model.backend_, used_fused_kernels or model.kernels_ == "fused")


def _choose_n_groups(X: Array, max_groups: int, rng: np.random.Generator) -> tuple[int, bool]:
    """Return the number of clusters with the best silhouette, and whether fused kernels ran."""
    if max_groups <= 2:
        return max(max_groups, 1), False
    best_n_groups = 2
    best_score = -math.inf
    used_fused_kernels = False
    for n_groups in range(2, max_groups + 1):
        # Each fit, and the final one too, starts from the same state of the generator.
        model = KMeans(n_groups, random_state=copy.deepcopy(rng), backend="numpy").fit(X)
        used_fused_kernels |= model.kernels_ == "fused"
        with open_clusters(X, model.labels_, "numpy", all_pairs=True) as clusters:
            score = mean_silhouette(clusters) if clusters.n_clusters > 1 else -math.inf
            used_fused_kernels |= bool(clusters.context.fused_forms)
        if score > best_score:
            best_n_groups = n_groups
            best_score = score
    return best_n_groups, used_fused_kernels


def _standard_scores(values: Array) -> Array:
    """Return a column's standard scores, in which missing values and fill values score 0."""
    ordinary = ordinary_values(values)
    mean, deviation = mean_and_deviation(ordinary)
    minimum = ordinary.min(initial=np.inf)
    maximum = ordinary.max(initial=-np.inf)
    is_ordinary = (minimum <= values) & (values <= maximum)
    return (np.where(is_ordinary, values, mean) - mean) / deviation


def _one_hot(codes: Array) -> list[Array]:
    """Return an (n_samples,) mask for each of the commonest categories."""
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:_MAX_ONE_HOT_COLUMNS]
    return [codes == code for code in commonest]
