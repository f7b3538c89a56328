import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn import decomposition

from gpuclust import PCA, JobTooLargeError
from gpuclust.decomposition import principal_axes
from tests.support import hard_table, host


def rotated(n_samples, deviations, seed=0):
    rng = np.random.default_rng(seed)
    n_features = len(deviations)
    return (
        rng.standard_normal((n_samples, n_features))
        * deviations
        @ np.linalg.qr(rng.random((n_features, n_features)))[0]
    )


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("n_samples", "n_components"),
    [(200, None), (200, 3), (200, 0.9), (200, "mle"), (7, 3), (7, 0.9)],
)
def test_matches_scikit_learn(backend, dtype, n_samples, n_components, whiten):
    X = (rotated(n_samples, [9, 7, 5, 3, 1, 1, 1, 1, 1]) + 50).astype(dtype)
    exact = X.astype(float)
    rows = backend.put(X)
    peer = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(exact)
    model = PCA(n_components, whiten=whiten).fit(rows)
    close = {"rtol": 0, "atol": 1e4 * np.finfo(dtype).eps}

    assert model.n_components_ == peer.n_components_
    assert model.noise_variance_ == pytest.approx(peer.noise_variance_, rel=1e-4)
    for name in (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "mean_",
    ):
        assert host(getattr(model, name)).dtype == dtype
        assert_allclose(host(getattr(model, name)), getattr(peer, name), **close)
    scores = model.transform(rows)
    assert_allclose(host(scores), peer.transform(exact), **close)
    assert_allclose(
        host(model.inverse_transform(scores)), peer.inverse_transform(host(scores)), **close
    )
    if not whiten:
        assert_allclose(host(model.get_covariance()), peer.get_covariance(), **close)
        assert_allclose(host(model.get_precision()), peer.get_precision(), **close)
        assert_allclose(host(model.score_samples(rows)), peer.score_samples(exact), **close)


@pytest.mark.triton
@pytest.mark.parametrize(
    ("deviations", "shift"),
    [([3, 1, 0.3], 1e4), ([1e3, 1, 1e-2], 0), ([3e-25, 1e-25], 0), ([3e25, 1e25], 0)],
)
def test_float32_variances_are_right(backend, deviations, shift):
    X = (rotated(1000, deviations) + shift).astype(np.float32)
    want = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False) ** 2 / 999
    assert_allclose(host(PCA().fit(backend.put(X)).explained_variance_), want, rtol=1e-4)


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
def test_weights_equal_repeated_rows(backend, shape):
    X = hard_table("plain", shape, float)
    counts = np.arange(shape[0]) % 4
    weighted = PCA(2).fit(backend.put(X), sample_weight=counts)
    repeated = PCA(2).fit(np.repeat(X, counts, 0))
    assert_allclose(host(weighted.components_), repeated.components_, atol=1e-10)
    assert_allclose(host(weighted.explained_variance_), repeated.explained_variance_)


@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_axes_without_variance_are_orthonormal_and_whiten_to_zero(backend, shape):
    X = hard_table("plain", (shape[0], 2), float) @ hard_table("plain", (2, shape[1]), float, 1)
    model = PCA(5, whiten=True).fit(backend.put(X))
    assert_allclose(host(model.components_) @ host(model.components_).T, np.eye(5), atol=1e-12)
    scores = host(model.transform(backend.put(X)))
    assert_allclose(scores.std(axis=0, ddof=1), [1, 1, 0, 0, 0], atol=1e-9)
    assert_allclose(host(model.inverse_transform(scores)), X, atol=1e-9)


@pytest.mark.parametrize("X", [np.full((5, 3), 0.1), [[1, 2, 3]]])
def test_no_variance_at_all(X):
    assert not PCA(whiten=True).fit_transform(X).any()


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "unit")]
)
@pytest.mark.parametrize("shape", [(300, 4), (4, 300)])
def test_bad_values(backend, shape, value, message):
    X = hard_table("plain", shape, float)
    X[-1, -1] = value
    with pytest.raises(ValueError, match=message):
        PCA(2).fit(backend.put(X))


@pytest.mark.triton
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_bad_values_that_the_fused_moments_leave_out(backend, dtype, value):
    X = hard_table("plain", (2000, 4), dtype)
    X[1500, 2] = value
    with pytest.raises(ValueError, match="X contains"):
        PCA(2).fit(backend.put(X))


def test_a_failed_fit_changes_nothing():
    model = PCA(2).fit(rotated(20, [3, 2, 1]))
    before = dict(vars(model))
    with pytest.raises(ValueError, match="NaN"):
        model.fit_transform(np.full((9, 5), np.nan))
    assert vars(model).keys() == before.keys()
    assert all(getattr(model, name) is value for name, value in before.items())


@pytest.mark.parametrize("n_components", [0, True, 4, 1.0, -0.5, "all", "mle"])
def test_impossible_n_components(n_components):
    with pytest.raises(ValueError, match="n_components"):
        PCA(n_components).fit(np.eye(3, 5))


def decaying(shape, dtype, rate=0.7):
    deviations = np.maximum(rate ** np.arange(shape[1]), 0.02)
    return (hard_table("plain", shape, float) * deviations[::-1] + 30).astype(dtype)


def assert_matches_the_svd(model, X, weights, n_components):
    repeated = np.repeat(X.astype(float), weights, axis=0)
    peer = decomposition.PCA(n_components, svd_solver="full").fit(repeated)
    eps = np.finfo(X.dtype).eps
    assert_allclose(host(model.components_), peer.components_, atol=1e4 * eps)
    assert_allclose(host(model.explained_variance_), peer.explained_variance_, rtol=1e3 * eps)
    assert_allclose(
        host(model.explained_variance_ratio_), peer.explained_variance_ratio_, 1e3 * eps
    )
    if len(repeated) > len(X) > X.shape[1] or len(repeated) == len(X):
        assert model.noise_variance_ == pytest.approx(peer.noise_variance_, rel=1e-4)


@pytest.mark.parametrize(("shape", "repeats"), [((700, 340), 3), ((340, 700), 1)])
def test_a_few_axes_of_a_large_table_need_no_matrix(backend, dtype, shape, repeats, monkeypatch):
    monkeypatch.delattr(principal_axes, "_leading_eigenpairs")
    X = decaying(shape, dtype)
    weights = 1 + np.arange(shape[0]) % repeats
    assert_matches_the_svd(PCA(3).fit(backend.put(X), sample_weight=weights), X, weights, 3)


@pytest.mark.parametrize("n_components", [3, 40])
def test_many_features_that_the_iterative_solver_does_not_suit(dtype, n_components):
    """The leading variances are close, and those beyond the third are too small for float32."""
    X = decaying((600, 420), dtype, rate=0.99)
    X[:, :3] *= 300 if n_components == 40 else 1
    assert_matches_the_svd(PCA(n_components).fit(X), X, np.ones(len(X), int), n_components)


def test_fit_transform_is_fit_and_transform(backend):
    for unit in (1, 1e25):
        rows = backend.put((unit * rotated(50, [3, 2, 1])).astype(np.float32))
        both = PCA(2, whiten=True).fit_transform(rows)
        apart = PCA(2, whiten=True).fit(rows).transform(rows)
        assert both.dtype == apart.dtype
        assert np.array_equal(host(both), host(apart))


@pytest.mark.parametrize("n_components", [None, 3, 4])
def test_collinear_columns_have_a_density(backend, dtype, n_components):
    """It is that of the rows' own subspace, times a narrow peak across it."""
    free = rotated(80, [3, 2, 1])
    axes = np.linalg.qr(rotated(5, [1, 1, 1]))[0].T
    X = (free @ axes).astype(dtype)
    model = PCA(n_components, whiten=True).fit(backend.put(X))
    scores = host(model.score_samples(backend.put(X)))
    assert np.isfinite(scores).all()
    assert np.isfinite(host(model.get_precision())).all()
    assert model.score(backend.put(X + dtype.type(0.1))) < scores.min()
    if dtype == np.float64:
        within = multivariate_normal(free.mean(axis=0), np.cov(free.T)).logpdf(free)
        peak = -np.log(2 * np.pi * 1e-14 * host(model.explained_variance_)[0])
        assert_allclose(scores, within + peak)


def test_constant_rows_have_a_density(dtype):
    X = np.ones((4, 3), dtype)
    model = PCA(2).fit(X)
    assert -np.inf < model.score(9 * X) < model.score(X) < np.inf
    assert np.isfinite(model.get_precision()).all()


FILLS = [-9999, 1e20, np.finfo(np.float32).min]
SHAPES_AND_SOLVERS = [((60, 4), "auto"), ((60, 4), "full"), ((8, 30), "auto"), ((340, 330), "auto")]


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(("shape", "solver"), SHAPES_AND_SOLVERS)
@pytest.mark.parametrize("place", [np.s_[0, 0], np.s_[3, :], np.s_[2:, 1]])
def test_a_fill_value_gives_finite_results(dtype, fill, shape, solver, place):
    X = decaying(shape, dtype)
    X[place] = fill
    model = PCA(2, whiten=True, svd_solver=solver)
    for result in (model.fit_transform(X), model.score_samples(X), model.get_precision()):
        assert np.isfinite(result).all()


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(("shape", "solver"), SHAPES_AND_SOLVERS)
def test_a_fill_value_of_weight_zero_changes_nothing(backend, fill, shape, solver):
    X = decaying(shape, np.float32)
    weights = np.sign(np.arange(shape[0]))
    want = decomposition.PCA(2, svd_solver="full").fit_transform(X[1:].astype(float))
    X[0] = fill
    model = PCA(2, svd_solver=solver)
    rows = backend.put(X)
    for found in (model.fit_transform(rows, sample_weight=weights), model.transform(rows)):
        assert np.isfinite(host(found)).all()
        assert_allclose(host(found)[1:], want, atol=1e-4)
    assert np.isfinite(model.score(rows))


def test_mle_counts_weights_as_repeats():
    X = rotated(20, [5, 3, 2, 1.5, 1, 1])
    want = decomposition.PCA("mle").fit(np.repeat(X, 50, axis=0)).n_components_
    assert (
        PCA("mle").fit(X, sample_weight=50).n_components_ == want > PCA("mle").fit(X).n_components_
    )


def by_hand(**changes):
    model = PCA(whiten=True)
    attributes = {
        "components_": np.array([[0.6, 0.8, 0], [0, 0, 1]]),
        "mean_": [1, 2, 3],
        "explained_variance_": [4, 9],
        "noise_variance_": 0.5,
        "n_features_in_": 3,
    }
    vars(model).update(attributes | changes)
    return model


def test_a_model_built_by_hand(backend):
    model = by_hand()
    X = np.array([[4.0, 6, 3], [1, 2, 9]])
    covariance = [[1.76, 1.68, 0], [1.68, 2.74, 0], [0, 0, 9]]
    coordinates = model.transform(backend.put(X))
    assert_allclose(host(coordinates), [[2.5, 0], [0, 2]])
    assert_allclose(host(model.inverse_transform(coordinates)), X)
    assert_allclose(model.get_covariance(), covariance)
    assert_allclose(model.get_precision(), np.linalg.inv(covariance))
    want = multivariate_normal([1, 2, 3], covariance).logpdf(X)
    assert_allclose(host(model.score_samples(backend.put(X))), want)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("components_", np.eye(2, 900)),
        ("components_", np.eye(2)),
        ("components_", np.ones(3)),
        ("mean_", np.zeros(2)),
        ("mean_", [0, np.nan, 0]),
        ("explained_variance_", np.ones(1)),
        ("explained_variance_", [1, -1]),
    ],
)
@pytest.mark.parametrize(
    ("method", "n_features"), [("transform", 3), ("score_samples", 3), ("inverse_transform", 2)]
)
def test_bad_attributes_are_refused(name, value, method, n_features):
    with pytest.raises(ValueError, match=f"{name}|mean_|2D"):
        getattr(by_hand(**{name: value}), method)(np.ones((5, n_features)))


@pytest.mark.parametrize(
    "name",
    [
        "copy",
        "whiten",
        "svd_solver",
        "tol",
        "iterated_power",
        "n_oversamples",
        "power_iteration_normalizer",
        "random_state",
    ],
)
def test_a_bad_option_is_named(name):
    with pytest.raises((TypeError, ValueError), match=name):
        PCA(**{name: "no"}).fit(np.eye(3))


def test_results_that_cannot_fit_are_refused(monkeypatch):
    monkeypatch.setattr("gpuclust._backend.memory.free_host_bytes", lambda: 1 << 30)
    X = hard_table("plain", (3, 50_000), float)
    model = PCA(1).fit(X)
    for call in (
        model.get_covariance,
        lambda: model.inverse_transform(np.ones((50_000, 1))),
        lambda: PCA().fit(X, sample_weight=1e6),
    ):
        with pytest.raises(JobTooLargeError):
            call()
