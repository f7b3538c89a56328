"""The stored table of a linkage, and one round of merges in it."""

from typing import NamedTuple

from gpuclust._backend import Array

BLEND, LEAST, GREATEST = range(3)


class Triangle(NamedTuple):
    """Half of a symmetric table: entry (i, j), for j <= i, is ``cells[lines[i] + j]``."""

    cells: Array
    lines: Array  # on the host


class Pairing(NamedTuple):
    """Cluster ``firsts[p]`` absorbs ``seconds[p]``; then cluster ``kept[r]`` becomes number r.

    All on the host. ``firsts`` and ``kept`` ascend, and each second is below its first.
    """

    firsts: Array
    seconds: Array
    shares: Array  # of the second in a blend
    kept: Array
    asking: Array  # by new number: the clusters that need their nearest found again
