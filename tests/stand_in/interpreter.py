"""Runs the Triton kernels on the stand-in's arrays, in Triton's interpreter.

Needs ``TRITON_INTERPRET=1`` from the start of the process, and leans on Triton's internals.
"""

from dataclasses import replace
from threading import Lock

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter

from gpuclust._kernels.gpu import launcher
from tests.stand_in.arrays import Array, Device, ledger

_arrays = []  # for each of the current launch's: its address, and flags for the items touched
_patched = set()  # the modules whose language the current launch has patched
_lock = Lock()  # the interpreter keeps its state in globals


def install():
    _mend_interpreter()
    launcher.load = load


def load(variant):
    def run(programs, args):
        arrays = [arg for arg in args if isinstance(arg, Array)]
        assert all(array.device == Device() for array in arrays)
        with _lock, np.errstate(all="ignore"):
            _patched.clear()
            _arrays[:] = [(a.data.ptr, a.itemsize, np.zeros(a.size, bool)) for a in arrays]
            variant.kernel[(programs,)](*map(_as_tensor, args), **dict(variant.constants))
            touched = sum(size * int(seen.sum()) for _, size, seen in _arrays)
        ledger.update({"launches": 1, "bytes": touched, variant.kernel.fn.__name__: 1})

    return run


def _as_tensor(value):
    is_array = isinstance(value, Array)
    kind = getattr(tl, value.dtype.name)
    kind = tl.pointer_type(kind) if is_array else kind
    data = np.array([value.data.ptr], np.uint64) if is_array else np.array([value])
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def _touch(addresses):
    least, most = addresses.min(), addresses.max()
    for start, itemsize, seen in _arrays:
        if start <= least and most < start + itemsize * len(seen):
            seen[(addresses - start) // itemsize] = True
            return
    raise IndexError("A load or a store is out of bounds")


def _check_bounds(name, pointer_at, mask_at):
    original = getattr(interpreter.InterpreterBuilder, name)

    def checked(self, *args, **kwargs):
        addresses = args[pointer_at].data
        used = addresses[np.broadcast_to(args[mask_at].data.astype(bool), addresses.shape)]
        if used.size:
            _touch(used)
        return original(self, *args, **kwargs)

    setattr(interpreter.InterpreterBuilder, name, checked)


def _mend_interpreter():
    _check_bounds("create_masked_load", 0, 1)
    _check_bounds("create_masked_store", 0, 2)
    _check_bounds("create_atomic_rmw", 1, 3)

    # Two thirds of its time went to patching the language anew for every call of a function, and
    # to overflow checks whose results it drops.
    def call(self, *args, **kwargs):
        if self.fn.__module__ not in _patched:
            _patched.add(self.fn.__module__)
            interpreter._patch_lang(self.fn)
        return self.rewrite()(*args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)

    if triton.__version__.startswith("3.6."):  # its loop bounds are arrays that NumPy 2.4 refuses
        original = interpreter._patch_lang_tensor

        def with_index(tensor, scope):
            original(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

        interpreter._patch_lang_tensor = with_index
