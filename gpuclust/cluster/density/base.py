"""What `DBSCAN` and `HDBSCAN` share: their input, and the search from new rows to known ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import Array
from gpuclust._core.context import Context, open_context
from gpuclust._core.estimator import Estimator
from gpuclust._core.validation import check_integer, check_option
from gpuclust.metrics.metric import fitted_options
from gpuclust.metrics.searches import Given, NamedMetric

NOISE = -1

_ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")


class BaseDensity(ClusterMixin, Estimator):
    """An estimator whose model is some of its rows."""

    metric: str
    metric_params: dict[str, Any] | None
    algorithm: str
    leaf_size: int

    labels_: Annotated[Array, "n_samples"]
    effective_metric_params_: dict[str, Any]

    def _checked_metric(self, params: Any, p: float | None = None) -> NamedMetric:
        """Return the metric, and check the parameters of scikit-learn's search as it does."""
        check_option("algorithm", self.algorithm, _ALGORITHMS)
        check_integer("leaf_size", self.leaf_size)
        return NamedMetric.of(self.metric, params, p)

    @staticmethod
    def _fitted_metric(metric: NamedMetric, context: Context) -> NamedMetric:
        """Return the metric with any options that the rows decide, which new rows get too."""
        return NamedMetric(metric.name, fitted_options(metric.name, context.X, metric.options))

    @staticmethod
    def _n_features(context: Context, given: Given) -> int:
        return context.n_features if given.graph is None else int(given.graph.shape[1])

    @contextmanager
    def _new_rows(
        self, X: Any, check_values: bool = True, is_known: bool = False
    ) -> Iterator[tuple[Context, Given, NamedMetric]]:
        """Open the context of rows to label, and yield it with the metric of the fit.

        The model's own copy of its rows ``is_known``, though it lacks the columns' names.
        """
        check_is_fitted(self, "labels_")
        metric = NamedMetric(self.metric, self.effective_metric_params_)
        given = metric.given(X)
        work = metric.workload(given, self.labels_.shape[0])
        check_values = check_values and not metric.is_precomputed
        with open_context(given.table, self.backend, work, check_values=check_values) as context:
            if given.graph is None and not is_known:
                self._check_features(X, context)
            if given.graph is not None and given.graph.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {given.graph.shape[1]} columns, but needs one for each of the "
                    f"{self.n_features_in_} rows of the fit."
                )
            yield context, given, metric

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = self.metric == "precomputed"
        tags.input_tags.pairwise = is_precomputed
        tags.input_tags.sparse = is_precomputed
        return tags
