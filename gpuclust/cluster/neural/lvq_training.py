"""Learning vector quantisation, LVQ1 (Kohonen, 2001). The prototype p nearest to a row x moves by

    +rate (x - p)   if it has the row's class, and by
    -rate (x - p)   if not.

Where classes overlap, a prototype can win more wrong rows than right ones, and would then be pushed
away without end. So a push takes none beyond a greatest displacement from where it began: online,
such a push is skipped; in a batch, which sums many, it is cut short.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, namespace, squared_norms, to_device_of, to_host
from gpuclust._core.context import Context
from gpuclust._core.iteration import Progress, Result, iterate
from gpuclust._data import assignment
from gpuclust._data.extremes import Extremes
from gpuclust._ops.group_sums import group_sums


class Codebook(NamedTuple):
    """The prototypes and what limits their moves. Points are float64."""

    prototypes: Array
    classes: Array  # int32 indexes into classes_
    initial_prototypes: Array
    max_displacement: float

    def pulled_in(self, extremes: Extremes) -> "Codebook":
        """Return the codebook in the coordinates of rows whose extremes are pulled in."""
        if not len(self.prototypes):
            return self
        return self._replace(
            prototypes=extremes.pulled_in(self.prototypes),
            initial_prototypes=extremes.pulled_in(self.initial_prototypes),
        )

    def put_back(self, extremes: Extremes, start: "Codebook") -> "Codebook":
        """Undo ``start.pulled_in`` after training, which may have added prototypes."""
        prototypes = extremes.put_back(self.prototypes)
        initial_prototypes = extremes.put_back(self.initial_prototypes)
        n_old = len(start.prototypes)
        # Pulling in can clip a far prototype, and that is no move of its own.
        round_trip = extremes.put_back(start.pulled_in(extremes).prototypes)
        prototypes[:n_old] += start.prototypes - round_trip
        initial_prototypes[:n_old] = start.initial_prototypes
        return self._replace(prototypes=prototypes, initial_prototypes=initial_prototypes)


@dataclass(frozen=True)
class LVQTraining:
    """Passes of LVQ1 over the rows of a context, from a codebook on the host."""

    context: Context
    row_classes: Array  # int32 indexes into classes_
    learning_rate: float
    n_passes: int
    decays: bool  # whether the learning rate falls evenly to 0

    def online(
        self, codebook: Codebook, rng: np.random.Generator | None, progress: Progress
    ) -> Result[Array]:
        """Return the host prototypes after one move for each draw; in row order without ``rng``."""
        from gpuclust.cluster.neural.online import Learner, Schedule, Supervision  # imports Numba

        def schedule(draw_numbers: Array) -> Schedule:
            if not self.decays:
                return Schedule(np.full_like(draw_numbers, self.learning_rate))
            fraction_done = draw_numbers / (self.context.n_samples * self.n_passes)
            return Schedule(self.learning_rate * (1 - fraction_done))

        prototypes, classes, initial_prototypes, max_displacement = codebook
        supervision = Supervision(self.row_classes, classes, initial_prototypes, max_displacement)
        learner = Learner(prototypes, supervision=supervision)
        X, weights = self.context.X, self.context.weights
        return learner.train(X, weights, self.n_passes, schedule, rng, progress)

    def batch(self, codebook: Codebook, progress: Progress) -> Result[Array]:
        """Return the host prototypes after one summed move for each pass."""
        prototypes, classes, initial_prototypes = map(self.context.device.put, codebook[:3])
        on_device = Codebook(prototypes, classes, initial_prototypes, codebook.max_displacement)
        method = _BatchLVQ(self, self.context.rows_device.put(self.row_classes), on_device)
        result = iterate(method, _BatchState(prototypes, 0), self.n_passes, progress)
        return Result(to_host(result.state.prototypes), result.n_iter, result.converged)


class _BatchState(NamedTuple):
    prototypes: Array
    n_passes: int


@dataclass(frozen=True)
class _BatchLVQ:
    """The batch form of the rule, as a `Method` that ends with its schedule."""

    training: LVQTraining
    row_classes: Array  # on the device of the rows
    codebook: Codebook  # on that of the parameters

    def step(self, state: _BatchState) -> _BatchState:
        """Move each prototype by the mean of its moves, as far as that many single moves go."""
        context, prototypes = self.training.context, state.prototypes
        xp, n_prototypes = namespace(prototypes), prototypes.shape[0]
        rows_xp = namespace(self.row_classes)
        winners = context.rows.map(assignment.labels, context.to_device(prototypes))
        winner_classes = rows_xp.take(to_device_of(self.codebook.classes, winners), winners)
        # Each prototype has one group for its right rows, and a later one for its wrong rows.
        groups = rows_xp.where(winner_classes == self.row_classes, winners, winners + n_prototypes)
        sums = group_sums(context.X, groups, xp.concat([prototypes] * 2), context.weights)
        right, wrong = sums.weights[:n_prototypes], sums.weights[n_prototypes:]
        summed_moves = sums.offsets[:n_prototypes, :] - sums.offsets[n_prototypes:, :]

        won = (right + wrong)[:, None]
        n_draws = won * (context.n_samples / context.validate().weight)
        # So many single moves toward one target would cover this fraction of the way.
        rate = self._decay(state) * (1 - (1 - self.training.learning_rate) ** n_draws)
        moved = prototypes + rate * summed_moves / xp.where(won > 0, won, 1.0)
        limited = self._limit_pushes(prototypes, moved, is_pushed=(wrong > right)[:, None])
        return _BatchState(limited, state.n_passes + 1)

    def has_converged(self, previous: _BatchState, state: _BatchState) -> bool:
        return state.n_passes == self.training.n_passes

    def objective(self, state: _BatchState) -> float:
        return self.training.learning_rate * self._decay(state)

    def _decay(self, state: _BatchState) -> float:
        return 1 - state.n_passes / self.training.n_passes

    def _limit_pushes(self, prototypes: Array, moved: Array, is_pushed: Array) -> Array:
        """Hold back those that win mostly wrong rows. The others go where their rows are."""
        xp, initial = namespace(moved), self.codebook.initial_prototypes
        offsets = moved - initial
        displacements = xp.sqrt(squared_norms(offsets))[:, None]
        previous_displacements = xp.sqrt(squared_norms(prototypes - initial))[:, None]
        limits = xp.maximum(previous_displacements, self.codebook.max_displacement)
        is_held = is_pushed & (displacements > limits)
        scales = xp.where(is_held, limits / xp.where(is_held, displacements, 1.0), 1.0)
        return initial + offsets * scales
