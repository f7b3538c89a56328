"""Loading and multiplying tiles of rows, for all the Triton kernels."""

from typing import NamedTuple

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, constant
from gpuclust._kernels.frame import Frame
from gpuclust._kernels.gpu.compiler import jit

INF = tl.constexpr(float("inf"))


class DeviceFrame(NamedTuple):
    """A `Frame` as `to_frame` takes it, in the dtype of the rows."""

    scaled_origin: Array
    scale: np.floating

    @classmethod
    def of(cls, X: Array) -> "DeviceFrame":
        origin, scale = Frame.of(X)
        with np.errstate(over="ignore"):  # then every row counts as far, which costs only time
            return cls(constant(origin * scale, X), X.dtype.type(scale))


def ceil_div(count: int, size: int) -> int:
    """``triton.cdiv``, without the microseconds that its wrapper takes."""
    return -(-count // size)


def power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def depth_step(width: int, most: int) -> int:
    """How many columns to take at a time. Tensor cores need at least 16."""
    return min(most, max(16, power_of_two_from(width)))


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
def to_frame(values: tl.tensor, scaled_origin: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """``(values - origin) * scale`` in float32. Scaling comes first, so no gap overflows."""
    return (values * scale - scaled_origin).to(tl.float32)


@jit
def load_in_frame(
    X: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    columns: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    origin = tl.load(scaled_origin + columns, mask=columns < D, other=0.0)
    return to_frame(load_rows(X, rows, live, columns, D), origin[None, :], scale)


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


@jit
def exact_paired_squares(
    X: tl.tensor,
    i: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    live: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
) -> tl.tensor:
    """``|X[i] - Y[j]|^2`` in float64, pair by pair."""
    squares = tl.zeros(i.shape, tl.float64)
    for start in range(0, D, BK):
        gaps = paired_gaps(X, i, Y, j, live, start + tl.arange(0, BK), D)
        squares += tl.sum(gaps * gaps, axis=1)
    return squares


@jit
def add_product(total: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """``total + left @ right`` with all the digits of their dtype, on tensor cores if any."""
    if left.dtype == tl.float64:
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=tl.float64)
    else:
        total = tl.dot(left, right, total, input_precision="tf32x3")
    return total


@jit
def add_product_in_float64(total: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """`add_product` for a float64 running ``total``, whatever the dtype of the factors."""
    if left.dtype == tl.float64:
        total = add_product(total, left, right)
    else:
        total += add_product(tl.zeros(total.shape, left.dtype), left, right).to(tl.float64)
    return total


@jit
def any_of(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0
