"""A clustering of a table, with all the preparation that new rows must go through too."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator

from gpuclust._backend import Array, Workload, to_host
from gpuclust._core.context import open_context
from gpuclust._core.validation import check_shape
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.nearest import nearest
from gpuclust.cli.tables.prototypes import cluster_prototypes
from gpuclust.decomposition.pca import PCA
from gpuclust.preprocessing.vdm import VDMEncoder

if TYPE_CHECKING:
    from gpuclust.cli.tables.table import Table

# What hierarchical and spectral fits keep about each row's place among the others.
_ABOUT_EACH_ROW = ("linkage_matrix_", "children_", "distances_", "embedding_", "affinity_matrix_")


class TableModel(BaseEstimator):
    """What ``gpuclust fit --save`` writes. The clustering itself is ``estimator_``."""

    estimator_: Any

    def __init__(
        self,
        numeric: tuple[str, ...] = (),
        nominal: tuple[str, ...] = (),
        scale: bool = True,
        pca: float | None = None,
    ) -> None:
        self.numeric = numeric
        self.nominal = nominal
        self.scale = scale
        self.pca = pca

    def learn_preparation(self, table: "Table", seed: int, backend: str) -> tuple[Array, Array]:
        """Flags for the rows that have all the numbers, and those rows prepared."""
        complete, numbers, texts = self._cells(table)
        if not complete.any():
            raise ValueError("Every row has a missing value. Choose fewer columns with --columns.")
        self.offsets_, self.scales_ = np.zeros(len(self.numeric)), np.ones(len(self.numeric))
        if self.scale:
            self.offsets_ = numbers.mean(axis=0, dtype=float)
            deviations = np.array([np.std(column - column[0], dtype=float) for column in numbers.T])
            self.scales_ = np.where(deviations > 0, deviations, 1.0)
        self.encoder_: VDMEncoder | None = None
        self.reducer_: PCA | None = None
        if self.nominal:
            places = range(len(self.numeric), len(self.numeric) + len(self.nominal))
            self.encoder_ = VDMEncoder(list(places), random_state=seed, backend=backend)
            self.encoder_.fit(np.column_stack([numbers, *texts]))
        X = self._prepared(numbers, texts)
        if self.pca:
            self.reducer_ = PCA(self.pca, backend=backend)
            X = self.reducer_.fit_transform(X)
        return complete, X

    def adopt(self, estimator: Any, names: dict[int, str] | None) -> None:
        self.estimator_, self.cluster_names_ = estimator, names
        self.prototypes_: Array | None = None
        self.prototype_labels_: Array | None = None

    def prepare_to_place(self, X: Array, seed: int, backend: str) -> None:
        """A method that cannot predict trades what it knows of each row of X for prototypes."""
        if hasattr(self.estimator_, "predict"):
            return
        self.prototypes_, self.prototype_labels_ = cluster_prototypes(
            X, self.estimator_.labels_, seed, backend
        )
        for name in _ABOUT_EACH_ROW:
            vars(self.estimator_).pop(name, None)

    def label(self, table: "Table", backend: str) -> Array:
        """Each row's cluster, or -1 if it lacks a number."""
        complete, numbers, texts = self._cells(table)
        labels = np.full(len(complete), -1)
        if complete.any():
            X = self._prepared(numbers, texts)
            X = self.reducer_.set_params(backend=backend).transform(X) if self.reducer_ else X
            labels[complete] = self._predict(X, backend)
        return labels

    def _predict(self, X: Array, backend: str) -> Array:
        if self.prototypes_ is None or self.prototype_labels_ is None:
            return self.estimator_.set_params(backend=backend).predict(X)
        prototypes = check_shape(
            "prototypes_", self.prototypes_, (len(self.prototypes_), X.shape[1])
        )
        work = Workload("centres", len(prototypes))
        with open_context(X, backend, work, like=self.prototypes_) as context:
            points = context.rows_device.put(prototypes, context.X.dtype)
            return self.prototype_labels_[to_host(nearest(context.X, points))]

    def _cells(self, table: "Table") -> tuple[Array, Array, list[Array]]:
        columns = [table.numbers(table.find(name)) for name in self.numeric]
        numbers = np.array(columns).reshape(len(columns), len(table.frame)).T
        complete = ~np.isnan(numbers).any(axis=1)
        complete[-1] &= not table.ends_with_total
        texts = [table.texts(table.find(name))[complete] for name in self.nominal]
        return complete, numbers if complete.all() else numbers[complete], texts

    def _prepared(self, numbers: Array, texts: list[Array]) -> Array:
        if self.scale:
            numbers = by_rows(
                lambda rows: (rows - self.offsets_) / self.scales_, numbers, numbers.dtype
            )
        return (
            self.encoder_.transform(np.column_stack([numbers, *texts]))
            if self.encoder_
            else numbers
        )
