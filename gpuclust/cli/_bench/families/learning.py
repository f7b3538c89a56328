"""Self-organising maps, LVQ and their kin. Contenders give their prototypes."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gpuclust._backend import Array
from gpuclust._ops.nearest import nearest
from gpuclust.cli._bench.families.family import Family, Problem, mean_square, plain_problem
from gpuclust.cli._bench.families.kmeans import mean_squared_error
from gpuclust.cli._bench.tasks import Task
from gpuclust.cluster.kmeans.scatter_estimator import ScatterClustering
from gpuclust.cluster.neural.competitive import CompetitiveLearning
from gpuclust.cluster.neural.lvq import LVQ
from gpuclust.cluster.neural.som import SelfOrganizingMap

ONLINE_PASSES = 2
RATE = 0.03


def _som(algorithm: str, problem: Problem, backend: str) -> Array:
    passes = ONLINE_PASSES if algorithm == "online" else problem.iterations
    model = SelfOrganizingMap(
        (math.isqrt(problem.k),) * 2, algorithm, max_iter=passes, random_state=0
    )
    return model.set_params(backend=backend).fit(problem.X).cluster_centers_


def _pose_classes(task: Task) -> Problem:
    problem = plain_problem(task)
    return replace(problem, extra=nearest(problem.X, problem.start))


def _lvq(algorithm: str, problem: Problem, backend: str) -> Array:
    model = LVQ(1, RATE, algorithm, max_iter=problem.iterations, random_state=0, backend=backend)
    model.set_params(init=problem.start, init_labels=np.arange(problem.k))
    return model.fit(problem.X, problem.extra).prototypes_


def _competitive(algorithm: str, problem: Problem, backend: str) -> Array:
    rate = RATE if algorithm == "online" else CompetitiveLearning().learning_rate
    model = CompetitiveLearning(problem.k, rate, algorithm, False, init=problem.start, tol=0)
    model.set_params(max_iter=problem.iterations, random_state=0, backend=backend)
    return model.fit(problem.X).cluster_centers_


def _scatter(problem: Problem, backend: str) -> float:
    model = ScatterClustering(
        problem.k, "invariant", algorithm="batch", random_state=0, backend=backend
    )
    return model.fit(problem.X).criterion_


FAMILIES = {
    "som-online": Family(partial(_som, "online"), mean_squared_error),
    "som-batch": Family(partial(_som, "batch"), mean_squared_error),
    "lvq": Family(partial(_lvq, "online"), mean_squared_error, _pose_classes),
    "lvq-batch": Family(partial(_lvq, "batch"), mean_squared_error, _pose_classes),
    "competitive": Family(partial(_competitive, "online"), mean_squared_error),
    "competitive-batch": Family(partial(_competitive, "batch"), mean_squared_error),
    "scatter-batch": Family(_scatter, mean_square),
}
