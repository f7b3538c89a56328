"""The steps of ``gpuclust fit`` and ``gpuclust predict``."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import gpuclust
from gpuclust._backend import Array
from gpuclust._core.files import is_stream
from gpuclust.cli.facts import describe_clusters, external_indices, internal_indices
from gpuclust.cli.methods import fit_method
from gpuclust.cli.tables import output
from gpuclust.cli.tables.model import TableModel
from gpuclust.cli.tables.table import Table


def check_destinations(inputs: list[Path], out: Path | None, *others: Path | None) -> None:
    """Before any work is done."""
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
    table: Table, columns: list[str], nominal: list[str], target: str | None
) -> tuple[tuple[str, ...], tuple[str, ...], dict[str, str]]:
    """The numeric ones, the nominal ones, and why each other is left out."""
    wanted, as_nominal = _found(table, columns), _found(table, nominal)
    if target in wanted + as_nominal:
        raise ValueError(f"{target!r} is the --target, so it cannot be clustered on as well.")

    def why_left_out(name: str) -> str | None:
        if name == target:
            return "the target"
        return "not asked for" if wanted else table.why_not_a_feature(name)

    others = [name for name in table.frame.columns if name not in wanted + as_nominal]
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:  # this parses the columns
        whys = pool.map(why_left_out, others)
    left_out = {name: why for name, why in zip(others, whys, strict=True) if why}
    numeric = tuple(name for name in table.frame.columns if name not in (*left_out, *as_nominal))
    if not numeric and not as_nominal:
        reasons = ", ".join(f"{name!r} is {reason}" for name, reason in left_out.items())
        raise ValueError(
            f"No column can be clustered: {reasons}. Set --columns, --nominal or --sep."
        )
    return numeric, as_nominal, left_out


def _found(table: Table, options: list[str]) -> tuple[str, ...]:
    """Each option is a column's name, or several with commas between them."""
    names = [
        n
        for option in options
        for n in ([option] if option in table.frame.columns else option.split(","))
    ]
    return tuple(dict.fromkeys(map(table.find, names)))


def fit(
    table: Table,
    model: TableModel,
    method: str,
    count: int | None,
    target: str | None,
    seed: int,
    backend: str,
) -> tuple[dict[str, Any], Array, Array]:
    """Fit ``model``. Gives the facts to report, every row's label, and the prepared rows."""
    complete, X = model.learn_preparation(table, seed, backend)
    estimator, chosen_by = fit_method(
        method, count, X, seed, backend=backend, verbose=sys.stderr.isatty()
    )
    labels = np.full(len(complete), -1)
    labels[complete] = estimator.labels_
    indices, names = internal_indices(X, estimator.labels_, seed, estimator.backend_), None
    if target is not None:
        classes = table.texts(target)
        known = complete & np.not_equal(classes, None)  # type: ignore[call-overload]
        if not known.any():
            raise ValueError(f"The --target column {target!r} is empty.")
        names = gpuclust.metrics.majority_labels(labels[known], classes[known])
        indices |= external_indices(classes[known], labels[known])
    model.adopt(estimator.set_params(verbose=False), names)
    clusters = describe_clusters(table, model, labels)
    facts = {
        "rows": len(labels),
        "rows_without_cluster": int(np.sum(~complete)),
        "columns": list(model.numeric),
        "nominal": list(model.nominal),
        "standardised": model.scale,
        "pca_components": model.reducer_ and model.reducer_.n_components_,
        "method": method,
        "k": len(clusters),
        "k_chosen_by": chosen_by,
        "backend": estimator.backend_,
        "clusters": clusters,
        "indices": indices,
    }
    return facts, labels, X


def as_table_model(loaded: Any, table: Table) -> TableModel:
    """An estimator that was saved from Python gets no preparation."""
    if isinstance(loaded, TableModel):
        return loaded
    if not (hasattr(loaded, "predict") and hasattr(loaded, "labels_")):
        raise ValueError(f"The file holds a {type(loaded).__name__} that cannot label new rows.")
    names = vars(loaded).pop("feature_names_in_", None)
    model = TableModel(
        choose_columns(table, [], [], None)[0] if names is None else tuple(names), scale=False
    )
    model.encoder_ = model.reducer_ = None
    model.adopt(loaded, None)
    return model
