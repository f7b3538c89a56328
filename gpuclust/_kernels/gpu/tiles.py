"""Loading tiles of rows, for all the Triton kernels."""

import triton
import triton.language as tl

from gpuclust._kernels.gpu.compiler import jit


def depth_step(width: int, most: int) -> int:
    """How many columns to take at a time. Tensor cores need at least 16."""
    return int(min(most, max(16, triton.next_power_of_2(width))))


@jit
def row_range(block: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """Row numbers are 64-bit, as a row times the width can pass 2**31."""
    return block.to(tl.int64) * SIZE + tl.arange(0, SIZE)


@jit
def load_rows(
    X: tl.tensor, rows: tl.tensor, live: tl.tensor, columns: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """``X[rows][:, columns]``, with zeros for rows that are not live and columns past ``D``."""
    mask = live[:, None] & (columns < D)[None, :]
    return tl.load(X + rows.to(tl.int64)[:, None] * D + columns[None, :], mask=mask, other=0.0)


@jit
def load_centred(
    X: tl.tensor,
    origin: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    columns: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    centre = tl.load(origin + columns, mask=columns < D, other=0.0)
    return load_rows(X, rows, live, columns, D) - centre[None, :]


@jit
def paired_gaps(
    X: tl.tensor,
    i: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    live: tl.tensor,
    columns: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    """``X[i] - Y[j]`` in float64, pair by pair."""
    x = load_rows(X, i, live, columns, D).to(tl.float64)
    return x - load_rows(Y, j, live, columns, D).to(tl.float64)
