"""Other libraries' maps, and the NumPy loops that one would write for want of a library."""

import math
from functools import partial
from typing import Any

import numpy as np

from benchmarks.peers.peer import Call, Peer
from gpuclust.cli._bench.families import Problem
from gpuclust.cli._bench.families.learning import ONLINE_PASSES, RATE


def _minisom(problem: Problem) -> Any:
    from minisom import MiniSom

    (n_rows, width), side = problem.X.shape, math.isqrt(problem.k)
    model = MiniSom(side, side, width, random_seed=0)
    model.train(problem.X, ONLINE_PASSES * n_rows, random_order=True)
    return model.get_weights().reshape(-1, width)


def _xpysom(problem: Problem) -> Any:
    from xpysom import XPySom

    width, side = problem.X.shape[1], math.isqrt(problem.k)
    model = XPySom(side, side, width, random_seed=0, xp=np)
    model.train(problem.X, problem.iterations)
    return model.get_weights().reshape(-1, width)


def _draws(problem: Problem) -> list[int]:
    rng = np.random.default_rng(0)
    return [i for _ in range(problem.iterations) for i in rng.permutation(len(problem.X)).tolist()]


def _lvq_loop(problem: Problem) -> Any:
    prototypes, draws = problem.start.copy(), _draws(problem)
    for turn, i in enumerate(draws):
        gaps = problem.X[i] - prototypes
        winner, rate = np.vecdot(gaps, gaps).argmin(), RATE * (1 - turn / len(draws))
        prototypes[winner] += (rate if winner == problem.extra[i] else -rate) * gaps[winner]
    return prototypes


def _competitive_loop(problem: Problem) -> Any:
    X, weights = (np.c_[A, np.ones(len(A), A.dtype)] for A in (problem.X, problem.start))
    X, weights = (A / np.linalg.norm(A, axis=1, keepdims=True) for A in (X, weights))
    for turn, i in enumerate(_draws(problem)):
        winner = weights[(weights @ X[i]).argmax()]
        winner += RATE / (1 + turn / (50 * problem.k)) * X[i]
        winner /= math.sqrt(winner @ winner)
    return weights[:, :-1] / weights[:, -1:]


def _whole(run: Any, problem: Problem) -> Call:
    return partial(run, problem)


PEERS = {
    "som-online": [Peer("MiniSom", "minisom", partial(_whole, _minisom))],
    "som-batch": [Peer("XPySom", "xpysom", partial(_whole, _xpysom))],
    "lvq": [Peer("a NumPy loop", "numpy", partial(_whole, _lvq_loop))],
    "competitive": [Peer("a NumPy loop", "numpy", partial(_whole, _competitive_loop))],
}
