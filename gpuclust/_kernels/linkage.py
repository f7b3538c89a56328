"""The arguments of `merge_in_table`: a table of cluster distances, its merges and their formula."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from gpuclust._backend import Array

# The Lance-Williams updates that compiled code knows.
MINIMUM, MAXIMUM, MEAN, CENTROID, WARD = range(5)


class MergeTerms(NamedTuple):
    """What an update may know of the merge of clusters i and j, and of a third cluster k.

    `merge_in_table` gives only the fraction.
    """

    fraction: Array  # the weight of j in a mean of i and j
    d_ij: Array = None
    n_i: Array = None
    n_j: Array = None
    n_k: Array = None


@dataclass(frozen=True)
class LanceWilliamsUpdate(ABC):
    """A linkage's formula for the distances of a merged cluster. The method's own file defines it.

    The kernels recognise an update by ``compiled_as``, and compute the same formula themselves.
    One that leaves it None runs as it is written.
    """

    compiled_as: ClassVar[int | None] = None

    @abstractmethod
    def __call__(self, d_ik: Array, d_jk: Array, merge: MergeTerms) -> Array:
        """Return the distance from the union of clusters i and j to cluster k."""


class Triangle(NamedTuple):
    """Half of a symmetric table: entry (i, j), for j <= i, is ``cells[row_starts[i] + j]``."""

    cells: Array
    row_starts: Array  # (n_clusters,), on the host


class Pairing(NamedTuple):
    """Merges made at once: ``firsts[p]`` absorbs ``seconds[p]``, then ``kept[r]`` becomes number r.

    All arrays are on the host. ``firsts`` and ``kept`` ascend, and each second is below its first.
    """

    firsts: Array  # (n_pairs,)
    seconds: Array  # (n_pairs,)
    fractions: Array  # (n_pairs,): the weight of the second in a mean of the two
    kept: Array  # (n_clusters - n_pairs,)
