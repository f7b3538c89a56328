"""How Numba kernels are compiled and cached on disk, and how arrays are handed to them."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from io import BytesIO
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from gpuclust._backend import Array
from gpuclust._backend.forks import compiler_locks
from gpuclust._kernels.cpu.failure import BuildError, building
from gpuclust._kernels.cpu.vector.llvm import CACHE_LINE
from gpuclust._kernels.record import record_forms

# Kernels allocate nothing, so they do without reference counts (`_nrt`).
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
INLINED = {**OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
IS_DISABLED = bool(numba.config.DISABLE_JIT)

_KERNEL_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
_SOURCES_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, _KERNEL_SOURCES))).hexdigest()[:12]
_CHECKSUM_BYTES = hashlib.sha256().digest_size

compiler_locks.extend([global_compiler_lock, ffi.lib._lock])


def kernel(function: Callable[..., Any]) -> Any:
    """Return a compiled form of the function, for Python to call and not other kernels.

    Each call is noted for ``kernels_``. It raises `BuildError` if the function cannot be compiled
    for its arguments. The machine code is kept on disk.
    """
    if IS_DISABLED:
        return _raise_disabled
    # Numba notices changes to the function's own file only. Its cache is filed by name, so a
    # name that depends on all the helpers' files can never find stale code.
    function.__qualname__ += f"_{_SOURCES_HASH}"
    dispatcher = numba.njit(**OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no folder for a cache is writable
        dispatcher._cache = _DiskCache(function)
    # Numba calls this only for new types of arguments, so other calls never take the lock.
    name = f"{function.__module__}.{function.__name__}"
    dispatcher._compile_for_args = building(name)(dispatcher._compile_for_args)

    @wraps(dispatcher, updated=())
    def run_and_record(*args: Any) -> Any:
        result = dispatcher(*args)
        record_forms(("cpu",))
        return result

    return run_and_record


def _raise_disabled(*_: Any) -> None:
    raise BuildError("Numba is switched off by NUMBA_DISABLE_JIT")


def inlined(function: Callable[..., Any]) -> Any:
    """Return a compiled form of a function that only kernels call."""
    return numba.njit(**INLINED)(function)


def method[Stub: Callable[..., Any]](name: str) -> Callable[[Stub], Stub]:
    """Return a decorator for a stub that stands for the method ``name`` of its first argument.

    That argument is a named tuple, whose methods Numba does not compile by itself. Only kernels
    can call the stub, and each is specialised on the tuple's class.
    """

    def register(stub: Stub) -> Stub:
        def implementation(instance: Any, *_: Any) -> Any:
            return getattr(instance.instance_class, name)

        overload(stub, jit_options=INLINED, strict=False)(implementation)
        return stub

    return register


def frozen(array: Array) -> Array:
    """Return the array contiguous and read-only, so that one compiled variant serves all."""
    view = np.require(np.asarray(array), requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return zeros that start on a cache line, as vectors that straddle two lines are slow."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -buffer.__array_interface__["data"][0] % CACHE_LINE
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of ``multiple`` that is at least ``value``."""
    return -(-value // multiple) * multiple


class _DiskCache(FunctionCache):
    """Numba's cache of machine code, changed so that a fault in it costs only a compilation.

    Numba itself raises on a file that it cannot read or write, and runs what a damaged one holds.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


class _ChecksummedFiles(IndexDataCacheFile):
    """Cache files that end in a checksum, which pickle ignores. A damaged one counts as absent."""

    def save(self, key: Any, code: Any) -> None:
        super().save(key, (key, code))

    def load(self, key: Any) -> Any:
        # Two processes that compile at once can give one file name to different signatures.
        stored_key, code = super().load(key) or (None, None)
        return code if stored_key == key else None

    def _load_index(self) -> Any:
        return super()._load_index() if _is_intact(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_intact(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[BytesIO]:
        buffer = BytesIO()
        yield buffer
        content = buffer.getvalue()
        with super()._open_for_write(path) as file:
            file.write(content + hashlib.sha256(content).digest())


def _is_intact(path: str) -> bool:
    """Return whether the file can be read, and ends in the checksum of the rest of it."""
    try:
        content = Path(path).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]
