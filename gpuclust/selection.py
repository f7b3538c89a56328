"""Choosing the number of clusters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import array_api_compat as compat
import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from gpuclust import metrics
from gpuclust._backend import Array, Workload
from gpuclust._checks import Seed, as_generator, one_of, whole_number
from gpuclust._job import Job, start_job
from gpuclust.metrics.labels import encode

# 1 where higher is better.
_SIGNS = {"silhouette": 1, "calinski_harabasz": 1, "davies_bouldin": -1, "bic": -1, "aic": -1}


@dataclass(frozen=True)
class Sweep:
    """Print it for the table, index it by column, or pass ``table_`` to a data frame."""

    table_: dict[str, Array]
    criterion: str
    best_: Any  # the fitted model
    best_k_: int

    def __getitem__(self, column: str) -> Array:
        return self.table_[column]

    def __repr__(self) -> str:
        widths = [max(len(name), 10) for name in self.table_]
        lines = ["  ".join(map(str.rjust, self.table_, widths))]
        for row in zip(*self.table_.values(), strict=True):
            cells = (f"{value:{width}.6g}" for value, width in zip(row, widths, strict=True))
            lines.append(
                "  ".join(cells) + f"  <- best {self.criterion}" * (int(row[0]) == self.best_k_)
            )
        return "\n".join(lines)


def sweep(
    estimator: Any,
    X: Any,
    n_clusters: Iterable[int] = range(2, 11),
    *,
    criterion: str | None = None,
    sample_size: int | None = None,
    random_state: Seed = None,
    backend: str | None = None,
) -> Sweep:
    """Fit a copy of ``estimator`` for each number of clusters, and judge each fit.

    Parameters
    ----------
    estimator : one with an ``n_clusters`` or ``n_components`` parameter
    X : array of shape (n_samples, n_features)
        It is moved to the device once, for all the fits.
    n_clusters : iterable of int
    criterion : {"silhouette", "calinski_harabasz", "davies_bouldin", "bic", "aic"}, optional
        By default "bic" for a mixture, otherwise "silhouette".
    sample_size, random_state : optional
        Take the silhouette on this many rows, the same for every fit. On all rows its time grows
        with their square.
    backend : {"auto", "numpy", "cupy"}, optional
        By default the estimator's.

    Returns
    -------
    Sweep
        With ``table_``, the model ``best_`` and its ``best_k_``. An index that is not defined for
        a fit, such as the silhouette of one cluster, is NaN.
    """
    params = estimator.get_params()
    size_name = next((name for name in ("n_clusters", "n_components") if name in params), None)
    if size_name is None or not hasattr(estimator, "fit_predict"):
        raise TypeError("sweep needs a clustering estimator with n_clusters or n_components.")
    counts = sorted({whole_number("n_clusters", count) for count in n_clusters})
    is_mixture = hasattr(estimator, "bic")
    allowed = [name for name in _SIGNS if is_mixture or name not in ("bic", "aic")]
    criterion = one_of("criterion", criterion or ("bic" if is_mixture else "silhouette"), allowed)
    sampling = {
        "sample_size": sample_size,
        "random_state": as_generator(random_state).integers(2**31),
    }

    rows, best, best_k, best_score = [], None, 0, -math.inf
    work = Workload("centres", sum(counts), passes=30)
    with start_job(X, backend or params.get("backend", "numpy"), work) as job:
        job.require_rows("n_clusters", max(counts, default=1))
        here = "numpy" if job.rows_site.name == "numpy" else "auto"
        for count in counts:
            model = clone(estimator).set_params(
                **{size_name: count}, **({"backend": here} if "backend" in params else {})
            )
            rows.append({"n_clusters": count} | _judge(model, job.X, here, sampling))
            if (score := _SIGNS[criterion] * rows[-1][criterion]) > best_score:
                best, best_k, best_score = model, count, score
        if best is None:
            raise ValueError(f"No fit for n_clusters={counts} has a finite {criterion}.")
        _hand_over(best, job, X, params)
    return Sweep(
        {name: np.array([row[name] for row in rows]) for name in rows[0]}, criterion, best, best_k
    )


def _judge(model: Any, X: Array, backend: str, sampling: dict[str, Any]) -> dict[str, float]:
    labels = encode(model.fit_predict(X), "labels")
    scores = dict.fromkeys(("silhouette", "calinski_harabasz", "davies_bouldin"), math.nan)
    if 1 < len(labels.names) < X.shape[0]:
        given = {"X": X, "labels": labels.codes, "backend": backend}
        metric = getattr(model, "metric", "euclidean")
        scores["silhouette"] = metrics.silhouette_score(**given, metric=metric, **sampling)
        scores["calinski_harabasz"] = metrics.calinski_harabasz_score(**given)
        scores["davies_bouldin"] = metrics.davies_bouldin_score(**given, metric=metric)
    scores |= {name: getattr(model, name)(X) for name in ("bic", "aic") if hasattr(model, name)}
    own = {name: f"{name}_" for name in ("inertia", "objective", "partition_coefficient")}
    return scores | {
        name: getattr(model, held) for name, held in own.items() if hasattr(model, held)
    }


def _hand_over(model: Any, job: Job, X: Any, params: dict[str, Any]) -> None:
    """Make the model what a fit on the caller's own X would have given."""
    for name, value in vars(model).items():
        if name.endswith("_") and compat.is_array_api_obj(value) and value.ndim:
            setattr(model, name, job.give(value))
    if "backend" in params:
        model.set_params(backend=params["backend"])
    validate_data(model, X, skip_check_array=True)
