import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

from gpuclust import GaussianMixture, JobTooLargeError
from gpuclust.mixture.covariances import COVARIANCE_TYPES
from gpuclust.mixture.starts import METHODS
from tests.support import assert_same_partition, blobs, hard_table, host, seeds

every_kind = pytest.mark.parametrize("kind", COVARIANCE_TYPES)
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def start_at(means, kind, precision=1.0):
    k, d = np.shape(means)
    unit = np.ones(COVARIANCE_TYPES[kind].shape(k, d)) * (
        np.eye(d) if COVARIANCE_TYPES[kind].is_full else 1
    )
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": np.full(k, 1 / k),
        "means_init": means,
        "precisions_init": precision * unit,
    }


@pytest.mark.triton
@every_kind
def test_follows_scikit_learn_step_for_step(backend, dtype, kind):
    X = blobs([[0, 0, 0], [3, 1, 0], [0, 3, 3]], 50, 1)[0].astype(dtype)
    options = start_at(X[:3].astype(float), kind) | {"reg_covar": 1e-3}
    peer, exact, rows = mixture.GaussianMixture(**options), X.astype(float), backend.put(X)
    model, close = (
        GaussianMixture(**options).fit(rows),
        {"rtol": 0, "atol": 2e3 * np.finfo(dtype).eps},
    )

    assert_array_equal(host(model.labels_), peer.fit_predict(exact))
    assert (model.n_iter_, model.converged_) == (peer.n_iter_, True)
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        assert host(getattr(model, name)).dtype == dtype
        assert_allclose(host(getattr(model, name)), getattr(peer, name), **close)
    assert_allclose(model.lower_bounds_, peer.lower_bounds_, **close)
    for name in ("predict_proba", "score_samples"):
        assert_allclose(host(getattr(model, name)(rows)), getattr(peer, name)(exact), **close)
    for name in ("score", "bic", "aic"):
        assert getattr(model, name)(rows) == pytest.approx(getattr(peer, name)(exact))
    assert model.lower_bound_ == pytest.approx(model.score(rows), rel=1e-12)


def test_watermelon(backend, public_table):
    X = public_table("watermelon4.csv")[:, 1:]
    model = GaussianMixture(**start_at(X[[5, 21, 26]], "full", precision=10), max_iter=1)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model.fit(backend.put(X))
    assert_allclose(host(model.weights_), [0.361, 0.323, 0.316], atol=6e-4)
    assert_allclose(host(model.means_), [[0.491, 0.251], [0.571, 0.281], [0.534, 0.295]], atol=6e-4)
    want = [[0.025, 0.004, 0.016], [0.023, 0.004, 0.017], [0.024, 0.005, 0.016]]
    assert_allclose(host(model.covariances_)[:, [0, 0, 1], [0, 1, 1]], want, atol=6e-4)


def test_old_faithful(backend, dtype, public_table):
    X = public_table("faithful.csv")[:, -2:].astype(dtype)
    model = GaussianMixture(2, random_state=0).fit(backend.put(X))
    assert len(X) * model.lower_bound_ == pytest.approx(-1130.264, abs=2e-3)


@unconverged
@given(seeds, st.sampled_from(list(COVARIANCE_TYPES)), st.booleans())
def test_the_likelihood_never_falls(backend, seed, kind, fixed):
    X, weights = hard_table("plain", (200, 2), float, seed), np.random.default_rng(seed).random(200)
    model = GaussianMixture(**start_at(X[:2], kind), reg_covar=0, tol=0, max_iter=8)
    if fixed:
        model.set_params(priors=[0.3, 0.7], weights_init=None)
    model.fit(backend.put(X), None, weights)
    assert np.diff([*model.lower_bounds_, model.lower_bound_]).min() > -1e-12


@every_kind
def test_weights_equal_repeated_rows(backend, kind):
    X, counts = blobs([[0, 0], [4, 4]], 40, 1)[0], np.random.default_rng(0).integers(4, size=80)
    weighted = GaussianMixture(**start_at(X[:2], kind)).fit(backend.put(X), sample_weight=counts)
    repeated = GaussianMixture(**start_at(X[:2], kind)).fit(backend.put(np.repeat(X, counts, 0)))
    assert_allclose(host(weighted.covariances_), host(repeated.covariances_), rtol=1e-9)
    assert weighted.bic(X, counts) == pytest.approx(repeated.bic(np.repeat(X, counts, 0)))


@pytest.mark.parametrize("unit", [1e-30, 1e-5, 1e25])
def test_any_unit(backend, dtype, unit):
    X, truth = blobs([[0, 0], [12, 12]], 100, 1)
    model = GaussianMixture(2, random_state=0).fit(backend.put((X * unit).astype(dtype)))
    assert_same_partition(model.labels_, truth)
    want = [np.cov(X[host(model.labels_) == j].T, bias=True) for j in range(2)]
    assert_allclose(host(model.covariances_) / unit**2, want, atol=1e-4)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_float32_tight_and_far_from_a_poor_start(backend, kind):
    X, truth = blobs([[0, 0], [0, 0]], 300, 1)
    X = np.where(truth[:, None], 1e4 + X, 1e-4 * X).astype(np.float32)
    model = GaussianMixture(**start_at([[-30, 9], [9e3, 9e3]], kind), max_iter=1)
    with pytest.warns(ConvergenceWarning):
        model.fit(backend.put(X))
    variances = np.array([X[truth == j].var(axis=0, dtype=float) for j in range(2)])
    assert_allclose(
        COVARIANCE_TYPES[kind].diagonals(host(model.covariances_)), variances, rtol=1e-4
    )
    assert model.lower_bound_ == pytest.approx(
        np.log(0.5) - np.log(2 * np.pi * np.e * variances).sum() / 4, abs=0.01
    )


@every_kind
@pytest.mark.parametrize("flaw", ["constant", "collinear", "one point", "few rows", "all equal"])
def test_degenerate_data_does_not_end_the_fit(backend, dtype, kind, flaw):
    X, truth = blobs(np.outer([0, 20], np.ones(40 if flaw == "few rows" else 3)), 15, 1)
    if flaw == "constant":
        X[:, 1] = 7.1
    elif flaw == "collinear":
        X[:, 2] = 3 * X[:, 0] - X[:, 1]
    elif flaw != "few rows":
        X[(truth == 0) | (flaw == "all equal")] = 0.3
    rows = backend.put(X.astype(dtype))
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(rows)
    assert np.isfinite(host(model.score_samples(rows))).all()
    assert_same_partition(model.labels_, truth * (flaw != "all equal"))


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_singular_covariance_without_a_ridge_names_the_way_out(backend, kind):
    X = np.c_[np.arange(20.0), np.ones(20)]
    with pytest.raises(ValueError, match='reg_covar="auto"'):
        GaussianMixture(covariance_type=kind, reg_covar=0).fit(backend.put(X))


def test_a_component_with_no_rows_stays_finite(backend):
    X = hard_table("plain", (50, 2), float)
    model = GaussianMixture(**start_at([[0, 0], [1e4, 0]], "full")).fit(backend.put(X))
    assert_allclose(host(model.weights_), [1, 0])
    assert_allclose(host(model.means_), [X.mean(axis=0), [1e4, 0]])


@pytest.mark.parametrize("n_each", [200, 8000])
def test_neither_a_wide_column_nor_many_noisy_ones_decide_the_start(n_each):
    X, truth = blobs([[0, 0, 0], [0, 12, 12]], n_each, 1)
    assert_same_partition(GaussianMixture(2, random_state=0).fit_predict(X * [1000, 1, 1]), truth)
    X, truth = blobs(np.outer(15 * np.arange(5), np.eye(12)[0]), n_each, 1)
    assert_same_partition(GaussianMixture(5, random_state=0).fit_predict(X), truth)


def test_wide_covariances_are_inverted_in_halves_and_on_threads():
    X = hard_table("plain", (2400, 201), float) + np.arange(2400)[:, None] % 8 * 50
    model = GaussianMixture(8, means_init=X[:8], reg_covar=0.0).fit(X)
    assert_allclose(model.precisions_, np.linalg.inv(model.covariances_), rtol=0, atol=1e-9)
    assert not np.tril(model.precisions_cholesky_, -1).any()
    X[7::8, -1] = 350
    with pytest.raises(ValueError, match="singular"):
        model.fit(X)


@pytest.mark.parametrize("method", METHODS)
def test_every_start_can_find_the_clusters(backend, method):
    X, truth = blobs([[0, 0], [9, 9]], 30, 1)
    options = {"init_params": method, "n_init": 3, "tol": 1e-9, "max_iter": 900}
    model = GaussianMixture(2, covariance_type="diag", **options, random_state=0)
    assert_same_partition(model.fit_predict(backend.put(X)), truth)


@pytest.mark.parametrize("priors", [[0.2, 0.8], [0.8, 0.2]])
def test_priors_are_held_and_matched_to_their_clusters(backend, priors):
    X, _ = blobs([[0], [0], [0], [0], [9]], 50, 1)
    model = GaussianMixture(2, priors=priors, random_state=0).fit(backend.put(X))
    assert_allclose(host(model.weights_), priors)
    assert host(model.means_)[np.argmin(priors), 0] == pytest.approx(9, abs=0.5)
    assert model.aic(X) == pytest.approx(2 * 4 - 2 * len(X) * model.score(X))


@unconverged
def test_warm_starts_add_up(backend):
    X = backend.put(hard_table("plain", (100, 2), float))
    whole = GaussianMixture(2, max_iter=6, tol=0, random_state=0).fit(X)
    halves = GaussianMixture(2, max_iter=3, tol=0, random_state=0, warm_start=True).fit(X).fit(X)
    assert_allclose(host(halves.means_), host(whole.means_))
    with pytest.raises(ValueError, match="warm_start"):
        halves.set_params(covariance_type="diag").fit(X)


def test_a_row_too_far_for_float32_is_still_scored(backend):
    X = blobs([[0], [100]], 50, 1)[0].astype(np.float32)
    model = GaussianMixture(2, random_state=0).fit(X)
    far, deviations = np.float32([[1e30]]), np.sqrt(model.covariances_.ravel(), dtype=float)
    want = norm.logpdf(1e30, scale=deviations)
    assert host(model.score_samples(backend.put(far))) == pytest.approx(want.max(), rel=1e-5)
    assert host(model.predict(backend.put(far))) == want.argmax()


@every_kind
def test_samples_follow_the_model(backend, kind):
    X = blobs([[0, 0], [0, 0], [30, 0]], 50, 1)[0] @ [[1, 1], [0, 2]]
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(backend.put(X))
    drawn, labels = map(host, model.sample(40_000))
    again = GaussianMixture(2, covariance_type=kind, means_init=host(model.means_)).fit(drawn)
    assert_array_equal(again.labels_, labels)
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(again, name), host(getattr(model, name)), rtol=0.05, atol=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 31},
        {"covariance_type": "round"},
        {"reg_covar": -1},
        {"reg_covar": "none"},
        {"init_params": "best"},
        {"priors": [0.5, 0.6]},
        {"weights_init": [1]},
        {"means_init": [[0, 0]]},
        {"precisions_init": [[[1, 2], [2, 1]]] * 2},
        {"precisions_init": [[[1, 0.5], [0, 1]]] * 2},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        GaussianMixture(2).set_params(**options).fit(hard_table("plain", (30, 2), float))


def test_covariances_too_large_are_refused():
    with pytest.raises(JobTooLargeError, match="diag"):
        GaussianMixture(2).fit(hard_table("plain", (3, 300_000), float))
