"""Loops over the rows that are compiled only for large inputs, and need no Numba for small ones."""

from collections.abc import Callable
from functools import cache
from typing import Any

from gpuclust._kernels.cpu.failure import BuildError, announce, building

# This changes only speed.
_MAX_INTERPRETED_STEPS = 520  # about the rows from which the searches are compiled anyway


def run_loop(loop: Callable[..., Any], n_steps: int, *args: Any) -> Any:
    """Return ``loop(*args)``, compiled if it takes so many steps that this is worth the wait."""
    return (_compiled(loop) if n_steps > _MAX_INTERPRETED_STEPS else loop)(*args)


@cache
def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Return the loop compiled, or as it is if Numba cannot be imported."""
    try:
        with building(loop.__name__):
            from gpuclust._kernels.cpu.sequential import sequential
    except BuildError as error:
        announce(error)
        return loop
    compiled: Callable[..., Any] = sequential(loop)
    return compiled
