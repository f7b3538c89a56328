"""Block functions that divide each row among components, for mixtures and fuzzy c-means."""

from typing import Any

from gpuclust._backend import (
    Array,
    as_float64,
    chunks,
    namespace,
    read_scalars,
    squared_norms,
    to_device_of,
)
from gpuclust._data.rows import Block
from gpuclust._ops.distances import require_table
from gpuclust._ops.soft_sums import (
    AssignmentRule,
    Components,
    SecondMoments,
    SoftRows,
    SoftSums,
    soft_rows,
    soft_sums,
)

_MIN_CHUNK_ROWS = 8192  # fewer would not keep the kernels' threads busy


def squared_distances_to(centres: Array, rule: AssignmentRule) -> Components:
    """Return components whose cost for a row is its squared Euclidean distance to the centre."""
    xp = namespace(centres)
    return Components(centres, xp.ones_like(centres), xp.zeros_like(centres[:, 0]), rule)


def in_dtype(components: Components, dtype: Any) -> Components:
    """Return the same components with arrays of this dtype."""
    xp = namespace(components.centres)
    centres, factors, biases = (xp.astype(part, dtype, copy=False) for part in components[:3])
    return Components(centres, factors, biases, components.rule)


def weighted_sums(
    block: Block,
    components: Components,
    anchors: Array,
    second_moments: SecondMoments = SecondMoments.NONE,
) -> SoftSums:
    """Return each component's sums about its anchor, with rows weighted by the components' rule."""
    block = _rows_with_weight(block, components)
    return soft_sums(block.X, components, anchors, block.weights, second_moments)


def weighted_means(sums: SoftSums, anchors: Array) -> Array:
    """Return the weighted mean of each component's rows, in the dtype of the sums' anchors."""
    return namespace(anchors).astype(anchors + sums.mean_offsets(), anchors.dtype)


def labels(block: Block, components: Components) -> Array:
    """Return the index of each row's component of least cost."""
    return _assigned(block, components).labels


def memberships(block: Block, components: Components) -> Array:
    """Return the (n_samples, n_components) memberships or responsibilities."""
    require_table(block.X, components.centres.shape[0], "Pass the rows in batches, or use predict.")
    table = _assigned(block, components, keep_memberships=True).memberships
    return namespace(block.X).astype(table, block.X.dtype, copy=False)


def log_likelihoods(block: Block, components: Components, base_cost: Array) -> Array:
    """Return each row's log-likelihood, in the rows' dtype unless that overflows."""
    objectives = _assigned(block, components).objectives
    values = -to_device_of(base_cost, objectives) - objectives
    return namespace(objectives).astype(values, objectives.dtype)


def objective_and_weight(block: Block, components: Components) -> Array:
    """Return the weighted sum of the rows' objectives, and the sum of their weights."""
    xp = namespace(block.X)
    block = _rows_with_weight(block, components)
    objectives = as_float64(_assigned(block, components).objectives)
    weights = block.weighted(xp.ones_like(objectives))
    return xp.stack([xp.sum(block.weighted(objectives)), xp.sum(weights)])


def objective_and_squared_memberships(block: Block, components: Components) -> Array:
    """Return the weighted sums of the rows' objectives and of their squared memberships."""
    xp = namespace(block.X)
    block = _rows_with_weight(block, components)
    totals = xp.zeros(2, dtype=xp.float64, device=block.X.device)
    n_components = components.centres.shape[0]
    for part in chunks(block.X.shape[0], n_components, block.X, min_rows=_MIN_CHUNK_ROWS):
        assigned = soft_rows(block.X[part, :], components, keep_memberships=True)
        terms = as_float64(xp.stack([assigned.objectives, squared_norms(assigned.memberships)]))
        totals += xp.sum(terms if block.weights is None else terms * block.weights[part], axis=1)
    return totals


def _rows_with_weight(block: Block, components: Components) -> Block:
    """Return the rows that have weight. If none has, a centre of weight 0 stands in for them."""
    if block.weights is None or block.without_zero_weights().X.shape[0]:
        return block.without_zero_weights()
    centre = to_device_of(components.centres[:1, :], block.X)
    return Block(namespace(centre).astype(centre, block.X.dtype), block.weights[:1])


def _assigned(block: Block, components: Components, keep_memberships: bool = False) -> SoftRows:
    """Return `soft_rows`, in float64 if some row is too far from every component for float32."""
    xp = namespace(block.X)
    for dtype in (block.X.dtype, xp.float64):
        X = xp.astype(block.X, dtype, copy=False)
        assigned = soft_rows(X, in_dtype(components, dtype), keep_memberships)
        if read_scalars(xp.all(xp.isfinite(assigned.objectives)))[0]:
            return assigned
    raise ValueError("A row of X is so far from every component that float64 overflows.")
