"""No extreme value or row of weight 0 sets an origin, a scale or a floor for the other rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.metrics import homogeneity_score
from sklearn.utils.validation import has_fit_parameter

import gpuclust as g
from gpuclust._data.extremes import find_extremes
from tests.support import blobs, da, host, seeds

LEAST_FLOAT32 = float(np.finfo(np.float32).min)
FILLS = [-9999, 1e20, LEAST_FLOAT32]
PLACES = ["first row", "one cell", "whole row", "some of a column", "most of a column", "weight 0"]
LINKAGES = ["ward", "single", "average", "complete", "centroid", "median"]

# One cluster more than the three in the data, for the rows with fill values.
MODELS = [
    g.KMeans(4),
    g.MiniBatchKMeans(4),
    g.FuzzyCMeans(4),
    *(g.GaussianMixture(4, covariance_type=kind) for kind in ("full", "tied", "diag", "spherical")),
    *(g.CompetitiveLearning(4, algorithm=algorithm) for algorithm in ("online", "batch")),
    *(g.ScatterClustering(4, criterion) for criterion in ("determinant", "invariant", "trace")),
    *(g.SelfOrganizingMap((6, 6), algorithm) for algorithm in ("online", "batch")),
    *(g.LVQ(2, algorithm=algorithm) for algorithm in ("online", "batch")),
    g.SpectralClustering(4),
    g.SpectralClustering(4, affinity="rbf"),
    *(g.AgglomerativeClustering(4, linkage=name) for name in LINKAGES),
    g.DBSCAN(),
    g.HDBSCAN(),
]


def spoilt_blobs(fill, place, dtype, seed, each=60):
    """Rows, their true clusters, their weights, and which of them are still clean."""
    X, truth = blobs([[0, 0, 0], [14, 0, 0], [28, 0, 0]], each, 1, seed)
    chance = {"some of a column": 0.05, "most of a column": 0.6}.get(place, 0)
    is_clean = np.random.default_rng(seed + 1).random(len(X)) >= chance
    is_clean[0 if place == "first row" else seed % len(X)] = False
    X[~is_clean, slice(None) if place == "whole row" else 0] = fill
    weights = is_clean.astype(float) if place == "weight 0" else None
    return X.astype(dtype), truth, weights, is_clean


def assert_clean_rows_stay_apart(model, rows, truth, weights, is_clean):
    model = clone(model)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    takes_weights = has_fit_parameter(model, "sample_weight")
    model.fit(rows, truth, **({"sample_weight": weights} if takes_weights else {}))
    labels = host(model.predict(rows) if is_classifier(model) else model.labels_)
    if isinstance(model, g.DBSCAN | g.HDBSCAN):
        assert np.mean(labels[is_clean] < 0) < 0.3
        is_clean = is_clean & (labels >= 0)
    assert homogeneity_score(truth[is_clean], labels[is_clean]) == pytest.approx(1)
    for name, value in vars(model).items():
        if name.endswith("_") and (values := np.asarray(host(value))).dtype.kind == "f":
            assert np.isfinite(values).all(), name


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("place", PLACES)
@settings(max_examples=3)
@given(fill=st.sampled_from(FILLS), dtype=st.sampled_from(["float32", "float64"]), seed=seeds)
def test_the_other_rows_keep_their_clusters(model, place, fill, dtype, seed):
    assert_clean_rows_stay_apart(model, *spoilt_blobs(fill, place, dtype, seed))


@pytest.mark.parametrize("model", [MODELS[i] for i in (1, 2, 3, 8, 9, 13, 15)], ids=repr)
@pytest.mark.parametrize("place", ["one cell", "weight 0"])
def test_on_every_backend(backend, model, place):
    X, *rest = spoilt_blobs(1e20, place, "float32", 0, each=25)
    if isinstance(model, g.ScatterClustering):
        model = clone(model).set_params(algorithm="batch")
    assert_clean_rows_stay_apart(model, backend.put(X), *rest)


@pytest.mark.parametrize("model", MODELS[:4] + MODELS[8:10] + MODELS[13:15], ids=repr)
def test_one_among_more_rows_than_any_sample(model):
    assert_clean_rows_stay_apart(model, *spoilt_blobs(1e20, "one cell", "float32", 7, each=7000))


@pytest.mark.parametrize("model", [g.FuzzyCMeans(3), g.SelfOrganizingMap((4, 4))], ids=repr)
def test_a_whole_block_of_weightless_fill_values(model):
    X, truth = blobs([[0, 0], [14, 0], [28, 0]], 40, 1)
    X[:30], is_clean = 1e30, np.arange(120) >= 30
    rows = da.from_array(X.astype(np.float32), (30, 2))
    assert_clean_rows_stay_apart(model, rows, truth, is_clean.astype(float), is_clean)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("fill", FILLS)
def test_variances_are_those_of_the_clean_rows(kind, fill):
    X = np.c_[np.random.default_rng(0).standard_normal((400, 2)), np.zeros(400)]
    X[5] = fill
    model = g.GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    covariance = model.covariances_ if kind == "tied" else model.covariances_[model.labels_[0]]
    variances = np.delete(X, 5, axis=0).var(axis=0)
    want = variances.mean() if kind == "spherical" else variances[0]
    assert np.ravel(covariance)[0] == pytest.approx(want, rel=0.01)


def test_a_weightless_row_does_not_overflow_in_a_small_unit():
    X, truth, weights, is_clean = spoilt_blobs(LEAST_FLOAT32, "weight 0", "float32", 0)
    X[is_clean] /= 100
    assert_clean_rows_stay_apart(g.GaussianMixture(3), X, truth, weights, is_clean)


def test_the_floor_on_a_flag_does_not_depend_on_how_rare_it_is():
    X, truth = blobs([[0], [20]], 400, 1)
    for flags in (truth, truth * (np.arange(800) < 9)):
        model = g.GaussianMixture(2, covariance_type="diag", random_state=0).fit(np.c_[X, flags])
        assert model.covariances_[:, 1].min() == pytest.approx(1e-4)


def test_a_far_row_does_not_loosen_the_tolerance():
    X = np.random.default_rng(0).random((500, 2))
    alone = g.KMeans(6, init=X[:6], tol=0).fit(X)
    far = [[1e9, 0]]
    beside = g.KMeans(7, init=np.r_[X[:6], far], tol=1e-8).fit(np.r_[X, far])
    assert_allclose(beside.cluster_centers_[:6], alone.cluster_centers_)


def test_a_map_gives_common_fill_values_units_of_their_own():
    X, _, _, is_clean = spoilt_blobs(1e20, "most of a column", "float64", 0)
    som = g.SelfOrganizingMap((6, 6)).fit(X)
    assert_array_equal(som.cluster_centers_[som.labels_[~is_clean], 0], 1e20)
    assert som.quantization_error(X[is_clean]) < 2


def test_one_fill_value_in_a_stream_does_not_carry_a_prototype_off():
    X, truth = blobs([[0, 0], [14, 0], [28, 0]], 40, 1)
    model = g.LVQ(random_state=0).fit(X, truth).partial_fit([[-9999, 0]], [0])
    assert model.score(X, truth) == 1


@given(seed=seeds, one_unit=st.booleans())
def test_pulling_in_moves_only_the_extremes_and_can_be_undone(seed, one_unit):
    X = np.random.default_rng(seed).standard_normal((80, 3))
    clean = X.copy()
    X[3, 0], X[4:50, 1], X[60, 1] = 1e20, -9999, 1e6
    extremes = find_extremes(X, one_unit)
    pulled = extremes.pulled_in(X)
    assert_array_equal(pulled[clean == X], X[clean == X])
    assert np.ptp(pulled, axis=0).max() < 3.1 * np.ptp(clean, axis=0).max()
    assert_allclose(extremes.put_back(pulled), X)


@pytest.mark.parametrize("one_unit", [False, True])
def test_ordinary_tables_have_no_extremes(one_unit):
    rng = np.random.default_rng(0)
    tight_clusters = blobs([[0, 0], [1e6, 0], [0, 1e6]], 50, 1)[0]
    flags = np.c_[rng.random((150, 5)) < 0.1, 1e-3 * rng.random(150)]
    for X in (tight_clusters, flags, rng.lognormal(size=(150, 4)), np.ones((5, 2))):
        assert find_extremes(X, one_unit) is None
