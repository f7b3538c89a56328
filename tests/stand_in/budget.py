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
from gpuclust._kernels.gpu import bounds, soft_sums
from gpuclust._ops.nearest import nearest
from gpuclust.cluster.kmeans.lloyd import Lloyd
from gpuclust.cluster.kmeans.starts import kmeans_plus_plus
from tests.stand_in.arrays import ledger
from tests.stand_in.shortcuts import large_tiles, numbers_from_the_cpu

WIDTH, COUNT = 32, 64
DTYPES = "float32", "float64"


def _mixture(kind, start, n_steps):
    unit = np.eye(WIDTH) if kind == "full" else np.ones(WIDTH)
    given = {"weights_init": np.full(COUNT, 1 / COUNT), "precisions_init": np.stack([unit] * COUNT)}
    return gpuclust.GaussianMixture(
        COUNT, covariance_type=kind, means_init=start, max_iter=n_steps, tol=0, **given
    )


# A model for a start and a number of steps; and the most launches and bytes in one of those steps.
METHODS = {
    "k-means": (lambda start, n: gpuclust.KMeans(COUNT, init=start, max_iter=n, tol=0), 10, None),
    "batch SOM": (lambda start, n: gpuclust.SelfOrganizingMap((8, 8), max_iter=n), 10, None),
    "fuzzy": (lambda start, n: gpuclust.FuzzyCMeans(COUNT, init=start, max_iter=n, tol=0), 10, 3.5),
    "full EM": (partial(_mixture, "full"), 12, 3.5),
    "diagonal EM": (partial(_mixture, "diag"), 12, 3.5),
}


def on_card(X):
    return Device(*gpu.current()).put(X)


def spent_on(call):
    ledger.clear()
    with warnings.catch_warnings(action="ignore"):
        call()
    return Counter(ledger)


def per_step(model_for, n_rows, dtype, n_steps):
    """The ledger's entries for the steps that a longer fit adds."""
    X = make_table("embedding", n_rows, WIDTH, COUNT, dtype)
    fits = (partial(model_for(X[:COUNT], n).fit, on_card(X)) for n in (1, 1, 1 + n_steps))
    _, short, long = map(spent_on, fits)  # the first fit has the trials
    return {name: (long[name] - short[name]) / n_steps for name in long}


def step_counts(method, dtype):
    model_for, most_launches, most_bytes = METHODS[method]
    with numbers_from_the_cpu():
        spent = per_step(model_for, 50_000, dtype, n_steps=10)
    yield f"launches in a step of {method}", spent["launches"], most_launches
    yield f"waits in a step of {method}", spent["waits"], 1
    yield f"uploads in a step of {method}", spent["uploads"], None
    if most_bytes:
        with large_tiles(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(soft_sums, "_ENOUGH_PROGRAMS", 1)  # slabs stop growing on a large table
            small, large = (per_step(model_for, n, dtype, n_steps=1)["bytes"] for n in (512, 1024))
        tables = (large - small) / (512 * WIDTH * np.dtype(dtype).itemsize)
        yield f"bytes in a step of {method}, in tables", tables, most_bytes


def whole_fit_counts(dtype):
    X = make_table("embedding", 110_000, 50, 100, dtype)
    model = gpuclust.KMeans(100, random_state=0, backend="cupy")
    rows = ResidentRows(on_card(make_table("embedding", 110_000, WIDTH, 1024, dtype)))
    with numbers_from_the_cpu():
        fit = spent_on(partial(model.fit, X))
        seeding = spent_on(partial(kmeans_plus_plus, rows, 1024, np.random.default_rng(0)))
    yield "launches in a default `KMeans(100)` on 110k x 50", fit["launches"], 4000
    yield "waits in that fit", fit["waits"], None
    yield "waits in k-means++ at k=1024", seeding["waits"], 100


def lloyd_centres(X, count, n_steps):
    """The centres that each step meets, from the CPU."""
    rows, centres = ResidentRows(X), [some_rows(X, count)]
    while len(centres) < n_steps:
        centres.append(Lloyd(rows).assign_and_average(centres[-1]).new_centres)
    assert not np.array_equal(*centres[-2:]), "centres that stand still prove nothing"
    return centres


def stage_shares(X, all_centres):
    """For each call of `nearest`, the shares of the rows in each of its work lists."""
    rows, memory, shares = on_card(X), {}, []
    for centres in all_centres:
        assert np.array_equal(nearest(rows, on_card(centres), memory).get(), nearest(X, centres))
        shares.append(memory["search"].counts.get() / len(X))
    return np.array(shares)


def filter_counts(dtype):
    X = make_table("blobs", 50_000, WIDTH, COUNT, dtype)
    with large_tiles():
        shares = stage_shares(X[:4096], lloyd_centres(X, COUNT, 20))
    filtered = 100 * shares[10:, bounds.UNSETTLED.value].mean()
    yield "% of rows filtered again in Lloyd steps 11 to 20, on blobs", filtered, 25

    for task in CLIFF_TASKS:
        X = make_table(task.kind, 50_000, task.n_features, task.n_clusters, dtype)
        with large_tiles(keep=["REFINE_TILE"]):  # a whole tile is redone for one row
            (shares,) = stage_shares(X[:2048], lloyd_centres(X, task.n_clusters, 9)[-1:])
        rechecked = 100 * (shares[bounds.PAIRED.value] + shares[bounds.REDONE.value])
        yield f"% of rows left to the float64 recheck, on `{task.kind}`", rechecked, 10


def main():
    os.environ["GPUCLUST_STRICT"] = "1"
    counters = [partial(step_counts, method) for method in METHODS]
    failed = False
    print("| count | float32 | float64 | limit |\n|---|--:|--:|--:|")
    for counter in [*counters, whole_fit_counts, filter_counts]:
        for (name, single, limit), (_, double, _) in zip(
            *(list(counter(d)) for d in DTYPES), strict=True
        ):
            over = limit is not None and not max(single, double) <= limit
            failed |= over
            cells = [name, *(f"{round(x, 1):,g}" for x in (single, double)), f"{limit or '':}"]
            print("| " + " | ".join(cells) + " |" + " OVER THE LIMIT" * over, flush=True)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
