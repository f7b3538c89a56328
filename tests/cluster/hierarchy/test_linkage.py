import itertools
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster

from gpuclust import AgglomerativeClustering, JobTooLargeError, linkage
from gpuclust._kernels.linkage import LanceWilliamsUpdate, MergeTerms
from gpuclust.cluster.hierarchy import cluster_distances, reciprocal_neighbours
from gpuclust.cluster.hierarchy.linkages import LINKAGES, Linkage
from tests.support import assert_same_partition, blobs, hard_table, host, seeds

every_linkage = pytest.mark.parametrize("method", LINKAGES)
OF_DISTANCES = [name for name, rule in LINKAGES.items() if not rule.of_centres]


@pytest.fixture(params=["reciprocal neighbours", "generic"])
def algorithm(request, monkeypatch):
    if request.param == "generic":
        monkeypatch.setattr(reciprocal_neighbours, "_FEW_CLUSTERS", 0)
        for distances in (cluster_distances.Centres, cluster_distances.Table):
            monkeypatch.setattr(distances, "min_pairs", lambda self, n_clusters: 5)


def assert_same_tree(got, want, rtol=1e-9):
    assert_array_equal(host(got)[:, [0, 1, 3]], want[:, [0, 1, 3]])
    assert_allclose(host(got)[:, 2], want[:, 2], rtol=rtol)


@every_linkage
@settings(max_examples=6)
@given(seeds, st.integers(2, 90), st.sampled_from([1, 3, 20]))
def test_the_tree_is_scipys(backend, algorithm, method, seed, n_samples, n_features):
    X = hard_table("plain", (n_samples, n_features), float, seed)
    assert_same_tree(linkage(backend.put(X), method), hierarchy.linkage(X, method))


@every_linkage
def test_each_lance_williams_update_as_written_gives_scipys_heights(method):
    X = hard_table("plain", (20, 3), float)
    definition = LINKAGES[method]
    power = 2 if definition.of_centres else 1
    table = squareform(pdist(X)) ** power
    sizes = np.ones(len(X))
    costs = []
    while len(table) > 1:
        off_diagonal = np.where(np.eye(len(table)), np.inf, table)
        i, j = divmod(off_diagonal.argmin(), len(table))
        costs.append(table[i, j])
        fraction = definition.fractions(sizes[[i]], sizes[[j]])
        terms = MergeTerms(fraction, table[i, j], sizes[i], sizes[j], sizes)
        table[i] = table[:, i] = definition.update(table[i], table[j], terms)
        sizes[i] += sizes[j]
        table = np.delete(np.delete(table, j, axis=0), j, axis=1)
        sizes = np.delete(sizes, j)
    assert_allclose(costs, hierarchy.linkage(X, method)[:, 2] ** power)


class UncompiledMean(LanceWilliamsUpdate):
    def __call__(self, d_ik, d_jk, merge):
        return (1 - merge.fraction) * d_ik + merge.fraction * d_jk


def test_an_update_that_no_kernel_knows_runs_as_written(backend, algorithm, monkeypatch):
    monkeypatch.setitem(LINKAGES, "average", Linkage(UncompiledMean()))
    X = hard_table("plain", (40, 3), float)
    assert_same_tree(linkage(backend.put(X), "average"), hierarchy.linkage(X, "average"))


@every_linkage
def test_larger_trees_are_scipys(method):
    X = blobs(np.eye(3) * 6, 900, 1)[0]
    assert_same_tree(linkage(X, method), hierarchy.linkage(X, method))


@pytest.mark.triton
@pytest.mark.parametrize("method", ["single", "average", "ward"])
@pytest.mark.parametrize("kind", ["plain", "far origin", "tiny unit", "huge unit"])
def test_float32(backend, method, kind):
    X = hard_table(kind, (40, 6), np.float32)
    assert_same_tree(linkage(backend.put(X), method), hierarchy.linkage(X, method), rtol=1e-5)


@pytest.mark.parametrize("method", OF_DISTANCES)
@pytest.mark.parametrize("metric", ["cityblock", "cosine", "sqeuclidean"])
def test_other_metrics_and_tables(backend, method, metric):
    X = hard_table("plain", (50, 4), float)
    condensed, want = pdist(X, metric), hierarchy.linkage(X, method, metric)
    table = backend.put(squareform(condensed))
    assert_same_tree(linkage(backend.put(X), method, metric), want)
    assert_same_tree(linkage(table, method, "precomputed"), want)
    assert_same_tree(linkage(condensed, method), want)
    assert_array_equal(host(table), squareform(condensed))


def height(X, a, b, method):
    if method in ("ward", "centroid"):
        factor = 2 * len(a) * len(b) / (len(a) + len(b)) if method == "ward" else 1
        return factor**0.5 * np.linalg.norm(X[a].mean(axis=0) - X[b].mean(axis=0))
    return {"single": np.min, "complete": np.max, "average": np.mean}[method](cdist(X[a], X[b]))


@pytest.mark.parametrize("method", ["single", "complete", "average", "ward", "centroid"])
def test_with_ties_every_merge_is_a_cheapest_one(backend, algorithm, method):
    X = hard_table("ties", (30, 3), float)
    matrix, clusters = host(linkage(backend.put(X), method)), {i: [i] for i in range(30)}
    for number, (a, b, cost, size) in enumerate(matrix, 30):
        min_height = min(
            height(X, *pair, method) for pair in itertools.combinations(clusters.values(), 2)
        )
        assert [cost, height(X, clusters[a], clusters[b], method)] == pytest.approx(
            [min_height] * 2
        )
        clusters[number] = clusters.pop(a) + clusters.pop(b)
        assert len(clusters[number]) == size


@pytest.mark.parametrize("method", ["ward", "average"])
@pytest.mark.parametrize("shape", ["lattice", "chain", "duplicates"])
def test_degenerate_inputs_take_few_rounds(method, shape, monkeypatch):
    X = {
        "lattice": np.indices((40, 40)).reshape(2, -1).T,
        "chain": np.arange(1600.0)[:, None] ** 2,
        "duplicates": np.eye(4)[np.arange(1600) % 4],
    }[shape]
    rounds = Mock(wraps=reciprocal_neighbours._merge_pairs)
    monkeypatch.setattr(reciprocal_neighbours, "_merge_pairs", rounds)
    assert hierarchy.is_valid_linkage(linkage(X, method))
    assert rounds.call_count < 120


@every_linkage
def test_one_two_and_equal_rows(backend, method):
    assert linkage(backend.put(np.ones((1, 3))), method).shape == (0, 4)
    assert_array_equal(host(linkage(backend.put(np.array([[0.0], [3]])), method)), [[0, 1, 3, 2]])
    model = AgglomerativeClustering(3, linkage=method).fit(backend.put(np.ones((5, 2))))
    assert (model.n_clusters_, host(model.distances_).max()) == (3, 0)
    assert AgglomerativeClustering(1, linkage=method).fit_predict([[1.0]]) == [0]


def test_watermelon(public_table):
    labels = AgglomerativeClustering(7, linkage="complete").fit_predict(
        public_table("watermelon4.csv")[:, 1:]
    )
    assert [(np.flatnonzero(labels == j) + 1).tolist() for j in range(7)] == [
        [1, 26, 29],
        [2, 3, 4, 21, 22],
        [5, 7],
        [6, 8, 10, 15, 18, 19, 20],
        [9, 13, 14, 16, 17],
        [11, 12],
        [23, 24, 25, 27, 28, 30],
    ]


def test_attributes_are_scikit_learns():
    X, options = hard_table("plain", (80, 3), float), {"n_clusters": None, "distance_threshold": 3}
    model = AgglomerativeClustering(**options).fit(X)
    peer = cluster.AgglomerativeClustering(**options).fit(X)
    assert_array_equal(model.children_, peer.children_)
    assert_allclose(model.distances_, peer.distances_)
    assert_same_partition(model.labels_, peer.labels_)
    assert model.n_clusters_ == peer.n_clusters_


def test_cuts_with_inversions():
    model = AgglomerativeClustering(linkage="centroid").fit(hard_table("plain", (60, 10), float))
    assert np.diff(model.distances_).min() < 0
    assert [len(set(model.cut(k))) for k in range(1, 61)] == list(range(1, 61))
    for threshold in model.distances_ + 1e-9:
        want = hierarchy.fcluster(model.linkage_matrix_, threshold, "distance")
        assert_same_partition(model.cut(distance_threshold=threshold), want)


def test_a_table_too_large_names_the_linkages_that_fit():
    with pytest.raises(JobTooLargeError, match=r"GB.*ward"):
        linkage(np.arange(10.0**6)[:, None], "average")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"linkage": "mean"}, "linkage"),
        ({"metric": "cosine"}, "Euclidean"),
        ({"n_clusters": 4}, "n_clusters=4"),
        ({"distance_threshold": 1}, "one of"),
        ({"connectivity": np.eye(3)}, "connectivity"),
        ({"metric": "precomputed", "linkage": "single"}, "symmetric"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        AgglomerativeClustering(**options).fit(np.triu(np.ones((3, 3)), 1))


@pytest.mark.parametrize("method", ["ward", "centroid"])
def test_far_more_columns_than_rows(backend, method):
    X = hard_table("tight and apart", (40, 300), float)
    assert_same_tree(linkage(backend.put(X), method), hierarchy.linkage(X, method))


@every_linkage
@pytest.mark.parametrize("n_samples", [2, 70])
def test_condensed_distances_on_any_backend(backend, algorithm, method, n_samples):
    condensed = pdist(hard_table("plain", (n_samples, 3), float))
    given = backend.put(condensed.copy())
    assert_same_tree(linkage(given, method), hierarchy.linkage(condensed, method))
    assert_array_equal(host(given), condensed)


@pytest.mark.parametrize(
    ("distances", "method", "message"),
    [
        ([1, -2, 3], "single", "negative"),
        ([1, np.nan, 3], "single", "NaN"),
        ([1, -2, 3], "ward", "negative"),
    ],
)
def test_bad_condensed_distances(distances, method, message):
    with pytest.raises(ValueError, match=message):
        linkage(distances, method)
