"""Streaming a file under a memory cap, and k-means on Dask workers. For Linux, with 5 GB free."""

import resource
import tempfile
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import psutil
from distributed import Client

from benchmarks.data import make_table, some_rows
from gpuclust import KMeans
from gpuclust._ops.group_sums import group_sums
from gpuclust._ops.nearest import nearest
from gpuclust.cli.bench import race

_N_SAMPLES = 1_600_000
_N_FEATURES = 64
_N_CLUSTERS = 64
_MAX_BYTES = 10**9


def _lloyd(X: Any, centres: Any, iterations: int) -> Any:
    return KMeans(_N_CLUSTERS, init=centres, max_iter=iterations, tol=0, backend="numpy").fit(X)


def _file_of(copies: int, table: Any, path: Path) -> Any:
    """Write this many copies of the table to a file, and return it mapped into memory."""
    np.lib.format.open_memmap(path, "w+", table.dtype, (copies, *table.shape))[:] = table
    return np.load(path, mmap_mode="r").reshape(-1, _N_FEATURES)


def streaming(rows: Any, centres: Any) -> None:
    """Print the time of one Lloyd pass over a mapped file, against a dense pass in memory."""
    anchors = centres.astype(float)
    resident = np.array(rows[: 2 * _N_SAMPLES])
    times = race(
        {
            "dense": lambda: group_sums(resident, nearest(resident, centres), anchors),
            **{str(n): partial(_lloyd, rows[: 2 * _N_SAMPLES], centres, n) for n in (1, 5)},
        }
    )
    streamed = (times["5"].median - times["1"].median) / 4
    dense = times["dense"].median
    print(f"a streamed pass: {streamed:.3f} s, {streamed / dense:.2f} times a resident dense one")


def capped(rows: Any) -> None:
    """Print the time of a fit on a file that is larger than the memory allowed."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, limits[1]))
    held = psutil.Process().memory_info().data
    began = time.perf_counter()
    KMeans(_N_CLUSTERS, algorithm="lloyd", max_iter=5, random_state=0, backend="numpy").fit(rows)
    resource.setrlimit(resource.RLIMIT_DATA, limits)
    print(
        f"{rows.nbytes / 1e9:.1f} GB with seeding and 5 iterations, "
        f"capped at {_MAX_BYTES / 1e9:g} GB "
        f"({held / 1e9:.2f} GB held before): {time.perf_counter() - began:.1f} s"
    )


def on_dask(table: Any, centres: Any) -> None:
    """Print the times of Lloyd's algorithm on local Dask workers, against dask-ml."""
    with Client(n_workers=psutil.cpu_count(), threads_per_worker=1, host="127.0.0.1"):
        X = da.from_array(table, chunks=(_N_SAMPLES // 8, -1)).persist()
        more = da.concatenate([X + np.float32(copy / 1000) for copy in range(10)]).persist()
        calls = {
            "gpuclust": partial(_lloyd, X, centres, 10),
            "ten times": partial(_lloyd, more, centres, 10),
        }
        if find_spec("dask_ml"):
            from dask_ml import cluster

            calls["dask-ml"] = partial(
                cluster.KMeans(_N_CLUSTERS, init=centres, max_iter=10, tol=0).fit, X
            )
        times = {name: timing.median for name, timing in race(calls).items()}
    for name, seconds in times.items():
        print(f"Dask, 10 iterations, {name}: {seconds:.2f} s, {seconds / times['gpuclust']:.1f}x")


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = _file_of(
            1, make_table("embedding", _N_SAMPLES, _N_FEATURES, _N_CLUSTERS), folder / "table.npy"
        )
        centres = some_rows(np.asarray(table), _N_CLUSTERS)
        rows = _file_of(10, table, folder / "large.npy")
        streaming(rows, centres)
        capped(rows)
        on_dask(np.asarray(table), centres)


if __name__ == "__main__":
    main()
