"""What a block of rows has to say about a set of centres, which may be on the host."""

from gpuclust._backend import Array, beside, chunks, namespace, read
from gpuclust._ops.distances import Gauge, distances, paired_squares, require_table
from gpuclust._ops.group_sums import GroupSums
from gpuclust._rows import Block


def labels(block: Block, centres: Array) -> Array:
    """The nearest centre to each row."""
    return block.partition.labels(centres)


def errors(block: Block, centres: Array) -> Array:
    """Each row's squared distance to its nearest centre."""
    return paired_squares(block.X, beside(centres, block.X), labels(block, centres))


def cluster_sums(block: Block, centres: Array) -> GroupSums:
    """The weight, offset and squared error of each centre's rows."""
    return block.partition.sums(centres)


def total_distance(block: Block, centres: Array) -> float:
    """From the rows to their nearest centres."""
    xp = namespace(block.X)
    return read(xp.sum(block.weighted(xp.sqrt(errors(block, centres)))))[0]


def distance_table(block: Block, centres: Array, gauge: Gauge) -> Array:
    require_table(block.X, centres.shape[0], "Transform the rows in batches, or use predict.")
    return distances(block.X, beside(centres, block.X), gauge)


def nearest_two(block: Block, centres: Array) -> Array:
    """(n, 2): each row's nearest centre, and the next."""
    xp, first, seconds = namespace(block.X), labels(block, centres), []
    centres = beside(centres, block.X)
    numbers = xp.arange(centres.shape[0], dtype=xp.int32, device=centres.device)
    for part in chunks(block.X.shape[0], centres.shape[0], centres, least=256):
        table = distances(block.X[part, :], centres)
        seconds.append(xp.argmin(xp.where(first[part][:, None] == numbers, xp.inf, table), axis=1))
    return xp.stack([first, xp.astype(xp.concat(seconds), xp.int32)], axis=1)
