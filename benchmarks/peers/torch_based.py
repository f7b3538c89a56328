"""The peers on a GPU. Each finds the rows there already, as gpuclust does."""

import math
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from benchmarks.peers.peer import SINGLE, Call, Peer
from gpuclust._backend import Array
from gpuclust.cli._bench.families import Problem


def _on_card(array: Array) -> Any:
    import torch

    return torch.from_numpy(array).cuda()


def _flash_lloyd(module: str, problem: Problem) -> Call:
    """flashlib and flash-kmeans share this function's name and arguments."""
    fit = import_module(module).batch_kmeans_Euclid
    X, start = _on_card(problem.X[None]), _on_card(problem.start[None])

    def call() -> Any:
        result = fit(X, problem.k, max_iters=problem.iterations, init_centroids=start.clone())
        return result[1][0].cpu().numpy()

    return call


def _torchgmm(kind: str, problem: Problem) -> Call:
    """Of a start, it takes only the means."""
    X = _on_card(problem.X)
    trainer = {"max_epochs": problem.iterations, "devices": 1, "enable_progress_bar": False}
    model = import_module("torchgmm.bayes").GaussianMixture(
        problem.k,
        covariance_type=kind,
        init_means=_on_card(problem.start),
        convergence_tolerance=0,
        trainer_params=trainer,
    )

    def call() -> Any:
        likelihood = -model.fit(X).nll_
        return SimpleNamespace(score=lambda rows: likelihood)

    return call


def _fastersom(problem: Problem) -> Call:
    X, side = _on_card(problem.X), math.isqrt(problem.k)
    model = import_module("fastersom").SOM(side, side, n_epochs=problem.iterations, random_state=0)
    return lambda: model.fit(X).weights_


def _peer(module: str, prepare: Any) -> Peer:
    return Peer(module.replace("_", "-"), module, prepare, SINGLE)


PEERS = {
    "lloyd": [_peer(name, partial(_flash_lloyd, name)) for name in ("flashlib", "flash_kmeans")],
    **{f"em-{kind}": [_peer("torchgmm", partial(_torchgmm, kind))] for kind in ("full", "diag")},
    "som-batch": [_peer("fastersom", _fastersom)],
}
