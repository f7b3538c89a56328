"""What a block of rows has to say about components among which rows are shared."""

from typing import Any

from gpuclust._backend import Array, as_float64, namespace, read_scalars, to_device_of
from gpuclust._data import Block
from gpuclust._ops.distances import require_table
from gpuclust._ops.soft_sums import (
    Components,
    SecondMoments,
    SoftRows,
    SoftSums,
    soft_rows,
    soft_sums,
)


def in_dtype(components: Components, dtype: Any) -> Components:
    xp = namespace(components.centres)
    centres, factors, biases = (xp.astype(part, dtype, copy=False) for part in components[:3])
    return Components(centres, factors, biases, components.rule)


def counted_rows(block: Block, centres: Array) -> Block:
    """The rows that have weight. If none has, a centre of weight 0 stands in for them."""
    if block.weights is None or block.counted.X.shape[0]:
        return block.counted
    return Block(_in_dtype_of(block, to_device_of(centres[:1, :], block.X)), block.weights[:1])


def component_sums(
    block: Block, components: Components, anchors: Array, squares: SecondMoments
) -> SoftSums:
    block = counted_rows(block, components.centres)
    return soft_sums(block.X, components, anchors, block.weights, squares)


def likeliest(block: Block, components: Components) -> Array:
    return _findings(block, components).labels


def shares(block: Block, components: Components) -> Array:
    require_table(block.X, components.centres.shape[0], "Pass the rows in batches, or use predict.")
    return _in_dtype_of(block, _findings(block, components, keep_memberships=True).memberships)


def log_likelihoods(block: Block, components: Components, base: Array) -> Array:
    """In the rows' dtype, unless that overflows."""
    objectives = _findings(block, components).objectives
    return namespace(objectives).astype(
        -to_device_of(base, objectives) - objectives, objectives.dtype
    )


def total_objective(block: Block, components: Components) -> Array:
    """The weighted sum of the rows' objectives, and that of the weights."""
    block = counted_rows(block, components.centres)
    xp, objectives = namespace(block.X), as_float64(_findings(block, components).objectives)
    return xp.stack([xp.sum(block.weighted(x)) for x in (objectives, xp.ones_like(objectives))])


def _in_dtype_of(block: Block, values: Array) -> Array:
    return namespace(values).astype(values, block.X.dtype, copy=False)


def _findings(block: Block, components: Components, keep_memberships: bool = False) -> SoftRows:
    """`soft_rows`, again in float64 if some row is too far from every component for float32."""
    xp = namespace(block.X)
    for dtype in (block.X.dtype, xp.float64):
        X = xp.astype(block.X, dtype, copy=False)
        found = soft_rows(X, in_dtype(components, dtype), keep_memberships)
        if read_scalars(xp.all(xp.isfinite(found.objectives)))[0]:
            return found
    raise ValueError("A row of X is so far from every component that float64 overflows.")
