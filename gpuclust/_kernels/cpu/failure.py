"""What happens when Numba cannot build a kernel. This file does not import it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from gpuclust._backend.fallback import describe, fall_back
from gpuclust._backend.forks import build_lock

_failures = count()


class BuildError(RuntimeError):
    """A Numba kernel could not be imported or compiled, so it has not begun to run."""


@contextmanager
def building(name: str) -> Iterator[None]:
    """Around the import or compilation of a kernel. Any failure of it becomes a `BuildError`."""
    with build_lock:
        try:
            yield
        except MemoryError:  # no fault of the kernel's
            raise
        except Exception as error:
            raise BuildError(f"Numba could not build {name} ({describe(error)})") from error


def announce(error: BuildError) -> None:
    """Warn of the first failure only, as one cause tends to stop every kernel."""
    fall_back(str(error), "using slower portable code", quietly=next(_failures) > 0)
