"""What fits ask of a card, counted on the stand-in and held to limits. ``ci/budget`` runs it."""

import os
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pytest

import gpuclust
from benchmarks.data import make_table, some_rows
from benchmarks.tasks import CLIFF_TASKS
from gpuclust._backend import Device, gpu
from gpuclust._data import ResidentRows
from gpuclust._kernels.gpu import nearest_filters, soft_sums
from gpuclust._ops.nearest import NearestCache, nearest
from gpuclust.cluster.kmeans.starts import kmeans_plus_plus
from tests.stand_in.arrays import ledger
from tests.stand_in.shortcuts import large_tiles, numbers_from_the_cpu

N_FEATURES = 32
N_CLUSTERS = 64


def _mixture(kind, start, n_steps):
    unit = np.eye(N_FEATURES) if kind == "full" else np.ones(N_FEATURES)
    given = {
        "weights_init": np.full(N_CLUSTERS, 1 / N_CLUSTERS),
        "precisions_init": np.stack([unit] * N_CLUSTERS),
    }
    return gpuclust.GaussianMixture(
        N_CLUSTERS, covariance_type=kind, means_init=start, max_iter=n_steps, tol=0, **given
    )


# For each method: a function from a start and a number of steps to a model, and the limits on the
# launches and on the bytes, in units of X, of one step.
METHODS = {
    "k-means": (
        lambda start, n: gpuclust.KMeans(N_CLUSTERS, init=start, max_iter=n, tol=0),
        10,
        None,
    ),
    "batch SOM": (lambda start, n: gpuclust.SelfOrganizingMap((8, 8), max_iter=n), 10, None),
    "fuzzy": (
        lambda start, n: gpuclust.FuzzyCMeans(N_CLUSTERS, init=start, max_iter=n, tol=0),
        10,
        3.5,
    ),
    "full EM": (partial(_mixture, "full"), 12, 3.5),
    "diagonal EM": (partial(_mixture, "diag"), 12, 3.5),
}


def on_card(X):
    return Device(*gpu.current()).put(X)


def spent_on(call):
    """Return the ledger of one call."""
    ledger.clear()
    with warnings.catch_warnings(action="ignore"):
        call()
    return Counter(ledger)


def per_step(model_for, n_samples, dtype, n_steps):
    """Return the ledger of one step, from the difference between a long fit and a short one."""
    X = make_table("embedding", n_samples, N_FEATURES, N_CLUSTERS, dtype)
    fits = (partial(model_for(X[:N_CLUSTERS], n).fit, on_card(X)) for n in (1, 1, 1 + n_steps))
    _, short, long = map(spent_on, fits)  # the first fit has the trials
    return {name: (long[name] - short[name]) / n_steps for name in long}


def step_counts(method, dtype):
    """Yield the name, value and limit of each count for one step of a method."""
    model_for, max_launches, max_bytes = METHODS[method]
    with numbers_from_the_cpu():
        spent = per_step(model_for, 50_000, dtype, n_steps=10)
    yield f"launches in a step of {method}", spent["launches"], max_launches
    yield f"waits in a step of {method}", spent["waits"], 1
    yield f"uploads in a step of {method}", spent["uploads"], None
    if max_bytes:
        with large_tiles(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(soft_sums, "_ENOUGH_PROGRAMS", 1)  # slabs stop growing on a large table
            small, large = (per_step(model_for, n, dtype, n_steps=1)["bytes"] for n in (512, 1024))
        tables = (large - small) / (512 * N_FEATURES * np.dtype(dtype).itemsize)
        yield f"bytes in a step of {method}, in tables", tables, max_bytes


def whole_fit_counts(dtype):
    """Yield the name, value and limit of each count for a default k-means fit and its seeding."""
    X = make_table("embedding", 110_000, 50, 100, dtype)
    model = gpuclust.KMeans(100, random_state=0, backend="cupy")
    rows = ResidentRows(on_card(make_table("embedding", 110_000, N_FEATURES, 1024, dtype)))
    with numbers_from_the_cpu():
        fit = spent_on(partial(model.fit, X))
        seeding = spent_on(partial(kmeans_plus_plus, rows, 1024, np.random.default_rng(0)))
    yield "launches in a default `KMeans(100)` on 110k x 50", fit["launches"], 4000
    yield "waits in that fit", fit["waits"], None
    yield "waits in k-means++ at k=1024", seeding["waits"], 100


def density_counts(dtype):
    """Yield the name, value and limit of each count for DBSCAN and HDBSCAN."""
    X = make_table("uneven", 20_000, N_FEATURES, 50, dtype)
    for model in (gpuclust.DBSCAN(), gpuclust.HDBSCAN(50, 11)):
        fit = partial(model.set_params(backend="cupy").fit, X)
        with numbers_from_the_cpu():
            _, spent = spent_on(fit), spent_on(fit)  # the first fit has the trials
        name = f"`{type(model).__name__}` on 20k x {N_FEATURES}"
        yield f"launches in {name}", spent["launches"], 100
        yield f"waits in {name}", spent["waits"], 30


def lloyd_centres(X, n_clusters, n_steps):
    """Return the centres at the start of each of Lloyd's steps, computed on the CPU."""
    centres = [some_rows(X, n_clusters)]
    while len(centres) < n_steps:
        model = gpuclust.KMeans(
            n_clusters, init=centres[-1], max_iter=1, tol=0, algorithm="lloyd", backend="numpy"
        )
        with warnings.catch_warnings(action="ignore"):
            centres.append(model.fit(X).cluster_centers_)
    assert not np.array_equal(*centres[-2:]), "centres that stand still prove nothing"
    return centres


def work_list_fractions(X, all_centres):
    """Return, for each call of `nearest`, the fraction of X in each of its work lists."""
    rows = on_card(X)
    cache = NearestCache()
    fractions = []
    for centres in all_centres:
        assert np.array_equal(nearest(rows, on_card(centres), cache).get(), nearest(X, centres))
        fractions.append(cache.gpu_search.counts.get() / len(X))
    return np.array(fractions)


def filter_counts(dtype):
    """Yield the name, value and limit of each count of samples that `nearest` passes on."""
    X = make_table("blobs", 50_000, N_FEATURES, N_CLUSTERS, dtype)
    with large_tiles():
        fractions = work_list_fractions(X[:4096], lloyd_centres(X, N_CLUSTERS, 20))
    filtered = 100 * fractions[10:, nearest_filters.N_STALE.value].mean()
    yield "% of rows filtered again in Lloyd steps 11 to 20, on blobs", filtered, 25

    for task in CLIFF_TASKS:
        X = make_table(task.kind, 50_000, task.n_features, task.n_clusters, dtype)
        with large_tiles(keep=["REFINE_TILE"]):  # a whole tile is recomputed for one sample
            (fractions,) = work_list_fractions(X[:2048], lloyd_centres(X, task.n_clusters, 9)[-1:])
        paired = fractions[nearest_filters.N_PAIRED.value]
        recomputed = fractions[nearest_filters.N_RECOMPUTED.value]
        refined = 100 * (paired + recomputed)
        yield f"% of rows refined in float64, on `{task.kind}`", refined, 10


def main():
    """Print all counts as a Markdown table, and exit with 1 if any is over its limit."""
    os.environ["GPUCLUST_STRICT"] = "1"
    counters = [partial(step_counts, method) for method in METHODS]
    failed = False
    print("| count | float32 | float64 | limit |\n|---|--:|--:|--:|")
    for counter in [*counters, whole_fit_counts, density_counts, filter_counts]:
        in_float32 = list(counter("float32"))
        in_float64 = list(counter("float64"))
        for (name, single, limit), (_, double, _) in zip(in_float32, in_float64, strict=True):
            over = limit is not None and not max(single, double) <= limit
            failed |= over
            cells = [name, *(f"{round(x, 1):,g}" for x in (single, double)), f"{limit or '':}"]
            print("| " + " | ".join(cells) + " |" + (" OVER THE LIMIT" if over else ""), flush=True)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
