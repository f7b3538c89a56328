"""A model as JSON and arrays, and back.

A value is a JSON scalar, a list of values, or an object whose one key says what it is.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator

import gpuclust
from gpuclust._backend import Array, to_host
from gpuclust._persistence.archive import Archive
from gpuclust._persistence.scalars import SCALARS, type_name
from gpuclust._persistence.table_model import TableModel
from gpuclust.cluster.kmeans.minibatch import Stream
from gpuclust.cluster.neural.codebook import Codebook

_RECORDS: dict[str, Any] = {"Codebook": Codebook, "Stream": Stream}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
_MT19937_WORDS = 624


def encode(value: Any, arrays: dict[str, Array], name: str) -> Any:
    """The JSON form of the attribute ``name``. Its arrays are added to ``arrays``."""

    def inner(item: Any) -> Any:
        return encode(item, arrays, name)

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [inner(item) for item in value]
    if kind is _estimator_class(kind.__name__):
        if replaced := _replaced_members(kind, vars(value)):
            raise _refusal(f"{kind.__name__}.{replaced[0]}", "replacement for its class's own")
        state = {key: encode(item, arrays, key) for key, item in vars(value).items()}
        return {"estimator": [kind.__name__, state]}
    if kind is _RECORDS.get(kind.__name__):
        return {"record": [kind.__name__, inner(list(value))]}
    if kind in (tuple, range):
        return {"tuple": inner(list(value))}
    if kind is dict:
        return {"dict": [inner(list(pair)) for pair in value.items()]}
    if kind in (np.random.Generator, np.random.RandomState):
        is_legacy = kind is np.random.RandomState
        bits = value.get_state(legacy=False) if is_legacy else value.bit_generator.state
        if bits["bit_generator"] not in _BIT_GENERATORS:
            raise _refusal(name, f"{bits['bit_generator']} generator")
        return {"random_state" if is_legacy else "generator": inner(bits)}
    if type_name(value) in SCALARS:
        return {"scalar": [type_name(value), inner(_scalar_fields(value, name))]}
    if scipy.sparse.issparse(value):
        csr = value.tocsr()
        return {"sparse": inner([csr.data, csr.indices, csr.indptr, csr.shape])}
    if not hasattr(value, "__array__") and not compat.is_array_api_obj(value):
        raise _refusal(name, kind.__name__)

    array = np.asarray(to_host(value) if compat.is_array_api_obj(value) else value)
    if array.dtype.kind in "OT":  # NumPy would pickle these
        return {"objects": inner([array.ravel().tolist(), array.shape])}
    if array.dtype.kind not in "biufcmMSU" or np.ma.is_masked(value):
        raise _refusal(name, "structured or masked array")
    key = f"{name if name.isidentifier() else 'array'}.{len(arrays)}"
    arrays[key] = array
    return {"array": key}


def decode(value: Any, archive: Archive) -> Any:
    if isinstance(value, list):
        return [decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        return archive.read_array(content)[()]
    if tag == "estimator":
        name, state = content
        if (kind := _estimator_class(name)) is None or _replaced_members(kind, state):
            raise ValueError(f"{name!r} with these attributes is not one of gpuclust's estimators")
        model = kind()
        vars(model).update({key: decode(item, archive) for key, item in state.items()})
        return model
    if tag == "generator":
        return np.random.Generator(_bit_generator(decode(content, archive)))
    if tag == "random_state":
        state = decode(content, archive)
        generator = np.random.RandomState(_bit_generator(state))
        generator.set_state(state)  # with the normal deviate that it has in hand
        return generator
    if tag not in _BUILDERS or not isinstance(content, list):
        raise ValueError(f"{tag!r} with this content is not a kind of value")
    return _BUILDERS[tag](*decode(content, archive))


def _refusal(name: str, what: str) -> TypeError:
    return TypeError(
        f"{name} holds a {what}, which a model file cannot: it takes only gpuclust's own "
        "estimators, arrays, numbers, text, dates and intervals."
    )


def _estimator_class(name: str) -> Any:
    if name == "TableModel":
        return TableModel
    found = getattr(gpuclust, name) if name in gpuclust.__all__ else None
    return found if isinstance(found, type) and issubclass(found, BaseEstimator) else None


def _replaced_members(kind: type, attributes: Iterable[str]) -> list[str]:
    return [name for name in attributes if hasattr(kind, name)]


def _scalar_fields(value: Any, name: str) -> list[Any]:
    """Only if they give the value back, as an exotic time zone or calendar would not."""
    scalar = SCALARS[type_name(value)]
    fields = scalar.fields(value)
    with suppress(ValueError, LookupError, ArithmeticError):
        if scalar.build(*fields) == value:
            return fields
    raise _refusal(name, f"{type(value).__name__} such as {value!r}")


def _bit_generator(state: dict[str, Any]) -> Any:
    # NumPy reads at these positions without checking them.
    if not 0 <= state["state"].get("pos", 0) <= _MT19937_WORDS or state.get("buffer_pos", 0) < 0:
        raise ValueError("a random generator's position is outside its state")
    bits = _BIT_GENERATORS[state["bit_generator"]](0)
    bits.state = state
    return bits


def _sparse(data: Array, indices: Array, starts: Array, shape: tuple[int, ...]) -> Array:
    matrix = scipy.sparse.csr_array((data, indices, starts), shape)
    matrix.check_format(full_check=True)  # products trust the indices
    return matrix


_BUILDERS: dict[str, Any] = {
    "record": lambda name, fields: _RECORDS[name](*fields),
    "scalar": lambda name, fields: SCALARS[name].build(*fields),
    "tuple": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "sparse": _sparse,
    "objects": lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
}
