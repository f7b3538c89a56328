"""The tile of distances that the Triton kernels share."""

from typing import Any

import numpy as np
import triton.language as tl

from gpuclust._backend import Array, central_point, namespace
from gpuclust._kernels.gauge import Gauge
from gpuclust._kernels.gpu.compiler import jit
from gpuclust._kernels.gpu.tiles import depth_step, load_centred

TILE = 64, 32


def tile_arguments(X: Array, Y: Array, gauge: Gauge) -> tuple[tuple[Array, ...], dict[str, Any]]:
    """What a kernel needs for `gauged_tile`: its first seven arguments, and its constants."""
    xp, width = namespace(X), X.shape[1]
    arrays = xp.ascontiguousarray(X), xp.ascontiguousarray(Y), central_point(Y).copy()
    numbers = np.int64(len(X)), np.int64(len(Y)), np.float64(gauge.scale), np.float32(gauge.p)
    constants = {
        "D": width,
        "BK": depth_step(width, 32),
        "FOLD": gauge.fold,
        "FINISH": gauge.finish,
    }
    return (*arrays, *numbers), constants | {"BM": TILE[0], "BN": TILE[1], "warps": 8}


@jit
def gauged_tile(
    X: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    p: tl.tensor,
    D: tl.constexpr,
    BK: tl.constexpr,
    FOLD: tl.constexpr,
    FINISH: tl.constexpr,
) -> tl.tensor:
    """Squares come from three-product TF32 on tensor cores, and from float64 where that cancels."""
    folds = tl.zeros((i.shape[0], j.shape[0]), tl.float32)
    if FOLD == "squares":
        x_norms, y_norms = tl.zeros(i.shape, tl.float32), tl.zeros(j.shape, tl.float32)
        for start in range(0, D, BK):
            x = load_centred(X, origin, i, i_live, start + tl.arange(0, BK), D)
            y = load_centred(Y, origin, j, j_live, start + tl.arange(0, BK), D)
            folds = tl.dot(x, tl.trans(y), folds, input_precision="tf32x3")
            x_norms += tl.sum(x * x, axis=1)
            y_norms += tl.sum(y * y, axis=1)
        norms = x_norms[:, None] + y_norms[None, :]
        folds = norms - 2 * folds
        values = _finished(folds, scale.to(tl.float32), FINISH)
        sound = (folds > norms * 2.0**-5 + 2.0**-100) & (folds < 2.0**127)
        if tl.max((i_live[:, None] & j_live[None, :] & ~sound).to(tl.int32)) > 0:
            exact = tl.zeros(folds.shape, tl.float64)
            for column in range(D):
                wide_gaps = _gaps(X + column, i, i_live, Y + column, j, j_live, D, tl.float64)
                exact += wide_gaps * wide_gaps
            values = tl.where(sound, values, _finished(exact, scale, FINISH).to(tl.float32))
    else:
        for column in range(D):
            sizes = tl.abs(_gaps(X + column, i, i_live, Y + column, j, j_live, D, tl.float32))
            if FOLD == "absolute":
                folds += sizes
            elif FOLD == "unequal":
                folds += (sizes > 0).to(tl.float32)
            else:
                folds = tl.maximum(folds, sizes)
        if FOLD == "power":  # relative to the largest gap, so that no power overflows
            powers, largest = tl.zeros(folds.shape, tl.float32), tl.where(folds > 0, folds, 1.0)
            for column in range(D):
                sizes = tl.abs(_gaps(X + column, i, i_live, Y + column, j, j_live, D, tl.float32))
                powers += tl.exp(tl.log(sizes / largest) * p)
            folds *= tl.exp(tl.log(powers) / p)
        values = folds * scale.to(tl.float32)
    return values


@jit
def _gaps(
    X: tl.tensor,
    i: tl.tensor,
    i_live: tl.tensor,
    Y: tl.tensor,
    j: tl.tensor,
    j_live: tl.tensor,
    D: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    left = tl.load(X + i * D, mask=i_live, other=0.0).to(DTYPE)
    return left[:, None] - tl.load(Y + j * D, mask=j_live, other=0.0).to(DTYPE)[None, :]


@jit
def _finished(squares: tl.tensor, scale: tl.tensor, FINISH: tl.constexpr) -> tl.tensor:
    values = squares * scale
    if FINISH == "root":
        values = tl.sqrt(squares)
    if FINISH == "decay":
        values = tl.exp(-values)
    return values
