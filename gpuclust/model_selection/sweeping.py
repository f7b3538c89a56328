"""Choosing the number of clusters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from gpuclust import metrics
from gpuclust._backend import Array, Workload, constant, namespace, require_memory, to_host
from gpuclust._core.context import Context, open_context
from gpuclust._core.validation import (
    Seed,
    as_generator,
    check_integer,
    check_option,
    to_host_float64,
)
from gpuclust._data import Block, ResidentRows, Rows
from gpuclust._ops.duplicates import distinct_rows
from gpuclust.metrics.labels import Labels, encode

# 1 where higher is better.
_SIGNS = {"silhouette": 1, "calinski_harabasz": 1, "davies_bouldin": -1, "bic": -1, "aic": -1}
_INDICES = ("silhouette", "calinski_harabasz", "davies_bouldin")
_MIN_SAMPLED_PER_CLUSTER = 5  # enough for a mean distance to a small cluster
_MAX_GATHERED_ROWS = 200_000  # beyond this, each exact silhouette takes minutes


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
        Fits are judged in its ``metric``, with its ``metric_params``.
    X : array of shape (n_samples, n_features), or a precomputed table
        It is moved to the device once, for all the fits. A Dask array stays where it is.
    n_clusters : iterable of int
        A count above the number of distinct rows is not fitted.
    criterion : {"silhouette", "calinski_harabasz", "davies_bouldin", "bic", "aic"}, optional
        By default "bic" for a mixture, otherwise "silhouette".
    sample_size : int, optional
        Average the silhouette over this many rows, the same for every fit. On all rows its time
        grows with their square.
    random_state : int, Generator, RandomState or None
        Draws that sample, and seeds an estimator whose own ``random_state`` is None.
    backend : {"auto", "numpy", "cupy"}, optional
        By default the estimator's.

    Returns
    -------
    Sweep
        With ``table_``, the model ``best_`` and its ``best_k_``. An index that is not defined for
        a count, such as the silhouette of one cluster, is NaN.
    """
    params = estimator.get_params() if hasattr(estimator, "fit_predict") else {}
    size_name = next((name for name in ("n_clusters", "n_components") if name in params), None)
    if size_name is None:
        raise TypeError("sweep needs a clustering estimator with n_clusters or n_components.")
    counts = _checked_counts(n_clusters)
    is_precomputed = "precomputed" in (params.get("metric"), params.get("affinity"))
    criterion = _checked_criterion(criterion, hasattr(estimator, "bic"), is_precomputed)
    if is_precomputed and scipy.sparse.issparse(X):
        raise TypeError(
            "A sparse graph lacks the distances that sweep judges by. Use "
            'SpectralClustering(n_clusters="auto"), which reads the count from its eigenvalues.'
        )
    sample_size = sample_size if sample_size is None else check_integer("sample_size", sample_size)
    seed = int(as_generator(random_state).integers(2**31))
    backend = params.get("backend", "numpy") if backend is None else backend

    work = Workload("centres", sum(counts), passes=30)
    in_blocks = compat.is_dask_array(X) or (sample_size is not None and not is_precomputed)
    with open_context(X, backend, work, in_blocks=in_blocks) as context:
        is_resident = isinstance(context.rows, ResidentRows)
        if is_resident:
            backend = "numpy" if context.rows_device.name == "numpy" else "auto"
        judge = _Judge.of(context, X, params, sample_size, seed, backend)
        settings: dict[str, Any] = {"backend": backend} if "backend" in params else {}
        if random_state is not None and params.get("random_state", 0) is None:
            settings["random_state"] = seed

        n_distinct = _count_distinct(context.rows, counts[-1])
        if n_distinct < counts[0]:
            raise ValueError(f"X has only {n_distinct} distinct rows, fewer than {counts[0]}.")
        results: dict[int, dict[str, float]] = {}
        best, best_k, best_merit = None, 0, (-math.inf, -math.inf)
        for count in (count for count in counts if count <= n_distinct):
            model = clone(estimator).set_params(**{size_name: count}, **settings)
            results[count], unearned = judge.fit_and_score(model)
            score = _SIGNS[criterion] * results[count][criterion]
            merit = (score - unearned if criterion in ("bic", "aic") else score), score
            if merit > best_merit:
                best, best_k, best_merit = model, count, merit
        if best is None:
            raise ValueError(f"No fit for n_clusters={counts} has a finite {criterion}.")
        if is_resident:
            _hand_over(best, context, X)
    if "backend" in params:
        best.set_params(backend=params["backend"])

    table = {"n_clusters": np.array(counts)}
    for name in results[best_k]:
        table[name] = np.array([results[k][name] if k in results else math.nan for k in counts])
    return Sweep(table, criterion, best, best_k)


def sampled_silhouette(
    rows: Rows, labels: Labels, sample_size: int, seed: int, backend: str, **metric: Any
) -> float:
    """The mean silhouette of a uniform sample, or of all rows if they are no more.

    More rows of each cluster that the sample nearly misses are measured against, but not averaged.
    """
    n_samples = len(labels.codes)
    if sample_size >= n_samples:
        X = rows.block.X if isinstance(rows, ResidentRows) else rows.take(np.arange(n_samples))
        return metrics.silhouette_score(X, labels.codes, backend=backend, **metric)

    rng = np.random.default_rng(seed)
    sample = rng.choice(n_samples, sample_size, replace=False)
    n_sampled = np.bincount(labels.codes[sample], minlength=len(labels.sizes))
    shortfalls = np.minimum(labels.sizes, _MIN_SAMPLED_PER_CLUSTER) - n_sampled
    parts = [sample]
    for code in np.flatnonzero(shortfalls > 0):
        others = np.setdiff1d(np.flatnonzero(labels.codes == code), sample, assume_unique=True)
        parts.append(rng.choice(others, shortfalls[code], replace=False))
    chosen = np.concatenate(parts)

    X = rows.take(chosen)
    if metric.get("metric") == "precomputed":
        X = namespace(X).take(X, constant(chosen, X), axis=1)
    widths = metrics.silhouette_samples(X, labels.codes[chosen], backend=backend, **metric)
    return float(to_host_float64(widths)[:sample_size].mean())


class _Judge(NamedTuple):
    X: Any  # what the models are fitted to
    rows: Rows  # what the silhouette is taken on
    metric: dict[str, Any]  # its name and options, as keywords
    sample_size: int
    seed: int
    backend: str

    @classmethod
    def of(
        cls,
        context: Context,
        X: Any,
        params: dict[str, Any],
        sample_size: int | None,
        seed: int,
        backend: str,
    ) -> "_Judge":
        rows, (n_samples, n_features) = context.rows, context.rows.shape
        if isinstance(rows, ResidentRows):
            X = context.X
        elif sample_size is None and n_samples > _MAX_GATHERED_ROWS:
            raise ValueError(
                f"The exact silhouette would gather all {n_samples:,} rows of X and compare every "
                "pair. Set sample_size, for instance to 20,000."
            )
        else:
            n_bytes = 16 * n_features * min(sample_size or n_samples, n_samples)
            require_memory(n_bytes, rows.like, "The silhouette", "Set a smaller sample_size.")

        metric = {
            "metric": params.get("metric", "euclidean"),
            **(params.get("metric_params") or {}),
        }
        if params.get("affinity") == "precomputed":
            rows, metric = ResidentRows(_dissimilarities(context.X)), {"metric": "precomputed"}
        return cls(X, rows, metric, sample_size or n_samples, seed, backend)

    def fit_and_score(self, model: Any) -> tuple[dict[str, float], float]:
        """A row of the table, and how much of its BIC and AIC is owed to degenerate components."""
        X, labels = self.X, encode(model.fit_predict(self.X), "labels")
        scores = dict.fromkeys(_INDICES, math.nan)
        if 1 < len(labels.names) < len(labels.codes):
            scores["silhouette"] = sampled_silhouette(
                self.rows, labels, self.sample_size, self.seed, self.backend, **self.metric
            )
            if self.metric["metric"] != "precomputed":
                given = {"X": X, "labels": labels.codes, "backend": self.backend}
                scores["calinski_harabasz"] = metrics.calinski_harabasz_score(**given)
                scores["davies_bouldin"] = metrics.davies_bouldin_score(**given, **self.metric)
        scores |= {name: getattr(model, name)(X) for name in ("bic", "aic") if hasattr(model, name)}
        for name in ("inertia", "objective", "partition_coefficient"):
            if hasattr(model, f"{name}_"):
                scores[name] = getattr(model, f"{name}_")
        if not hasattr(model, "covariance_type"):
            return scores, 0.0

        # With fewer rows a covariance is singular, and only the ridge bounds its likelihood.
        min_rows = {"full": self.rows.shape[1] + 1, "tied": 1}.get(model.covariance_type, 2)
        is_degenerate = labels.sizes < min_rows
        scores["n_degenerate"] = int(is_degenerate.sum())
        return scores, _unearned_deviance(model, X, is_degenerate[labels.codes])


def _unearned_deviance(model: Any, X: Any, in_degenerate: Array) -> float:
    """Twice the log-likelihood that the flagged rows have beyond that of as many ordinary rows."""
    if not in_degenerate.any():
        return 0.0
    if in_degenerate.all():
        return math.inf
    log_likelihoods = to_host_float64(model.score_samples(X))
    excess = log_likelihoods[in_degenerate] - log_likelihoods[~in_degenerate].mean()
    return 2 * float(np.maximum(excess, 0).sum())


def _checked_counts(n_clusters: Any) -> list[int]:
    is_several = isinstance(n_clusters, Iterable) and not isinstance(n_clusters, str)
    counts = {check_integer("n_clusters", count) for count in n_clusters} if is_several else None
    if not counts:
        raise ValueError(
            f"n_clusters must list the counts to try, such as range(2, 11), not {n_clusters!r}."
        )
    return sorted(counts)


def _checked_criterion(criterion: str | None, is_mixture: bool, is_precomputed: bool) -> str:
    if criterion is None:
        return "bic" if is_mixture else "silhouette"
    if is_precomputed:  # the other indices need centres
        return check_option("criterion for a precomputed table", criterion, ["silhouette"])
    return check_option("criterion", criterion, _SIGNS if is_mixture else _INDICES)


def _count_distinct(rows: Rows, enough: int) -> int:
    """The number of distinct rows, or ``enough`` if there are more."""
    return min(len(set(rows.map_reduce(_some_distinct_rows, enough))), enough)


def _some_distinct_rows(block: Block, enough: int) -> list[tuple[float, ...]]:
    first_rows = to_host(block.X[: min(enough, block.X.shape[0]), :])
    if len(found := set(map(tuple, first_rows.tolist()))) == enough:  # as nearly always
        return list(found)
    X = to_host(block.X)
    return list(map(tuple, X[distinct_rows(X).rows[:enough]].tolist()))


def _dissimilarities(affinity: Array) -> Array:
    """How far each affinity is below the greatest, with zeros on the diagonal."""
    xp, (n_rows, n_columns) = namespace(affinity), affinity.shape
    require_memory(17 * n_rows * n_columns, affinity, "Judging an affinity", "Use fewer rows.")
    diagonal = xp.eye(n_rows, n_columns, dtype=xp.bool, device=affinity.device)
    return xp.where(diagonal, 0.0, xp.max(affinity) - affinity)


def _hand_over(model: Any, context: Context, X: Any) -> None:
    """Make the model what a fit on the caller's own X would have given."""
    for name, value in vars(model).items():
        if name.endswith("_") and compat.is_array_api_obj(value) and value.ndim:
            setattr(model, name, context.to_output(value))
    validate_data(model, X, skip_check_array=True)
