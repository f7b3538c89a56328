"""Tables in which "no data" is written as an extreme number."""

import numpy as np

from tests.support import hard_table

FILLS = [-9999, 1e20, np.finfo(np.float32).min]


def every_filling(shape, dtype):
    """Each fill value: in the first row, in all of the last row, and in most of a column."""
    for fill in FILLS:
        for place in (np.s_[0, 0], np.s_[-1, :], np.s_[: 2 * shape[0] // 3, 0]):
            X = hard_table("plain", shape, dtype)
            X[place] = fill
            yield X
