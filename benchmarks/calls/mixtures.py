"""Gaussian and Bernoulli mixtures. The result of a fit is the model."""

from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.calls.base import (
    SKLEARN,
    Call,
    Cost,
    Factory,
    Peer,
    Problem,
    Timed,
    bind_method,
    fit_call,
    gpu_peer,
    linear_cost,
    plain_problem,
    seeded,
    sklearn_peer,
    to_torch_gpu,
)
from benchmarks.tasks import Task

_MAX_SCORED_ROWS = 20_000
_FITTED = ("weights_", "means_", "covariances_", "precisions_cholesky_", "n_features_in_")


def _negative_log_likelihood(problem: Problem, model: Any) -> float:
    return -float(model.score(problem.rows[:_MAX_SCORED_ROWS]))


_mixture_call = partial(fit_call, objective=_negative_log_likelihood)


def _em(covariance_type: str, library: Any, problem: Problem) -> Any:
    """Build a Gaussian mixture for a set number of iterations from given parameters."""
    n_components = problem.n_clusters
    diagonal = (1 / problem.initial_variances).astype(problem.initial_centres.dtype)
    if covariance_type == "full":
        precisions = np.tile(np.diag(diagonal), (n_components, 1, 1))
    elif covariance_type == "tied":
        precisions = np.diag(diagonal)
    elif covariance_type == "diag":
        precisions = np.tile(diagonal, (n_components, 1))
    else:
        precisions = np.full(n_components, diagonal.mean())
    return library.GaussianMixture(
        n_components,
        covariance_type=covariance_type,
        max_iter=problem.n_iter,
        tol=0,
        reg_covar=problem.reg_covar,
        weights_init=np.full(n_components, 1 / n_components),
        means_init=problem.initial_centres,
        precisions_init=precisions,
    )


def _torchgmm(covariance_type: str, problem: Problem) -> Timed:
    """Prepare TorchGMM, which takes only the means of a start."""
    X = to_torch_gpu(problem.rows)
    model = import_module("torchgmm.bayes").GaussianMixture(
        problem.n_clusters,
        covariance_type=covariance_type,
        init_means=to_torch_gpu(problem.initial_centres),
        convergence_tolerance=0,
        trainer_params={"max_epochs": problem.n_iter, "devices": 1, "enable_progress_bar": False},
    )

    def call() -> Any:
        log_likelihood = -model.fit(X).nll_
        return SimpleNamespace(score=lambda rows: log_likelihood)

    return call


def _method_calls(prefix: str, factory: Factory, methods: str, cost: Cost) -> dict[str, Call]:
    """Return a call for each method. scikit-learn gets gpuclust's parameters, to spare its fit."""

    def ours(method: str, problem: Problem, backend: str) -> Timed:
        return bind_method(problem.fitted(factory, backend), method, problem)

    def theirs(method: str, problem: Problem) -> Timed:
        model = factory(SKLEARN, problem)
        for name in _FITTED:
            setattr(model, name, getattr(problem.fitted(factory, "numpy"), name))
        return bind_method(model, method, problem)

    return {
        f"{prefix}-{method.replace('_', '-')}": Call(
            partial(ours, method), (sklearn_peer(partial(theirs, method)),), cost
        )
        for method in methods.split()
    }


def _binary_problem(task: Task) -> Problem:
    X = (plain_problem(task).rows > 0).astype(task.dtype)
    return Problem(X, X, task.n_clusters)


def _bernoulli(library: Any, problem: Problem) -> Any:
    return library.BernoulliMixture(
        problem.n_clusters, max_iter=problem.n_iter, tol=0, random_state=0
    )


def _stepmix(problem: Problem) -> Timed:
    """Prepare StepMix, which takes no initial parameters."""
    from stepmix.stepmix import StepMix

    options = {"max_iter": problem.n_iter, "abs_tol": 0, "progress_bar": 0, "random_state": 0}
    return partial(StepMix(problem.n_clusters, measurement="bernoulli", **options).fit, problem.X)


def _full_cost(factor: float) -> Cost:
    return lambda n, d, k: factor * k * (n + d) * (d + 20) ** 2


_FULL = partial(_em, "full")
_DIAGONAL = partial(_em, "diag")

CALLS = {
    "em-full": _mixture_call(
        _FULL, peers=(gpu_peer("torchgmm", partial(_torchgmm, "full")),), cost=_full_cost(0.5)
    ),
    **_method_calls(
        "gmm", _FULL, "predict predict_proba score_samples score bic sample", _full_cost(0.5)
    ),
    "em-diag": _mixture_call(
        _DIAGONAL, peers=(gpu_peer("torchgmm", partial(_torchgmm, "diag")),), cost=linear_cost(200)
    ),
    **_method_calls("gmm-diag", _DIAGONAL, "predict_proba sample", linear_cost(200)),
    "em-tied": _mixture_call(partial(_em, "tied")),
    "em-spherical": _mixture_call(partial(_em, "spherical")),
    "em-bernoulli": _mixture_call(
        _bernoulli,
        sklearn_too=False,
        peers=(Peer("StepMix", "stepmix", _stepmix),),
        make_problem=_binary_problem,
    ),
    "gmm": _mixture_call(seeded("GaussianMixture"), cost=_full_cost(3)),
}
