"""Loops that have no portable form. If one cannot be compiled, it runs as plain Python."""

from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType
from typing import Any

import numpy as np

from gpuclust._kernels.cpu.compiler import kernel
from gpuclust._kernels.cpu.failure import BuildError, announce
from gpuclust._kernels.cpu.vector import elementary, plain_simd, simd


def sequential(loop: Callable[..., Any]) -> Any:
    """Return the loop as a `kernel` that falls back to the Python interpreter.

    The loop may use only those vector functions which `plain_simd` has too.
    """
    compiled = kernel(loop)
    has_failed = False

    @wraps(loop)
    def run(*args: Any) -> Any:
        nonlocal has_failed
        if not has_failed:
            try:
                return compiled(*args)
            except BuildError as error:
                announce(error)
                has_failed = True
        with np.errstate(all="ignore"):
            return _interpreted(loop)(*args)

    return run


@cache
def _interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of the function in which each global stands for its uncompiled counterpart."""
    used_names = function.__code__.co_names
    scope = {
        name: _uncompiled(value)
        for name, value in function.__globals__.items()
        if name in used_names
    }
    return FunctionType(function.__code__, scope)


def _uncompiled(value: Any) -> Any:
    """Return the plain Python counterpart of a global that a compiled loop refers to."""
    if value is simd:
        return plain_simd
    if value is elementary.exp:
        return plain_simd.exp
    helper = getattr(value, "py_func", value)  # with NUMBA_DISABLE_JIT=1, helpers are not wrapped
    return _interpreted(helper) if isinstance(helper, FunctionType) else value
