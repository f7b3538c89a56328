"""The first checks on a card: every Triton kernel once, then whole fits, each against the CPU."""

import argparse
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import make_table
from benchmarks.isolation import run_isolated
from gpuclust import DBSCAN, HDBSCAN, GaussianMixture, KMeans, SpectralClustering
from gpuclust._backend import Array, Device, as_float64, constant, gpu, to_host
from gpuclust._ops.ball_search import Ball, ball_search
from gpuclust._ops.distances import EUCLIDEAN, Metric, distances, paired_squared_distances
from gpuclust._ops.group_sums import group_sums
from gpuclust._ops.kernel_apply import kernel_apply, label_reductions
from gpuclust._ops.nearest import nearest
from gpuclust._ops.neighbours import Rules, neighbours
from gpuclust._ops.soft_sums import Components, SecondMoments, soft_rows, soft_sums
from gpuclust.metrics import adjusted_rand_score
from gpuclust.mixture.em import BayesRule

_N_FEATURES, _N_CLUSTERS = 32, 4
_TOLERANCES = {"float32": 1e-4, "float64": 1e-10}
_SECONDS = 100


def _labels(X: Array) -> Array:
    return constant(np.arange(len(X), dtype=np.int32) % _N_CLUSTERS, X)


def _components(X: Array) -> Components:
    factors = np.stack([np.eye(_N_FEATURES) / 8] * _N_CLUSTERS)
    biases = np.zeros(_N_CLUSTERS)
    return Components(
        X[:_N_CLUSTERS], constant(factors, X, X.dtype), constant(biases, X, X.dtype), BayesRule()
    )


def _second_moments(X: Array) -> Array:
    return soft_sums(X, _components(X), X[:_N_CLUSTERS], None, SecondMoments.FULL).second_moments


def _has_neighbours(X: Array) -> Array:
    ball = Ball(2.0 * _N_FEATURES, np.ones(len(X)))
    return ball_search(as_float64(X), np.arange(70), np.linspace(1, len(X) / 4, 70), ball)[0]


def _by_density(estimator: Callable[..., Any]) -> Callable[..., Any]:
    """Return a factory like the others, for a method that takes no count or seed."""
    return lambda n_clusters, random_state, backend: estimator(backend=backend)


OPERATIONS: dict[str, Callable[[Array], Array]] = {
    "nearest": lambda X: nearest(X, X[:70]),
    "group sums": lambda X: group_sums(X, _labels(X), as_float64(X[:_N_CLUSTERS])).table,
    "distances": lambda X: distances(X, X[:70]),
    "paired squares": lambda X: paired_squared_distances(X, X[:_N_CLUSTERS], _labels(X)),
    "kernel product": lambda X: kernel_apply(X, X[:70], X[:70], Metric("squares", "decay", 0.01)),
    "label reductions": lambda X: label_reductions(X, X[:70], np.array([0, 9, 70]), EUCLIDEAN),
    "neighbours": lambda X: neighbours(X, np.arange(70), 10, Rules())[1],
    "ball search": lambda X: _has_neighbours(X).astype(float),
    "E-step sums": _second_moments,
    "responsibilities": lambda X: soft_rows(X, _components(X), keep_memberships=True).memberships,
}
ESTIMATORS: dict[str, Callable[..., Any]] = {
    "k-means": KMeans,
    "EM": GaussianMixture,
    "spectral": partial(SpectralClustering, affinity="rbf"),
    "DBSCAN": _by_density(DBSCAN),
    "HDBSCAN": _by_density(HDBSCAN),
}


def check_operation(operation: Callable[[Array], Array], X: Array) -> None:
    got = to_host(operation(Device(*gpu.current()).put(X)))
    want = operation(X)
    tolerance = _TOLERANCES[X.dtype.name]
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * np.abs(want).mean())


def check_fit(estimator: Callable[..., Any], X: Array) -> None:
    got = estimator(_N_CLUSTERS, random_state=0, backend="cupy").fit(X)
    want = estimator(_N_CLUSTERS, random_state=0, backend="numpy").fit(X)
    np.testing.assert_equal((got.backend_, got.kernels_), ("cupy", "fused"))
    np.testing.assert_equal(adjusted_rand_score(got.labels_, want.labels_), 1.0)


def checks(n_samples: int) -> dict[str, Callable[[], None]]:
    """Return all the checks by name, the kernels first."""
    tables = [
        make_table("blobs", n_samples, _N_FEATURES, _N_CLUSTERS, name) for name in _TOLERANCES
    ]
    return {
        f"{name}, {X.dtype}": partial(check, subject, X)
        for check, subjects in ((check_operation, OPERATIONS), (check_fit, ESTIMATORS))
        for name, subject in subjects.items()
        for X in tables
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the JSON file, rewritten after each check")
    parser.add_argument("--rows", type=int, default=3000)
    options = parser.parse_args()
    os.environ["GPUCLUST_STRICT"] = "1"

    results = {}
    n_processes = len(os.sched_getaffinity(0))
    for outcome in run_isolated(checks(options.rows), _SECONDS, _SECONDS, n_processes):
        print(f"{outcome.name} ({outcome.seconds:.1f} s): {outcome.error or 'ok'}", flush=True)
        results[outcome.name] = {"seconds": outcome.seconds, "error": outcome.error}
        options.out.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    raise SystemExit(any(result["error"] for result in results.values()))


if __name__ == "__main__":
    main()
