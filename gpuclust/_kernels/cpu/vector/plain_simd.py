"""The part of `simd` that sequential loops use, in NumPy, for when they cannot be compiled."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.vector.simd import lanes_for

exp = np.exp
maximum = np.maximum
minimum = np.minimum
sqrt = np.sqrt
where = np.where


def lanes_of(array: Array) -> int:
    """Return how many of the array's items make a vector."""
    return lanes_for(array.dtype)


def zeros_like(array: Array) -> Array:
    """Return a vector of zeros in the array's dtype."""
    return np.zeros(lanes_of(array), array.dtype)


def full(scalar: float) -> Array:
    """Return a vector of the scalar's own type, with it in every lane."""
    return np.full(lanes_of(np.asarray(scalar)), scalar)


def fma(left: Array, right: Array, addend: Array) -> Array:
    """Return ``left * right + addend``."""
    return left * right + addend


def bits(mask: Array) -> int:
    """Return a mask as an integer, with lane 0 in the lowest bit."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def load(array: Array, at: int) -> Array:
    """Return the vector of items from flat index ``at``."""
    return array.ravel()[at : at + lanes_of(array)].copy()


def load_first(array: Array, at: int, count: int) -> Array:
    """Return up to ``count`` items from flat index ``at``, then zeros."""
    vector = zeros_like(array)
    vector[:count] = load(array, at)[:count]
    return vector


def store(array: Array, at: int, vector: Array) -> None:
    """Write the lanes from flat index ``at`` on."""
    array.flat[at : at + len(vector)] = vector


def prefetch(*_: Any) -> None:
    """Do nothing, as a prefetch is only a hint."""


prefetch_rows = prefetch
