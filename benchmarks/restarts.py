"""The error of one default k-means fit, against the best of ten scikit-learn runs."""

from itertools import product
from typing import Any

import numpy as np
from sklearn import cluster

from benchmarks.data import KINDS, make_table
from gpuclust import KMeans, metrics

_SEEDS = range(5)
# Each is n_samples, n_features and n_clusters.
_SHAPES = (100_000, 5, 8), (150_000, 2, 40), (100_000, 24, 30), (100_000, 90, 12)
_TIE = 1e-9  # errors that differ by less than this fraction count as equal


def _error(model: Any, X: Any) -> float:
    """Fit the model, and return the sum of squares within its clusters."""
    return float(np.trace(metrics.scatter_matrices(X, model.fit_predict(X)).within))


def main() -> None:
    print("| table | fits no worse | best ratio of errors | worst |\n|---|--:|--:|--:|")
    for kind, (n_samples, n_features, n_clusters) in product(KINDS, _SHAPES):
        X = make_table(kind, n_samples, n_features, n_clusters)
        theirs = _error(cluster.KMeans(n_clusters, n_init=10, random_state=0), X)
        models = [KMeans(n_clusters, random_state=seed, backend="numpy") for seed in _SEEDS]
        ratios = np.array([_error(model, X) / theirs for model in models])
        print(
            f"| {n_samples:,} x {n_features}, k={n_clusters}, {kind} "
            f"| {np.sum(ratios <= 1 + _TIE)} of {len(ratios)} "
            f"| {ratios.min():.5f} | {ratios.max():.5f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
