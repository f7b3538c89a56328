"""What the estimators that share rows among components have in common."""

from collections.abc import Callable
from typing import Any

from gpuclust._backend import Array, namespace, read
from gpuclust._job import Job
from gpuclust._ops.distances import require_table
from gpuclust._ops.soft_sums import Components, SoftRows, SoftSums, Squares, soft_rows, soft_sums
from gpuclust._rows import Block


def component_sums(
    block: Block, components: Components, anchors: Array, squares: Squares
) -> SoftSums:
    return soft_sums(block.X, components, anchors, block.weights, squares)


def findings(
    job: Job, components_like: Callable[[Array], Components], keep_shares: bool
) -> SoftRows:
    """`soft_rows`, again in float64 if some row is too far from every component for float32."""
    xp = namespace(job.X)
    for attempt in range(2):
        job = job.widened() if attempt else job
        found: Any = job.rows.map(_block_findings, components_like(job.X), keep_shares)
        if read(xp.all(xp.isfinite(found.objectives)))[0]:
            return SoftRows(*found)
    raise ValueError("A row of X is so far from every component that float64 overflows.")


def _block_findings(block: Block, components: Components, keep_shares: bool) -> SoftRows:
    if keep_shares:
        count = components.centres.shape[0]
        require_table(block.X, count, "Pass the rows in batches, or use predict.")
    return soft_rows(block.X, components, keep_shares)
