"""Tables of the shapes, layouts and distributions that users bring."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from sklearn.datasets import load_sample_image

from benchmarks.data import make_table
from gpuclust._backend import Array


class Table(NamedTuple):
    make: Callable[[], Array]
    n_clusters: int
    layout: Callable[[Array], Any] = np.ascontiguousarray
    seconds: float = 0.6  # a call gets as many rows as its slowest contender does in this time


def _plain(kind: str, n_samples: int, n_features: int, n_clusters: int, dtype: str) -> Table:
    return Table(lambda: make_table(kind, n_samples, n_features, n_clusters, dtype), n_clusters)


def _duplicates() -> Array:
    return make_table("blobs", 3000, 6, 20, "f8")[
        np.random.default_rng(0).zipf(1.3, 400_000) % 3000
    ]


def _sorted() -> Array:
    X = make_table("blobs", 400_000, 9, 30)
    return X[np.argsort(X[:, 0])]


def _heavy_tails() -> Array:
    return np.random.default_rng(0).standard_t(1.5, (200_000, 19)).astype("f4")


TABLES = {
    "tiny": _plain("blobs", 100, 3, 2, "f8"),
    "small": _plain("embedding", 2500, 21, 10, "f8"),
    "one column": _plain("blobs", 2_000_000, 1, 6, "f8"),
    "ten million": _plain("blobs", 10_000_000, 2, 3, "f4"),
    "two clusters": _plain("embedding", 300_000, 90, 2, "f4"),
    "wide": _plain("embedding", 6000, 2000, 10, "f4"),
    "wider than tall": _plain("blobs", 400, 2000, 5, "f8"),
    "k=1,000": _plain("embedding", 30_000, 70, 1000, "f8"),
    "k=10,000": _plain("blobs", 60_000, 11, 10_000, "f4"),
    "Fortran": _plain("embedding", 400_000, 27, 12, "f8")._replace(layout=np.asfortranarray),
    "pandas": _plain("blobs", 500_000, 13, 7, "f8")._replace(layout=pd.DataFrame),
    "Polars": _plain("noise", 200_000, 7, 9, "f4")._replace(layout=pl.DataFrame),
    "duplicates": Table(_duplicates, 20),
    "sorted": Table(_sorted, 30),
    "heavy tails": Table(_heavy_tails, 15),
    "pixels": Table(lambda: load_sample_image("china.jpg").reshape(-1, 3), 64),
    # On these even a single pass takes a noticeable time.
    "large, 384 columns": _plain("embedding", 400_000, 384, 50, "f4")._replace(seconds=3),
    "large, 2,000 columns": _plain("embedding", 60_000, 2000, 10, "f4")._replace(seconds=3),
    "large, Polars": _plain("noise", 6_000_000, 7, 9, "f4")._replace(
        layout=pl.DataFrame, seconds=3
    ),
    "large, pandas": _plain("blobs", 3_000_000, 19, 15, "f8")._replace(
        layout=pd.DataFrame, seconds=3
    ),
}
