"""The scores that `sweep` gives each fit."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, namespace, require_memory
from gpuclust._core.context import Context
from gpuclust._core.validation import to_host_float64
from gpuclust._data import ResidentRows, Rows
from gpuclust.metrics import calinski_harabasz_score, davies_bouldin_score
from gpuclust.metrics.labels import Labels, encode
from gpuclust.metrics.silhouette import sampled_silhouette

INTERNAL_INDICES = ("silhouette", "calinski_harabasz", "davies_bouldin")
INFORMATION_CRITERIA = ("bic", "aic")
_HIGHER_IS_BETTER = ("silhouette", "calinski_harabasz")
_REPORTED_ATTRIBUTES = ("inertia_", "objective_", "partition_coefficient_")

# Without sample_size, more rows than this in blocks are refused: each silhouette takes minutes.
_MAX_GATHERED_ROWS = 200_000


class Scores(NamedTuple):
    """The scores of one fit."""

    values: dict[str, float]  # a row of the table
    # How much lower the BIC and the AIC are only because of degenerate components.
    spurious_deviance: float = 0.0

    def sort_key(self, criterion: str) -> tuple[float, float]:
        """Return a key that is higher for a better fit. The plain score breaks its ties."""
        value = self.values[criterion]
        score = value if criterion in _HIGHER_IS_BETTER else -value
        if criterion in INFORMATION_CRITERIA:
            return score - self.spurious_deviance, score
        return score, score


class Scorer(NamedTuple):
    """Fits models to one table, and scores them all in the same way."""

    X: Any  # what the models are fitted to
    silhouette_rows: Rows  # the same, or distances made from precomputed affinities
    metric_options: dict[str, Any]  # ``metric``, with any parameters that it has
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
    ) -> "Scorer":
        """Return the scorer for the caller's X, open in ``context``, and an estimator's params."""
        rows = context.rows
        if isinstance(rows, ResidentRows):
            X = context.X  # so that it is moved to the device only once
        else:
            _check_can_gather(rows, sample_size)

        if params.get("affinity") == "precomputed":
            rows = ResidentRows(_dissimilarities(context.X))
            metric_options = {"metric": "precomputed"}
        else:
            metric_options = {"metric": params.get("metric", "euclidean")}
            metric_options |= params.get("metric_params") or {}
        return cls(X, rows, metric_options, sample_size or context.n_samples, seed, backend)

    def fit_and_score(self, model: Any) -> Scores:
        """Fit the model in place, and return every score that applies to it."""
        labels = encode(model.fit_predict(self.X), "labels")
        values = self._internal_indices(labels)
        for name in INFORMATION_CRITERIA:
            if hasattr(model, name):
                values[name] = getattr(model, name)(self.X)
        for name in _REPORTED_ATTRIBUTES:
            if hasattr(model, name):
                values[name.removesuffix("_")] = getattr(model, name)
        if not hasattr(model, "covariance_type"):
            return Scores(values)

        n_features = self.silhouette_rows.shape[1]
        is_degenerate = labels.sizes < _min_component_size(model.covariance_type, n_features)
        values["n_degenerate"] = int(is_degenerate.sum())
        return Scores(values, _spurious_deviance(model, self.X, is_degenerate[labels.codes]))

    def _internal_indices(self, labels: Labels) -> dict[str, float]:
        """Return the internal indices of a partition, with NaN for those that are not defined."""
        values = dict.fromkeys(INTERNAL_INDICES, math.nan)
        if not 1 < len(labels.names) < len(labels.codes):
            return values
        options = {"backend": self.backend, **self.metric_options}
        values["silhouette"] = sampled_silhouette(
            self.silhouette_rows, labels, self.sample_size, self.seed, **options
        )
        if self.metric_options["metric"] != "precomputed":
            values["calinski_harabasz"] = calinski_harabasz_score(
                self.X, labels.codes, backend=self.backend
            )
            values["davies_bouldin"] = davies_bouldin_score(self.X, labels.codes, **options)
        return values


def _check_can_gather(rows: Rows, sample_size: int | None) -> None:
    """Raise unless the silhouette can gather what it needs of rows that are read in blocks."""
    n_samples, n_features = rows.shape
    if sample_size is None and n_samples > _MAX_GATHERED_ROWS:
        raise ValueError(
            f"The exact silhouette would gather all {n_samples:,} rows of X and compare every "
            "pair. Set sample_size, for instance to 20,000."
        )
    n_bytes = 16 * n_features * min(sample_size or n_samples, n_samples)
    require_memory(n_bytes, rows.like, "The silhouette", "Set a smaller sample_size.")


def _dissimilarities(affinity: Array) -> Array:
    """Return how far each affinity is below the maximum, with zeros on the diagonal."""
    xp = namespace(affinity)
    n_bytes = 17 * affinity.size  # two float64 tables and a mask
    require_memory(n_bytes, affinity, "Judging an affinity", "Use fewer rows.")
    is_diagonal = xp.eye(*affinity.shape, dtype=xp.bool, device=affinity.device)
    return xp.where(is_diagonal, 0.0, xp.max(affinity) - affinity)


def _min_component_size(covariance_type: str, n_features: int) -> int:
    """Return how many samples a Gaussian needs for its covariance not to be singular.

    A component with fewer is degenerate: only the ridge bounds its likelihood.
    """
    if covariance_type == "full":
        return n_features + 1
    if covariance_type == "tied":
        return 1
    return 2


def _spurious_deviance(model: Any, X: Any, in_degenerate: Array) -> float:
    """Return twice the log-likelihood that the masked samples have above the mean of the others."""
    if not in_degenerate.any():
        return 0.0
    if in_degenerate.all():
        return math.inf
    log_likelihoods = to_host_float64(model.score_samples(X))
    excess = log_likelihoods[in_degenerate] - log_likelihoods[~in_degenerate].mean()
    return 2 * float(np.maximum(excess, 0).sum())
