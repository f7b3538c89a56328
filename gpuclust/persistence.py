"""Model files: one ``.npz`` of plain arrays, of which ``header`` is JSON. Opening one runs no code.

The header is ``{"format": "gpuclust", "version": 1, "model": value}``. A value is a JSON scalar, a
list of values, or an object whose one key says what it is; see `_encode`.
"""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator

import gpuclust
from gpuclust._backend import Array, to_host
from gpuclust._files import replacing
from gpuclust.prototypes.codebook import Codebook
from gpuclust.prototypes.minibatch import Stream
from gpuclust.tables.model import TableModel

FORMAT_VERSION = 1

_RECORDS: dict[str, Any] = {"Codebook": Codebook, "Stream": Stream}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a gpuclust estimator to exactly ``path``. Arrays on a GPU are saved from the host.

    The lazy ``labels_`` of a fit on a Dask array are computed.
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"save takes a gpuclust estimator and then a path, not {type(model)}.")
    arrays: dict[str, Any] = {}
    header = {
        "format": "gpuclust",
        "version": FORMAT_VERSION,
        "model": _encode(model, arrays, "model"),
    }
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file from `save`. Its arrays are NumPy's, wherever it was fitted."""
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if header["format"] != "gpuclust":
                    raise KeyError(header["format"])
                if header["version"] <= FORMAT_VERSION:
                    return _decode(header["model"], arrays)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(f"{path} is not a gpuclust model, or is damaged: {error}") from error
    raise ValueError(
        f"{path} has format {header['version']}, but this gpuclust reads up to {FORMAT_VERSION}. "
        "Upgrade gpuclust."
    )


def _estimator_class(name: str) -> Any:
    found = (
        TableModel if name == "TableModel" else name in gpuclust.__all__ and getattr(gpuclust, name)
    )
    return found if isinstance(found, type) and issubclass(found, BaseEstimator) else None


def _encode(value: Any, arrays: dict[str, Array], name: str) -> Any:
    def inner(item: Any) -> Any:
        return _encode(item, arrays, name)

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [inner(item) for item in value]
    if kind is _estimator_class(kind.__name__):
        state = {key: _encode(item, arrays, key) for key, item in vars(value).items()}
        return {"estimator": [kind.__name__, state]}
    if kind is _RECORDS.get(kind.__name__):
        return {"record": [kind.__name__, inner(list(value))]}
    if kind in (tuple, range):
        return {"tuple": inner(list(value))}
    if kind is dict:
        return {"dict": [inner(list(pair)) for pair in value.items()]}
    if kind is np.random.Generator:
        return {"generator": inner(value.bit_generator.state)}
    if kind is np.random.RandomState:
        return {"random_state": inner(value.get_state(legacy=False))}
    if scipy.sparse.issparse(value):
        return {"sparse": inner([value.data, value.indices, value.indptr, value.shape])}
    if not hasattr(value, "__array__") and not compat.is_array_api_obj(value):
        raise TypeError(
            f"{name} is a {kind.__name__}, which a model file cannot hold: it takes only "
            "gpuclust's own estimators, arrays, numbers and text."
        )
    array = np.asarray(to_host(value) if compat.is_array_api_obj(value) else value)
    if array.dtype == object:
        return {"objects": inner([array.ravel().tolist(), array.shape])}
    arrays[key := f"{name}.{len(arrays)}"] = array
    return {"array": key}


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        return arrays[content][()]
    if tag == "estimator":
        name, state = content
        if (kind := _estimator_class(name)) is None or any(hasattr(kind, key) for key in state):
            raise ValueError(f"{name!r} with these attributes is not one of gpuclust's estimators")
        model = kind()
        vars(model).update({key: _decode(item, arrays) for key, item in state.items()})
        return model
    content = _decode(content, arrays)
    if tag in ("generator", "random_state"):
        name = _BIT_GENERATORS[_BIT_GENERATORS.index(content["bit_generator"])]
        bits = getattr(np.random, name)()
        bits.state = content
        return np.random.Generator(bits) if tag == "generator" else np.random.RandomState(bits)
    builders: dict[str, Any] = {
        "record": lambda name, fields: _RECORDS[name](*fields),
        "tuple": lambda *items: items,
        "dict": lambda *pairs: dict(pairs),
        "sparse": lambda data, indices, starts, shape: scipy.sparse.csr_array(
            (data, indices, starts), shape
        ),
        "objects": lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
    }
    return builders[tag](*content)
