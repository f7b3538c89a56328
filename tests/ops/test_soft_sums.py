"""Every form of the E-step agrees with a float64 brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from gpuclust._backend import namespace
from gpuclust._ops.soft_sums import (
    AssignmentRule,
    Components,
    FuzzyRule,
    SecondMoments,
    SoftAssignment,
    SoftmaxRule,
    soft_rows,
    soft_sums,
)
from tests.support import assignment_rule, hard_table, host

pytestmark = pytest.mark.triton


class HardAssignment(AssignmentRule):
    """A rule that no kernel knows: each row belongs wholly to its component of lowest cost."""

    def __call__(self, costs):
        xp = namespace(costs)
        indexes = xp.arange(costs.shape[0], device=costs.device)
        memberships = xp.astype(indexes[:, None] == xp.argmin(costs, axis=0), costs.dtype)
        return SoftAssignment(memberships, memberships, xp.min(costs, axis=0))


def make_components(X, n_components, triangular, rule):
    """Return components at the first rows of X, with random factors."""
    rng = np.random.default_rng(1)
    n_features = X.shape[1]
    factors = rng.uniform(0.5, 1.5, (n_components, n_features))
    if triangular:
        upper = np.triu(rng.random((n_components, n_features, n_features))) / n_features
        factors = factors[:, None] * np.eye(n_features) + upper
    factors /= n_features**0.3
    if isinstance(rule, FuzzyRule):  # whose costs are squared distances
        biases = np.zeros(n_components)
    else:
        biases = rng.standard_normal(n_components)
    return Components(X[:n_components], factors.astype(X.dtype), biases.astype(X.dtype), rule)


def brute_force_costs(differences, components):
    """Return (n_samples, n_components) costs, from the rows' differences from the centres."""
    factors = components.factors.astype(float)
    if factors.ndim == 3:
        whitened = np.einsum("nkd,kde->nke", differences, factors)
    else:
        whitened = differences * factors
    return (whitened**2).sum(axis=2) + components.biases


def brute_force_assignment(costs, rule):
    """Return the memberships, weights and objectives by the textbook's formula for the rule."""
    if isinstance(rule, SoftmaxRule):
        responsibilities = softmax(-costs, axis=1)
        return responsibilities, responsibilities, -logsumexp(-costs, axis=1)
    if isinstance(rule, FuzzyRule):
        u = softmax(-np.log(costs + 1e-300) / (rule.m - 1), axis=1)
        return u, u**rule.m, (u**rule.m * costs).sum(axis=1)
    one_hot = np.eye(costs.shape[1])[costs.argmin(axis=1)]
    return one_hot, one_hot, costs.min(axis=1)


def assert_matches_brute_force(backend, X, components, second_moments, sample_weight=None):
    rule = components.rule
    differences = X[:, None] - components.centres.astype(float)
    costs = brute_force_costs(differences, components)
    memberships, weights, objectives = brute_force_assignment(costs, rule)
    tolerance = 200 * np.finfo(X.dtype).eps
    if isinstance(rule, FuzzyRule):
        tolerance /= min(1, rule.m - 1)  # the power 1 / (m - 1) magnifies the costs' rounding

    X = backend.put(X)
    components = Components(*map(backend.put, components[:3]), rule)
    rows = soft_rows(X, components, keep_memberships=True)
    assert_allclose(host(rows.memberships), memberships, atol=tolerance)
    assert_allclose(host(rows.objectives), objectives, rtol=tolerance, atol=tolerance)
    assert_array_equal(host(rows.labels), memberships.argmax(axis=1))

    if sample_weight is not None:
        weights = weights * sample_weight[:, None]
        objectives = objectives * sample_weight
        sample_weight = backend.put(sample_weight)
    sums = soft_sums(X, components, components.centres, sample_weight, second_moments)

    def assert_close(actual, expected):
        assert_allclose(host(actual), expected, atol=tolerance * np.abs(expected).max(), rtol=0)

    assert_close(sums.weights, weights.sum(axis=0))
    assert_close(sums.offsets, np.einsum("nk,nkd->kd", weights, differences))
    assert_close(sums.objective, objectives.sum())
    if second_moments is not SecondMoments.NONE:
        is_full = second_moments is SecondMoments.FULL
        formula = "nk,nkd,nke->kde" if is_full else "nk,nkd,nkd->kd"
        assert_close(sums.second_moments, np.einsum(formula, weights, differences, differences))


@pytest.mark.parametrize("kind", ["plain", "far origin", "tight and apart"])
@pytest.mark.parametrize(
    ("triangular", "m", "second_moments"),
    [
        (True, None, SecondMoments.FULL),
        (False, None, SecondMoments.DIAGONAL),
        (False, 2.0, SecondMoments.NONE),
        (False, 1.001, SecondMoments.FULL),
        (False, 3.5, SecondMoments.DIAGONAL),
    ],
)
def test_matches_brute_force(backend, dtype, kind, triangular, m, second_moments):
    X = hard_table(kind, (150, 5), dtype)
    components = make_components(X, 11, triangular, assignment_rule(m))
    sample_weight = 1e-50 * np.random.default_rng(0).random(150)  # below the range of float32
    assert_matches_brute_force(backend, X, components, second_moments, sample_weight)


@pytest.mark.parametrize(
    ("n_samples", "n_features", "n_components"), [(1, 1, 1), (33, 16, 3), (70, 67, 2), (1100, 2, 2)]
)
@pytest.mark.parametrize(
    ("triangular", "m", "second_moments"),
    [
        (False, 2.0, SecondMoments.NONE),
        (False, None, SecondMoments.DIAGONAL),
        (True, None, SecondMoments.FULL),
    ],
)
def test_awkward_shapes(
    backend, dtype, n_samples, n_features, n_components, triangular, m, second_moments
):
    X = hard_table("plain", (n_samples, n_features), dtype)
    components = make_components(X, n_components, triangular, assignment_rule(m))
    assert_matches_brute_force(backend, X, components, second_moments)


@pytest.mark.parametrize(
    ("triangular", "second_moments"), [(True, SecondMoments.FULL), (False, SecondMoments.NONE)]
)
def test_a_rule_that_no_kernel_knows_runs_as_written(backend, dtype, triangular, second_moments):
    """The table is large enough that a known rule would take the fused form by default too."""
    X = hard_table("plain", (3000, 6), dtype)
    components = make_components(X, 9, triangular, HardAssignment())
    sample_weight = np.random.default_rng(0).random(len(X))
    assert_matches_brute_force(backend, X, components, second_moments, sample_weight)
