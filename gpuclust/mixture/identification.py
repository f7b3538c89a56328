"""Whether a distribution gives away its parameters.

Parameters are locally identifiable when the Jacobian from them to the distribution has full rank
(Rothenberg, 1971). One parameter is determined when no direction that leaves the distribution
unchanged moves it. Renumbering a mixture's components does not count as a different answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import Array, require_memory
from gpuclust._core.validation import check_shape, to_host_float64
from gpuclust.mixture.bernoulli import BernoulliMixture
from gpuclust.mixture.covariances import KINDS
from gpuclust.mixture.gaussian import GaussianMixture

_NUDGE = 1e-7  # the relative change of the distribution that a finite difference aims at
_NO_WEIGHT = 1e-12
_SAME = 1e-6  # components closer than this, in their own deviations, are one


@dataclass(frozen=True)
class Identifiability:
    rank: int
    determined: Array  # a flag for each parameter
    names: tuple[str, ...]

    @property
    def n_parameters(self) -> int:
        return len(self.determined)

    @property
    def status(self) -> str:
        """One of "identifiable", "partial" and "none"."""
        if self.rank == self.n_parameters:
            return "identifiable"
        return "partial" if self.determined.any() else "none"

    def __repr__(self) -> str:
        return (
            f"Identifiability(status={self.status!r}, rank={self.rank}, "
            f"n_parameters={self.n_parameters}, n_determined={self.determined.sum()})"
        )


def identifiability(model: Any, params: Any = None) -> Identifiability:
    """Say whether parameters can be recovered from their distribution, and which.

    Parameters
    ----------
    model : fitted mixture, or callable
        A callable takes a vector of parameters and gives probabilities, or a density or CDF on a
        fixed grid. The grid needs more points than there are parameters.
    params : array of shape (n_parameters,)
        For a callable, the point to examine.

    Returns
    -------
    result
        With ``status`` ("identifiable", "partial" or "none"), ``rank``, ``n_parameters``, and for
        each parameter an entry of ``determined`` and of ``names``. A mixture's parameters are its
        weights but the last (unless ``priors`` fixes them), its means, then its covariances.
    """
    if isinstance(model, GaussianMixture | BernoulliMixture) and params is None:
        check_is_fitted(model, "means_")
        return _of_gaussians(model) if isinstance(model, GaussianMixture) else _of_bernoullis(model)
    if not callable(model) or params is None:
        raise TypeError(
            "identifiability takes a fitted gpuclust mixture, or a function and its parameters."
        )
    params = check_shape("params", params, (max(np.size(to_host_float64(params)), 1),))
    jacobian = np.stack([_derivative(model, params, i) for i in range(len(params))], axis=1)
    return _of_jacobian(jacobian, _indexed("params", params.shape), tolerance=1e-6)


def _of_jacobian(jacobian: Array, names: list[str], tolerance: float) -> Identifiability:
    lengths = np.linalg.norm(jacobian, axis=0)
    unitless = jacobian / np.where(lengths > 0, lengths, 1)
    _, strengths, directions = np.linalg.svd(unitless, full_matrices=False)
    seen = directions[strengths > tolerance * strengths.max()]
    return Identifiability(len(seen), np.sum(seen**2, axis=0) > 1 - 1e-8, tuple(names))


def _derivative(distribution: Callable[[Array], Any], params: Array, i: int) -> Array:
    """Up to a factor. The step adapts to the parameter's effect, so its unit does not matter."""

    @np.errstate(all="ignore")
    def at(step: float) -> Array:
        return to_host_float64(distribution(params + step * (np.arange(len(params)) == i))).ravel()

    here = at(0.0)
    if not (np.isfinite(here).all() and here.any()):
        raise ValueError("The distribution must be finite, and not all zero, at params.")
    step, most = _NUDGE * (abs(params[i]) or 1.0), 1e-3 * max(abs(params[i]), 1.0)
    for _ in range(5):
        # At the edge of a parameter's range, only one side can be evaluated.
        sides = [side for side in (at(step), at(-step)) if np.isfinite(side).all()]
        change = (sides[0] - (sides[1] if len(sides) == 2 else here)) if sides else here
        size = float(np.linalg.norm(change) / np.linalg.norm(here))
        if 0.3 < size / _NUDGE < 3:
            break
        step = np.clip(step * _NUDGE / max(size, 1e-16), 4 * np.spacing(abs(params[i])), most)
    return change if size > 1e-12 else 0 * change


def _of_bernoullis(model: BernoulliMixture) -> Identifiability:
    weights, ones = to_host_float64(model.weights_), to_host_float64(model.means_)
    names = _weight_names(model) + _indexed("means", ones.shape)
    if weights.min() > _NO_WEIGHT and all(_tell_apart(ones[:, i::3]) for i in range(3)):
        return Identifiability(len(names), np.ones(len(names), bool), tuple(names))  # Kruskal, 1977

    n_points, width = 2 * len(names), ones.shape[1]
    require_memory(48 * n_points * len(names), ones, "This Jacobian", "Examine fewer columns.")
    # E[prod (1 + t (x - mean))] determines the distribution; random t stand in for 2**d patterns.
    t = np.random.default_rng(0).uniform(-0.95, 0.95, (n_points, 1, width)) * min(1, 4 / width**0.5)
    terms = 1 + t * (ones - weights @ ones)
    by_class = terms.prod(axis=2)
    by_weight = (by_class[:, :-1] - by_class[:, -1:])[:, : len(_weight_names(model))]
    present = np.where(weights > _NO_WEIGHT, weights, 0)
    by_mean = ((present * by_class)[:, :, None] * t / terms).reshape(n_points, -1)
    by_weight = np.where(np.abs(by_weight).max(axis=0) > _NO_WEIGHT, by_weight, 0)
    return _of_jacobian(np.c_[by_weight, by_mean], names, tolerance=1e-10)


def _tell_apart(ones: Array) -> bool:
    """Whether the classes' distributions on these columns are linearly independent."""
    agreements = ones[:, None] * ones + (1 - ones[:, None]) * (1 - ones)
    logs = np.log(np.maximum(agreements, 1e-300)).sum(axis=2)
    cosines = np.exp(logs - np.add.outer(logs.diagonal(), logs.diagonal()) / 2)
    return bool(np.linalg.eigvalsh(cosines)[0] > 1e-8)


def _of_gaussians(model: GaussianMixture) -> Identifiability:
    """Distinct Gaussians and their derivatives are linearly independent (Yakowitz and Spragins,
    1968), so only components that coincide or have no weight lose rank."""
    weights, means, kind = (
        to_host_float64(model.weights_),
        to_host_float64(model.means_),
        KINDS[model.covariance_type],
    )
    (k, d), stored = means.shape, to_host_float64(model.covariances_)
    covariances = kind.for_each(stored, k, d)
    deviations = np.sqrt(kind.variances(covariances))
    units = deviations[:, :, None] * deviations[:, None, :] if kind.full else deviations**2
    same = np.array(
        [np.abs((means - means[j]) / deviations[j]).max(axis=1) < _SAME for j in range(k)]
    )
    for i, j in np.argwhere(same):
        same[i, j] = np.abs((covariances[i] - covariances[j]) / units[i]).max() < _SAME
    n_groups, group = connected_components(same, directed=False)
    present = weights > _NO_WEIGHT
    own_known = present & (np.bincount(group, present)[group] == 1)

    weight_names = _weight_names(model)
    covariance_names = [
        f"covariances{list(index)}"
        for index in np.ndindex(stored.shape)
        if not kind.full or index[-2] <= index[-1]
    ]
    shared = kind.n_parameters(1, d) if model.covariance_type == "tied" else 0
    each = (len(covariance_names) - shared) // k
    determined = np.r_[
        (np.bincount(group)[group] == 1)[: len(weight_names)],
        np.repeat(own_known, d),
        np.repeat(own_known, each),
        np.ones(shared, bool),
    ]
    rank = (n_groups - 1) * bool(weight_names) + len(set(group[present])) * (d + each) + shared
    names = weight_names + _indexed("means", means.shape) + covariance_names
    return Identifiability(int(rank), determined, tuple(names))


def _weight_names(model: GaussianMixture | BernoulliMixture) -> list[str]:
    return _indexed("weights", (model.means_.shape[0] - 1,)) if model.priors is None else []


def _indexed(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}{list(index)}" for index in np.ndindex(shape)]
