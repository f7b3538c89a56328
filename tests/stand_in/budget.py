"""What one iteration of each method asks of a card. Run it as a module for a table."""

import os
import warnings
from collections import Counter

import numpy as np

import gpuclust
from gpuclust._backend import Placement, gpu
from gpuclust._bench.data import make_table
from tests.stand_in.arrays import ledger

_WIDTH, _COUNT = 32, 4
_FEW, _MORE = 2, 3


def _mixture(kind):
    given = {"init_params": "random_from_data", "random_state": 0, "tol": 0}
    return lambda start, n: gpuclust.GaussianMixture(
        _COUNT, covariance_type=kind, max_iter=n, **given
    )


METHODS = {
    "k-means": lambda start, n: gpuclust.KMeans(_COUNT, init=start, max_iter=n, tol=0),
    "mini-batch k-means": lambda start, n: gpuclust.MiniBatchKMeans(
        _COUNT, init=start, max_iter=n, batch_size=10**6, reassignment_ratio=0
    ),
    "fuzzy c-means": lambda start, n: gpuclust.FuzzyCMeans(_COUNT, init=start, max_iter=n, tol=0),
    "full EM": _mixture("full"),
    "diagonal EM": _mixture("diag"),
    "batch SOM": lambda start, n: gpuclust.SelfOrganizingMap((2, 2), init=start, max_iter=n),
    "batch LVQ": lambda start, n: gpuclust.LVQ(algorithm="batch", max_iter=n),
}


def per_iteration(method, n_rows, dtype):
    """The ledger's entries for the iterations that a longer fit adds."""
    X = make_table("noise", n_rows, _WIDTH, _COUNT, dtype)
    rows, spent = Placement(*gpu.current()).put(X), []
    for n_iterations in (1, _FEW, _MORE):  # the first fit has the kernels' trials
        ledger.clear()
        with warnings.catch_warnings(action="ignore"):
            METHODS[method](X[:_COUNT], n_iterations).fit(rows, np.arange(n_rows) % _COUNT)
        spent.append(Counter(ledger))
    return Counter({name: (spent[2][name] - spent[1][name]) / (_MORE - _FEW) for name in spent[2]})


if __name__ == "__main__":
    os.environ["TRITON_INTERPRET"] = "1"
    import tests.conftest  # noqa: F401
    from gpuclust._kernels.gpu import soft_sums

    soft_sums._MOST_SLABS = 1  # as on a large table, partial sums must not grow with the rows
    print("| method | dtype | launches | bytes | uploads | waits |\n|---|---|--:|--:|--:|--:|")
    for method in METHODS:
        for dtype in ("float32", "float64"):
            small, large = (per_iteration(method, n_rows, dtype) for n_rows in (512, 1024))
            large["bytes"] = (large["bytes"] - small["bytes"]) / (
                512 * _WIDTH * np.dtype(dtype).itemsize
            )
            cells = [f"{large[name]:.3g}" for name in ("launches", "bytes", "uploads", "waits")]
            print("| " + " | ".join([method, dtype, *cells]) + " |", flush=True)
