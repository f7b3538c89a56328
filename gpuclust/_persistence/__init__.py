"""Model files: one ``.npz`` of plain arrays, of which ``header`` is JSON. Opening one runs no code.

The header is ``{"format": "gpuclust", "version": 2, "model": value}``. `values` defines a value,
`estimators` says what of an estimator is stored, and `format1` migrates the files of 0.1.0.
"""

import os
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

from gpuclust._backend import Array
from gpuclust._core.files import replacing
from gpuclust._persistence import format1
from gpuclust._persistence.archive import MAX_DEPTH, Archive, write_archive
from gpuclust._persistence.values import Decoder, encode

FORMAT_VERSION = 2
_DECODERS = {1: format1.Format1Decoder, FORMAT_VERSION: Decoder}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator's parameters and fitted attributes to a file.

    Unlike a pickle, the file opens in every later version of gpuclust, and opening it runs no code.
    If saving fails, a file that was at ``path`` is left as it was.

    Parameters
    ----------
    model : estimator
        One of gpuclust's, fitted or not. Arrays on a GPU are copied to the host, and the lazy
        ``labels_`` of a fit on a Dask array are computed.
    path : str or path-like
        The file to write. No suffix is added.

    Raises
    ------
    TypeError
        If the model holds something that `load` could not give back, such as a function.
    ValueError
        If attributes that were set by hand have shapes that do not fit each other.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import gpuclust
    >>> model = gpuclust.KMeans(2, random_state=0).fit([[0.0], [1.0], [9.0], [10.0]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.npz")
    ...     gpuclust.save(model, path)
    ...     path.exists()
    True
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"save takes a gpuclust estimator and then a path, not {type(model)}.")
    arrays: dict[str, Array] = {}
    try:
        value = encode(model, arrays, "model")
        header = {"format": "gpuclust", "version": FORMAT_VERSION, "model": value}
        with replacing(path) as file:
            write_archive(file, header, arrays)
    except RecursionError as error:
        raise TypeError(
            f"The model holds itself, or nests deeper than the {MAX_DEPTH} levels of a gpuclust "
            "model file."
        ) from error


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator from a file that `save` wrote, in this version or an earlier one.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    model : estimator
        Its arrays are NumPy's, wherever it was fitted.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or has a newer format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import gpuclust
    >>> model = gpuclust.KMeans(2, random_state=0).fit([[0.0], [1.0], [9.0], [10.0]])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.npz")
    ...     gpuclust.save(model, path)
    ...     loaded = gpuclust.load(path)
    >>> loaded.inertia_
    1.0
    """
    with Path(path).open("rb") as file:
        try:
            archive = Archive(file)
            header = archive.read_header()
            version = header["version"]
            if header["format"] != "gpuclust" or type(version) is not int or version < 1:
                raise ValueError("its header has no known format and version")
            if version <= FORMAT_VERSION:
                model = _DECODERS[version](archive).decode(header["model"])
                if not isinstance(model, BaseEstimator):
                    raise ValueError("it holds no estimator")
                return model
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
