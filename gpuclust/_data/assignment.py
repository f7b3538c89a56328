"""What a block of rows has to say about a set of centres, which may be on the host."""

from gpuclust._backend import Array, chunks, namespace, read_scalars, to_device_of
from gpuclust._data import Block
from gpuclust._ops.distances import Metric, distances, paired_squared_distances, require_table
from gpuclust._ops.group_sums import GroupSums


def labels(block: Block, centres: Array) -> Array:
    """The nearest centre to each row."""
    return block.partition.labels(centres)


def errors(block: Block, centres: Array) -> Array:
    """Each row's squared distance to its nearest centre."""
    return paired_squared_distances(block.X, to_device_of(centres, block.X), labels(block, centres))


def cluster_sums(block: Block, centres: Array) -> GroupSums:
    """The weight, offset and squared error of each centre's rows."""
    return block.partition.sums(centres)


def total_distance(block: Block, centres: Array) -> float:
    """From the rows to their nearest centres."""
    xp = namespace(block.X)
    return read_scalars(xp.sum(block.weighted(xp.sqrt(errors(block, centres)))))[0]


def distance_table(block: Block, centres: Array, metric: Metric) -> Array:
    require_table(block.X, centres.shape[0], "Transform the rows in batches, or use predict.")
    return distances(block.X, to_device_of(centres, block.X), metric)


def nearest_two(block: Block, centres: Array) -> Array:
    """(n, 2): each row's nearest centre, and the next."""
    xp, first, seconds = namespace(block.X), labels(block, centres), []
    centres = to_device_of(centres, block.X)
    numbers = xp.arange(centres.shape[0], dtype=xp.int32, device=centres.device)
    for part in chunks(block.X.shape[0], centres.shape[0], centres, least=256):
        table = distances(block.X[part, :], centres)
        seconds.append(xp.argmin(xp.where(first[part][:, None] == numbers, xp.inf, table), axis=1))
    return xp.stack([first, xp.astype(xp.concat(seconds), xp.int32)], axis=1)
