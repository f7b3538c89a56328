"""One round of merges, as the linkage table's operation needs it."""

from typing import NamedTuple

from gpuclust._backend import Array

BLEND, LEAST, GREATEST = range(3)


class Pairing(NamedTuple):
    """Cluster ``firsts[p]`` absorbs ``seconds[p]``; then cluster ``kept[r]`` becomes number r.

    All on the host. Clusters keep their numbers, except that the last ones fill the gaps.
    """

    firsts: Array
    seconds: Array
    shares: Array  # of the second in a blend
    kept: Array
    asking: Array  # by new number: the clusters that need their nearest found again
