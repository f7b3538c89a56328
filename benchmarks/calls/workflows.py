"""The calls around a fit: encoding categories, choosing k, and saving."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import sklearn.metrics
from sklearn.preprocessing import TargetEncoder

import gpuclust
from benchmarks.calls.base import (
    SKLEARN,
    Call,
    Peer,
    Problem,
    Timed,
    linear_cost,
    quadratic_cost,
    sklearn_peer,
    without_preparation,
)
from benchmarks.calls.kmeans import lloyd
from gpuclust._backend import Array

_MAX_NOMINAL_FEATURES = 5
_SWEPT = range(2, 5)


def _categories_and_classes(problem: Problem) -> tuple[Array, Array]:
    rounded = problem.rows[:, :_MAX_NOMINAL_FEATURES].round().astype(int)
    return rounded.astype(str).astype(object), problem.labels % 3


def _vdm(problem: Problem, backend: str) -> Timed:
    X, y = _categories_and_classes(problem)
    return lambda: gpuclust.VDMEncoder(backend=backend).fit_transform(X, y)


def _target_encoder(problem: Problem) -> Timed:
    """Prepare scikit-learn's nearest thing, which also encodes categories by class frequencies."""
    X, y = _categories_and_classes(problem)
    return lambda: TargetEncoder().fit(X, y).transform(X)


def _sweep(problem: Problem, backend: str) -> Timed:
    model = gpuclust.KMeans(random_state=0, backend=backend)
    return partial(gpuclust.sweep, model, problem.X, _SWEPT)


def _sweep_by_hand(problem: Problem) -> None:
    for n_clusters in _SWEPT:
        labels = SKLEARN.KMeans(n_clusters, random_state=0).fit_predict(problem.X)
        sklearn.metrics.silhouette_score(problem.X, labels)
        sklearn.metrics.calinski_harabasz_score(problem.X, labels)
        sklearn.metrics.davies_bouldin_score(problem.X, labels)


def _round_trip(save: Callable[..., Any], load: Callable[..., Any], model: Any) -> None:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.npz")
        save(model, path)
        load(path)


def _save_and_load(problem: Problem, backend: str) -> Timed:
    return partial(_round_trip, gpuclust.save, gpuclust.load, problem.fitted(lloyd, backend))


def _joblib(problem: Problem) -> Timed:
    return partial(_round_trip, joblib.dump, joblib.load, problem.fitted(lloyd, None))


CALLS = {
    "vdm": Call(
        _vdm,
        (sklearn_peer(_target_encoder),),
        lambda n, d, k: 2000 * n * min(d, _MAX_NOMINAL_FEATURES),
    ),
    "sweep": Call(
        _sweep, (sklearn_peer(without_preparation(_sweep_by_hand)),), quadratic_cost(40, 0.1)
    ),
    "save-and-load": Call(
        _save_and_load, (Peer("joblib", "joblib", _joblib, in_survey=True),), linear_cost(3)
    ),
}
