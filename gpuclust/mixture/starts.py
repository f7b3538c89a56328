"""First parameters for EM."""

from dataclasses import dataclass, replace

import numpy as np

from gpuclust._backend import (
    Array,
    all_to_device_of,
    as_float64,
    chunks,
    constant,
    namespace,
    safe_origin,
    to_device_of,
)
from gpuclust._core.iteration import silent
from gpuclust._data import ResidentRows, Rows, Sample
from gpuclust._ops.group_sums import group_sums
from gpuclust._ops.nearest import nearest
from gpuclust._ops.soft_sums import Components, SoftSums, moments
from gpuclust.cluster.kmeans.fuzzy import Memberships
from gpuclust.cluster.kmeans.relocation import rough_centres
from gpuclust.cluster.kmeans.seeding import kmeans_plus_plus, random_rows
from gpuclust.mixture.em import Density, Mixture, Trainer

_CENTRE_FINDERS = {
    "kmeans": rough_centres,
    "k-means++": kmeans_plus_plus,
    "random_from_data": random_rows,
}
METHODS = (*_CENTRE_FINDERS, "random")

_CRISP = 1 + 2.0**-20  # a fuzzifier under which each row goes to its nearest centre
_AUDITION_STEPS = 3
_CLEAR_GAIN = 1e-4  # or rounding, and so the backend, would choose between equal starts


@dataclass(frozen=True)
class Starter:
    trainer: Trainer
    sample: Sample
    deviations: Array  # of each column, on the host

    def start(self, method: str, blank: Mixture, rng: np.random.Generator) -> Mixture:
        """``blank`` stands in for any component that gets no rows.

        A column in large units decides k-means on the raw data, and many noise columns decide it
        on standardised data. So both are tried, and the likelier after a few steps wins.
        """
        if method == "random":
            return self._from_random_shares(blank, rng)
        xp, candidates = namespace(blank.means), []
        for scales in self._scalings():
            centres = self._centres(method, blank.means.shape[0], scales, rng)
            centres = to_device_of(centres, blank.means)
            mixture = self.around(centres, blank, scales)
            if (priors := self.trainer.priors) is not None:
                # The largest cluster has to start as the component of largest prior.
                order = xp.take(xp.argsort(mixture.weights), xp.argsort(xp.argsort(priors)))
                mixture = self.around(xp.take(centres, order, axis=0), blank, scales)
            candidates.append(mixture)
        first, last = candidates[0], candidates[-1]
        if last is not first and self._audition(last) > self._audition(first) + _CLEAR_GAIN:
            return last
        return first

    def around(self, centres: Array, blank: Mixture, scales: Array | None = None) -> Mixture:
        """The components of the rows nearest to each centre."""
        xp = namespace(centres)
        scales = to_device_of(self._scalings()[0] if scales is None else scales, centres)
        biases = xp.zeros_like(centres[:, 0])
        crisp = Components(
            centres, xp.broadcast_to(scales, centres.shape), biases, Memberships(_CRISP)
        )
        former = replace(blank, means=as_float64(centres))
        free = replace(self.trainer, priors=None)
        return free.step(self._rows(), Density(crisp, 0.0), former)[0]

    def _centres(self, method: str, count: int, scales: Array, rng: np.random.Generator) -> Array:
        """The means of clusters that are found on the scaled columns.

        Undoing the scales would not do: it rounds an extreme value by more than the others' spread.
        """
        X, weights = self.sample
        xp, origin = namespace(X), safe_origin(X)
        scaled = (X - origin) * scales
        centres = _CENTRE_FINDERS[method](ResidentRows(scaled, weights), count, rng)
        anchors = as_float64(centres / scales + origin)
        sums = group_sums(X, nearest(scaled, centres), anchors, weights)
        return xp.astype(anchors + sums.mean_offsets(), X.dtype)

    def _rows(self) -> Rows:
        return ResidentRows(*self.sample)

    def _scalings(self) -> list[Array]:
        X, varying = self.sample.X, self.deviations[self.deviations > 0]
        widest = varying.max(initial=0) or 1.0
        scalings = [np.full(X.shape[1], 1 / widest)]
        if widest > 2 * varying.min(initial=np.inf):
            scalings.append(1 / np.where(self.deviations > 0, self.deviations, widest))
        return [constant(scales, X, X.dtype) for scales in scalings]

    def _audition(self, mixture: Mixture) -> float:
        brief = replace(self.trainer, max_iter=_AUDITION_STEPS, progress=silent)
        return brief.fit(self._rows(), mixture).history[-1]

    def _from_random_shares(self, blank: Mixture, rng: np.random.Generator) -> Mixture:
        (X, weights), family = self.sample, self.trainer.family
        xp, count = namespace(X), blank.means.shape[0]
        anchors = xp.broadcast_to(safe_origin(X), blank.means.shape)
        sums = SoftSums(0.0, 0.0, 0.0, 0.0)
        for part in chunks(X.shape[0], blank.means.size, X):
            shares = rng.random((count, part.stop - part.start))
            counts = constant(shares / shares.sum(axis=0), X) * weights[part]
            totals = all_to_device_of(
                moments(X[part, :], counts, anchors, family.squares), blank.means
            )
            sums += SoftSums(totals[0], totals[1], totals[2], objective=0.0)
        weights = sums.weights / namespace(sums.weights).sum(sums.weights)
        return family.maximise(
            sums, to_device_of(anchors, weights), replace(blank, weights=weights)
        )
