"""The grid of a self-organising map. Nothing here makes a units x units table."""

import math
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len

from gpuclust._backend import Array, chunks, constant, namespace


class Grid(NamedTuple):
    """Neighbouring units are 1 apart. On a hexagonal grid, odd rows are shifted by a half."""

    n_rows: int
    n_columns: int
    is_hexagonal: bool

    @property
    def size(self) -> int:
        return self.n_rows * self.n_columns

    @property
    def _row_pitch(self) -> float:
        return math.sqrt(0.75) if self.is_hexagonal else 1.0

    def positions(self) -> Array:
        """(2, units): how far down and across each unit is."""
        rows, columns = np.divmod(np.arange(self.size), self.n_columns)
        return np.stack([rows * self._row_pitch, columns + self.is_hexagonal * (rows % 2) / 2])

    def are_adjacent(self, first: Array, second: Array) -> Array:
        """A unit touches 8 others on a rectangular grid, and 6 on a hexagonal one."""
        positions = self.positions()
        return np.hypot(*(positions[:, first] - positions[:, second])) < 1.5

    def adjacent_pairs(self) -> tuple[Array, Array]:
        """Each pair once."""
        steps = np.unique([1, self.n_columns - 1, self.n_columns, self.n_columns + 1])
        first = np.repeat(np.arange(self.size), len(steps))
        second = first + np.tile(steps, self.size)
        first, second = (
            units[(second < self.size) & (second > first)] for units in (first, second)
        )
        touching = self.are_adjacent(first, second)
        return first[touching], second[touching]

    def smooth(self, values: Array, width: float, is_bubble: bool) -> Array:
        """For each unit, the sum of all units' ``values`` under the window around it.

        That is a convolution. A hexagonal grid is every other cell of one twice as fine across.
        """
        xp, fine = namespace(values), 1 + self.is_hexagonal
        cells = self.n_rows, fine * self.n_columns
        padded = [next_fast_len(2 * count - 1, real=True) for count in cells]
        down, across = (np.minimum(np.arange(n), n - np.arange(n)) for n in padded)
        spread = ((down[:, None] * self._row_pitch) ** 2 + (across / fine) ** 2) / width**2
        window = (spread < 1 + 1e-9).astype(float) if is_bubble else np.exp(-spread / 2)
        spectrum = xp.fft.rfftn(constant(window, values))

        rows, columns = np.divmod(np.arange(self.size), self.n_columns)
        columns = fine * columns + rows % fine
        sources = np.full(cells, self.size)  # cells with no unit read a row of zeros
        sources[rows, columns] = np.arange(self.size)
        sources, targets = (
            constant(sources.ravel(), values),
            constant(rows * padded[1] + columns, values),
        )
        planes, smoothed = xp.concat([values, xp.zeros_like(values[:1, :])]).T, []
        for part in chunks(planes.shape[0], math.prod(padded), values):
            laid_out = xp.reshape(xp.take(planes[part, :], sources, axis=1), (-1, *cells))
            product = xp.fft.rfftn(laid_out, s=padded, axes=(1, 2)) * spectrum
            result = xp.fft.irfftn(product, s=padded, axes=(1, 2))
            smoothed.append(xp.take(xp.reshape(result, (result.shape[0], -1)), targets, axis=1))
        return xp.concat(smoothed).T
