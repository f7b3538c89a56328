"""NumPy memory behind CuPy's rules, with a ledger of what a card would have been asked to do.

Like CuPy's, these arrays do not mix with NumPy's, never turn into them unasked, reduce to 0-d
arrays, and can be computed on only while their own device is the current one.
"""

import threading
from collections import Counter
from types import MappingProxyType, SimpleNamespace

import cupy
import numpy as np

ledger = Counter()  # of "launches", "bytes", "uploads", "waits", each kernel's name, and more
_current = threading.local()
_REAL_ARRAY = cupy.ndarray
# CuPy has to read a count or a status from the device to finish these.
_WAITING = {"nonzero", "flatnonzero", "unique", "bincount", "argwhere", "repeat"}


class Device:
    """A stand-in for ``cupy.cuda.Device``, with the figures of an H100 but less memory."""

    __hash__ = None
    compute_capability = "90"
    mem_info = 2**33, 2**33
    attributes = MappingProxyType(
        {"MultiProcessorCount": 132, "SingleToDoublePrecisionPerfRatio": 2}
    )

    def __init__(self, device=None):
        self.id = getattr(_current, "ids", [0])[-1] if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        _current.ids = [*getattr(_current, "ids", [0]), self.id]
        return self

    def __exit__(self, *_):
        _current.ids.pop()

    def synchronize(self):
        ledger["waits"] += 1


class Array:
    """A stand-in for ``cupy.ndarray``, whose values are in the NumPy array ``memory``."""

    __array_ufunc__ = __hash__ = None
    __array_priority__ = 100

    def __init__(self, memory, device=None):
        self.memory = np.asarray(memory)
        self.device = device or Device()

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(_REAL_ARRAY, name):
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        found = getattr(self.memory, name)
        if callable(found):
            return lambda *args, **kwargs: run(getattr(np.ndarray, name), (self, *args), kwargs)
        return Array(found, self.device) if isinstance(found, np.ndarray) else found

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_function__(self, function, types, args, kwargs):
        return getattr(cupy, function.__name__)(*args, **kwargs)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return repr(self.memory)

    def __dlpack__(self, **_):
        raise BufferError("The stand-in cannot lend its memory.")

    def __dlpack_device__(self):
        return 2, self.device.id

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    def get(self):
        ledger.update({"waits": 1, "downloaded bytes": self.nbytes})
        return self.memory.copy()

    def set(self, source, stream=None):
        assert (source.shape, source.dtype) == (self.shape, self.dtype)
        ledger.update({"uploads": 1, "uploaded bytes": self.nbytes})
        self.memory[...] = source

    def tolist(self):
        return self.get().tolist()

    def item(self):
        return self.get().item()

    def __getitem__(self, key):
        key = _as_key(key)
        return run(np.ndarray.__getitem__, (self, key), {}, gathers=True)

    def __setitem__(self, key, values):
        key = _as_key(key)
        _require_current([self, values, *key])
        target = self.memory[_unwrapped(key)]
        if (
            isinstance(values, Array)
            and values.memory.__array_interface__ == target.__array_interface__
        ):
            return  # the end of ``array[key] += ...``
        self.memory[_unwrapped(key)] = _unwrapped(values)
        ledger.update(launches=1, bytes=2 * target.nbytes)


def run(function, args, kwargs, gathers=False):
    """Call a NumPy function on the memory of device arrays. One that makes a view is free.

    A function that ``gathers`` reads only as much of its first array as it writes.
    """
    inputs = list(_arrays_in((args, tuple(kwargs.values()))))
    with np.errstate(all="ignore"):
        result = function(*_unwrapped(args), **{k: _unwrapped(v) for k, v in kwargs.items()})
    name = function.__name__
    if name == "count_nonzero":
        result = np.int64(result)
    is_in_place = name.startswith("__i") and name != "__invert__"
    if is_in_place:
        _require_current(inputs)
        ledger.update(launches=1, bytes=sum(map(_distinct_bytes, [*inputs, args[0]])))
        return args[0]
    result = _wrapped(result)
    outputs = list(_arrays_in(result))
    if inputs and all(any(_is_view(out, given) for given in inputs) for out in outputs):
        for out in outputs:
            out.device = inputs[0].device
        return inputs[0] if getattr(result, "memory", None) is inputs[0].memory else result
    _require_current(inputs)
    if name in ("empty", "empty_like"):
        result.memory.fill(np.nan if result.dtype.kind == "f" else 113)  # pooled memory is dirty
        return result
    read = outputs + inputs[1:] if gathers or name in ("take", "take_along_axis") else inputs
    ledger.update(launches=1, bytes=sum(map(_distinct_bytes, read + outputs)))
    if name in _WAITING:
        ledger["waits"] += 1
    return result


def _as_key(key):
    """Return an index as a tuple with an Ellipsis, so that a single item is a view too."""
    key = key if isinstance(key, tuple) else (key,)
    key = tuple(cupy.asarray(k) if isinstance(k, np.ndarray | list) else k for k in key)
    if any(isinstance(part, Array) and part.dtype == bool for part in key):
        ledger["waits"] += 1
    return key if any(part is Ellipsis for part in key) else (*key, ...)


def _arrays_in(value):
    """Yield the device arrays in a nest of tuples and lists."""
    if isinstance(value, Array):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _arrays_in(item)


def _unwrapped(value):
    """Return a nest with each device array's memory in its place. NumPy arrays are refused."""
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_unwrapped, value))
    return value.memory if isinstance(value, Array) else value


def _wrapped(value):
    """Return a nest with a device array in place of each NumPy array or scalar."""
    if isinstance(value, tuple | list):
        return tuple(map(_wrapped, value))
    return Array(value) if isinstance(value, np.ndarray | np.generic) else value


def _is_view(array, of):
    def owner(memory):
        return memory if memory.base is None else memory.base

    return owner(array.memory) is owner(of.memory)


def _distinct_bytes(array):
    """Return the size of an array, counting each broadcast axis once."""
    return array.memory[tuple(slice(None if step else 1) for step in array.strides)].nbytes


def _require_current(values):
    """Raise as CuPy does, unless all device arrays among the values are on the current device."""
    for array in _arrays_in(values):
        if array.device != Device():
            raise ValueError(
                f"The device where the array resides ({array.device.id}) is different from the "
                f"current device ({Device().id})."
            )


def _operator(name):
    return lambda *operands: run(getattr(np.ndarray, name), operands, {})


for _name in "add sub mul truediv floordiv mod pow matmul and or xor".split():  # noqa: SIM905
    for _form in ("", "r", "i"):
        setattr(Array, f"__{_form}{_name}__", _operator(f"__{_form}{_name}__"))
for _name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "abs", "invert"):
    setattr(Array, f"__{_name}__", _operator(f"__{_name}__"))
for _kind in (bool, int, float):
    setattr(Array, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.get()))
