"""Sends float32 NumPy rows through the real GPU host code and Triton's interpreter.

Needs ``TRITON_INTERPRET=1`` from the start of the process, and leans on Triton's internals.
"""

from functools import cache

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter

from gpuclust._kernels.gpu import launcher
from gpuclust._ops import forms

_extents = []  # the addresses of the current launch's arrays


def install(monkeypatch):
    _mend_interpreter()
    monkeypatch.setattr(launcher, "launch", launch)
    monkeypatch.setattr(forms, "suits_triton", lambda X: X.dtype == np.float32)


def launch(kernel, programs, *args, warps=4, **constants):
    arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
    assert all(array.flags.c_contiguous for array in arrays)
    _extents[:] = [(array.ctypes.data, array.ctypes.data + array.nbytes) for array in arrays]
    with np.errstate(all="ignore"):
        kernel[(programs,)](*map(_as_tensor, args), **constants)


def _as_tensor(value):
    is_array = isinstance(value, np.ndarray)
    kind = getattr(tl, value.dtype.name)
    kind = tl.pointer_type(kind) if is_array else kind
    data = np.array([value.ctypes.data], np.uint64) if is_array else np.array([value])
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def _check_bounds(name, pointer_at, mask_at):
    original = getattr(interpreter.InterpreterBuilder, name)

    def checked(self, *args, **kwargs):
        addresses = args[pointer_at].data
        used = addresses[np.broadcast_to(args[mask_at].data.astype(bool), addresses.shape)]
        if used.size and not any(low <= used.min() and used.max() < high for low, high in _extents):
            raise IndexError(f"{name} is out of bounds")
        return original(self, *args, **kwargs)

    setattr(interpreter.InterpreterBuilder, name, checked)


@cache
def _mend_interpreter():
    _check_bounds("create_masked_load", 0, 1)
    _check_bounds("create_masked_store", 0, 2)
    _check_bounds("create_atomic_rmw", 1, 3)

    if triton.__version__.startswith("3.6."):  # its loop bounds are arrays that NumPy 2.4 refuses
        original = interpreter._patch_lang_tensor

        def with_index(tensor, scope):
            original(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

        interpreter._patch_lang_tensor = with_index
