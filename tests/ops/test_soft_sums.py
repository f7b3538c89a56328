import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from gpuclust._ops.soft_sums import Components, SecondMoments, soft_rows, soft_sums
from tests.support import assignment_rule, hard_table, host

pytestmark = pytest.mark.triton


def make_components(X, k, triangular, m):
    rng, width = np.random.default_rng(1), X.shape[1]
    factors = rng.uniform(0.5, 1.5, (k, width))
    if triangular:
        factors = factors[:, None] * np.eye(width) + np.triu(rng.random((k, width, width))) / width
    biases = np.zeros(k) if m else rng.standard_normal(k)
    return Components(
        X[:k], (factors / width**0.3).astype(X.dtype), biases.astype(X.dtype), assignment_rule(m)
    )


def brute_force(X, components):
    """Gaps (n, k, d), shares, how much each row counts, and objectives."""
    centres, factors, biases = (array.astype(float) for array in components[:3])
    gaps, m = X[:, None] - centres, components.fuzzifier
    whitened = np.einsum("nkd,kde->nke", gaps, factors) if factors.ndim == 3 else gaps * factors
    costs = (whitened**2).sum(axis=2) + biases
    if m is None:
        return gaps, softmax(-costs, axis=1), softmax(-costs, axis=1), -logsumexp(-costs, axis=1)
    shares = softmax(-np.log(costs + 1e-300) / (m - 1), axis=1)
    return gaps, shares, shares**m, (shares**m * costs).sum(axis=1)


def check(backend, X, k, triangular, m, kind, weights):
    full = kind is SecondMoments.FULL
    components = make_components(X, k, triangular, m)
    gaps, shares, counts, objectives = brute_force(X, components)
    rows, there = backend.put(X), Components(*map(backend.put, components[:3]), components.rule)
    tolerance = 200 * np.finfo(X.dtype).eps / min(1, (m or 2) - 1)

    found = soft_rows(rows, there, keep_memberships=True)
    assert_allclose(host(found.memberships), shares, atol=tolerance)
    assert_allclose(host(found.objectives), objectives, rtol=tolerance, atol=tolerance)
    assert_array_equal(host(found.labels), shares.argmax(axis=1))

    sums = soft_sums(
        rows, there, there.centres, None if weights is None else backend.put(weights), kind
    )
    weights = np.ones(len(X)) if weights is None else weights
    counts = counts * weights[:, None]
    squares = np.einsum("nk,nkd,nke->kde" if full else "nk,nkd,nkd->kd", counts, gaps, gaps)
    wanted = (
        counts.sum(axis=0),
        np.einsum("nk,nkd->kd", counts, gaps),
        squares,
        weights @ objectives,
    )
    for got, want in zip(vars(sums).values(), wanted, strict=True):
        if want is not squares or kind is not SecondMoments.NONE:
            assert_allclose(host(got), want, atol=tolerance * np.abs(want).max(), rtol=0)


@pytest.mark.parametrize("kind", ["plain", "far origin", "tight and apart"])
@pytest.mark.parametrize(
    ("triangular", "m", "squares"),
    [
        (True, None, SecondMoments.FULL),
        (False, None, SecondMoments.DIAGONAL),
        (False, 2.0, SecondMoments.NONE),
        (False, 1.001, SecondMoments.FULL),
        (False, 3.5, SecondMoments.DIAGONAL),
    ],
)
def test_matches_brute_force(backend, dtype, kind, triangular, m, squares):
    X = hard_table(kind, (150, 5), dtype)
    check(backend, X, 11, triangular, m, squares, 1e-50 * np.random.default_rng(0).random(150))


@pytest.mark.parametrize(("n", "width", "k"), [(1, 1, 1), (33, 16, 3), (70, 67, 2), (1100, 2, 2)])
@pytest.mark.parametrize("squares", SecondMoments)
def test_awkward_shapes(backend, dtype, n, width, k, squares):
    check(
        backend,
        hard_table("plain", (n, width), dtype),
        k,
        squares is SecondMoments.FULL,
        2.0 if squares is SecondMoments.NONE else None,
        squares,
        None,
    )
