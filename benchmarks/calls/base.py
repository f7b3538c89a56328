"""What an entry of the registry is made of: a problem, gpuclust's call, and its peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from sklearn import cluster, decomposition, mixture, neighbors

import gpuclust
from benchmarks.data import make_table, some_rows
from benchmarks.tasks import Task
from gpuclust._backend import Array, to_host

# scikit-learn's estimators in one namespace, as gpuclust has them.
SKLEARN = SimpleNamespace(**vars(cluster) | vars(mixture) | vars(decomposition))
FLOAT32_ONLY = ("float32",)
MIN_SAMPLES = 11  # of the density methods

Timed = Callable[[], Any]
# It builds an unfitted estimator from ``gpuclust`` or `SKLEARN`.
Factory = Callable[[Any, "Problem"], Any]
# It gives about the nanoseconds of the slowest contender, from n_samples, n_features, n_clusters.
Cost = Callable[[int, int, int], float]


@dataclass
class Problem:
    """The input that all contenders share. What is derived from it is computed once, on the CPU."""

    rows: Array  # a NumPy array
    X: Any  # the rows as the caller holds them, such as in a frame or on a GPU
    n_clusters: int
    Y: Any = None  # the second table of pairwise distances
    n_lloyd_iter: int = 20
    n_iter: int = 10  # of the other methods
    reg_covar: float = 1e-6
    models: dict[tuple[Factory, str | None], Any] = field(default_factory=dict)

    @cached_property
    def initial_centres(self) -> Array:
        return some_rows(self.rows, self.n_clusters).astype(np.result_type(self.rows, np.float32))

    @cached_property
    def initial_variances(self) -> Array:
        return np.ones(self.rows.shape[1])

    @cached_property
    def gamma(self) -> float | str:
        return float(1 / self.rows.shape[1])

    @cached_property
    def eps(self) -> float:
        """The radius at which 85% of a sample of the rows are core rows."""
        search = neighbors.NearestNeighbors(n_neighbors=MIN_SAMPLES, algorithm="brute")
        cores = search.fit(self.rows).kneighbors(self.rows[:500])[0][:, -1]
        return float(np.quantile(cores, 0.85)) or 1.0

    @cached_property
    def labels(self) -> Array:
        return self._nearest(self.initial_centres)

    @cached_property
    def other_labels(self) -> Array:
        return self._nearest(self.rows[:50])

    def fitted(self, factory: Factory, backend: str | None) -> Any:
        """Return the fitted model: gpuclust's on ``backend``, or scikit-learn's if that is None."""
        if (factory, backend) not in self.models:
            self.models[factory, backend] = _fit(factory, "fit", None, self, backend)()
        return self.models[factory, backend]

    def _nearest(self, centres: Array) -> Array:
        model = gpuclust.KMeans(len(centres), backend="numpy")
        model.cluster_centers_ = centres
        return model.predict(self.rows)


def plain_problem(task: Task) -> Problem:
    """Return the task's table, with the default settings."""
    X = make_table(task.kind, task.n_samples, task.n_features, task.n_clusters, task.dtype)
    return Problem(X, X, task.n_clusters)


def mean_square(problem: Problem, values: Any) -> float:
    """Reduce a result that is a number or an array to an objective."""
    return float(np.mean(np.square(to_host(values), dtype=float)))


class Peer(NamedTuple):
    """Another library's way of doing a call. What ``prepare`` itself does is not timed."""

    name: str
    module: str
    prepare: Callable[[Problem], Timed]
    dtypes: tuple[str, ...] = ("float32", "float64")
    max_samples: int = 10**12  # beyond which it takes minutes
    on_gpu: bool = False
    in_survey: bool = False

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None


class Call(NamedTuple):
    """One public call of gpuclust. ``prepare`` takes the problem and the backend."""

    prepare: Callable[[Problem, str], Timed]
    peers: tuple[Peer, ...] = ()
    cost: Cost | None = None  # the survey leaves out a call that has none
    # It scores any contender's result, to show that they agree.
    objective: Callable[[Problem, Any], float] = mean_square
    make_problem: Callable[[Task], Problem] = plain_problem


def sklearn_peer(prepare: Callable[[Problem], Timed], name: str = "scikit-learn") -> Peer:
    return Peer(name, "sklearn", prepare, in_survey=True)


def gpu_peer(module: str, prepare: Callable[[Problem], Timed]) -> Peer:
    """Describe a peer that is built on PyTorch. It finds the rows on the GPU, as gpuclust does."""
    return Peer(module.replace("_", "-"), module, prepare, FLOAT32_ONLY, on_gpu=True)


def to_torch_gpu(array: Array) -> Any:
    import torch

    return torch.from_numpy(array).cuda()


def without_preparation(run: Callable[[Problem], Any]) -> Callable[[Problem], Timed]:
    """Return the ``prepare`` of a peer whose whole work is timed."""
    return lambda problem: partial(run, problem)


def seeded(class_name: str, **params: Any) -> Factory:
    """Return the factory of an estimator with ``n_clusters``, a seed, and otherwise defaults."""

    def factory(library: Any, problem: Problem) -> Any:
        return getattr(library, class_name)(problem.n_clusters, random_state=0, **params)

    return factory


def fit_call(
    factory: Factory,
    result: str | None = None,
    *,
    method: str = "fit",
    sklearn_too: bool = True,
    peers: tuple[Peer, ...] = (),
    **fields: Any,
) -> Call:
    """Return the call that builds an estimator and fits it by ``method``.

    Its result is the fitted attribute named ``result``, or else what the method returns. With
    ``sklearn_too``, the first peer is scikit-learn's estimator from the same factory.
    """
    if sklearn_too:
        peers = (sklearn_peer(sklearn_fit(factory, result, method)), *peers)
    return Call(partial(_fit, factory, method, result), peers, **fields)


def sklearn_fit(
    factory: Factory, result: str | None, method: str = "fit"
) -> Callable[[Problem], Timed]:
    """Return the ``prepare`` of scikit-learn's side of `fit_call`."""
    return partial(_fit, factory, method, result, backend=None)


def method_calls(
    prefix: str, factory: Factory, methods: str, *, sklearn_too: bool = True, **fields: Any
) -> dict[str, Call]:
    """Return a call for each of a fitted model's ``methods``, named like ``pca-get-precision``."""

    def prepare(method: str, problem: Problem, backend: str | None = None) -> Timed:
        return bind_method(problem.fitted(factory, backend), method, problem)

    calls = {}
    for method in methods.split():
        peers = (sklearn_peer(partial(prepare, method)),) if sklearn_too else ()
        name = f"{prefix}-{method.replace('_', '-')}"
        calls[name] = Call(partial(prepare, method), peers, **fields)
    return calls


def bind_method(model: Any, method: str, problem: Problem) -> Timed:
    """Return a fitted model's method with the arguments that it takes."""
    function = getattr(model, method)
    if method in ("get_precision", "u_matrix"):
        return partial(function)
    if method == "sample":
        return partial(function, len(problem.rows))
    if method == "inverse_transform":
        return partial(function, model.transform(problem.X))
    return partial(function, *_arguments(model, problem))


def _arguments(model: Any, problem: Problem) -> tuple[Any, ...]:
    """Return X, and for the one supervised method the labels too."""
    return (problem.X, problem.labels) if isinstance(model, gpuclust.LVQ) else (problem.X,)


def _fit(
    factory: Factory, method: str, result: str | None, problem: Problem, backend: str | None
) -> Timed:
    """Prepare the fit of a new estimator. A ``backend`` of None stands for scikit-learn."""

    def fit() -> Any:
        model = factory(SKLEARN if backend is None else gpuclust, problem)
        if backend is not None:
            model.backend = backend
        returned = getattr(model, method)(*_arguments(model, problem))
        return getattr(model, result) if result else returned

    return fit


def linear_cost(n_passes: float) -> Cost:
    """Return the cost of comparing all rows with all centres this many times."""
    return lambda n, d, k: n_passes * n * (k + 10) * (d + 30) / 60


def quadratic_cost(per_pair: float, per_feature: float) -> Cost:
    """Return the cost of comparing all pairs of rows."""
    return lambda n, d, k: n * n * (per_pair + per_feature * d)
