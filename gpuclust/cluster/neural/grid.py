"""The grid of a self-organising map. Nothing here makes a units x units table."""

import math
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len

from gpuclust._backend import Array, chunks, constant, namespace

BUBBLE_EDGE = 1 + 1e-9  # a unit exactly one width away is inside, however it rounds
# Up to here two matrix products beat an FFT, and are too small to wake BLAS threads.
_LONGEST_PRODUCT_SIDE = 60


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
        """Return how far down and across each unit is, as (2, n_units)."""
        rows, columns = np.divmod(np.arange(self.size), self.n_columns)
        shifts = rows % 2 / 2 if self.is_hexagonal else 0.0
        return np.stack([rows * self._row_pitch, columns + shifts])

    def are_adjacent(self, first: Array, second: Array) -> Array:
        """Return whether units touch: each does 8 on a rectangular grid, and 6 on a hexagonal."""
        positions = self.positions()
        return np.hypot(*(positions[:, first] - positions[:, second])) < 1.5

    def adjacent_pairs(self) -> tuple[Array, Array]:
        """Return the first and second units of all pairs that touch, each pair once."""
        steps = np.unique([1, self.n_columns - 1, self.n_columns, self.n_columns + 1])
        first = np.repeat(np.arange(self.size), len(steps))
        second = first + np.tile(steps, self.size)
        is_pair = (first < second) & (second < self.size)
        first, second = first[is_pair], second[is_pair]
        touching = self.are_adjacent(first, second)
        return first[touching], second[touching]

    def smooth(self, values: Array, width: float, is_bubble: bool) -> Array:
        """Return for each unit the sum of all ``values``, weighted by its neighbourhood function.

        That is a convolution. A hexagonal grid is every other cell of one twice as fine across.
        """
        xp = namespace(values)
        fine = 2 if self.is_hexagonal else 1
        shape = self.n_rows, fine * self.n_columns
        steps = self._row_pitch, 1 / fine
        rows, columns = np.divmod(np.arange(self.size), self.n_columns)
        cells = rows * shape[1] + fine * columns + rows % fine
        sources = np.full(math.prod(shape), self.size)  # cells with no unit read a row of zeros
        sources[cells] = np.arange(self.size)
        sources, cells = constant(sources, values), constant(cells, values)

        planes = xp.concat([values, xp.zeros_like(values[:1, :])]).T
        smoothed = []
        for part in chunks(planes.shape[0], 4 * math.prod(shape), values):
            images = xp.reshape(xp.take(planes[part, :], sources, axis=1), (-1, *shape))
            if is_bubble or max(shape) > _LONGEST_PRODUCT_SIDE:
                images = _convolve_by_fft(images, steps, width, is_bubble)
            else:
                images = _convolve_by_products(images, steps, width)
            smoothed.append(xp.take(xp.reshape(images, (images.shape[0], -1)), cells, axis=1))
        return xp.concat(smoothed).T


def _convolve_by_products(images: Array, steps: tuple[float, float], width: float) -> Array:
    """Convolve with a Gaussian, which is one down the grid times one across it."""
    places = (step * np.arange(side) for step, side in zip(steps, images.shape[1:], strict=True))
    down, across = (np.exp(-(((x[:, None] - x) / width) ** 2) / 2) for x in places)
    return constant(down, images) @ images @ constant(across, images)


def _convolve_by_fft(
    images: Array, steps: tuple[float, float], width: float, is_bubble: bool
) -> Array:
    """Convolve with either neighbourhood function, on images padded so that nothing wraps."""
    xp, (_, n_rows, n_columns) = namespace(images), images.shape
    padded = [next_fast_len(2 * side - 1, real=True) for side in (n_rows, n_columns)]
    down, across = (np.minimum(np.arange(side), side - np.arange(side)) for side in padded)
    scaled = ((down[:, None] * steps[0]) ** 2 + (across * steps[1]) ** 2) / width**2
    neighbourhood = (scaled < BUBBLE_EDGE).astype(float) if is_bubble else np.exp(-scaled / 2)
    spectra = xp.fft.rfftn(images, s=padded, axes=(1, 2)) * xp.fft.rfftn(
        constant(neighbourhood, images)
    )
    return xp.fft.irfftn(spectra, s=padded, axes=(1, 2))[:, :n_rows, :n_columns]
