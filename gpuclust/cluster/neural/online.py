"""Learning from one row at a time: find the winner, and move some prototypes toward the row.

Competitive learning moves the winner, a self-organising map also its neighbours on the grid, and
LVQ moves the winner away if its class is wrong. The loop is sequential, so it runs on the host.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._core.iteration import Progress, Result, iterate, silent
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined
from gpuclust._kernels.cpu.sequential import sequential
from gpuclust._kernels.cpu.threads import VALUES_BETWEEN_INTERRUPTS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.argmin import first_argmin
from gpuclust._kernels.cpu.vector.elementary import exp
from gpuclust._kernels.cpu.vector.simd import lanes_for
from gpuclust._ops.shapes import require_shapes
from gpuclust.cluster.neural.grid import BUBBLE_EDGE

# These change results.
# Units do not move where a Gaussian neighbourhood is below 1e-4 of its peak: -2 ln(1e-4).
_MAX_SCALED_DISTANCE = 18.4
# This bounds the schedule's memory, and groups the shuffles of short passes.
_MAX_DRAWS_AT_ONCE = 1 << 16
_GOLDEN_RATIO = 0.6180339887  # its multiples spread evenly, so that no light row is always missed

# These change only speed.
_LANES = lanes_for(np.float64)
_PREFETCH_DISTANCE = 12


class Neighbourhood(NamedTuple):
    """The neighbourhood function of a self-organising map."""

    positions: Array  # (2, n_prototypes) on the grid
    is_bubble: bool


class Supervision(NamedTuple):
    """LVQ's classes. A push takes no prototype beyond ``max_displacement`` from where it began."""

    row_classes: Array
    prototype_classes: Array
    initial_prototypes: Array
    max_displacement: float


class Schedule(NamedTuple):
    """The learning rate at each of some draws, and for a map the width of the neighbourhood."""

    rates: Array
    widths: Array | None = None


class Learner:
    """Float64 prototypes, laid out for the compiled loop that changes them in place.

    A move is w += rate (x - w). With ``unit_length`` it is w += rate x, and a return to length 1.
    """

    def __init__(
        self,
        prototypes: Array,
        unit_length: bool = False,
        neighbourhood: Neighbourhood | None = None,
        supervision: Supervision | None = None,
    ) -> None:
        self._n_prototypes, n_features = prototypes.shape
        self._shapes = {"prototypes": (prototypes, "n_clusters, n_features")}
        if neighbourhood:
            self._shapes["positions"] = neighbourhood.positions.T, "n_clusters, n_grid_axes"
        if supervision:
            self._shapes["row_classes"] = supervision.row_classes, "n_samples"
            self._shapes["prototype_classes"] = supervision.prototype_classes, "n_clusters"
            self._shapes["initial"] = supervision.initial_prototypes, "n_clusters, n_features"

        # Each block is (n_features, lanes), with one prototype to a lane.
        n_spare = -self._n_prototypes % _LANES
        padded = np.pad(prototypes, ((0, n_spare), (0, 0)), "edge")
        blocks = padded.reshape(-1, _LANES, n_features).mT
        self._blocks = aligned(blocks.shape, float)
        self._blocks[:] = blocks
        if neighbourhood:
            positions = np.pad(neighbourhood.positions, ((0, 0), (0, n_spare)))
            neighbourhood = neighbourhood._replace(positions=positions)
        self._rule = unit_length, neighbourhood, supervision
        self._scratch = aligned((len(padded),), float), aligned((_LANES,), float)
        self.n_quiet_draws = 0

    @property
    def prototypes(self) -> Array:
        """A copy of the (n_prototypes, n_features) prototypes."""
        return self._blocks.mT.reshape(-1, self._blocks.shape[1])[: self._n_prototypes].copy()

    def learn(
        self, X: Array, draws: Array, schedule: Schedule, tol: float = 0.0, patience: int = -1
    ) -> int:
        """Learn from the rows ``draws`` in turn, and return how many of them were taken.

        It stops once ``patience`` in a row have each moved the winner by less than ``tol``.
        """
        require_shapes(X=(X, "n_samples, n_features"), **self._shapes)
        rates, widths = schedule
        n_taken, self.n_quiet_draws = _learn(
            self._blocks,
            self._n_prototypes,
            frozen(X),
            draws.astype(np.int64),
            rates,
            rates if widths is None else widths,
            *self._rule,
            float(tol),
            patience,
            self.n_quiet_draws,
            *self._scratch,
        )
        return int(n_taken)

    def train(
        self,
        X: Array,
        weights: Array | None,
        n_passes: int,
        schedule: Callable[[Array], Schedule],
        rng: np.random.Generator | None,
        progress: Progress = silent,
        tol: float = 0.0,
        patience: int = -1,
    ) -> Result[Array]:
        """Make the passes, with ``schedule(draw_numbers)``; in row order if there is no ``rng``.

        The result holds the prototypes and the passes begun. It has converged if it ran out of
        ``patience``.
        """
        n_at_once = min(1 + VALUES_BETWEEN_INTERRUPTS // self._blocks.size, _MAX_DRAWS_AT_ONCE)
        draws = draw_rows(len(X), n_passes, weights, n_at_once, rng)
        method = _OnlineLearning(self, X, draws, len(X) * n_passes, schedule, tol, patience)
        n_draws = iterate(method, _OnlineState(0, 0.0), sys.maxsize, progress).state.n_draws
        return Result(self.prototypes, -(-n_draws // len(X)), self.n_quiet_draws == patience)


class _OnlineState(NamedTuple):
    n_draws: int
    rate: float


@dataclass(frozen=True)
class _OnlineLearning:
    """A `Method` whose step is as many draws as fit between two looks for Ctrl-C."""

    learner: Learner
    X: Array
    draws: Iterator[Array]
    max_draws: int
    schedule: Callable[[Array], Schedule]
    tol: float
    patience: int

    def step(self, state: _OnlineState) -> _OnlineState:
        draws = next(self.draws)
        schedule = self.schedule(state.n_draws + np.arange(len(draws), dtype=float))
        n_taken = self.learner.learn(self.X, draws, schedule, self.tol, self.patience)
        return _OnlineState(state.n_draws + n_taken, schedule.rates[-1])

    def has_converged(self, previous: _OnlineState, state: _OnlineState) -> bool:
        return state.n_draws == self.max_draws or self.learner.n_quiet_draws == self.patience

    def objective(self, state: _OnlineState) -> float:
        return state.rate


def draw_rows(
    n_samples: int,
    n_passes: int,
    weights: Array | None,
    n_at_once: int,
    rng: np.random.Generator | None,
) -> Iterator[Array]:
    """Yield the row indexes of all passes, at most ``n_at_once`` at a time.

    A pass has ``n_samples`` draws, among which each row comes about as often as its weight asks.
    """
    passes_at_once = max(1, n_at_once // n_samples)
    for first_pass in range(0, n_passes, passes_at_once):
        n_passes_now = min(passes_at_once, n_passes - first_pass)
        draws = np.tile(np.arange(n_samples), (n_passes_now, 1))
        if weights is not None:  # systematic resampling
            passes = first_pass + np.arange(n_passes_now)[:, None]
            offsets = rng.random(passes.shape) if rng else (0.5 + _GOLDEN_RATIO * passes) % 1
            draws = np.searchsorted(np.cumsum(weights), (draws + 1 - offsets) * weights.mean())
            draws = np.minimum(draws, np.flatnonzero(weights)[-1])
        draws = (rng.permuted(draws, axis=1) if rng else draws).ravel()
        for start in range(0, len(draws), n_at_once):
            yield draws[start : start + n_at_once]


@sequential
def _learn(
    blocks: Array,
    n_prototypes: int,
    X: Array,
    draws: Array,
    rates: Array,
    widths: Array,
    unit_length: bool,
    neighbourhood: Any,
    supervision: Any,
    tol: float,
    patience: int,
    n_quiet: int,
    squared_distances: Array,
    lane_rates: Array,
) -> tuple[int, int]:
    """Return how many draws were taken, and how many of the last hardly moved their winner."""
    n_blocks, n_features, _ = blocks.shape
    for turn in range(len(draws)):
        upcoming = draws[min(turn + _PREFETCH_DISTANCE, len(draws) - 1)]
        simd.prefetch_rows(X, upcoming, 1)
        if supervision is not None:
            simd.prefetch(supervision.row_classes, upcoming)
        i, rate = draws[turn], rates[turn]

        for block in range(n_blocks):
            total = other = simd.zeros_like(blocks)  # in turns, so that no add waits for the last
            for column in range(n_features):
                offset = simd.load(blocks, (block * n_features + column) * _LANES) - X[i, column]
                total, other = other, simd.fma(offset, offset, total)
            simd.store(squared_distances, block * _LANES, total + other)
        winner = first_argmin(squared_distances, n_prototypes)

        if supervision is not None:
            is_wrong = supervision.row_classes[i] != supervision.prototype_classes[winner]
            if is_wrong:
                rate = 0.0 if _push_goes_too_far(blocks, X, i, winner, rate, supervision) else -rate
        if neighbourhood is None:
            simd.store(lane_rates, 0, simd.zeros_like(lane_rates))
            lane_rates[winner % _LANES] = rate
            _move(blocks, winner // _LANES, X, i, simd.load(lane_rates, 0), unit_length)
        else:
            for block in range(n_blocks):
                scaled = _scaled_grid_distances(neighbourhood, block, winner, widths[turn])
                is_bubble = neighbourhood.is_bubble
                is_inside = scaled < (BUBBLE_EDGE if is_bubble else _MAX_SCALED_DISTANCE)
                if simd.bits(is_inside):
                    own_rates = simd.full(rate) if is_bubble else exp(scaled * -0.5) * rate
                    _move(blocks, block, X, i, simd.where(is_inside, own_rates, 0.0), unit_length)

        is_quiet = rate * rate * squared_distances[winner] < tol * tol
        n_quiet = n_quiet + 1 if is_quiet else 0
        if n_quiet == patience:
            return turn + 1, n_quiet
    return len(draws), n_quiet


@inlined
def _scaled_grid_distances(
    neighbourhood: Neighbourhood, block: int, winner: int, width: float
) -> Any:
    """Return the squared grid distances from a block of units to the winner, in widths."""
    positions = neighbourhood.positions
    down = simd.load(positions, block * _LANES) - positions[0, winner]
    across = simd.load(positions, positions.shape[1] + block * _LANES) - positions[1, winner]
    return simd.fma(down, down, across * across) * (1 / (width * width))


@inlined
def _move(blocks: Array, block: int, X: Array, i: int, rates: Any, unit_length: bool) -> None:
    """Move each prototype of a block toward row i, at its own rate."""
    n_features = blocks.shape[1]
    squared_norms = other = simd.zeros_like(blocks)
    for column in range(n_features):
        index = (block * n_features + column) * _LANES
        w = simd.load(blocks, index)
        if unit_length:
            w = simd.fma(rates, X[i, column], w)
            squared_norms, other = other, simd.fma(w, w, squared_norms)
        else:
            w = simd.fma(rates, X[i, column] - w, w)
        simd.store(blocks, index, w)
    if unit_length:
        scales = 1 / simd.sqrt(simd.maximum(squared_norms + other, 1e-300))
        for index in range(block * n_features * _LANES, (block + 1) * n_features * _LANES, _LANES):
            simd.store(blocks, index, simd.load(blocks, index) * scales)


@inlined
def _push_goes_too_far(
    blocks: Array, X: Array, i: int, j: int, rate: float, supervision: Supervision
) -> bool:
    """Return whether pushing prototype j away from row i would pass its greatest displacement."""
    squared_displacement = 0.0
    for column in range(blocks.shape[1]):
        w = blocks[j // _LANES, column, j % _LANES]
        pushed = w - rate * (X[i, column] - w)
        squared_displacement += (pushed - supervision.initial_prototypes[j, column]) ** 2
    return squared_displacement > supervision.max_displacement**2
