"""What a block of rows has to say about a set of centres."""

from gpuclust._backend import Array
from gpuclust._ops.distances import paired_squares
from gpuclust._ops.group_sums import GroupSums
from gpuclust._rows import Block


def labels(block: Block, centres: Array) -> Array:
    """The nearest centre to each row."""
    return block.partition.labels(centres)


def errors(block: Block, centres: Array) -> Array:
    """Each row's squared distance to its nearest centre."""
    return paired_squares(block.X, centres, labels(block, centres))


def cluster_sums(block: Block, centres: Array) -> GroupSums:
    """The weight, offset and squared error of each centre's rows."""
    return block.partition.sums(centres)
