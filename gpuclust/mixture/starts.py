"""Starts for EM: an M-step on a hard partition of a sample, or on random responsibilities."""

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
    serial_blas_for,
    to_device_of,
    to_host,
)
from gpuclust._core.iteration import iterate
from gpuclust._data import ResidentRows, Sample
from gpuclust._ops.nearest import nearest
from gpuclust._ops.soft_sums import SecondMoments, SoftSums, moments
from gpuclust.cluster.kmeans.starts import SEEDINGS
from gpuclust.mixture.em import EM, EMState, Mixture, Statistics

# scikit-learn's names for the seedings.
_SEEDING_NAMES = {"kmeans": "k-means", "k-means++": "k-means++", "random_from_data": "random"}
METHODS = (*_SEEDING_NAMES, "random")

# These change results.
_MAX_LIKE_DEVIATIONS = 2  # columns within this ratio gain nothing from being standardised
_TRIAL_STEPS = 3  # after which the likelier start nearly always stays so
_CLEAR_GAIN = 1e-4  # or rounding, and so the backend, would choose between equal starts


@dataclass(frozen=True)
class Starter:
    """Makes starts for ``em`` on a sample of its rows."""

    em: EM
    sample: Sample
    deviations: Array  # of each column, on the host
    default: Mixture  # stands in for any component that gets no rows

    def start(self, method: str, rng: np.random.Generator) -> Mixture:
        """Return the start that ``init_params`` names.

        A column in large units decides k-means on the raw data, and many noise columns decide it
        on standardised data. So both are tried, and the likelier after a few steps wins.
        """
        if method == "random":
            return self._from_random_responsibilities(rng)
        starts = [self._from_seeding(method, scales, rng) for scales in self._scalings()]
        if len(starts) == 1:
            return starts[0]
        raw, standardised = starts
        return standardised if self._trial(standardised) > self._trial(raw) + _CLEAR_GAIN else raw

    def around(self, means: Array) -> Mixture:
        """Return the components of the rows nearest to each of these means."""
        X = self.sample.X
        labels = nearest(X, to_device_of(means, X))
        return self._from_labels(to_host(labels), to_host(as_float64(means)))

    def _scalings(self) -> list[Array]:
        """Return factors for the columns: all alike, and if it matters, those that standardise."""
        X, varying = self.sample.X, self.deviations[self.deviations > 0]
        widest = varying.max(initial=0) or 1.0
        scalings = [np.full(X.shape[1], 1 / widest)]
        if widest > _MAX_LIKE_DEVIATIONS * varying.min(initial=np.inf):
            scalings.append(1 / np.where(self.deviations > 0, self.deviations, widest))
        return [constant(scales, X, X.dtype) for scales in scalings]

    def _from_seeding(self, method: str, scales: Array, rng: np.random.Generator) -> Mixture:
        """Return the components of the clusters that a seeding finds in the scaled columns."""
        X, weights = self.sample
        origin = safe_origin(X)
        scaled = (X - origin) * scales
        n_components = self.default.means.shape[0]
        centres = SEEDINGS[_SEEDING_NAMES[method]](ResidentRows(scaled, weights), n_components, rng)
        labels = to_host(nearest(scaled, centres))
        centres = to_host(as_float64(centres / scales + origin))
        if self.em.priors is not None:
            # The largest cluster has to start as the component of largest prior.
            sizes = np.bincount(labels, to_host(weights), n_components)
            prior_ranks = np.argsort(np.argsort(to_host(self.em.priors), stable=True))
            order = np.argsort(sizes, stable=True)[prior_ranks]
            labels, centres = np.argsort(order)[labels], centres[order]
        return self._from_labels(labels, centres)

    @np.errstate(all="ignore")  # the M-step's own check names the cause
    def _from_labels(self, labels: Array, centres: Array) -> Mixture:
        """Take an M-step in which each row belongs wholly to its cluster. Both are on the host."""
        X, weights = to_host(self.sample.X), to_host(self.sample.weights)
        second_moments = self.em.family.second_moments
        totals, anchors = _cluster_statistics(X, weights, labels, centres, second_moments)
        like = self.default.means
        counts, offsets, products = (to_device_of(total, like) for total in totals)
        sums = SoftSums(counts, offsets, products, objective=0.0)
        anchors = to_device_of(anchors, like)
        return self._m_step(Statistics(sums, anchors), replace(self.default, means=anchors))

    def _from_random_responsibilities(self, rng: np.random.Generator) -> Mixture:
        X, weights = self.sample
        like = self.default.means
        anchors = namespace(X).broadcast_to(safe_origin(X), like.shape)
        sums = SoftSums(0.0, 0.0, 0.0, 0.0)
        for part in chunks(X.shape[0], like.size, X):
            draws = rng.random((like.shape[0], part.stop - part.start))
            responsibilities = constant(draws / draws.sum(axis=0), X) * weights[part]
            totals = moments(X[part, :], responsibilities, anchors, self.em.family.second_moments)
            counts, offsets, second_moments = all_to_device_of(totals, like)
            sums += SoftSums(counts, offsets, second_moments, objective=0.0)
        return self._m_step(Statistics(sums, to_device_of(anchors, like)), self.default)

    def _m_step(self, statistics: Statistics, mixture: Mixture) -> Mixture:
        return replace(self.em, priors=None).m_step(statistics, mixture)

    def _trial(self, mixture: Mixture) -> float:
        """Return the log-likelihood of the sample after a few steps from this start."""
        em = replace(self.em, rows=ResidentRows(*self.sample))
        return em.objective(iterate(em, EMState(mixture), _TRIAL_STEPS).state)


def _cluster_statistics(
    X: Array, weights: Array, labels: Array, centres: Array, second_moments: SecondMoments
) -> tuple[tuple[Array, Array, Array], Array]:
    """Return each cluster's weight, offsets and second moments, and the anchor that they are about.

    That is its heaviest row, from which equal values differ by exactly 0; or if it is empty, its
    centre.
    """
    n_clusters, n_features = centres.shape
    anchors, offsets = centres.copy(), np.zeros_like(centres)
    is_full = second_moments is SecondMoments.FULL
    products = np.zeros((n_clusters, n_features, n_features)) if is_full else offsets.copy()
    ends = np.cumsum(np.bincount(labels, minlength=n_clusters))
    with serial_blas_for(n_features):
        for cluster, members in enumerate(np.split(np.argsort(labels, stable=True), ends[:-1])):
            own_weights = weights[members]
            if not own_weights.any():
                continue
            anchors[cluster] = X[members[own_weights.argmax()]]
            differences = X[members] - anchors[cluster]
            weighted = own_weights[:, None] * differences
            offsets[cluster] = weighted.sum(axis=0)
            if is_full:
                products[cluster] = weighted.T @ differences
            else:
                products[cluster] = (weighted * differences).sum(axis=0)
    return (np.bincount(labels, weights, n_clusters), offsets, products), anchors
