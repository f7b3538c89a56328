"""A model as JSON and arrays, and back.

A value is a JSON scalar, a list of values, or an object whose one key, its tag, says what it is.
"""

from contextlib import suppress
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.sparse

from gpuclust._backend import Array, to_host
from gpuclust._persistence.archive import Archive
from gpuclust._persistence.estimators import (
    StoredEstimator,
    estimator_class,
    from_stored,
    to_stored,
)
from gpuclust._persistence.scalars import SCALARS, type_name

_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
_MT19937_WORDS = 624


def encode(value: Any, arrays: dict[str, Array], name: str) -> Any:
    """Return the JSON form of the attribute ``name``, and add its arrays to ``arrays``."""

    def encode_part(part: Any) -> Any:
        return encode(part, arrays, name)

    cls = type(value)
    if value is None or cls in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [encode_part(item) for item in value]
    if cls is estimator_class(cls.__name__):
        return {"estimator": _encode_estimator(to_stored(value), arrays)}
    if cls in (tuple, range):
        return {"tuple": encode_part(list(value))}
    if cls is dict:
        return {"dict": [encode_part(list(pair)) for pair in value.items()]}
    if cls is np.random.Generator:
        return {"generator": encode_part(_known_state(value.bit_generator.state, name))}
    if cls is np.random.RandomState:
        return {"random_state": encode_part(_known_state(value.get_state(legacy=False), name))}
    if type_name(value) in SCALARS:
        return {"scalar": [type_name(value), encode_part(_scalar_fields(value, name))]}
    if scipy.sparse.issparse(value):
        csr = value.tocsr()
        return {"sparse": encode_part([csr.data, csr.indices, csr.indptr, csr.shape])}
    if hasattr(value, "__array__") or compat.is_array_api_obj(value):
        return _encode_array(value, arrays, name)
    raise _refusal(name, cls.__name__)


def _encode_estimator(stored: StoredEstimator, arrays: dict[str, Array]) -> dict[str, Any]:
    return {
        "class": stored.class_name,
        "params": {name: encode(value, arrays, name) for name, value in stored.params.items()},
        "fitted": {name: encode(value, arrays, name) for name, value in stored.fitted.items()},
        "output": encode(stored.output, arrays, "output"),
    }


def _encode_array(value: Any, arrays: dict[str, Array], name: str) -> dict[str, Any]:
    """Return a reference to a new entry of ``arrays``, or the items of an array of objects."""
    array = np.asarray(to_host(value) if compat.is_array_api_obj(value) else value)
    if array.dtype.kind in "OT":  # NumPy would pickle these
        return {"objects": encode([array.ravel().tolist(), array.shape], arrays, name)}
    fields = [array.dtype[field] for field in array.dtype.names or ()] or [array.dtype]
    if any(field.kind not in "biufcmMSU" for field in fields) or np.ma.is_masked(value):
        raise _refusal(name, "masked array, or one of nested records")
    key = f"{name}.{len(arrays)}"
    arrays[key] = array
    return {"array": key}


def _known_state(state: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the state of a bit generator, if `load` can build that kind."""
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise _refusal(name, f"{state['bit_generator']} generator")
    return state


def _scalar_fields(value: Any, name: str) -> list[Any]:
    """Return a scalar's fields, if they give it back, as an exotic time zone would not."""
    scalar = SCALARS[type_name(value)]
    fields = scalar.fields(value)
    with suppress(ValueError, LookupError, ArithmeticError):
        if scalar.build(*fields) == value:
            return fields
    raise _refusal(name, f"{type(value).__name__} such as {value!r}")


def _refusal(name: str, what: str) -> TypeError:
    return TypeError(
        f"{name} holds a {what}, which a model file cannot: it takes only gpuclust's own "
        "estimators, arrays, numbers, text, dates and intervals."
    )


class Decoder:
    """Turns the values of a header back into objects, with the arrays of its archive."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def decode(self, value: Any) -> Any:
        """Return the object that `encode` turned into ``value``."""
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        return self.decode_tagged(tag, content)

    def decode_each(self, values: dict[str, Any]) -> dict[str, Any]:
        """Decode values that stand under their names."""
        return {name: self.decode(value) for name, value in values.items()}

    def decode_tagged(self, tag: str, content: Any) -> Any:
        """Return the object for the value ``{tag: content}``."""
        if tag == "array":
            return self._archive.read_array(content)[()]  # no axes mean a NumPy scalar
        if tag == "estimator":
            params = self.decode_each(content["params"])
            fitted = self.decode_each(content["fitted"])
            return from_stored(StoredEstimator(content["class"], params, fitted, content["output"]))
        if tag == "generator":
            return np.random.Generator(_bit_generator(self.decode(content)))
        if tag == "random_state":
            state = self.decode(content)
            generator = np.random.RandomState(_bit_generator(state))
            generator.set_state(state)  # with the normal deviate that it has in hand
            return generator
        if tag not in _BUILDERS or not isinstance(content, list):
            raise ValueError(f"{tag!r} with this content is not a kind of value")
        return _BUILDERS[tag](*self.decode(content))


def _bit_generator(state: dict[str, Any]) -> Any:
    """Build a NumPy bit generator in this state."""
    # NumPy reads at these positions without checking them.
    if not 0 <= state["state"].get("pos", 0) <= _MT19937_WORDS or state.get("buffer_pos", 0) < 0:
        raise ValueError("a random generator's position is outside its state")
    bit_generator = _BIT_GENERATORS[state["bit_generator"]](0)
    bit_generator.state = state
    return bit_generator


def _sparse(data: Array, indices: Array, indptr: Array, shape: tuple[int, ...]) -> Array:
    matrix = scipy.sparse.csr_array((data, indices, indptr), shape)
    matrix.check_format(full_check=True)  # products trust the indices
    return matrix


# For each tag whose content is a list, what builds the object from its decoded items.
_BUILDERS: dict[str, Any] = {
    "scalar": lambda name, fields: SCALARS[name].build(*fields),
    "tuple": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "sparse": _sparse,
    "objects": lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
}
