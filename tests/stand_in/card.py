"""Two pretend GPUs behind the real CuPy package, for a whole process.

Each of CuPy's functions keeps its name and its signature, and gets NumPy's body. So the real
array-api-compat wrappers run, and a name or an argument that CuPy lacks fails here too.
"""

import inspect
import sys
from contextlib import suppress
from types import SimpleNamespace

import cupy
import cupyx
import numpy as np

from tests.stand_in.arrays import Array, Device, ledger, run


def install():
    """Replace CuPy's functions, arrays, devices and streams in this process."""
    assert "array_api_compat.cupy" not in sys.modules, "it has copied CuPy's own functions"
    for cupy_module, numpy_module in ((cupy, np), (cupy.linalg, np.linalg), (cupy.fft, np.fft)):
        for name, real in list(vars(cupy_module).items()):
            body = getattr(numpy_module, name, None)
            if callable(body) and body is not real and not isinstance(real, type):
                setattr(cupy_module, name, _with_body(real, body))
    cupy.ndarray = Array
    cupy.asarray = _asarray
    cupy.array = _array
    cupy.isdtype = np.isdtype
    cupy.linalg.cholesky = _cholesky
    cupy.cuda.Device = Device
    cupy.cuda.Stream = _Stream
    cupy.cuda.get_current_stream = _Stream
    cupy.cuda.runtime.getDeviceCount = lambda: 2
    card = {"name": b"Stand-in", "major": 9, "minor": 0, "totalGlobalMem": Device.mem_info[1]}
    cupy.cuda.runtime.getDeviceProperties = lambda index: card
    pool = SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 0, get_limit=lambda: 0)
    cupy.get_default_memory_pool = lambda: pool
    cupyx.empty_pinned = np.empty


def _with_body(real, body):
    """Return a function with the signature of CuPy's ``real`` that runs NumPy's ``body``."""
    signature = None
    if isinstance(real, cupy.ufunc):
        signature = inspect.signature(lambda *operands, out=None, dtype=None, casting=None: None)
    else:
        with suppress(ValueError, TypeError):  # some compiled functions have none
            signature = inspect.signature(real)

    def call(*args, **kwargs):
        if signature:
            signature.bind(*args, **kwargs)
        return run(body, args, kwargs)

    call.__name__ = body.__name__
    return call


def _asarray(values, dtype=None):
    here = isinstance(values, Array) and values.device == Device()
    return values.astype(dtype or values.dtype, copy=False) if here else _array(values, dtype)


def _array(values, dtype=None, copy=True):
    if isinstance(values, Array):
        ledger.update(launches=1, bytes=2 * values.nbytes)
        return Array(np.array(values.memory, dtype))
    memory = np.array(values, dtype)
    if memory.dtype.kind not in "biufc" and memory.dtype.name != "bfloat16":
        raise ValueError(f"Unsupported dtype {memory.dtype}")
    ledger.update({"uploads": 1, "uploaded bytes": memory.nbytes, "pinned bytes": memory.nbytes})
    return Array(memory)


def _cholesky(matrices):
    """Factorise as CuPy does, which fails in silence unless asked to check, at one wait."""
    checks = cupyx.geterr()["linalg"] == "raise"
    if checks:
        ledger["waits"] += 1
    try:
        return run(np.linalg.cholesky, (matrices,), {})
    except np.linalg.LinAlgError:
        if checks:
            raise
        return cupy.tril(matrices)


class _Stream:
    """A stream that does its work at once. test_staging.py has streams that do it late."""

    def __init__(self, **_):
        pass

    def record(self):
        return self

    def wait_event(self, event):
        pass

    def synchronize(self):
        ledger["waits"] += 1
