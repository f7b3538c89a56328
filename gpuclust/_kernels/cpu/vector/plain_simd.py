"""The part of `simd` that sequential loops use, in NumPy, for when they cannot be compiled."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.vector.simd import lanes_for

exp, maximum, minimum, sqrt, where = np.exp, np.maximum, np.minimum, np.sqrt, np.where


def lanes_of(array: Array) -> int:
    return lanes_for(array.dtype)


def zeros_like(array: Array) -> Array:
    return np.zeros(lanes_of(array), array.dtype)


def full(scalar: float) -> Array:
    return np.full(lanes_of(np.asarray(scalar)), scalar)


def fma(left: Array, right: Array, addend: Array) -> Array:
    return left * right + addend


def bits(mask: Array) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def load(array: Array, at: int) -> Array:
    return array.ravel()[at : at + lanes_of(array)].copy()


def load_first(array: Array, at: int, count: int) -> Array:
    vector = zeros_like(array)
    vector[:count] = load(array, at)[:count]
    return vector


def store(array: Array, at: int, vector: Array) -> None:
    array.flat[at : at + len(vector)] = vector


def prefetch(*_: Any) -> None:
    """Only a hint."""


prefetch_rows = prefetch
