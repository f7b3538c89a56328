"""The error of one default k-means fit, against the best of ten scikit-learn runs."""

from itertools import product

import numpy as np
from sklearn import cluster

from gpuclust import KMeans, metrics
from gpuclust.cli._bench.data import make_table

_KINDS, _SEEDS = ("blobs", "embedding", "noise"), range(5)
_SHAPES = (100_000, 5, 8), (150_000, 2, 40), (100_000, 24, 30), (100_000, 90, 12)
_SAME = 1e-9


def main() -> None:
    print("| table | fits no worse | best ratio of errors | worst |\n|---|--:|--:|--:|")
    for kind, (n_rows, width, k) in product(_KINDS, _SHAPES):
        X = make_table(kind, n_rows, width, k)
        peer = cluster.KMeans(k, n_init=10, random_state=0)
        models = peer, *(KMeans(k, random_state=seed, backend="numpy") for seed in _SEEDS)
        rival, *own = (
            np.trace(metrics.scatter_matrices(X, model.fit_predict(X)).within) for model in models
        )
        ratios = np.divide(own, rival)
        print(
            f"| {n_rows:,} x {width}, k={k}, {kind} | {np.sum(ratios <= 1 + _SAME)} of {len(own)} "
            f"| {ratios.min():.5f} | {ratios.max():.5f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
