"""The steps of ``gpuclust fit`` and ``gpuclust predict``."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import gpuclust
from gpuclust._backend import Array
from gpuclust._core.files import is_stream
from gpuclust._persistence.table_model import RowLabels, TableModel
from gpuclust.cli.methods import fit_method
from gpuclust.cli.prototypes import cluster_prototypes
from gpuclust.cli.report import Report, describe_clusters, external_indices, internal_indices
from gpuclust.cli.tables import output
from gpuclust.cli.tables.table import Table


class ColumnChoice(NamedTuple):
    """The names of the columns that are used, and the reason for leaving out each other one."""

    numeric: tuple[str, ...]
    nominal: tuple[str, ...]
    left_out: dict[str, str]


class FitResult(NamedTuple):
    """The outcome of `fit`."""

    report: Report
    labels: RowLabels
    X: Array  # the complete rows, prepared


def check_destinations(inputs: list[Path], out: Path | None, *others: Path | None) -> None:
    """Raise unless each output can be written, so that no work is done in vain."""
    paths = [path for path in (out, *others) if path]
    for path in paths:
        if path.exists() and any(path.samefile(source) for source in inputs):
            raise ValueError(f"{path} is an input, and is never written over. Choose another name.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(f"Cannot write {path}: it must be a file in a folder that exists.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--out, --plot and --save need different files.")
    if out and out.suffix.lower() not in output.SUFFIXES and not is_stream(out):
        raise ValueError(f"--out must end in one of {', '.join(output.SUFFIXES)}.")


def choose_columns(
    table: Table, columns_option: list[str], nominal_option: list[str], target: str | None
) -> ColumnChoice:
    """Decide which columns to cluster on, from ``--columns``, ``--nominal`` and ``--target``."""
    requested = _find_columns(table, columns_option)
    nominal = _find_columns(table, nominal_option)
    if target in requested + nominal:
        raise ValueError(f"{target!r} is the --target, so it cannot be clustered on as well.")

    def why_left_out(name: str) -> str | None:
        if name == target:
            return "the target"
        return "not asked for" if requested else table.why_not_a_feature(name)

    others = [name for name in table.frame.columns if name not in requested + nominal]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:  # this parses the columns
        reasons = pool.map(why_left_out, others)
    left_out = {name: reason for name, reason in zip(others, reasons, strict=True) if reason}
    numeric = tuple(name for name in table.frame.columns if name not in (*left_out, *nominal))
    if not numeric and not nominal:
        explanation = ", ".join(f"{name!r} is {reason}" for name, reason in left_out.items())
        raise ValueError(
            f"No column can be clustered: {explanation}. Set --columns, --nominal or --sep."
        )
    return ColumnChoice(numeric, nominal, left_out)


def _find_columns(table: Table, values: list[str]) -> tuple[str, ...]:
    """Return the columns that an option names. Each value is a name, or several with commas."""
    names = []
    for value in values:
        names += [value] if value in table.frame.columns else value.split(",")
    return tuple(dict.fromkeys(table.find(name) for name in names))


def fit(
    table: Table,
    model: TableModel,
    method: str,
    n_clusters: int | None,
    density: dict[str, Any],
    target: str | None,
    seed: int,
    backend: str,
) -> FitResult:
    """Fit ``model`` to the table, and judge the clusters. ``n_clusters=None`` chooses how many."""
    complete, X = model.fit_preparation(table, seed, backend)
    estimator, chosen_by = fit_method(
        method, n_clusters, density, X, seed, backend=backend, verbose=sys.stderr.isatty()
    )
    row_labels = RowLabels.of(complete, estimator.labels_)
    labels = row_labels.clusters

    is_clustered = estimator.labels_ >= 0
    clustered = X[is_clustered] if row_labels.n_noise else X
    indices = internal_indices(clustered, estimator.labels_[is_clustered], seed, estimator.backend_)
    cluster_names = None
    if target is not None:
        classes = table.texts(target)
        known = complete & np.not_equal(classes, None)  # type: ignore[call-overload]
        if not known.any():
            raise ValueError(f"The --target column {target!r} is empty.")
        known &= labels >= 0
        if known.any():
            cluster_names = gpuclust.metrics.majority_labels(labels[known], classes[known])
            indices |= external_indices(classes[known], labels[known])
    model.set_clustering(estimator.set_params(verbose=False), cluster_names)

    clusters = describe_clusters(table, model, labels)
    report = {
        "rows": len(labels),
        "rows_without_cluster": int(np.sum(~complete)),
        "noise": row_labels.n_noise,
        "columns": list(model.numeric),
        "nominal": list(model.nominal),
        "standardised": model.scale,
        "pca_components": None if model.reducer_ is None else model.reducer_.n_components_,
        "method": method,
        "k": len(clusters),
        "k_chosen_by": chosen_by,
        "backend": estimator.backend_,
        "clusters": clusters,
        "indices": indices,
    }
    return FitResult(report, row_labels, X)


def save(model: TableModel, X: Array, path: Path, seed: int, backend: str) -> None:
    """Save the model. A method that cannot predict first gets prototypes of the prepared rows X."""
    if not hasattr(model.estimator_, "predict"):
        model.set_prototypes(*cluster_prototypes(X, model.estimator_.labels_, seed, backend))
    gpuclust.save(model, path)


def as_table_model(loaded: Any, table: Table) -> TableModel:
    """Return a loaded model as a `TableModel`. One that Python saved gets no preparation."""
    if isinstance(loaded, TableModel):
        return loaded
    if not (hasattr(loaded, "predict") and hasattr(loaded, "labels_")):
        raise ValueError(f"The file holds a {type(loaded).__name__} that cannot label new rows.")
    # The wrapper finds the columns by name, and hands the estimator an array without names.
    names = vars(loaded).pop("feature_names_in_", None)
    numeric = choose_columns(table, [], [], None).numeric if names is None else tuple(names)
    model = TableModel(numeric, scale=False)
    model.encoder_ = None
    model.reducer_ = None
    model.set_clustering(loaded, None)
    return model
