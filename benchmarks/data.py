"""Synthetic tables, from the easiest for distance bounds to the hardest."""

from typing import Any

import numpy as np

from gpuclust._backend import Array

KINDS = ("blobs", "embedding", "noise")


def make_table(
    kind: str, n_samples: int, n_features: int, n_clusters: int, dtype: Any = "f4"
) -> Array:
    """Return a table of shape (n_samples, n_features), always the same for the same arguments.

    ``"blobs"`` are well separated, ``"embedding"`` has weak clusters under a decaying, rotated
    spectrum, and ``"noise"`` has no structure. Three more kinds have clusters far smaller than
    their distance from the mean, which defeats a low-precision product: ``"tight"`` is 8 blobs,
    ``"cities"`` is 20 small places on a globe, and ``"incomes"`` is an income beside ages.
    ``"uneven"`` is blobs of unequal sizes and spreads, with a tenth of the rows strewn among them.
    """
    rng = np.random.default_rng(0)

    def normal(n_points: int) -> Array:
        return rng.standard_normal((n_points, n_features), np.float32)

    def draw_from(centres: Array) -> Array:
        return centres[rng.integers(len(centres), size=n_samples)]

    X = normal(n_samples)
    if kind == "blobs":
        X += draw_from(2 * normal(n_clusters))
    elif kind == "embedding":
        X += draw_from(0.7 * normal(4 * n_clusters))
        rotation = np.linalg.qr(normal(n_features))[0]
        decay = np.sqrt(np.arange(1, n_features + 1, dtype="f4"))
        X = X @ (rotation / decay[:, None])
    elif kind == "uneven":
        # In few columns the centres need more room to stay apart.
        centres = normal(n_clusters) * max(
            2, 4 * n_clusters ** (1.5 / n_features) / n_features**0.5
        )
        labels = rng.choice(n_clusters, n_samples, p=rng.dirichlet(np.full(n_clusters, 3)))
        X = X * rng.uniform(0.5, 1, n_clusters).astype("f4")[labels, None] + centres[labels]
        is_noise = rng.random(n_samples) < 0.1
        X[is_noise] = rng.uniform(centres.min(axis=0), centres.max(axis=0), X[is_noise].shape)
    elif kind == "tight":
        X += draw_from(10 * normal(8))
    elif kind == "cities":
        X = 0.2 * X + draw_from(rng.uniform(-60, 60, (20, n_features)))
    elif kind == "incomes":
        X = 45 + 15 * X
        X[:, 0] = rng.lognormal(10.5, 0.8, n_samples)
    return X.astype(dtype, copy=False)


def some_rows(X: Array, n_rows: int) -> Array:
    """Return this many different rows of X, always the same ones."""
    return X[np.random.default_rng(1).choice(len(X), n_rows, replace=False)]
