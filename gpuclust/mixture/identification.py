"""Whether the parameters of a distribution can be recovered from it.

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
from gpuclust.mixture.gaussian import GaussianMixture

# These change results.
# A finite difference aims to change the distribution by this fraction. That is near the square
# root of float64's eps, where the errors of truncation and of rounding are both small.
_TARGET_CHANGE = 1e-7
_MAX_STEP = 1e-3  # as a fraction of the parameter, or of 1, so that the difference stays local
_MAX_STEP_ADJUSTMENTS = 5  # a smooth distribution needs one
_ROUNDING = 1e-12  # a weight or a relative change below this is taken for 0
# Singular values below these fractions of the largest are the error of the Jacobian.
_NUMERICAL_RANK_TOLERANCE = 1e-6
_ANALYTIC_RANK_TOLERANCE = 1e-10
# A squared length or an eigenvalue, out of 1, below which half of float64's digits cannot see it.
_NULL_TOLERANCE = 1e-8
# Components this close, in their own standard deviations, are one: float32 cannot part them.
_COINCIDENT = 1e-6


@dataclass(frozen=True)
class Identifiability:
    """The result of `identifiability`.

    Attributes
    ----------
    rank : int
        The rank of the Jacobian: how many combinations of the parameters can be recovered.
    determined : array of shape (n_parameters,)
        The mask of the parameters that can be recovered by themselves.
    names : tuple of str
        The name of each parameter, such as "means[0, 1]".

    Examples
    --------
    >>> from gpuclust import identifiability
    >>> result = identifiability(lambda p: [p[0], p[1] + p[2], 1 - p.sum()], [0.1, 0.2, 0.3])
    >>> result.status, result.determined
    ('partial', array([ True, False, False]))
    """

    rank: int
    determined: Array
    names: tuple[str, ...]

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        return len(self.determined)

    @property
    def status(self) -> str:
        """Whether all, some or no parameters are determined: "identifiable", "partial", "none"."""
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
    model : GaussianMixture, BernoulliMixture or callable
        A fitted mixture, or a function from a vector of parameters to probabilities, or to a
        density or CDF on a fixed grid. The grid needs more points than there are parameters.
    params : array of shape (n_parameters,), optional
        For a function, the point to examine.

    Returns
    -------
    Identifiability
        With ``status`` ("identifiable", "partial" or "none"), ``rank``, ``n_parameters``, and for
        each parameter an entry of ``determined`` and of ``names``. A mixture's parameters are its
        weights but the last (unless ``priors`` fixes them), its means, then its covariances.

    References
    ----------
    T. J. Rothenberg (1971). Identification in parametric models. Econometrica 39.

    S. J. Yakowitz and J. D. Spragins (1968). On the identifiability of finite mixtures. Annals of
    Mathematical Statistics 39.

    E. S. Allman, C. Matias and J. A. Rhodes (2009). Identifiability of parameters in latent
    structure models with many observed variables. Annals of Statistics 37.

    Examples
    --------
    One toss of either of two coins shows only their mean chance of heads.

    >>> from gpuclust import identifiability
    >>> identifiability(lambda p: [p.mean(), 1 - p.mean()], [0.2, 0.7])
    Identifiability(status='none', rank=1, n_parameters=2, n_determined=0)
    """
    if isinstance(model, GaussianMixture | BernoulliMixture) and params is None:
        check_is_fitted(model, "means_")
        if isinstance(model, GaussianMixture):
            return _of_gaussian_mixture(model)
        return _of_bernoulli_mixture(model)
    if not callable(model) or params is None:
        raise TypeError(
            "identifiability takes a fitted gpuclust mixture, or a function and its parameters."
        )
    n_parameters = max(np.size(to_host_float64(params)), 1)
    params = check_shape("params", params, (n_parameters,))
    jacobian = np.stack([_finite_difference(model, params, i) for i in range(n_parameters)], axis=1)
    return _of_jacobian(jacobian, _entry_names("params", params.shape), _NUMERICAL_RANK_TOLERANCE)


def _of_jacobian(jacobian: Array, names: list[str], tolerance: float) -> Identifiability:
    """Read identifiability from an (n_points, n_parameters) Jacobian, with columns of any scale."""
    norms = np.linalg.norm(jacobian, axis=0)
    normalised = jacobian / np.where(norms > 0, norms, 1)
    _, singular_values, right_vectors = np.linalg.svd(normalised, full_matrices=False)
    row_space = right_vectors[singular_values > tolerance * singular_values.max()]
    # A parameter is determined if its unit vector has no part in the null space.
    determined = np.sum(row_space**2, axis=0) > 1 - _NULL_TOLERANCE
    return Identifiability(len(row_space), determined, tuple(names))


def _finite_difference(distribution: Callable[[Array], Any], params: Array, i: int) -> Array:
    """Return a multiple of the distribution's derivative by parameter i.

    The step adapts to the parameter's effect, so its unit does not matter.
    """

    @np.errstate(all="ignore")
    def evaluate(step: float) -> Array:
        moved = params.copy()
        moved[i] += step
        return to_host_float64(distribution(moved)).ravel()

    at_params = evaluate(0.0)
    if not (np.isfinite(at_params).all() and at_params.any()):
        raise ValueError("The distribution must be finite, and not all zero, at params.")

    magnitude = abs(params[i])
    min_step = 4 * np.spacing(magnitude)
    max_step = _MAX_STEP * max(magnitude, 1.0)
    step = _TARGET_CHANGE * (magnitude or 1.0)
    for _ in range(_MAX_STEP_ADJUSTMENTS):
        sides = [side for side in (evaluate(step), evaluate(-step)) if np.isfinite(side).all()]
        if len(sides) == 2:
            difference = sides[0] - sides[1]
        elif len(sides) == 1:  # at the edge of the parameter's range
            difference = sides[0] - at_params
        else:  # out of range on both sides, which counts as a large change to shorten the step
            difference = at_params
        change = float(np.linalg.norm(difference) / np.linalg.norm(at_params))
        if 0.3 < change / _TARGET_CHANGE < 3:
            break
        step = np.clip(step * _TARGET_CHANGE / max(change, 1e-16), min_step, max_step)
    return difference if change > _ROUNDING else np.zeros_like(difference)


def _of_bernoulli_mixture(model: BernoulliMixture) -> Identifiability:
    """Return the identifiability of a latent class model."""
    weights = to_host_float64(model.weights_)
    means = to_host_float64(model.means_)
    weight_names = _weight_names(model)
    names = weight_names + _entry_names("means", means.shape)

    # By Kruskal's theorem, it is enough that three disjoint sets of features each part the classes.
    thirds = (means[:, start::3] for start in range(3))
    if weights.min() > _ROUNDING and all(map(_are_linearly_independent, thirds)):
        return Identifiability(len(names), np.ones(len(names), bool), tuple(names))
    jacobian = _bernoulli_jacobian(weights, means, len(weight_names))
    return _of_jacobian(jacobian, names, _ANALYTIC_RANK_TOLERANCE)


def _are_linearly_independent(means: Array) -> bool:
    """Return whether the Bernoulli products with these (n_components, n_features) means are."""
    # The inner product of two distributions is the chance that a draw from each is the same.
    agreements = means[:, None] * means + (1 - means[:, None]) * (1 - means)
    log_gram = np.log(np.maximum(agreements, 1e-300)).sum(axis=2)
    cosines = np.exp(log_gram - np.add.outer(log_gram.diagonal(), log_gram.diagonal()) / 2)
    return bool(np.linalg.eigvalsh(cosines)[0] > _NULL_TOLERANCE)


def _bernoulli_jacobian(weights: Array, means: Array, n_free_weights: int) -> Array:
    """Return the Jacobian of ``E[prod_j (1 + t_j (x_j - E[x_j]))]`` by the weights and the means.

    That generating function determines the distribution, so its values at a few random t stand in
    for the probabilities of all 2 ** n_features patterns.
    """
    n_features = means.shape[1]
    n_parameters = n_free_weights + means.size
    n_points = 2 * n_parameters
    require_memory(48 * n_points * n_parameters, means, "This Jacobian", "Examine fewer columns.")
    # With |t| < 1 no factor is 0, and the scale keeps the products of many factors near 1.
    scale = min(1, 4 / n_features**0.5)
    t = np.random.default_rng(0).uniform(-0.95, 0.95, (n_points, 1, n_features)) * scale
    factors = 1 + t * (means - weights @ means)  # (n_points, n_components, n_features)
    products = factors.prod(axis=2)

    by_weights = products[:, :n_free_weights] - products[:, -1:]  # the last weight takes the rest
    by_weights = np.where(np.abs(by_weights).max(axis=0) > _ROUNDING, by_weights, 0)
    weights = np.where(weights > _ROUNDING, weights, 0)
    by_means = (weights * products)[:, :, None] * t / factors
    return np.c_[by_weights, by_means.reshape(n_points, -1)]


def _of_gaussian_mixture(model: GaussianMixture) -> Identifiability:
    """Return the identifiability of a Gaussian mixture, by counting its distinct components.

    Distinct Gaussians and their derivatives are linearly independent (Yakowitz and Spragins, 1968),
    so only components that coincide or have no weight lose rank.
    """
    weights = to_host_float64(model.weights_)
    means = to_host_float64(model.means_)
    covariances = to_host_float64(model.covariances_)
    n_components, n_features = means.shape
    has_matrices = model.covariance_type in ("full", "tied")

    weight_names = _weight_names(model)
    covariance_names = [
        f"covariances{list(index)}"
        for index in np.ndindex(covariances.shape)
        if not has_matrices or index[-2] <= index[-1]  # the upper triangle of a matrix
    ]
    n_tied = len(covariance_names) if model.covariance_type == "tied" else 0
    n_own = (len(covariance_names) - n_tied) // n_components

    n_groups, group = _group_coincident(means, covariances, has_matrices)
    has_weight = weights > _ROUNDING
    is_alone = np.bincount(group)[group] == 1
    has_all_group_weight = has_weight & (np.bincount(group, has_weight)[group] == 1)
    determined = np.r_[
        is_alone[: len(weight_names)],
        np.repeat(has_all_group_weight, n_features),
        np.repeat(has_all_group_weight, n_own),
        np.ones(n_tied, bool),
    ]
    rank_of_weights = n_groups - 1 if weight_names else 0
    n_groups_with_weight = len(np.unique(group[has_weight]))
    rank = rank_of_weights + n_groups_with_weight * (n_features + n_own) + n_tied
    names = weight_names + _entry_names("means", means.shape) + covariance_names
    return Identifiability(int(rank), determined, tuple(names))


def _group_coincident(means: Array, covariances: Array, has_matrices: bool) -> tuple[int, Array]:
    """Return the number of distinct Gaussians, and which of them each component is.

    ``covariances`` is the fitted attribute, which holds matrices or else variances.
    """
    n_components, n_features = means.shape
    if has_matrices:
        covariances = np.broadcast_to(covariances, (n_components, n_features, n_features))
        deviations = np.sqrt(np.linalg.diagonal(covariances))
        units = deviations[:, :, None] * deviations[:, None, :]
    else:
        covariances = covariances.reshape(n_components, -1)
        deviations = np.sqrt(covariances)
        units = covariances

    coincide = np.zeros((n_components, n_components), bool)
    for i in range(n_components):
        mean_differences = np.abs((means - means[i]) / deviations[i]).max(axis=1)
        for j in np.flatnonzero(mean_differences < _COINCIDENT):
            difference = np.abs((covariances[i] - covariances[j]) / units[i]).max()
            coincide[i, j] = difference < _COINCIDENT
    n_groups, group = connected_components(coincide, directed=False)
    return n_groups, group


def _weight_names(model: GaussianMixture | BernoulliMixture) -> list[str]:
    """Return the names of the free weights: all but the last, or none if ``priors`` fixes them."""
    if model.priors is not None:
        return []
    return _entry_names("weights", (model.means_.shape[0] - 1,))


def _entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Return a name such as "means[0, 1]" for each entry of an array, in C order."""
    return [f"{name}{list(index)}" for index in np.ndindex(shape)]
