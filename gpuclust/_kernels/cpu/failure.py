"""What happens when Numba cannot be imported, or cannot compile a kernel.

This stands apart from `compiler.py` because it must work without Numba.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from gpuclust._backend.fallback import describe, fall_back
from gpuclust._backend.forks import build_lock

_failure_counter = count()


class BuildError(RuntimeError):
    """A Numba kernel could not be imported or compiled, so it has not begun to run."""


@contextmanager
def building(name: str) -> Iterator[None]:
    """Guard the import or compilation of the named kernel: any failure becomes a `BuildError`."""
    with build_lock:
        try:
            yield
        except MemoryError:  # no fault of the kernel's
            raise
        except Exception as error:
            raise BuildError(f"Numba could not build {name} ({describe(error)})") from error


def announce(error: BuildError) -> None:
    """Warn of the first failure only, as one cause tends to stop every kernel."""
    has_warned = next(_failure_counter) > 0
    fall_back(str(error), "using slower portable code", quietly=has_warned)
