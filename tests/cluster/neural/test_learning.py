"""The online loop against plain transcriptions of its rules, and its three estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from gpuclust import LVQ, CompetitiveLearning, SelfOrganizingMap
from gpuclust.cluster.neural.grid import Grid
from gpuclust.cluster.neural.online import Learner, Neighbourhood, Schedule, Supervision, draw_rows
from tests.support import assert_same_partition, blobs, hard_table, host

both_ways = pytest.mark.parametrize("algorithm", ["online", "batch"])
GRIDS = [
    Grid(4, 5, False),
    Grid(5, 4, True),
    Grid(1, 20, False),
    Grid(20, 1, True),
    Grid(10, 2, False),
]


def unit(X):
    return X / np.linalg.norm(X, axis=-1, keepdims=True)


def neighbourhood_table(grid, width, is_bubble):
    steps = cdist(grid.positions().T, grid.positions().T) / width
    return (steps < 1 + 1e-10) * 1.0 if is_bubble else np.exp(-(steps**2) / 2)


@pytest.mark.parametrize("rule", ["competitive", "lvq", "gaussian", "bubble", "unit-length map"])
def test_the_loop_follows_its_rule(rule):
    rng, grid, on_sphere = (
        np.random.default_rng(0),
        GRIDS[1],
        rule in ("competitive", "unit-length map"),
    )
    X, classes = unit(hard_table("plain", (70, 3), float)), rng.integers(2, size=70)
    draws, rates, widths = (
        rng.integers(70, size=200),
        np.linspace(0.3, 0.01, 200),
        np.linspace(2, 0.5, 200),
    )
    w = X[:20].copy()
    for i, rate, width in zip(draws, rates, widths, strict=True):
        winner = (w @ X[i]).argmax() if on_sphere else ((w - X[i]) ** 2).sum(axis=1).argmin()
        pulls = np.eye(20)[winner] * (-1 if rule == "lvq" and classes[winner] != classes[i] else 1)
        if rule not in ("competitive", "lvq"):
            pulls = neighbourhood_table(grid, width, rule == "bubble")[winner]
            pulls[pulls < 1e-4] = 0
        w = (
            unit(w + rate * pulls[:, None] * X[i])
            if on_sphere
            else w + rate * pulls[:, None] * (X[i] - w)
        )

    neighbourhood = (
        None
        if rule in ("competitive", "lvq")
        else Neighbourhood(grid.positions(), rule == "bubble")
    )
    supervision = Supervision(classes, classes[:20], X[:20], np.inf) if rule == "lvq" else None
    learner = Learner(X[:20], on_sphere, neighbourhood, supervision)
    assert learner.learn(X, draws, Schedule(rates, widths)) == 200
    assert_allclose(learner.prototypes, w, atol=1e-8)


def test_the_loop_stops_after_enough_quiet_draws():
    learner, rates = Learner(np.zeros((1, 1)), False), np.array([0.5, 1e-9, 0.5, 1e-9, 1e-9, 0.5])
    assert learner.learn(np.ones((1, 1)), np.zeros(6), Schedule(rates), tol=1e-3, patience=2) == 5


def test_rows_are_drawn_by_weight():
    draws = draw_rows(4, 5, np.array([0.0, 3, 1, 0]), 8, np.random.default_rng(0))
    assert_array_equal(np.bincount(np.concatenate(list(draws))), [0, 15, 5])


@pytest.mark.triton
@pytest.mark.parametrize("grid", GRIDS, ids=str)
@pytest.mark.parametrize("neighborhood", ["gaussian", "bubble"])
def test_a_batch_pass_and_the_maps_measures(backend, dtype, grid, neighborhood):
    X = hard_table("plain", (200, 3), dtype)
    rows, topology = backend.put(X), "hexagonal" if grid.is_hexagonal else "rectangular"
    options = {"topology": topology, "neighborhood": neighborhood, "init": X[:20], "final_sigma": 1}
    som = SelfOrganizingMap(grid[:2], max_iter=1, **options).fit(rows)
    pulls = neighbourhood_table(grid, 1, neighborhood == "bubble")[cdist(X, X[:20]).argmin(axis=1)]
    units = pulls.T @ X / pulls.sum(axis=0)[:, None]
    assert_allclose(host(som.cluster_centers_), units, atol=1e-6)

    table, touching = cdist(X, units), neighbourhood_table(grid, 1.45, True) - np.eye(20)
    first, second = np.argsort(table)[:, :2].T
    assert_array_equal(host(som.labels_), first)
    assert_array_equal(host(som.hits_), np.bincount(first, minlength=20).reshape(grid[:2]))
    assert som.quantization_error(rows) == pytest.approx(table.min(axis=1).mean(), rel=1e-5)
    assert som.topographic_error(rows) == pytest.approx(1 - touching[first, second].mean())
    heights = (cdist(units, units) * touching).sum(axis=1) / touching.sum(axis=1)
    assert_allclose(host(som.u_matrix()).ravel(), heights, rtol=1e-4)


@both_ways
@pytest.mark.parametrize("init", ["pca", "random"])
def test_maps_come_out_ordered(algorithm, init):
    square = 1e6 + np.random.default_rng(0).random((3000, 2))
    som = SelfOrganizingMap(algorithm=algorithm, init=init, random_state=0).fit(square)
    assert som.topographic_error(square) < 0.02
    assert som.quantization_error(square) < 0.043
    close = som.set_params(final_sigma=0.35).fit(square)
    assert close.quantization_error(square) < 0.04  # a perfect 10 x 10 lattice has 0.0383
    line = SelfOrganizingMap(12, algorithm, init=init, random_state=0).fit(square[:, :1])
    assert abs(np.sign(np.diff(line.cluster_centers_.ravel())).sum()) == 11


@both_ways
@pytest.mark.parametrize("neighborhood", ["gaussian", "bubble"])
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_the_default_map_is_smooth_on_real_tables(algorithm, neighborhood, load):
    X = scale(load().data)
    som = SelfOrganizingMap(algorithm=algorithm, topology="hexagonal", neighborhood=neighborhood)
    assert som.set_params(random_state=0).fit(X).topographic_error(X) < 0.08


@both_ways
def test_the_unit_length_map_sees_only_directions(backend, algorithm):
    X, truth = blobs(np.eye(3), 40, 0.05)
    som = SelfOrganizingMap(3, algorithm, normalize=True, random_state=0)
    assert_same_partition(som.fit_predict(backend.put(X * np.arange(1.0, 121)[:, None])), truth)
    assert_allclose(np.linalg.norm(host(som.cluster_centers_), axis=1), 1)


def test_a_large_map_on_few_rows():
    X = hard_table("plain", (50, 2), np.float32)
    som = SelfOrganizingMap((200, 200), max_iter=4).fit(X)
    assert som.quantization_error(X) < 1e-3
    assert np.abs(som.cluster_centers_).max() <= np.abs(X).max() * 1.001


def test_the_watermelon_step(public_table):
    X = public_table("watermelon4.csv")[:, 1:]
    start = X[[4, 11, 17, 22, 28]]
    model = LVQ(learning_rate=0.1, init=start, init_labels=[1, 2, 2, 1, 1]).partial_fit(X[:1], [1])
    assert_allclose(model.prototypes_, [*start[:4], [0.7222, 0.4465]])


@both_ways
@pytest.mark.parametrize("spread", [0.3, 0])
def test_lvq_solves_xor_with_any_labels(backend, algorithm, spread):
    X, blob = blobs([[0, 0], [8, 8], [0, 8], [8, 0]], 30, spread)
    for names in (np.array([40, 40, -3, -3]), np.array(["x", "x", "o", "o"])):
        model = LVQ(2, algorithm=algorithm, random_state=0).fit(backend.put(X), names[blob])
        assert_array_equal(host(model.predict(backend.put(X))), names[blob])
        assert model.backend_ == (backend.name if algorithm == "batch" else "numpy")


def test_a_batch_step_is_the_mean_of_the_single_moves(backend):
    model = LVQ(1, 0.1, "batch", max_iter=1, init=[[0.0], [10]], init_labels=[0, 1])
    model.fit(backend.put(np.array([[1.0], [3], [-2]])), [0, 0, 1])
    assert_allclose(host(model.prototypes_), [[(1 - 0.9**3) * (1 + 3 + 2) / 3], [10]])


@both_ways
@pytest.mark.parametrize("sizes", [[300] * 8, [2000, 50]])
def test_prototypes_stay_amid_overlapping_classes(algorithm, sizes):
    X, y = make_blobs(sizes, 5, cluster_std=30, random_state=0)
    model = LVQ(2, 0.3, algorithm, max_iter=50, random_state=0).fit(X, y)
    assert np.linalg.norm(model.prototypes_, axis=1).max() < np.linalg.norm(X, axis=1).max()


def test_partial_fit_meets_classes_late():
    X, y = load_digits(return_X_y=True)
    model = LVQ(2, random_state=0).partial_fit(X[y < 5], y[y < 5], classes=range(10))
    assert model.partial_fit(X, y).score(X, y) > 0.9
    with pytest.raises(ValueError, match=r"\[11\]"):
        model.partial_fit(X[:1], [11])


@both_ways
@pytest.mark.parametrize(("unit_size", "shift"), [(1, 0), (1e-9, 0), (1, 1e5)])
def test_competitive_learning_in_any_frame(backend, dtype, algorithm, unit_size, shift):
    X, truth = blobs([[0, 0], [9, 0], [0, 9], [9, 9]], 40, 0.8)
    X[0], truth[0] = 0, 0
    rows = backend.put((X * unit_size + shift).astype(dtype))
    model = CompetitiveLearning(4, algorithm=algorithm, random_state=0).fit(rows)
    assert_same_partition(model.labels_, truth)
    assert_array_equal(host(model.predict(rows)), host(model.labels_))
    assert_allclose(np.linalg.norm(host(model.weights_), axis=1), 1, rtol=1e-6)
    centres = (host(model.cluster_centers_)[host(model.labels_)] - shift) / unit_size
    assert np.abs(centres - X).mean() < 0.8


@both_ways
def test_the_textbook_form_and_dead_units(algorithm):
    X, _ = blobs([[1, 0], [0, 1]], 40, 0.1)
    model = CompetitiveLearning(
        3, 0.1, algorithm, False, init=[[1, 0], [0, 1], [-50, -50]], random_state=0
    )
    assert len(set(model.fit_predict(X))) == 3
    assert_array_equal(
        model.labels_, (unit(np.c_[X, np.ones(80)]) @ model.weights_.T).argmax(axis=1)
    )


@pytest.mark.parametrize("sides", [(4, 7), (3, 70)], ids=["by products", "by FFT"])
@pytest.mark.parametrize("is_hexagonal", [False, True])
def test_smoothing_equals_a_table_of_all_pairs_of_units(backend, sides, is_hexagonal):
    grid = Grid(*sides, is_hexagonal)
    values = np.random.default_rng(0).random((grid.size, 3))
    neighbourhood = neighbourhood_table(grid, 1.7, False)
    assert_allclose(host(grid.smooth(backend.put(values), 1.7, False)), neighbourhood @ values)


def test_unshuffled_passes_draw_light_rows_too():
    draws = draw_rows(4, 200, np.array([3.0, 1, 3, 1]), 100, rng=None)
    assert_allclose(np.bincount(np.concatenate(list(draws))), [300, 100, 300, 100], atol=3)


def test_a_tiny_tolerance_does_not_stop_the_learning():
    X = np.r_[np.linspace(0, 1, 10), np.linspace(9, 10, 10)][:, None]
    model = CompetitiveLearning(2, init=[[3], [6]], tol=1e-9, random_state=0)
    with pytest.warns(ConvergenceWarning):
        model.fit(X)
    assert_allclose(model.cluster_centers_.ravel(), [0.5, 9.5], atol=0.7)


@pytest.mark.parametrize(("y", "weights"), [([0], None), ([0, 1], [2, -1])])
def test_the_accuracy_checks_its_classes_and_weights(y, weights):
    with pytest.raises(ValueError, match=r"\by\b|sample_weight"):
        LVQ().fit([[0], [9]], [0, 1]).score([[1], [2]], y, weights)


def test_a_subclass_may_have_other_parameters():
    class Chain(SelfOrganizingMap):
        def __init__(self, length=2):
            super().__init__(length)
            self.length = length

    assert Chain().fit([[0], [9]]).labels_.tolist() == [0, 1]
