"""``gpuclust demo``: k-means on scikit-learn's copy of the UCI handwritten digits."""

from time import perf_counter

import numpy as np
from sklearn.datasets import load_digits

from gpuclust.cluster import KMeans


def cluster_digits(backend: str) -> None:
    """Fit twice, and print the backend, the times and the quality of the clusters."""
    X, digits = load_digits(return_X_y=True)
    print(f"k-means on {len(X):,} handwritten digits of {X.shape[1]} pixels, in 10 clusters")
    model = KMeans(10, random_state=0, backend=backend)
    seconds = []
    for _ in range(2):
        start = perf_counter()
        model.fit(X.astype(np.float32))
        seconds.append(perf_counter() - start)

    counts = np.zeros((10, 10), int)
    np.add.at(counts, (model.labels_, digits), 1)
    print(f"backend   {model.backend_}, {model.kernels_} kernels")
    print(f"time      {1000 * seconds[1]:.1f} ms ({seconds[0]:.1f} s at first, to get the kernels)")
    print(f"inertia   {model.inertia_:,.0f}")
    print(f"purity    {counts.max(axis=1).sum() / len(X):.1%} are their cluster's commonest digit")
