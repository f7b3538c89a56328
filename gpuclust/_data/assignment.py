"""Block functions that assign each row to its nearest centre. The centres may be on the host."""

from gpuclust._backend import Array, chunks, namespace, read_scalars, to_device_of
from gpuclust._data.rows import Block
from gpuclust._ops.distances import Metric, distances, paired_squared_distances, require_table
from gpuclust._ops.group_sums import GroupSums

_MIN_CHUNK_ROWS = 256  # fewer would not repay the call of a kernel


def labels(block: Block, centres: Array) -> Array:
    """Return the index of the nearest centre to each row."""
    return block.partition.labels(centres)


def squared_errors(block: Block, centres: Array) -> Array:
    """Return each row's squared distance to its nearest centre, in float64."""
    nearest = labels(block, centres)
    return paired_squared_distances(block.X, to_device_of(centres, block.X), nearest)


def cluster_sums(block: Block, centres: Array) -> GroupSums:
    """Return the weight, the summed offsets and the squared error of each centre's rows."""
    return block.partition.sums(centres)


def total_distance(block: Block, centres: Array) -> float:
    """Return the weighted sum of the distances from the rows to their nearest centres."""
    xp = namespace(block.X)
    errors = xp.sqrt(squared_errors(block, centres))
    return read_scalars(xp.sum(block.weighted(errors)))[0]


def distance_table(block: Block, centres: Array, metric: Metric) -> Array:
    """Return the (n_samples, n_clusters) distances from each row to each centre."""
    require_table(block.X, centres.shape[0], "Transform the rows in batches, or use predict.")
    return distances(block.X, to_device_of(centres, block.X), metric)


def nearest_two(block: Block, centres: Array) -> Array:
    """Return the (n_samples, 2) indexes of each row's nearest and second nearest centres."""
    xp = namespace(block.X)
    first = labels(block, centres)
    centres = to_device_of(centres, block.X)
    indexes = xp.arange(centres.shape[0], dtype=xp.int32, device=centres.device)
    seconds = []
    for part in chunks(block.X.shape[0], centres.shape[0], centres, min_rows=_MIN_CHUNK_ROWS):
        table = distances(block.X[part, :], centres)
        is_first = first[part][:, None] == indexes
        seconds.append(xp.argmin(xp.where(is_first, xp.inf, table), axis=1))
    return xp.stack([first, xp.astype(xp.concat(seconds), xp.int32)], axis=1)
