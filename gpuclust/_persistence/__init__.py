"""Model files: one ``.npz`` of plain arrays, of which ``header`` is JSON. Opening one runs no code.

The header is ``{"format": "gpuclust", "version": 2, "model": value}``; `values` defines a value.
"""

import os
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

from gpuclust._backend import Array
from gpuclust._core.files import replacing
from gpuclust._persistence.archive import MAX_DEPTH, Archive, write_archive
from gpuclust._persistence.table_model import TableModel
from gpuclust._persistence.values import decode, encode

FORMAT_VERSION = 2


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a gpuclust estimator to exactly ``path``. Arrays on a GPU are saved from the host.

    Whatever `load` could not give back raises TypeError, and nothing is written. The lazy
    ``labels_`` of a fit on a Dask array are computed.
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"save takes a gpuclust estimator and then a path, not {type(model)}.")
    arrays: dict[str, Array] = {}
    try:
        value = encode(model, arrays, "model")
        with replacing(path) as file:
            write_archive(
                file, {"format": "gpuclust", "version": FORMAT_VERSION, "model": value}, arrays
            )
    except RecursionError as error:
        raise TypeError(
            f"The model holds itself, or nests deeper than the {MAX_DEPTH} levels of a gpuclust "
            "model file."
        ) from error


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file from `save`. Its arrays are NumPy's, wherever it was fitted.

    A damaged, foreign or newer file raises ValueError.
    """
    with Path(path).open("rb") as file:
        try:
            archive = Archive(file)
            header = archive.read_header()
            version = header["version"]
            if header["format"] != "gpuclust" or type(version) is not int or version < 1:
                raise ValueError("its header has no known format and version")
            if version <= FORMAT_VERSION:
                return _upgraded(decode(header["model"], archive), version)
        except (ImportError, MemoryError):
            raise  # a sound model that needs pandas, or more room
        except Exception as error:  # the parsers of zip, npy and JSON raise a dozen kinds
            raise ValueError(
                f"{path} is not a gpuclust model, or is damaged: {error!s:.200}"
            ) from error
    raise ValueError(
        f"{path} has format {version}, but this gpuclust reads up to {FORMAT_VERSION}. "
        "Upgrade gpuclust."
    )


def _upgraded(model: Any, version: int) -> Any:
    if not isinstance(model, BaseEstimator):
        raise ValueError("it holds no estimator")
    if version == 1 and isinstance(model, TableModel) and hasattr(model, "rows_"):
        # Every training row was a prototype.
        model.prototypes_ = model.rows_
        model.prototype_labels_ = None if model.rows_ is None else model.estimator_.labels_
    return model
