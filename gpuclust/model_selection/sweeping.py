"""Choosing the number of clusters, by fitting and scoring each candidate."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from gpuclust._backend import Array, Workload, to_host
from gpuclust._core.context import Context, open_context
from gpuclust._core.validation import Seed, as_generator, check_integer, check_option
from gpuclust._data import Block, ResidentRows, Rows
from gpuclust._ops.duplicates import distinct_rows
from gpuclust.model_selection.scoring import INFORMATION_CRITERIA, INTERNAL_INDICES, Scorer

# These change only speed.
_TYPICAL_PASSES = 30  # of one fit, for the choice of backend

_MIN_COLUMN_WIDTH = 10  # of the printed table


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`. Print it to see the table, or index it by the name of a column.

    Attributes
    ----------
    table_ : dict of str to array
        The column "n_clusters" and one for each score. A data frame accepts it.
    criterion : str
        The column that chose the best fit.
    best_ : estimator
        That fit.
    best_k_ : int
        Its number of clusters.

    Examples
    --------
    >>> from gpuclust import KMeans, sweep
    >>> result = sweep(KMeans(random_state=0), [[0], [1], [10], [11]], n_clusters=[1, 2])
    >>> result["inertia"]
    array([101.,   1.])
    """

    table_: dict[str, Array]
    criterion: str
    best_: Any
    best_k_: int

    def __getitem__(self, column: str) -> Array:
        return self.table_[column]

    def __repr__(self) -> str:
        widths = [max(len(name), _MIN_COLUMN_WIDTH) for name in self.table_]
        lines = ["  ".join(map(str.rjust, self.table_, widths))]
        for row in zip(*self.table_.values(), strict=True):
            cells = [f"{value:{width}.6g}" for value, width in zip(row, widths, strict=True)]
            if row[0] == self.best_k_:
                cells.append(f"<- best {self.criterion}")
            lines.append("  ".join(cells))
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
    """Fit a copy of an estimator for each number of clusters, and score each fit.

    Parameters
    ----------
    estimator : estimator
        A clustering estimator with an ``n_clusters`` or ``n_components`` parameter. Fits are scored
        in its ``metric``, with its ``metric_params``.
    X : array of shape (n_samples, n_features) or (n_samples, n_samples)
        The samples, or a precomputed table. It is moved to the device once, for all the fits. A
        Dask array stays where it is.
    n_clusters : iterable of int, default=range(2, 11)
        The numbers of clusters to try. One above the number of distinct rows is not fitted.
    criterion : {"silhouette", "calinski_harabasz", "davies_bouldin", "bic", "aic"}, optional
        The score that chooses. By default it is "bic" for a mixture, and otherwise "silhouette".
    sample_size : int, optional
        Average the silhouette over this many samples, the same for every fit. On all of them, its
        time grows as the square of n_samples.
    random_state : int, Generator, RandomState or None, default=None
        Draws those samples, and seeds an estimator whose own ``random_state`` is None.
    backend : {"auto", "numpy", "cupy"}, optional
        Where to compute. By default it is the estimator's.

    Returns
    -------
    Sweep
        The scores in ``table_``, the best model in ``best_``, and its number of clusters in
        ``best_k_``. A score that is not defined, such as the silhouette of one cluster, is NaN.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import KMeans, sweep
    >>> X, _ = make_blobs(90, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> sweep(KMeans(random_state=0), X, n_clusters=range(2, 6)).best_k_
    3
    """
    params = estimator.get_params() if hasattr(estimator, "fit_predict") else {}
    k_parameter = _name_of_k(params)
    candidates = _check_candidates(n_clusters)
    is_precomputed = "precomputed" in (params.get("metric"), params.get("affinity"))
    criterion = _check_criterion(criterion, hasattr(estimator, "bic"), is_precomputed)
    if is_precomputed and scipy.sparse.issparse(X):
        raise TypeError(
            "A sparse graph lacks the distances that sweep judges by. Use "
            'SpectralClustering(n_clusters="auto"), which reads the count from its eigenvalues.'
        )
    if sample_size is not None:
        sample_size = check_integer("sample_size", sample_size)
    seed = int(as_generator(random_state).integers(2**31))
    if backend is None:
        backend = params.get("backend", "numpy")

    work = Workload("centres", sum(candidates), passes=_TYPICAL_PASSES)
    in_blocks = compat.is_dask_array(X) or (sample_size is not None and not is_precomputed)
    with open_context(X, backend, work, in_blocks=in_blocks) as context:
        is_resident = isinstance(context.rows, ResidentRows)
        if is_resident:  # the fits stay where the rows now are
            backend = "numpy" if context.rows_device.name == "numpy" else "auto"
        scorer = Scorer.of(context, X, params, sample_size, seed, backend)

        overrides: dict[str, Any] = {}
        if "backend" in params:
            overrides["backend"] = backend
        if random_state is not None and "random_state" in params and params["random_state"] is None:
            overrides["random_state"] = seed

        scores_by_k = {}
        best_model = None
        best_k = 0
        best_key = (-math.inf, -math.inf)
        for k in _feasible(candidates, context.rows):
            model = clone(estimator).set_params(**{k_parameter: k}, **overrides)
            scores = scorer.fit_and_score(model)
            scores_by_k[k] = scores.values
            key = scores.sort_key(criterion)
            if key > best_key:  # never for NaN
                best_model, best_k, best_key = model, k, key
        if best_model is None:
            raise ValueError(f"No fit for n_clusters={candidates} has a finite {criterion}.")
        if is_resident:
            _match_input(best_model, context, X)

    if "backend" in params:
        best_model.set_params(backend=params["backend"])
    table = {"n_clusters": np.array(candidates)}
    for name in scores_by_k[best_k]:
        column = [scores_by_k[k][name] if k in scores_by_k else math.nan for k in candidates]
        table[name] = np.array(column)
    return Sweep(table, criterion, best_model, best_k)


def _name_of_k(params: dict[str, Any]) -> str:
    """Return the name of the estimator's parameter that sets the number of clusters."""
    for name in ("n_clusters", "n_components"):
        if name in params:
            return name
    raise TypeError("sweep needs a clustering estimator with n_clusters or n_components.")


def _check_candidates(n_clusters: Any) -> list[int]:
    """Return the distinct numbers of clusters to try, ascending."""
    if isinstance(n_clusters, Iterable) and not isinstance(n_clusters, str):
        candidates = sorted({check_integer("n_clusters", k) for k in n_clusters})
        if candidates:
            return candidates
    raise ValueError(
        f"n_clusters must list the counts to try, such as range(2, 11), not {n_clusters!r}."
    )


def _check_criterion(criterion: str | None, is_mixture: bool, is_precomputed: bool) -> str:
    """Return the criterion or its default, and raise if the estimator cannot be scored by it."""
    if criterion is None:
        return "bic" if is_mixture else "silhouette"
    if is_precomputed:  # the other indices need centres
        return check_option("criterion for a precomputed table", criterion, ["silhouette"])
    if is_mixture:
        return check_option("criterion", criterion, INTERNAL_INDICES + INFORMATION_CRITERIA)
    return check_option("criterion", criterion, INTERNAL_INDICES)


def _feasible(candidates: list[int], rows: Rows) -> list[int]:
    """Return the ascending candidates that are no more than the distinct rows, or raise."""
    n_distinct = len(set(rows.map_reduce(_some_distinct_rows, candidates[-1])))
    if n_distinct < candidates[0]:
        raise ValueError(f"X has only {n_distinct} distinct rows, fewer than {candidates[0]}.")
    return [k for k in candidates if k <= n_distinct]


def _some_distinct_rows(block: Block, n_wanted: int) -> list[tuple[float, ...]]:
    """Return ``n_wanted`` distinct rows of the block, or all that it has."""
    first_rows = to_host(block.X[: min(n_wanted, block.X.shape[0]), :])
    distinct = set(map(tuple, first_rows.tolist()))
    if len(distinct) == n_wanted:  # as nearly always
        return list(distinct)
    X = to_host(block.X)
    return list(map(tuple, X[distinct_rows(X).rows[:n_wanted]].tolist()))


def _match_input(model: Any, context: Context, X: Any) -> None:
    """Give a model fitted on ``context.X`` the kind of array and column names of the caller's X."""
    for name, value in vars(model).items():
        if name.endswith("_") and compat.is_array_api_obj(value) and value.ndim > 0:
            setattr(model, name, context.to_output(value))
    validate_data(model, X, skip_check_array=True)
