"""Learning from one row at a time: find the winner, and move some prototypes toward the row.

Competitive learning moves the winner, a self-organising map also its neighbours on the grid, and
LVQ moves the winner away if its class is wrong. The loop is sequential, so it runs on the host.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined
from gpuclust._kernels.cpu.sequential import sequential
from gpuclust._kernels.cpu.threads import VALUES_BETWEEN_INTERRUPTS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.elementary import exp
from gpuclust._kernels.cpu.vector.least import place_of_least
from gpuclust._kernels.cpu.vector.simd import lanes_for
from gpuclust._ops.shapes import require_shapes

_LANES = lanes_for(np.float64)
_MOST_DRAWS, _DRAWS_AHEAD = 1 << 16, 12
_FAINT_SPREAD = 18.4  # where a Gaussian window is 1e-4 of its peak; units beyond are not moved


class Window(NamedTuple):
    positions: Array  # (2, prototypes) on the grid
    is_bubble: bool


class Teacher(NamedTuple):
    """A prototype of the wrong class is pushed away, but not beyond ``leash`` from its home."""

    row_classes: Array
    prototype_classes: Array
    homes: Array
    leash: float


class Learner:
    """With ``unit_length``, a move is w += gain * x and a rescaling; otherwise gain * (x - w)."""

    def __init__(
        self,
        start: Array,
        unit_length: bool,
        window: Window | None = None,
        teacher: Teacher | None = None,
    ) -> None:
        self._count, width = start.shape
        self._shapes = {"prototypes": (start, "n_clusters, n_features")}
        if window:
            self._shapes["positions"] = window.positions.T, "n_clusters, n_grid_axes"
        if teacher:
            self._shapes["row_classes"] = teacher.row_classes, "n_samples"
            self._shapes["prototype_classes"] = teacher.prototype_classes, "n_clusters"
            self._shapes["homes"] = teacher.homes, "n_clusters, n_features"
        spare = -self._count % _LANES
        stacked = np.pad(start, ((0, spare), (0, 0)), "edge").reshape(-1, _LANES, width)
        self._blocks = aligned(stacked.mT.shape, float)
        self._blocks[:] = stacked.mT
        if window:
            window = window._replace(positions=np.pad(window.positions, ((0, 0), (0, spare))))
        self._rule = unit_length, window, teacher
        self._scratch = aligned((self._count + spare,), float), aligned((_LANES,), float)
        self.quiet_draws = 0

    @property
    def prototypes(self) -> Array:
        return self._blocks.mT.reshape(-1, self._blocks.shape[1])[: self._count].copy()

    def learn(
        self,
        X: Array,
        draws: Array,
        rates: Array,
        widths: Array = None,
        tol: float = 0,
        patience: int = 0,
    ) -> int:
        """Take the rows ``draws`` in turn, and say how many were taken.

        Stops once ``patience`` in a row have each moved the winner by less than ``tol``.
        """
        require_shapes(X=(X, "n_samples, n_features"), **self._shapes)
        schedule = draws.astype(np.int64), rates, rates if widths is None else widths
        stopping = float(tol), patience or -1, self.quiet_draws
        taken, self.quiet_draws = _learn(
            self._blocks, self._count, frozen(X), *schedule, *self._rule, *stopping, *self._scratch
        )
        return int(taken)

    def rounds(
        self, n_rows: int, n_passes: int, weights: Array | None, rng: np.random.Generator | None
    ) -> Iterator[tuple[Array, Array]]:
        """Rows to draw and the draws' numbers, a few at a time. Without ``rng``, in row order."""
        size = min(1 + VALUES_BETWEEN_INTERRUPTS // self._blocks.size, _MOST_DRAWS)
        at_once = max(1, size // n_rows)
        for first in range(0, n_passes, at_once):
            count = min(at_once, n_passes - first)
            draws = np.tile(np.arange(n_rows), (count, 1))
            if weights is not None:  # each row about as often as its weight asks
                offsets = rng.random((count, 1)) if rng else 0.5
                draws = np.searchsorted(np.cumsum(weights), (draws + 1 - offsets) * weights.mean())
                draws = np.minimum(draws, np.flatnonzero(weights)[-1])
            draws = (rng.permuted(draws, axis=1) if rng else draws).ravel()
            for start in range(0, len(draws), size):
                part = draws[start : start + size]
                yield part, first * n_rows + start + np.arange(len(part), dtype=float)


@sequential
def _learn(
    blocks: Array,
    count: int,
    X: Array,
    draws: Array,
    rates: Array,
    widths: Array,
    unit_length: bool,
    window: Any,
    teacher: Any,
    tol: float,
    patience: int,
    quiet: int,
    squares: Array,
    gains: Array,
) -> tuple[int, int]:
    n_blocks, width, _ = blocks.shape
    for turn in range(len(draws)):
        coming = draws[min(turn + _DRAWS_AHEAD, len(draws) - 1)]
        simd.prefetch_rows(X, coming, 1)
        if teacher is not None:
            simd.prefetch(teacher.row_classes, coming)
        i, rate = draws[turn], rates[turn]
        for block in range(n_blocks):
            total = other = simd.zeros_like(blocks)  # in turns, so that no add waits for the last
            for column in range(width):
                gap = simd.load(blocks, (block * width + column) * _LANES) - X[i, column]
                total, other = other, simd.fma(gap, gap, total)
            simd.store(squares, block * _LANES, total + other)
        winner = place_of_least(squares, count)

        if teacher is not None and teacher.row_classes[i] != teacher.prototype_classes[winner]:
            rate = 0.0 if _would_stray(blocks, X, i, winner, rate, teacher) else -rate
        if window is None:
            simd.store(gains, 0, simd.zeros_like(gains))
            gains[winner % _LANES] = rate
            _move(blocks, winner // _LANES, X, i, simd.load(gains, 0), unit_length)
        else:
            for block in range(n_blocks):
                spread = _spread(window, block, winner, widths[turn])
                if window.is_bubble:
                    inside = spread < 1 + 1e-9
                    if simd.bits(inside):
                        own_gains = simd.where(inside, simd.full(rate), 0.0)
                        _move(blocks, block, X, i, own_gains, unit_length)
                elif simd.bits(spread < _FAINT_SPREAD):
                    _move(blocks, block, X, i, exp(spread * -0.5) * rate, unit_length)

        quiet = quiet + 1 if rate * rate * squares[winner] < tol * tol else 0
        if quiet == patience:
            return turn + 1, quiet
    return len(draws), quiet


@inlined
def _spread(window: Window, block: int, winner: int, width: float) -> Any:
    """The squared distances on the grid from a block of units to the winner, in window widths."""
    positions = window.positions
    across = simd.load(positions, block * _LANES) - positions[0, winner]
    down = simd.load(positions, positions.shape[1] + block * _LANES) - positions[1, winner]
    return simd.fma(across, across, down * down) * (1 / (width * width))


@inlined
def _move(blocks: Array, block: int, X: Array, i: int, gains: Any, unit_length: bool) -> None:
    width = blocks.shape[1]
    lengths = other = simd.zeros_like(blocks)
    for column in range(width):
        at = (block * width + column) * _LANES
        w = simd.load(blocks, at)
        w = (
            simd.fma(gains, X[i, column], w)
            if unit_length
            else simd.fma(gains, X[i, column] - w, w)
        )
        simd.store(blocks, at, w)
        if unit_length:
            lengths, other = other, simd.fma(w, w, lengths)
    if unit_length:
        scales = 1 / simd.sqrt(simd.maximum(lengths + other, 1e-300))
        for at in range(block * width * _LANES, (block + 1) * width * _LANES, _LANES):
            simd.store(blocks, at, simd.load(blocks, at) * scales)


@inlined
def _would_stray(blocks: Array, X: Array, i: int, j: int, rate: float, teacher: Teacher) -> bool:
    square = 0.0
    for column in range(blocks.shape[1]):
        w = blocks[j // _LANES, column, j % _LANES]
        square += (w - rate * (X[i, column] - w) - teacher.homes[j, column]) ** 2
    return square > teacher.leash**2
