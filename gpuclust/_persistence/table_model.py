"""A clustering of a table, with all the preparation that new rows must go through too."""

from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
from sklearn.base import BaseEstimator

from gpuclust._backend import Array, Workload, to_host
from gpuclust._core.context import open_context
from gpuclust._core.validation import check_shape
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.nearest import nearest
from gpuclust.decomposition import PCA
from gpuclust.preprocessing import VDMEncoder

# What hierarchical and spectral fits keep about each row's place among the others.
_ROW_ATTRIBUTES = ("linkage_matrix_", "children_", "distances_", "embedding_", "affinity_matrix_")


class Columns(Protocol):
    """What a `TableModel` reads from a table. The command's ``Table`` provides it."""

    def __len__(self) -> int: ...

    @property
    def ends_with_total(self) -> bool: ...

    def find(self, name: str) -> str: ...

    def numbers(self, name: str) -> Array: ...

    def texts(self, name: str) -> Array: ...


class RowLabels(NamedTuple):
    """What became of each row of a table."""

    clusters: Array  # -1 for noise, and for a row that is not complete
    is_complete: Array

    @classmethod
    def of(cls, is_complete: Array, labels: Array) -> "RowLabels":
        """Return them from the labels of only the complete rows."""
        clusters = np.full(len(is_complete), -1)
        clusters[is_complete] = np.maximum(labels, -1)
        return cls(clusters, is_complete)

    @property
    def n_noise(self) -> int:
        return int(np.sum(self.is_complete & (self.clusters < 0)))


class TableModel(BaseEstimator):
    """What ``gpuclust fit --save`` writes: the preparation of a table, and its clustering.

    Parameters
    ----------
    numeric, nominal : tuple of str
        The names of the numeric and of the nominal columns that are used.
    scale : bool, default=True
        Standardise the numeric columns.
    pca : int or float, optional
        Then keep this many principal components, or this fraction of the variance.

    Attributes
    ----------
    offsets_, scales_ : array of shape (n_numeric,)
        What is subtracted from each numeric column, and what then divides it.
    encoder_ : VDMEncoder or None
        The encoding of the nominal columns.
    reducer_ : PCA or None
        The projection on principal components.
    estimator_ : estimator
        The clustering of the prepared rows.
    cluster_names_ : dict or None
        The majority class of each cluster, if there was a target.
    prototypes_, prototype_labels_ : array or None
        For a method that cannot predict, points that stand for the clusters, and their clusters.
    """

    offsets_: Annotated[Array, "n_numeric"]
    scales_: Annotated[Array, "n_numeric"]
    encoder_: VDMEncoder | None
    reducer_: PCA | None
    estimator_: Any
    cluster_names_: dict[int, str] | None
    prototypes_: Annotated[Array | None, "n_prototypes, n_prepared_features"]
    prototype_labels_: Annotated[Array | None, "n_prototypes"]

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

    def fit_preparation(self, table: Columns, seed: int, backend: str) -> tuple[Array, Array]:
        """Learn the preparation. Return a mask of the complete rows, and those rows prepared."""
        complete, numbers, texts = self._complete_rows(table)
        if not complete.any():
            raise ValueError("Every row has a missing value. Choose fewer columns with --columns.")
        n_numeric = len(self.numeric)
        if self.scale:
            # Subtracting a value of the column makes a constant one's deviation exactly 0.
            deviations = np.array([np.std(column - column[0], dtype=float) for column in numbers.T])
            self.offsets_ = numbers.mean(axis=0, dtype=float)
            self.scales_ = np.where(deviations > 0, deviations, 1.0)
        else:
            self.offsets_ = np.zeros(n_numeric)
            self.scales_ = np.ones(n_numeric)

        self.encoder_ = None
        if self.nominal:
            positions = list(range(n_numeric, n_numeric + len(self.nominal)))
            self.encoder_ = VDMEncoder(positions, random_state=seed, backend=backend)
            self.encoder_.fit(np.column_stack([numbers, *texts]))
        X = self._scale_and_encode(numbers, texts)

        self.reducer_ = None
        if self.pca:
            self.reducer_ = PCA(self.pca, backend=backend)
            X = self.reducer_.fit_transform(X)
        return complete, X

    def set_clustering(self, estimator: Any, cluster_names: dict[int, str] | None) -> None:
        """Take the estimator that was fitted to the prepared rows."""
        self.estimator_ = estimator
        self.cluster_names_ = cluster_names
        self.prototypes_ = None
        self.prototype_labels_ = None

    def set_prototypes(self, prototypes: Array, labels: Array) -> None:
        """Predict by the nearest of these points, and drop the estimator's tree or graph."""
        self.prototypes_ = prototypes
        self.prototype_labels_ = labels
        for name in _ROW_ATTRIBUTES:
            vars(self.estimator_).pop(name, None)

    def label(self, table: Columns, backend: str) -> RowLabels:
        """Return each row's cluster, and whether it has all the numbers that that takes."""
        complete, numbers, texts = self._complete_rows(table)
        if not complete.any():
            return RowLabels.of(complete, np.empty(0, int))
        X = self._scale_and_encode(numbers, texts)
        if self.reducer_ is not None:
            X = self.reducer_.set_params(backend=backend).transform(X)
        return RowLabels.of(complete, self._predict(X, backend))

    def _predict(self, X: Array, backend: str) -> Array:
        """Return the clusters of prepared rows."""
        if self.prototypes_ is None or self.prototype_labels_ is None:
            return self.estimator_.set_params(backend=backend).predict(X)
        n_prototypes = len(self.prototypes_)
        prototypes = check_shape("prototypes_", self.prototypes_, (n_prototypes, X.shape[1]))
        work = Workload("centres", n_prototypes)
        with open_context(X, backend, work, like=self.prototypes_) as context:
            prototypes = context.rows_device.put(prototypes, context.X.dtype)
            return self.prototype_labels_[to_host(nearest(context.X, prototypes))]

    def _complete_rows(self, table: Columns) -> tuple[Array, Array, list[Array]]:
        """Return a mask of the rows that have all the numbers, their numbers, and their texts.

        The numbers have shape (n_complete, n_numeric), and the texts are one array for each
        nominal column. A last row that is a total does not count as complete.
        """
        columns = [table.numbers(table.find(name)) for name in self.numeric]
        numbers = np.array(columns).reshape(len(columns), len(table)).T
        complete = ~np.isnan(numbers).any(axis=1)
        if table.ends_with_total:
            complete[-1] = False
        if not complete.all():
            numbers = numbers[complete]
        texts = [table.texts(table.find(name))[complete] for name in self.nominal]
        return complete, numbers, texts

    def _scale_and_encode(self, numbers: Array, texts: list[Array]) -> Array:
        """Return the standardised numbers, followed by the encodings of the nominal columns."""
        if self.scale:
            numbers = by_rows(
                lambda rows: (rows - self.offsets_) / self.scales_, numbers, numbers.dtype
            )
        if self.encoder_ is None:
            return numbers
        return self.encoder_.transform(np.column_stack([numbers, *texts]))
