"""Time and peak memory of the largest jobs, for which there is no peer that fits or finishes."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import gpuclust
from gpuclust.cli._bench.data import make_table
from gpuclust.cli._bench.timing import peak_bytes

_JOBS: dict[str, tuple[Callable[[Any], Any], int, int, str]] = {
    "silhouette": (
        lambda X: gpuclust.metrics.silhouette_score(X, np.arange(len(X)) % 16),
        200_000,
        32,
        "f4",
    ),
    "Dunn": (lambda X: gpuclust.metrics.dunn_score(X, np.arange(len(X)) % 16), 200_000, 32, "f4"),
    "spectral, RBF": (gpuclust.SpectralClustering(8, affinity="rbf").fit, 100_000, 16, "f4"),
    "scatter, det S_W": (gpuclust.ScatterClustering(8, random_state=0).fit, 100_000, 10, "f8"),
    "SOM, 200 x 200": (gpuclust.SelfOrganizingMap((200, 200)).fit, 100_000, 8, "f4"),
    "Ward": (lambda X: gpuclust.linkage(X, "ward"), 1_000_000, 3, "f8"),
    "full EM, k=100": (gpuclust.GaussianMixture(100, random_state=0).fit, 1_000_000, 16, "f4"),
}


def main() -> None:
    print("| job | rows | time | extra memory |\n|---|--:|--:|--:|")
    for name, (run, n_rows, width, dtype) in _JOBS.items():
        X = make_table("blobs", n_rows, width, 8, dtype)
        run(X[:9000])
        start = time.perf_counter()
        peak = peak_bytes(lambda: run(X))  # noqa: B023
        seconds = time.perf_counter() - start
        print(
            f"| {name} | {n_rows:,} x {width} | {seconds:.1f} s | {peak / 1e6:.0f} MB |", flush=True
        )


if __name__ == "__main__":
    main()
