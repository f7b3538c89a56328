import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from gpuclust import JobTooLargeError
from gpuclust._backend import Device
from gpuclust.metrics import pairwise_distances, pairwise_distances_chunked, rbf_kernel
from tests.support import hard_table, host, pd

METRICS = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "hamming", "minkowski"]
METRICS += ["cosine", "correlation", "mahalanobis", "seuclidean", "canberra", "braycurtis"]


def options_for(metric):
    return {"p": 1.5} if metric == "minkowski" else {}


@pytest.mark.parametrize("metric", METRICS)
def test_matches_scipy(backend, dtype, metric):
    X, Y = (hard_table("plain", (n, 7), dtype, n).round(1) for n in (90, 41))
    table = pairwise_distances(backend.put(X), backend.put(Y), metric, **options_for(metric))
    assert (Device.of(table), host(table).dtype) == (backend, dtype)
    want = cdist(X.astype(float), Y.astype(float), metric, **options_for(metric))
    assert_allclose(host(table), want, rtol=300 * np.finfo(dtype).eps)


@pytest.mark.parametrize("metric", METRICS)
def test_equal_rows_are_exactly_zero_apart(backend, dtype, metric):
    X = hard_table("far origin", (70, 5), dtype)
    X[-1] = X[0]
    table = host(pairwise_distances(backend.put(X), metric=metric, **options_for(metric)))
    assert table.min() == table[0, -1] == table.diagonal().max() == 0


def test_the_cosine_of_near_duplicates_keeps_its_digits(backend, dtype):
    X = np.array([[1, 0], [1, 1e-6]], dtype) @ np.array([[3, 4], [-4, 3]], dtype)
    (a, b), (c, d) = X.astype(float)
    angle = np.arctan2(a * d - b * c, a * c + b * d)
    table = host(pairwise_distances(backend.put(X), metric="cosine"))
    assert table[0, 1] == pytest.approx(angle**2 / 2, rel=1e-6, abs=0)


def test_jaccard_takes_any_value_but_zero_as_present(backend, dtype):
    X = hard_table("ties", (60, 3), dtype) - 1
    table = host(pairwise_distances(backend.put(X), metric="jaccard"))
    assert not X.any(axis=1).all()
    assert_allclose(table, cdist(X != 0, X != 0, "jaccard"), rtol=1e-6)


def test_bray_curtis_is_finite_where_its_denominator_is_zero(backend, dtype):
    X = np.array([[0, 0], [0, 0], [1, -2], [-1, 2]], dtype)
    table = host(pairwise_distances(backend.put(X), metric="braycurtis"))
    assert_allclose(table[[0, 0, 2], [1, 2, 3]], [0, 1, 2.0**40], rtol=1e-6)


@pytest.mark.triton
def test_haversine_from_metres_to_antipodes(backend, dtype):
    places = np.random.default_rng(0).uniform([-1.57, -3.14], [1.57, 3.14], (80, 2))
    places[1:9] = places[0] + np.logspace(-7, -1, 8)[:, None]
    places[-2:] = [[0.3, 3.1415], [0.3, -3.1415]]  # across the date line
    places = places.astype(dtype)
    table = host(pairwise_distances(backend.put(places), metric="haversine"))
    want = haversine_distances(places.astype(float))
    assert_allclose(table, want, rtol=2e-5 if dtype == np.float32 else 1e-8)
    poles = backend.put(np.array([[np.pi / 2, 0], [-np.pi / 2, 1]], dtype))
    assert host(pairwise_distances(poles, metric="haversine"))[0, 1] == pytest.approx(np.pi)


@pytest.mark.parametrize(
    ("X", "message"), [([[48.9, 2.3], [51.5, -0.1]], "numpy.radians"), ([[0, 0, 0]], "2 columns")]
)
def test_haversine_refuses_what_are_no_places_in_radians(X, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(X, metric="haversine")


def test_given_variances_and_a_constant_column():
    X = hard_table("plain", (30, 3), float)
    want = cdist(X, X, "seuclidean", V=[1, 4, 9])
    assert_allclose(pairwise_distances(X, metric="seuclidean", V=[1, 4, 9]), want)
    with_constant = pairwise_distances(np.c_[X, np.full(30, 0.1)], metric="seuclidean")
    assert_allclose(with_constant, cdist(X, X, "seuclidean", V=X.var(axis=0, ddof=1)))
    with pytest.raises(ValueError, match="above 0"):
        pairwise_distances(X, metric="seuclidean", V=[1, 0, 1])
    with pytest.raises(ValueError, match="V belongs to"):
        pairwise_distances(X, V=[1, 1, 1])


def test_rows_with_no_direction():
    X = [[0, 0, 0], [0.1, 0.1, 0.1], [1, 2, 4]]
    assert_allclose(pairwise_distances(X, metric="cosine")[0], [0, 1, 1])
    assert_allclose(pairwise_distances(X, metric="correlation")[1], [0, 0, 1])


@pytest.mark.parametrize(("p", "unit"), [(300, 1e5), (300, 1e-9), (0.5, 1), (np.inf, 1)])
def test_extreme_minkowski(backend, p, unit):
    X = hard_table("plain", (20, 4), float)
    table = pairwise_distances(backend.put((X * unit).astype("f4")), metric="minkowski", p=p)
    largest = cdist(X, X, "chebyshev")[..., None] + np.eye(20)[..., None]
    want = np.linalg.norm((X[:, None] - X) / largest, p, axis=2) * largest[..., 0]
    assert_allclose(host(table), unit * want, rtol=1e-5)


def test_given_precision_integers_frames_and_mixed_dtypes():
    X = np.uint8([[0, 255], [255, 0], [3, 9]])
    VI = [[2, 1], [1, 3]]
    want = cdist(X.astype(float), X.astype(float), "mahalanobis", VI=VI)
    assert_allclose(pairwise_distances(pd.DataFrame(X), metric="mahalanobis", VI=VI), want)
    assert pairwise_distances(np.float32([[1]]), [[1 + 1e-12]]) == pytest.approx(
        1e-12, rel=1e-3, abs=0
    )


def test_rbf_kernel(backend, dtype):
    X = hard_table("far origin", (80, 4), dtype)
    want = np.exp(-cdist(X, X, "sqeuclidean") / 4)
    assert_allclose(host(rbf_kernel(backend.put(X))), want, atol=100 * np.finfo(dtype).eps)
    assert_allclose(host(rbf_kernel(backend.put(X), gamma=0.5)), want**2, atol=1e-5)


@pytest.mark.parametrize("n", [5, 100])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_batches(backend, n, metric):
    X = hard_table("plain", (3, n, 4), float)
    Y = hard_table("plain", (3, n + 1, 4), float, 1)
    for given, meant in ((Y, Y), (Y[0], Y[[0, 0, 0]]), (None, X)):
        got = pairwise_distances(
            backend.put(X), None if given is None else backend.put(given), metric
        )
        want = [cdist(x, y, metric) for x, y in zip(X, meant, strict=True)]
        assert_allclose(host(got), want, atol=1e-12)


def test_chunks_make_up_the_table(backend):
    X = backend.put(hard_table("plain", (50, 3), float))
    options = {"metric": "mahalanobis", "working_memory": 20 * 50 * 8 / 2**20}
    chunks = [host(chunk) for chunk in pairwise_distances_chunked(X, **options)]
    assert [len(chunk) for chunk in chunks] == [20, 20, 10]
    assert_allclose(np.vstack(chunks), host(pairwise_distances(X, metric="mahalanobis")))
    starts = pairwise_distances_chunked(X, reduce_func=lambda _, start: start, **options)
    assert_array_equal(list(starts), [0, 20, 40])


def test_a_table_too_large_is_refused():
    with pytest.raises(JobTooLargeError, match=r"4,000\.0 GB.*chunked"):
        pairwise_distances(np.zeros((10**6, 1), np.float32))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "taxi"}, "metric must be one of"),
        ({"p": 3}, "minkowski"),
        ({"metric": "minkowski", "p": -1}, "p must"),
        ({"Y": np.ones((2, 2))}, "3 columns, but Y has 2"),
        ({"Y": [[np.nan] * 3]}, "Y contains NaN"),
        ({"metric": "mahalanobis"}, "invertible"),
        ({"metric": "mahalanobis", "VI": -np.eye(3)}, "positive"),
        ({"X": np.ones((2, 3, 3)), "Y": np.ones((3, 3, 3))}, "batch of 2"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(**{"X": np.eye(3)} | arguments)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_rows_against_themselves(dtype, metric):
    X = hard_table("plain", (700, 131), dtype)
    X[650] = X[3]
    table = pairwise_distances(X, metric=metric)
    assert np.array_equal(table, table.T)
    assert_allclose(table, cdist(X, X, metric), rtol=100 * np.finfo(dtype).eps, atol=1e-15)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "mahalanobis"])
def test_a_few_rows_are_exactly_zero_from_themselves_in_a_large_table(dtype, metric):
    X = hard_table("plain", (30_000, 41), dtype)
    assert not pairwise_distances(X, X[:20], metric).diagonal().any()
    assert not pairwise_distances(X[:20], X, metric).diagonal().any()


def test_near_duplicates_within_one_table_keep_their_digits(backend):
    X = hard_table("plain", (40, 6), np.float32)
    X[7] = X[30] * (1 + np.float32(1e-4) * np.arange(6, dtype=np.float32))
    got = host(pairwise_distances(backend.put(X), metric="cosine"))
    assert_allclose(got, cdist(X, X, "cosine"), rtol=1e-4, atol=1e-15)
