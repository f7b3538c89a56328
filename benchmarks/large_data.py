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

from gpuclust import KMeans
from gpuclust._ops.group_sums import group_sums
from gpuclust._ops.nearest import nearest
from gpuclust.cli._bench.data import make_table, some_rows
from gpuclust.cli._bench.timing import race

_WIDTH, _K, _ROWS, _CAP = 64, 64, 1_600_000, 10**9


def _lloyd(X: Any, start: Any, iterations: int) -> Any:
    return KMeans(_K, init=start, max_iter=iterations, tol=0, backend="numpy").fit(X)


def _file_of(copies: int, table: Any, path: Path) -> Any:
    np.lib.format.open_memmap(path, "w+", table.dtype, (copies, *table.shape))[:] = table
    return np.load(path, mmap_mode="r").reshape(-1, _WIDTH)


def streaming(rows: Any, start: Any) -> None:
    anchors, resident = start.astype(float), np.array(rows[: 2 * _ROWS])
    times = race(
        {
            "dense": lambda: group_sums(resident, nearest(resident, start), anchors),
            **{str(n): partial(_lloyd, rows[: 2 * _ROWS], start, n) for n in (1, 5)},
        }
    )
    streamed, dense = (times["5"].median - times["1"].median) / 4, times["dense"].median
    print(f"a streamed pass: {streamed:.3f} s, {streamed / dense:.2f} times a resident dense one")


def capped(rows: Any) -> None:
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (_CAP, limits[1]))
    held, began = psutil.Process().memory_info().data, time.perf_counter()
    KMeans(_K, algorithm="lloyd", max_iter=5, random_state=0, backend="numpy").fit(rows)
    resource.setrlimit(resource.RLIMIT_DATA, limits)
    print(
        f"{rows.nbytes / 1e9:.1f} GB with seeding and 5 iterations, capped at {_CAP / 1e9:g} GB "
        f"({held / 1e9:.2f} GB held before): {time.perf_counter() - began:.1f} s"
    )


def on_dask(table: Any, start: Any) -> None:
    with Client(n_workers=psutil.cpu_count(), threads_per_worker=1, host="127.0.0.1"):
        X = da.from_array(table, chunks=(_ROWS // 8, -1)).persist()
        more = da.concatenate([X + np.float32(copy / 1000) for copy in range(10)]).persist()
        calls = {
            "gpuclust": partial(_lloyd, X, start, 10),
            "ten times": partial(_lloyd, more, start, 10),
        }
        if find_spec("dask_ml"):
            from dask_ml import cluster

            calls["dask-ml"] = partial(cluster.KMeans(_K, init=start, max_iter=10, tol=0).fit, X)
        times = {name: timing.median for name, timing in race(calls).items()}
    for name, seconds in times.items():
        print(f"Dask, 10 iterations, {name}: {seconds:.2f} s, {seconds / times['gpuclust']:.1f}x")


def main() -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = _file_of(1, make_table("embedding", _ROWS, _WIDTH, _K), folder / "table.npy")
        start = some_rows(np.asarray(table), _K)
        rows = _file_of(10, table, folder / "large.npy")
        streaming(rows, start)
        capped(rows)
        on_dask(np.asarray(table), start)


if __name__ == "__main__":
    main()
