"""Self-organising maps, LVQ and competitive learning. The result of a fit is its prototypes.

Where no library has the method, the peer is the NumPy loop that one would write.
"""

import math
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.calls.base import (
    Peer,
    Problem,
    Timed,
    gpu_peer,
    linear_cost,
    method_calls,
    seeded,
    to_torch_gpu,
    without_preparation,
)
from benchmarks.calls.kmeans import centres_call
from gpuclust._backend import Array

_ONLINE_SOM_PASSES = 2
_LEARNING_RATE = 0.03

_call = partial(centres_call, sklearn_too=False)
_method_calls = partial(method_calls, sklearn_too=False)


def _map_side(problem: Problem) -> int:
    return math.isqrt(problem.n_clusters)


def _square_som(library: Any, problem: Problem, **params: Any) -> Any:
    side = _map_side(problem)
    return library.SelfOrganizingMap((side, side), random_state=0, **params)


def _batch_som(library: Any, problem: Problem) -> Any:
    return _square_som(library, problem, algorithm="batch", max_iter=problem.n_iter)


def _default_som(library: Any, problem: Problem) -> Any:
    return library.SelfOrganizingMap()


def _som_cost(n_samples: int, n_features: int, n_clusters: int) -> float:
    return 20 * n_samples * (n_features + 30)


def _minisom(problem: Problem) -> Array:
    from minisom import MiniSom

    n_samples, n_features = problem.X.shape
    side = _map_side(problem)
    model = MiniSom(side, side, n_features, random_seed=0)
    model.train(problem.X, _ONLINE_SOM_PASSES * n_samples, random_order=True)
    return model.get_weights().reshape(-1, n_features)


def _xpysom(problem: Problem) -> Array:
    from xpysom import XPySom

    n_features = problem.X.shape[1]
    side = _map_side(problem)
    model = XPySom(side, side, n_features, random_seed=0, xp=np)
    model.train(problem.X, problem.n_iter)
    return model.get_weights().reshape(-1, n_features)


def _fastersom(problem: Problem) -> Timed:
    X = to_torch_gpu(problem.rows)
    side = _map_side(problem)
    model = import_module("fastersom").SOM(side, side, n_epochs=problem.n_iter, random_state=0)
    return lambda: model.fit(X).weights_


def _lvq(algorithm: str, library: Any, problem: Problem) -> Any:
    return library.LVQ(
        prototypes_per_class=1,
        learning_rate=_LEARNING_RATE,
        algorithm=algorithm,
        init=problem.initial_centres,
        init_labels=np.arange(problem.n_clusters),
        max_iter=problem.n_iter,
        random_state=0,
    )


def _default_lvq(library: Any, problem: Problem) -> Any:
    return library.LVQ()


def _competitive(algorithm: str, library: Any, problem: Problem) -> Any:
    online = algorithm == "online"
    learning_rate = _LEARNING_RATE if online else library.CompetitiveLearning().learning_rate
    return library.CompetitiveLearning(
        problem.n_clusters,
        learning_rate,
        algorithm,
        False,
        init=problem.initial_centres,
        tol=0,
        max_iter=problem.n_iter,
        random_state=0,
    )


def _presentation_order(problem: Problem) -> list[int]:
    """Return the indices of the rows, shuffled anew for each pass."""
    rng = np.random.default_rng(0)
    passes = [rng.permutation(len(problem.X)) for _ in range(problem.n_iter)]
    return [index for indices in passes for index in indices.tolist()]


def _lvq_loop(problem: Problem) -> Array:
    prototypes = problem.initial_centres.copy()
    order = _presentation_order(problem)
    for step, index in enumerate(order):
        differences = problem.X[index] - prototypes
        winner = np.vecdot(differences, differences).argmin()
        rate = _LEARNING_RATE * (1 - step / len(order))
        if winner != problem.labels[index]:
            rate = -rate
        prototypes[winner] += rate * differences[winner]
    return prototypes


def _augmented_and_normalised(points: Array) -> Array:
    points = np.c_[points, np.ones(len(points), points.dtype)]
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _competitive_loop(problem: Problem) -> Array:
    X = _augmented_and_normalised(problem.X)
    weights = _augmented_and_normalised(problem.initial_centres)
    for step, index in enumerate(_presentation_order(problem)):
        winner = weights[(weights @ X[index]).argmax()]
        winner += _LEARNING_RATE / (1 + step / (50 * problem.n_clusters)) * X[index]
        winner /= math.sqrt(winner @ winner)
    return weights[:, :-1] / weights[:, -1:]


_DEFAULT_COMPETITIVE = seeded("CompetitiveLearning")
_SOM_METHODS = "transform quantization_error topographic_error hit_counts u_matrix"

CALLS = {
    "som-online": _call(
        partial(_square_som, algorithm="online", max_iter=_ONLINE_SOM_PASSES),
        peers=(Peer("MiniSom", "minisom", without_preparation(_minisom)),),
    ),
    "som-batch": _call(
        _batch_som,
        peers=(
            Peer("XPySom", "xpysom", without_preparation(_xpysom)),
            gpu_peer("fastersom", _fastersom),
        ),
    ),
    "som-square": _call(_square_som),
    "som-default": _call(_default_som, cost=_som_cost),
    **_method_calls("som", _default_som, _SOM_METHODS, cost=_som_cost),
    "lvq": _call(
        partial(_lvq, "online"),
        result="prototypes_",
        peers=(Peer("a NumPy loop", "numpy", without_preparation(_lvq_loop)),),
    ),
    "lvq-batch": _call(partial(_lvq, "batch"), result="prototypes_"),
    "lvq-default": _call(_default_lvq, result="prototypes_", cost=linear_cost(100)),
    **_method_calls("lvq", _default_lvq, "score", cost=linear_cost(100)),
    "competitive": _call(
        partial(_competitive, "online"),
        peers=(Peer("a NumPy loop", "numpy", without_preparation(_competitive_loop)),),
    ),
    "competitive-batch": _call(partial(_competitive, "batch")),
    "competitive-default": _call(_DEFAULT_COMPETITIVE, cost=linear_cost(40)),
    **_method_calls("competitive", _DEFAULT_COMPETITIVE, "predict", cost=linear_cost(40)),
}
