"""Every argument of a linkage is obeyed or refused, and tables of distances are understood."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from gpuclust import AgglomerativeClustering, JobTooLargeError, linkage
from gpuclust.cluster.hierarchy.linkages import LINKAGES
from tests.support import hard_table, host

OF_CENTRES = ["ward", "centroid", "median"]


def steps(matrix, table):
    order = hierarchy.leaves_list(host(matrix))
    return table[order[:-1], order[1:]]


def every_order(matrix):
    orders = [[(leaf,)] for leaf in range(len(matrix) + 1)]
    for left, right in matrix[:, :2].astype(int):
        pairs = list(itertools.product(orders[left], orders[right]))
        orders.append([a + b for a, b in pairs] + [b + a for a, b in pairs])
    return np.array(orders[-1])


@pytest.mark.parametrize("method", ["single", "average", "ward", "centroid"])
@pytest.mark.parametrize("form", ["rows", "square", "condensed"])
def test_no_order_of_the_leaves_is_shorter(backend, method, form):
    X = hard_table("plain", (12, 3), float, len(method + form))
    metric = "euclidean" if method in OF_CENTRES else "cityblock"
    table = squareform(pdist(X, metric))
    given, metric = {
        "rows": (X, metric),
        "square": (table.copy(), "precomputed"),
        "condensed": (squareform(table), "euclidean"),
    }[form]
    before, given = given.copy(), backend.put(given)
    plain, ordered = (host(linkage(given, method, metric, wish)) for wish in (False, True))
    orders = every_order(plain)
    assert steps(ordered, table).sum() == pytest.approx(
        table[orders[:, :-1], orders[:, 1:]].sum(axis=1).min()
    )
    assert_array_equal(np.c_[np.sort(ordered[:, :2]), ordered[:, 2:]], plain)
    assert_array_equal(host(given), before)


@pytest.mark.parametrize("n_samples", [1, 2, 3, 400])
def test_points_on_a_line_are_put_in_order(n_samples):
    X = hard_table("plain", (n_samples, 1), np.float32)
    matrix = linkage(X, "average", optimal_ordering=True)
    assert matrix.shape == (n_samples - 1, 4)
    if n_samples > 1:
        assert len(set(np.sign(np.diff(X[hierarchy.leaves_list(matrix), 0])))) == 1


def test_an_extreme_value_leaves_the_order_of_the_others_optimal():
    X = hard_table("plain", (60, 2), float)
    X[0, 0] = 1e20
    with_it, without = (
        np.sort(steps(linkage(rows, "ward", optimal_ordering=True), squareform(pdist(rows))))
        for rows in (X, X[1:])
    )
    assert_allclose(with_it[:-1], without)


def test_an_ordering_that_cannot_fit_is_refused():
    with pytest.raises(JobTooLargeError, match="optimal_ordering"):
        linkage(np.arange(10.0**6)[:, None], optimal_ordering=True)


@pytest.mark.parametrize("method", OF_CENTRES)
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_linkages_of_centres_from_distances_are_scipys(backend, dtype, method, metric):
    condensed = 1e25 * pdist(hard_table("plain", (150, 3), float), metric).astype(dtype)
    want = hierarchy.linkage(condensed, method)
    model = AgglomerativeClustering(linkage=method, metric="precomputed")
    assert_allclose(host(linkage(backend.put(condensed), method)), want)
    assert_allclose(host(model.fit(backend.put(squareform(condensed))).linkage_matrix_), want)


@pytest.mark.parametrize("method", LINKAGES)
def test_rounding_below_zero_is_zero(backend, method):
    table = squareform(pdist(hard_table("plain", (10, 3), float)[[*range(10), 0]]))
    want = hierarchy.linkage(squareform(table), method)
    rounded = np.where(table == 0, -1.2e-7, table)
    assert_allclose(host(linkage(backend.put(rounded), method, "precomputed")), want, atol=1e-6)
    got = host(linkage(backend.put(squareform(rounded, checks=False)), method))
    assert hierarchy.is_valid_linkage(got)
    assert_allclose(got, want, atol=1e-6)


def test_a_fill_value_does_not_make_a_negative_distance_pass_for_rounding():
    table = squareform(pdist(np.r_[hard_table("plain", (20, 2), float), [[1e20, 0]]]))
    table[0, 1] = table[1, 0] = -0.5
    for given in (table, squareform(table)):
        with pytest.raises(ValueError, match="negative"):
            linkage(given, metric="precomputed")


def test_a_table_of_distances_given_as_rows_warns(backend):
    table = squareform(pdist(X := hard_table("plain", (8, 8), float)))
    for cluster in (linkage, AgglomerativeClustering().fit):
        with pytest.warns(hierarchy.ClusterWarning, match="precomputed"):
            cluster(backend.put(table))
        for rows in (X, np.abs(X + X.T), np.triu(table), 0 * X):
            cluster(backend.put(rows))


@pytest.mark.parametrize(
    ("metric", "options"), [("minkowski", {"p": 3}), ("mahalanobis", {"VI": np.diag([1, 9, 4])})]
)
def test_options_of_the_metric_are_obeyed(metric, options):
    X = hard_table("plain", (30, 3), float)
    want = hierarchy.linkage(pdist(X, metric, **options), "complete")
    model = AgglomerativeClustering(linkage="complete", metric=metric, metric_params=options)
    assert_allclose(linkage(X, "complete", metric, **options), want)
    assert_allclose(model.fit(X).linkage_matrix_, want)


@pytest.mark.parametrize("form", ["rows", "square", "condensed"])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"preserve_input": False}, TypeError, "preserve_input"),
        ({"p": 1}, ValueError, r"\bp\b"),
        ({"VI": np.eye(2)}, ValueError, "VI"),
        ({"metric": "nearest"}, ValueError, "metric"),
        ({"optimal_ordering": "no"}, ValueError, "optimal_ordering"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(form, options, error, message):
    X = hard_table("plain", (5, 2), float)
    given = {"rows": X, "square": squareform(pdist(X)), "condensed": pdist(X)}[form]
    with pytest.raises(error, match=message):
        linkage(given, **{"metric": "precomputed" if form == "square" else "euclidean"} | options)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
@pytest.mark.parametrize(("options", "error"), [({"w": 1}, TypeError), ({"p": 1}, ValueError)])
def test_stray_metric_params_are_refused(metric, options, error):
    with pytest.raises(error, match=r"metric_params|p belongs"):
        AgglomerativeClustering(metric=metric, metric_params=options).fit(1 - np.eye(3))
