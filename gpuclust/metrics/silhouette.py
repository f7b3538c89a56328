"""The silhouette (Rousseeuw, 1987)."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpuclust._backend import Array, Device, constant, namespace, read_scalars
from gpuclust._core.validation import Seed, as_table, check_integer
from gpuclust.metrics.clusters import Clusters, open_clusters
from gpuclust.metrics.labels import encode
from gpuclust.metrics.precomputed import check_square


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    backend: str = "auto",
) -> Array:
    """For each row, (b - a) / max(a, b), from -1 to 1.

    a is its mean distance to the rest of its cluster, and b to the cluster that is nearest by that
    measure. A row that is alone gets 0. ``metric`` is one of `pairwise_distances`, with its ``p``
    or ``VI``, or "precomputed".
    """
    with open_clusters(X, labels, backend, metric, all_pairs=True, p=p, VI=VI) as clusters:
        return clusters.context.to_output(clusters.context.to_device(_widths(clusters)))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Seed = None,
    p: float | None = None,
    VI: Any = None,
    backend: str = "auto",
) -> float:
    """The mean of `silhouette_samples`; higher is better.

    It is exact unless ``sample_size`` is given, and then it is that of a random subset.
    """
    if sample_size is not None:
        X = as_table(X)
        if metric == "precomputed":
            check_square(X)
        codes, xp = encode(labels, "labels", X.shape[0]).codes, namespace(X)
        is_generator = isinstance(random_state, np.random.Generator)
        rng: Any = random_state if is_generator else check_random_state(random_state)
        chosen = rng.permutation(len(codes))[: check_integer("sample_size", sample_size)]
        with Device.of(X).active():
            X, labels = xp.take(X, constant(chosen, X), axis=0), codes[chosen]
            if metric == "precomputed":
                X = xp.take(X, constant(chosen, X), axis=1)
    with open_clusters(X, labels, backend, metric, all_pairs=True, p=p, VI=VI) as clusters:
        return read_scalars(clusters.context.device.xp.mean(_widths(clusters)))[0]


def _widths(clusters: Clusters) -> Array:
    clusters.require_several("the silhouette")
    X, sizes = clusters.context.X, clusters.labels.sizes.astype(float)
    xp, widths, order = namespace(X), [], []
    for found in clusters.reductions(onward=False):
        others = constant(sizes[found.codes] - 1, X)
        a = xp.sum(xp.where(found.own, found.sums, 0.0), axis=0) / xp.maximum(others, 1.0)
        b = xp.min(xp.where(found.own, xp.inf, found.sums / constant(sizes, X)[:, None]), axis=0)
        larger = xp.maximum(a, b)
        widths.append((b - a) / xp.where((others > 0) & (larger > 0), larger, xp.inf))
        order.append(found.rows)
    return xp.take(xp.concat(widths), constant(np.argsort(np.concatenate(order)), X))
