"""LVQ's prototypes, and the batch form of its rule."""

from typing import NamedTuple

from gpuclust._backend import Array, namespace, squared_norms, to_device_of
from gpuclust._core.context import Context
from gpuclust._data import assignment
from gpuclust._data.extremes import Extremes
from gpuclust._ops.group_sums import group_sums


class Codebook(NamedTuple):
    points: Array  # float64, on the host like the rest
    classes: Array  # indexes into classes_
    homes: Array
    leash: float

    def pulled_in(self, extremes: Extremes) -> "Codebook":
        if not len(self.points):
            return self
        points, homes = extremes.pulled_in(self.points), extremes.pulled_in(self.homes)
        return self._replace(points=points, homes=homes)

    def put_back(self, extremes: Extremes, start: "Codebook") -> "Codebook":
        """Undoes ``start.pulled_in`` after training, which may have added prototypes."""
        points, homes = extremes.put_back(self.points), extremes.put_back(self.homes)
        n_old = len(start.points)
        # Pulling in can clip a far prototype, and that is no move of its own.
        points[:n_old] += start.points - extremes.put_back(start.pulled_in(extremes).points)
        homes[:n_old] = start.homes
        return self._replace(points=points, homes=homes)


def batch_step(context: Context, codes: Array, book: Codebook, rate: float, fade: float) -> Array:
    """The mean of a prototype's moves, taken as far as that many single moves would go."""
    xp, count = namespace(book.points), book.points.shape[0]
    winners = context.rows.map(assignment.labels, context.to_device(book.points))
    rows_xp = namespace(codes)
    is_right = rows_xp.take(to_device_of(book.classes, codes), winners) == codes
    sides = rows_xp.where(is_right, winners, winners + count)
    sums = group_sums(context.X, sides, xp.concat([book.points] * 2), context.weights)
    pull = sums.offsets[:count, :] - sums.offsets[count:, :]
    won = (sums.weights[:count] + sums.weights[count:])[:, None]
    reach = fade * (1 - (1 - rate) ** (won * (context.rows.shape[0] / context.validate().weight)))
    strayed = book.points + reach * pull / xp.where(won > 0, won, 1.0) - book.homes

    def radii(offsets: Array) -> Array:
        return xp.sqrt(squared_norms(offsets))[:, None]

    # Only pushes are held back: a prototype that wins mostly right rows goes where they are.
    pushed = (sums.weights[count:] > sums.weights[:count])[:, None]
    most = xp.maximum(radii(book.points - book.homes), book.leash)
    held = pushed & (radii(strayed) > most)
    return book.homes + strayed * xp.where(held, most / xp.where(held, radii(strayed), 1.0), 1.0)
