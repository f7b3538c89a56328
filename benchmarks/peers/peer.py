"""How another library takes part in a benchmark."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuclust.cli._bench.families import Problem

Call = Callable[[], Any]
SINGLE = ("float32",)


class Peer(NamedTuple):
    name: str
    module: str
    prepare: Callable[[Problem], Call]  # what this does before it gives the call is not timed
    dtypes: tuple[str, ...] = ("float32", "float64")
    most_rows: int = 10**12  # beyond which it takes minutes
