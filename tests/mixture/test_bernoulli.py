import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from gpuclust import BernoulliMixture
from tests.support import host

ONES = np.array([[0.9] * 4 + [0.1] * 4 + [0, 1], [0.2] * 4 + [0.7] * 4 + [0, 1]])


def answers(n_samples):
    rng = np.random.default_rng(0)
    return rng.random((n_samples, 10)) < ONES[(rng.random(n_samples) < 0.7).astype(int)]


def joint(X, weights, ones):
    return weights * np.where(X[:, None], ones, 1 - ones).prod(axis=2)


@pytest.mark.triton
def test_one_step_is_the_textbook_step(backend, dtype):
    X, start = answers(200), np.random.default_rng(1).uniform(0.1, 0.9, (2, 10))
    responsibilities = joint(X, [0.4, 0.6], start)
    responsibilities /= responsibilities.sum(axis=1, keepdims=True)
    rows = backend.put(X.astype(dtype))
    with pytest.warns(ConvergenceWarning):
        model = BernoulliMixture(2, weights_init=[0.4, 0.6], means_init=start, max_iter=1).fit(rows)
    weights, ones = (
        responsibilities.mean(axis=0),
        responsibilities.T @ X / responsibilities.sum(axis=0)[:, None],
    )
    assert_allclose(host(model.weights_), weights, rtol=1e-5)
    assert_allclose(host(model.means_), ones, atol=1e-6)
    want = np.log(joint(X, weights, ones).sum(axis=1))
    assert_allclose(host(model.score_samples(rows)), want, rtol=1e-5)
    assert model.bic(rows) == pytest.approx(21 * np.log(200) - 2 * want.sum(), rel=1e-5)


def test_recovers_the_classes_and_draws_from_them(backend):
    model = BernoulliMixture(2, random_state=0).fit(backend.put(answers(10_000)))
    order = np.argsort(host(model.weights_))
    assert_allclose(host(model.weights_)[order], [0.3, 0.7], atol=0.02)
    assert_allclose(host(model.means_)[order], ONES, atol=0.03)
    drawn, labels = map(host, model.sample(10_000))
    assert_array_equal(np.unique(drawn), [0, 1])
    assert_allclose(drawn[labels == order[1]].mean(axis=0), ONES[1], atol=0.03)


def test_a_value_never_seen_is_unlikely_but_possible(backend):
    model = BernoulliMixture(2, random_state=0).fit(answers(100))
    assert -100 < model.score(backend.put(1.0 - answers(5))) < -60


def test_other_values_are_refused(backend):
    X = answers(50).astype(float)
    model = BernoulliMixture(2, random_state=0).fit(X)
    X[3, 3] = 0.5
    for method in (model.predict, model.fit):
        with pytest.raises(ValueError, match=r"only 0 and 1.*such as 0\.5"):
            method(backend.put(X))


@pytest.mark.parametrize(("k", "columns"), [(2, [0, 4]), (2, [0, 4, 8, 9]), (3, [0, 1, 4, 5])])
def test_too_many_parameters_warn(k, columns):
    with pytest.warns(UserWarning, match="can determine at most"):
        BernoulliMixture(k, random_state=0).fit(answers(300)[:, columns])


def test_just_enough_columns_do_not_warn():
    assert BernoulliMixture(2, random_state=0).fit(answers(300)[:, [0, 1, 4]]).converged_
