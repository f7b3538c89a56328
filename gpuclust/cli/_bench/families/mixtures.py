"""Jobs on the E-step. Contenders give a fitted model, except where a method is timed."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust.cli._bench.families.family import Family, Problem, mean_square, plain_problem
from gpuclust.cli._bench.families.kmeans import mean_squared_error
from gpuclust.cli._bench.tasks import Task
from gpuclust.cluster.kmeans.fuzzy import FuzzyCMeans
from gpuclust.mixture.bernoulli import BernoulliMixture
from gpuclust.mixture.covariances import KINDS
from gpuclust.mixture.gaussian import GaussianMixture

_SCORED_ROWS = 20_000


def em_options(problem: Problem, kind: str) -> dict[str, Any]:
    """For a set number of iterations from a given start, here as in scikit-learn."""
    k, d = problem.start.shape
    unit = np.eye(d) if KINDS[kind].full else 1.0
    return {
        "n_components": k,
        "covariance_type": kind,
        "max_iter": problem.iterations,
        "tol": 0,
        "reg_covar": 1e-6,
        "weights_init": np.full(k, 1 / k),
        "means_init": problem.start,
        "precisions_init": (np.ones(KINDS[kind].shape(k, d)) * unit).astype(problem.start.dtype),
    }


def _em(kind: str, problem: Problem, backend: str) -> GaussianMixture:
    return GaussianMixture(**em_options(problem, kind), backend=backend).fit(problem.X)


def _default(problem: Problem, backend: str) -> GaussianMixture:
    return GaussianMixture(problem.k, random_state=0, backend=backend).fit(problem.X)


def _pose_binary(task: Task) -> Problem:
    problem = plain_problem(task)
    return replace(problem, X=(problem.X > 0).astype(task.dtype))


def _bernoulli(problem: Problem, backend: str) -> BernoulliMixture:
    options: dict[str, Any] = {"max_iter": problem.iterations, "tol": 0, "random_state": 0}
    return BernoulliMixture(problem.k, **options, backend=backend).fit(problem.X)


def _pose_fitted(task: Task) -> Problem:
    problem = plain_problem(task)
    return replace(problem, extra=_em("full", problem, "numpy"))


def _apply(method: str, problem: Problem, backend: str) -> Array:
    return getattr(problem.extra.set_params(backend=backend), method)(problem.X)


def _fuzzy(problem: Problem, backend: str) -> Array:
    model = FuzzyCMeans(
        problem.k, init=problem.start, max_iter=problem.iterations, tol=0, backend=backend
    )
    return model.fit(problem.X).cluster_centers_


def _surprise(problem: Problem, model: Any) -> float:
    return -float(model.score(problem.X[:_SCORED_ROWS]))


FAMILIES = {
    **{f"em-{kind}": Family(partial(_em, kind), _surprise) for kind in KINDS},
    "em-bernoulli": Family(_bernoulli, _surprise, _pose_binary),
    "gmm": Family(_default, _surprise),
    "gmm-predict-proba": Family(partial(_apply, "predict_proba"), mean_square, _pose_fitted),
    "gmm-score-samples": Family(partial(_apply, "score_samples"), mean_square, _pose_fitted),
    "fuzzy": Family(_fuzzy, mean_squared_error),
}
