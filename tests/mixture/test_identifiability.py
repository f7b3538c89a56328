import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import norm, uniform

from gpuclust import BernoulliMixture, GaussianMixture, identifiability
from tests.support import blobs


def summary(result):
    return result.status, result.rank, result.n_parameters


def test_two_one_bit_components_with_known_priors():
    result = identifiability(lambda p: [p.mean(), 1 - p.mean()], [0.2, 0.7])
    assert summary(result) == ("none", 1, 2)
    with pytest.warns(UserWarning, match="can determine"):
        model = BernoulliMixture(2, priors=[0.5, 0.5], random_state=0).fit([[0], [1], [1]])
    assert summary(identifiability(model)) == ("none", 1, 2)


@pytest.mark.parametrize("points", [101, 64])
@pytest.mark.parametrize("unit", [1, 1e-8, 1e8])
def test_two_uniforms_that_meet(points, unit):
    grid = np.linspace(0, unit, points)

    def cdf(p):
        w, a1, b1, a2, b2 = p
        return w * uniform.cdf(grid, a1, b1 - a1) + (1 - w) * uniform.cdf(grid, a2, b2 - a2)

    result = identifiability(cdf, [0.4, 0, 0.4 * unit, 0.4 * unit, unit])
    assert summary(result) == ("partial", 4, 5)
    assert_array_equal(result.determined, [False, True, False, False, True])


def test_a_parameter_without_effect_and_one_at_its_edge():
    result = identifiability(lambda p: [np.sqrt(p[0]) ** 2, 1 - p[0] + 0 * p[1]], [0, 3])
    assert_array_equal(result.determined, [True, False])


@pytest.mark.parametrize(
    ("covariance_type", "n_parameters"), [("full", 11), ("tied", 8), ("diag", 9), ("spherical", 7)]
)
def test_separated_gaussians(covariance_type, n_parameters):
    X, _ = blobs([[0, 0], [9, 9]], 30, 1)
    model = GaussianMixture(2, covariance_type=covariance_type).fit(X)
    result = identifiability(model)
    assert summary(result) == ("identifiable", n_parameters, n_parameters)
    assert result.names[:2] == ("weights[0]", "means[0, 0]")


def test_coincident_gaussians_agree_with_the_numerical_jacobian():
    X = blobs([[0], [9]], 30, 1)[0]
    start = {
        "means_init": [[9], [0], [0]],
        "weights_init": [0.5, 0.2, 0.3],
        "precisions_init": [1] * 3,
    }
    model = GaussianMixture(3, covariance_type="spherical", **start).fit(X)
    grid = np.linspace(-4, 13, 200)[:, None]
    numerical = identifiability(
        lambda p: norm.pdf(grid, p[2:5], np.sqrt(p[5:])) @ [*p[:2], 1 - p[:2].sum()],
        np.r_[model.weights_[:2], model.means_.ravel(), model.covariances_],
    )
    assert summary(identifiability(model)) == summary(numerical) == ("partial", 5, 8)
    assert_array_equal(identifiability(model).determined, numerical.determined)


@pytest.mark.parametrize(
    ("n_components", "n_features", "rank"),
    [(2, 2, 3), (2, 3, 7), (3, 4, 13), (3, 5, 17), (3, 9, 29)],
)
def test_latent_classes_agree_with_all_their_patterns(n_components, n_features, rank):
    rng = np.random.default_rng(0)
    model = BernoulliMixture(n_components)
    model.weights_ = rng.dirichlet([9] * n_components)
    model.means_ = rng.uniform(0.1, 0.9, (n_components, n_features))
    patterns = np.array(list(itertools.product([0, 1], repeat=n_features)))[:, None]

    def probabilities(p):
        weights = [*p[: n_components - 1], 1 - p[: n_components - 1].sum()]
        means = p[n_components - 1 :].reshape(n_components, n_features)
        return np.where(patterns, means, 1 - means).prod(axis=2) @ weights

    result = identifiability(model)
    assert result.rank == rank
    if len(patterns) > result.n_parameters:
        params = np.r_[model.weights_[:-1], model.means_.ravel()]
        assert_array_equal(result.determined, identifiability(probabilities, params).determined)


def test_bad_arguments():
    with pytest.raises(TypeError, match="function and its parameters"):
        identifiability(np.exp)
    with pytest.raises(ValueError, match="not fitted"):
        identifiability(GaussianMixture())
    with pytest.raises(ValueError, match="finite"):
        identifiability(np.log, [-1])
