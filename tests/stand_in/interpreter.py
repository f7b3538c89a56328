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

_arrays = []  # the current launch's: each one's address, item size, and flags for items touched
_patched = set()  # the modules whose language the current launch has patched
_lock = Lock()  # the interpreter keeps its state in globals


def install():
    """Make every launch in this process run in the interpreter."""
    _patch_interpreter()
    launcher.load = load


def load(variant):
    """Return what `launcher.load` would, but interpreted, and counted in the ledger."""

    def run(n_programs, args):
        arrays = [arg for arg in args if isinstance(arg, Array)]
        assert all(array.device == Device() for array in arrays)
        with _lock, np.errstate(all="ignore"):
            _patched.clear()
            _arrays[:] = [(a.data.ptr, a.itemsize, np.zeros(a.size, bool)) for a in arrays]
            variant.kernel[(n_programs,)](*map(_as_tensor, args), **dict(variant.constants))
            touched = sum(size * int(seen.sum()) for _, size, seen in _arrays)
        ledger.update({"launches": 1, "bytes": touched, variant.kernel.fn.__name__: 1})

    return run


def _as_tensor(value):
    """Return an array or a NumPy scalar as the interpreter takes it."""
    kind = getattr(tl, value.dtype.name)
    if isinstance(value, Array):
        kind = tl.pointer_type(kind)
        data = np.array([value.data.ptr], np.uint64)
    else:
        data = np.array([value])
    return tl.tensor(interpreter.TensorHandle(data, kind), kind)


def _touch(addresses):
    """Flag these addresses as touched, or raise unless all lie in one of the launch's arrays."""
    lowest = addresses.min()
    highest = addresses.max()
    for start, itemsize, seen in _arrays:
        if start <= lowest and highest < start + itemsize * len(seen):
            seen[(addresses - start) // itemsize] = True
            return
    raise IndexError("A load or a store is out of bounds")


def _check_bounds(name, pointer_at, mask_at):
    """Make the interpreter's method of this name pass its unmasked addresses to `_touch`."""
    original = getattr(interpreter.InterpreterBuilder, name)

    def checked(self, *args, **kwargs):
        addresses = args[pointer_at].data
        used = addresses[np.broadcast_to(args[mask_at].data.astype(bool), addresses.shape)]
        if used.size:
            _touch(used)
        return original(self, *args, **kwargs)

    setattr(interpreter.InterpreterBuilder, name, checked)


def _remember_types():
    """Have the interpreter describe each type once, and not again for every value."""
    new_block_type, new_tensor, numpy_dtype = (
        tl.block_type.__init__,
        tl.tensor.__init__,
        interpreter._get_np_dtype,
    )
    block_types, tensors, numpy_dtypes = {}, {}, {}

    def block_type(self, element_ty, shape):
        key = element_ty.name, *(getattr(length, "value", length) for length in shape)
        if key not in block_types:
            new_block_type(self, element_ty, shape)
            block_types[key] = vars(self).copy()
        vars(self).update(block_types[key])

    def tensor(self, handle, type):
        if type.name not in tensors:
            new_tensor(self, None, type)
            tensors[type.name] = vars(self).copy()
        vars(self).update(tensors[type.name], handle=handle)

    def remembered_dtype(type):
        if type.name not in numpy_dtypes:
            numpy_dtypes[type.name] = numpy_dtype(type)
        return numpy_dtypes[type.name]

    tl.block_type.__init__ = block_type
    tl.tensor.__init__ = tensor
    interpreter._get_np_dtype = remembered_dtype


def _patch_interpreter():
    """Add bounds checks to Triton's interpreter, and make it faster."""
    _check_bounds("create_masked_load", 0, 1)
    _check_bounds("create_masked_store", 0, 2)
    _check_bounds("create_atomic_rmw", 1, 3)

    # Two thirds of its time goes to patching the language anew for every call of a function, and
    # to overflow checks whose results it drops.
    def call(self, *args, **kwargs):
        if self.fn.__module__ not in _patched:
            _patched.add(self.fn.__module__)
            interpreter._patch_lang(self.fn)
        return self.rewrite()(*args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)

    _remember_types()

    if triton.__version__.startswith("3.6."):  # its loop bounds are arrays that NumPy 2.4 refuses
        original = interpreter._patch_lang_tensor

        def with_index(tensor, scope):
            original(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

        interpreter._patch_lang_tensor = with_index
