"""What a family of jobs is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, to_host
from gpuclust.cli._bench.data import make_table, some_rows
from gpuclust.cli._bench.tasks import Task


@dataclass(frozen=True)
class Problem:
    """What every contender is given."""

    X: Array
    k: int
    start: Array
    iterations: int = 10
    extra: Any = None


def plain_problem(task: Task) -> Problem:
    X = make_table(task.kind, task.n_rows, task.width, task.n_clusters, task.dtype)
    return Problem(X, task.n_clusters, some_rows(X, task.n_clusters))


def mean_square(problem: Problem, values: Any) -> float:
    """A score for a result that is a number or an array."""
    return float(np.mean(np.square(to_host(values), dtype=float)))


class Family(NamedTuple):
    run: Callable[[Problem, str], Any]  # on a backend
    score: Callable[[Problem, Any], float]  # for any contender's result, to show that they agree
    pose: Callable[[Task], Problem] = plain_problem
