"""Loading and multiplying tiles of rows, for all the Triton kernels.

The kernels' constants have Triton's usual names. ``D`` is n_features. A tile has ``BM`` rows of one
array and ``BN`` of the other, and a loop over features takes ``BK`` at a step. ``live`` marks the
rows of a tile that lie within their array.
"""

from typing import NamedTuple

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, constant
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.scaling import Frame

INF = tl.constexpr(float("inf"))


class DeviceScaling(NamedTuple):
    """The centring and scale of some rows, in their dtype, as `centre_and_scale` takes them."""

    scaled_origin: Array
    scale: np.floating

    @classmethod
    def of(cls, X: Array) -> "DeviceScaling":
        """Return the centring and scale that suit ``X``, with the origin on its device."""
        origin, scale = Frame.of(X)
        with np.errstate(over="ignore"):  # then every row counts as far, which costs only time
            return cls(constant(origin * scale, X), X.dtype.type(scale))


def ceil_div(dividend: int, divisor: int) -> int:
    """Return ``triton.cdiv``, without the microseconds that its wrapper takes."""
    return -(-dividend // divisor)


def next_power_of_two(number: int) -> int:
    """Return the smallest power of two that is at least ``number``."""
    return 1 << (number - 1).bit_length()


def features_per_step(n_features: int, max_step: int) -> int:
    """Return ``BK``, a power of two up to ``max_step``. Tensor cores need at least 16."""
    return min(max_step, max(16, next_power_of_two(n_features)))


@jit
def row_range(block: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """Return a block's row numbers, in 64 bits, as a row times ``D`` can pass 2**31."""
    return block.to(tl.int64) * SIZE + tl.arange(0, SIZE)


@jit
def load_rows(
    X: tl.tensor, rows: tl.tensor, live: tl.tensor, features: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """Return ``X[rows][:, features]``, with zeros for rows not live and features past ``D``."""
    mask = live[:, None] & (features < D)[None, :]
    return tl.load(X + rows.to(tl.int64)[:, None] * D + features[None, :], mask=mask, other=0.0)


@jit
def load_centred(
    X: tl.tensor,
    origin: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    features: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    """Return `load_rows` minus the (D,) point ``origin``."""
    centre = tl.load(origin + features, mask=features < D, other=0.0)
    return load_rows(X, rows, live, features, D) - centre[None, :]


@jit
def centre_and_scale(values: tl.tensor, scaled_origin: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Return ``(values - origin) * scale`` in float32.

    Scaling comes first, so that no difference overflows.
    """
    return (values * scale - scaled_origin).to(tl.float32)


@jit
def load_scaled(
    X: tl.tensor,
    scaled_origin: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    features: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    """Return `load_rows`, centred and scaled by `centre_and_scale`."""
    origin = tl.load(scaled_origin + features, mask=features < D, other=0.0)
    return centre_and_scale(load_rows(X, rows, live, features, D), origin[None, :], scale)


@jit
def paired_differences(
    X: tl.tensor,
    i: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    live: tl.tensor,
    features: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    """Return the given features of ``X[i] - Y[j]`` in float64, for each pair of indexes."""
    x = load_rows(X, i, live, features, D).to(tl.float64)
    y = load_rows(Y, j, live, features, D).to(tl.float64)
    return x - y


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
    """Return ``|X[i] - Y[j]|^2`` in float64, for each pair of indexes."""
    squares = tl.zeros(i.shape, tl.float64)
    for start in range(0, D, BK):
        differences = paired_differences(X, i, Y, j, live, start + tl.arange(0, BK), D)
        squares += tl.sum(differences * differences, axis=1)
    return squares


@jit
def add_product(total: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Return ``total + left @ right`` with all the digits of their dtype, on any tensor cores."""
    if left.dtype == tl.float64:
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=tl.float64)
    else:
        total = tl.dot(left, right, total, input_precision="tf32x3")
    return total


@jit
def add_product_in_float64(total: tl.tensor, left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Return `add_product` for a float64 running ``total``, whatever the dtype of the factors."""
    if left.dtype == tl.float64:
        total = add_product(total, left, right)
    else:
        total += add_product(tl.zeros(total.shape, left.dtype), left, right).to(tl.float64)
    return total


@jit
def any_of(flags: tl.tensor) -> tl.tensor:
    """Return whether any flag in the tile is set."""
    return tl.max(flags.to(tl.int32)) > 0
