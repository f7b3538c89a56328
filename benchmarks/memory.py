"""Time and peak memory of the largest jobs, for which there is no peer that fits or finishes."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.calls import CALLS
from benchmarks.calls.base import Problem, Timed
from benchmarks.data import make_table
from gpuclust._backend import Array

_N_BLOBS = 8
_WARM_UP_ROWS = 9000
# For each title: the call, n_samples, n_features, n_clusters and the dtype.
_JOBS = {
    "silhouette": ("silhouette", 200_000, 32, 16, "f4"),
    "Dunn": ("dunn", 200_000, 32, 16, "f4"),
    "spectral, RBF": ("spectral-rbf", 100_000, 16, 8, "f4"),
    "scatter, det S_W": ("scatter", 100_000, 10, 8, "f8"),
    "SOM, 200 x 200": ("som-square", 100_000, 8, 200 * 200, "f4"),
    "Ward": ("linkage-ward", 1_000_000, 3, 8, "f8"),
    "full EM, k=100": ("gmm", 1_000_000, 16, 100, "f4"),
}


def peak_bytes(call: Callable[[], Any]) -> int:
    """Return the most host memory that a call holds at once, beyond what existed before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _prepare(call: str, X: Array, n_clusters: int) -> Timed:
    problem = Problem(X, X, n_clusters)
    problem.labels = np.arange(len(X)) % n_clusters
    problem.gamma = "auto"
    return CALLS[call].prepare(problem, "auto")


def main() -> None:
    print("| job | rows | time | extra memory |\n|---|--:|--:|--:|")
    for title, (call, n_samples, n_features, n_clusters, dtype) in _JOBS.items():
        X = make_table("blobs", n_samples, n_features, _N_BLOBS, dtype)
        _prepare(call, X[:_WARM_UP_ROWS], n_clusters)()
        run = _prepare(call, X, n_clusters)
        start = time.perf_counter()
        peak = peak_bytes(run)
        seconds = time.perf_counter() - start
        shape = f"{n_samples:,} x {n_features}"
        print(f"| {title} | {shape} | {seconds:.1f} s | {peak / 1e6:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
