"""Models whose fitted attributes come from elsewhere: they work, or they say what is wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import gpuclust as g
from tests.support import host, squares

X = np.random.default_rng(0).standard_normal((60, 2))
CENTRES = [[1, 0], [-1, 1], [0, -2]]
WEIGHTS = [0.2, 0.5, 0.3]
COVARIANCES = np.array([[[2, 0.9], [0.9, 1]], [[1, -0.5], [-0.5, 3]], [[1, 0], [0, 1]]])
WITH_CENTRES = [
    g.KMeans,
    g.MiniBatchKMeans,
    g.FuzzyCMeans,
    g.ScatterClustering,
    g.SelfOrganizingMap,
]


def built(model, **attributes):
    vars(model).update(attributes)
    return model


@pytest.mark.parametrize("kind", WITH_CENTRES)
def test_centres_as_a_list_of_integers(kind):
    model = built(kind(3), cluster_centers_=CENTRES)
    assert_array_equal(model.predict(X), squares(X, CENTRES).argmin(axis=1))


def test_cosine_centres_of_any_length():
    centres = np.array(CENTRES) * [[1], [100], [0.01]]
    cosines = X @ centres.T / np.linalg.norm(centres, axis=1)
    model = built(g.KMeans(3, metric="cosine"), cluster_centers_=centres)
    assert_array_equal(model.predict(X), cosines.argmax(axis=1))


def test_prototypes_and_their_classes():
    model = built(g.LVQ(), prototypes_=CENTRES, prototype_labels_=["a", "b", "a"])
    assert_array_equal(model.predict(CENTRES), ["a", "b", "a"])
    with pytest.raises(ValueError, match="prototype_labels_"):
        built(model, prototype_labels_=["a"]).predict(X)


@pytest.mark.parametrize("kind", WITH_CENTRES)
@pytest.mark.parametrize(
    "centres",
    [np.ones((3, 1)), np.ones((3, 900)), np.ones(3), np.full((3, 2), np.nan)],
    ids=np.shape,
)
def test_unsuitable_centres_are_refused(kind, centres):
    with pytest.raises(ValueError, match=r"cluster_centers_|2D"):
        built(kind(3), cluster_centers_=centres, n_features_in_=2).predict(X)


@pytest.mark.parametrize(
    "spread",
    [
        {"covariances_": COVARIANCES.tolist()},
        {"precisions_cholesky_": np.linalg.cholesky(np.linalg.inv(COVARIANCES))},
        {"precisions_cholesky_": np.linalg.inv(np.linalg.cholesky(COVARIANCES)).mT},
    ],
    ids=["covariances", "lower factors", "upper factors"],
)
def test_a_gaussian_mixture(backend, spread):
    model = built(g.GaussianMixture(3, random_state=0), weights_=WEIGHTS, means_=CENTRES, **spread)
    parts = [
        multivariate_normal(*pair).logpdf(X) for pair in zip(CENTRES, COVARIANCES, strict=True)
    ]
    want = logsumexp(parts, axis=0, b=np.c_[WEIGHTS])
    assert_allclose(host(model.score_samples(backend.put(X))), want, rtol=1e-10)
    assert model.bic(X) == pytest.approx(17 * np.log(len(X)) - 2 * want.sum())
    rows, labels = model.sample(20_000)
    assert_allclose(np.cov(rows[labels == 0].T), COVARIANCES[0], atol=0.15)


@pytest.mark.parametrize(
    "fault",
    [
        {"weights_": [0.5, 0.5]},
        {"weights_": [1.5, -1, 0.5]},
        {"covariances_": COVARIANCES[:2]},
        {"covariances_": -COVARIANCES},
        {"precisions_cholesky_": np.ones((3, 5, 5))},
    ],
    ids=lambda fault: next(iter(fault)),
)
def test_an_unsound_mixture_is_refused(fault):
    model = built(g.GaussianMixture(3), weights_=WEIGHTS, means_=CENTRES, covariances_=COVARIANCES)
    with pytest.raises(ValueError, match=next(iter(fault))):
        built(model, **fault).predict(X)


def test_a_bernoulli_mixture():
    model = built(g.BernoulliMixture(2), weights_=[1, 3], means_=[[0.9, 0.2], [0.1, 0.5]])
    assert model.score([[1, 0]]) == pytest.approx(np.log(0.25 * 0.9 * 0.8 + 0.75 * 0.1 * 0.5))


def test_partial_fit_goes_on_from_edited_points():
    means = g.MiniBatchKMeans(1, random_state=0).partial_fit(X)
    means.cluster_centers_ = np.array([[8.0, 8.0]])
    assert_allclose(means.partial_fit(np.zeros_like(X)).cluster_centers_, [[4, 4]])

    classifier = g.LVQ(learning_rate=0.5).fit([[0.0], [10.0]], [0, 1])
    classifier.prototypes_[0] = 2
    assert_allclose(classifier.partial_fit([[4.0]], [0]).prototypes_, [[3], [10]])
