"""Selecting the smallest keys in linear time. Each key takes its entry of ``order`` with it."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import inlined


@inlined
def select_smallest(keys: Array, order: Array, n_keys: int, n_wanted: int) -> None:
    """Move the ``n_wanted`` smallest to the front, with a largest of them last.

    Of equal keys, those with the lowest ``order`` count as smaller.
    """
    quickselect(keys, order, 0, n_keys, n_wanted)
    cutoff = keys[0]
    for place in range(n_wanted):
        cutoff = max(cutoff, keys[place])
    first_tie = _partition(keys, order, 0, n_wanted, cutoff, False)
    after_ties = _partition(keys, order, n_wanted, n_keys, cutoff, True)
    if after_ties > n_wanted:
        quickselect(order, keys, first_tie, after_ties, n_wanted)


@inlined
def quickselect(keys: Array, order: Array, first: int, last: int, middle: int) -> None:
    """Reorder the places so that no key before ``middle`` exceeds one from there on."""
    draw = np.uint64(middle)
    while last - first > 1:
        # Knuth's linear congruential generator picks the pivot.
        draw = draw * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        pivot = keys[first + np.int64(draw >> np.uint64(33)) % (last - first)]
        split = _partition(keys, order, first, last, pivot, False)
        if split == first:  # the pivot is the minimum, so set all that equal it aside
            split = _partition(keys, order, first, last, pivot, True)
            if middle <= split:
                return
        if middle < split:
            last = split
        else:
            first = split


@inlined
def _partition(
    keys: Array, order: Array, first: int, last: int, pivot: float, or_equal: bool
) -> Any:
    """Move the keys below the pivot to the front, and return the place after them.

    No branch depends on a key, as those cannot be predicted.
    """
    split = np.uint64(first)
    for place in range(np.uint64(first), np.uint64(last)):
        key, row = keys[place], order[place]
        keys[place], order[place] = keys[split], order[split]
        keys[split], order[split] = key, row
        split += np.uint64((key < pivot) | (or_equal & (key == pivot)))
    return np.int64(split)
