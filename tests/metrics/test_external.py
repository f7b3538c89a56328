import math
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as peer

from gpuclust import metrics
from tests.support import pd, pl

IN_SCIKIT_LEARN = [
    "rand_score",
    "adjusted_rand_score",
    "fowlkes_mallows_score",
    "normalized_mutual_info_score",
]
pairs_of_labels = st.lists(
    st.tuples(st.integers(-2, 3), st.sampled_from([0, 1, 10**12])), min_size=7
)


@given(pairs_of_labels)
def test_matches_brute_force_and_scikit_learn(pairs):
    truth, found = map(list, zip(*pairs, strict=True))
    tally = Counter((x[0] == y[0], x[1] == y[1]) for x, y in combinations(pairs, 2))
    a = tally[True, True]
    b = tally[False, True]
    c = tally[True, False]
    d = tally[False, False]
    assert metrics.pair_counts(truth, found) == (a, b, c, d)
    assert metrics.pair_jaccard_score(truth, found) == a / (a + b + c)
    for name in IN_SCIKIT_LEARN:
        want = getattr(peer, name)(truth, found)
        assert getattr(metrics, name)(truth, found) == pytest.approx(want, abs=1e-12)


@pytest.mark.parametrize("method", ["min", "max", "geometric"])
def test_other_averages(method):
    labels = np.random.default_rng(0).integers(4, size=(2, 50)) // [[1], [2]]
    options = {"average_method": method}
    want = peer.normalized_mutual_info_score(*labels, **options)
    assert metrics.normalized_mutual_info_score(*labels, **options) == pytest.approx(want)


@pytest.mark.parametrize("name", [*IN_SCIKIT_LEARN, "pair_jaccard_score"])
@pytest.mark.parametrize("labels", [([4], [9]), ([4, 4, 4], [0, 0, 0]), ([0, 1, 2], [7, 5, 6])])
def test_identical_trivial_partitions_score_one(name, labels):
    assert getattr(metrics, name)(*labels) == 1


def test_exact_where_products_pass_int64():
    cells = [250_000, 50_000, 100_000, 200_000]
    first, second = np.repeat(np.int8([[-128, -128, 127, 127], [0, 1, 0, 1]]), cells, axis=1)
    both = sum(math.comb(n, 2) for n in cells)
    one = 2 * math.comb(300_000, 2)
    other = math.comb(350_000, 2) + math.comb(250_000, 2)
    chance = one * other / math.comb(600_000, 2)
    want = (both - chance) / ((one + other) / 2 - chance)
    assert metrics.adjusted_rand_score(first, second) == pytest.approx(want, rel=1e-14)


def test_many_clusters_need_no_dense_table():
    rows = np.arange(400_000)
    assert metrics.pair_counts(rows // 2, rows // 4)[:3] == (200_000, 400_000, 0)


@pytest.mark.parametrize(
    "container",
    [list, np.array, lambda x: pd.Series(x), lambda x: pd.Categorical(x), lambda x: pl.Series(x)],
)
def test_majority_labels_of_text(container):
    classes = container(["cat", "dog", "dog", "eel", "cat"])
    assert metrics.majority_labels([7, 7, 7, -1, -1], classes) == {-1: "cat", 7: "dog"}


def test_labels_on_a_device(backend):
    assert metrics.rand_score(backend.put(np.array([0, 0, 1])), [1, 1, 1]) == 1 / 3


@pytest.mark.parametrize(
    "labels",
    [
        [],
        [1, 2],
        [[1, 2, 3]],
        [1, np.nan, 2],
        ["a", None, "b"],
        ["a", np.nan, "b"],
    ],
)
def test_bad_labels(labels):
    with pytest.raises(ValueError, match="labels_pred"):
        metrics.rand_score([0, 0, 1], labels)


def test_a_missing_value_in_nullable_labels():
    with pytest.raises(ValueError, match="labels_pred"):
        metrics.rand_score([0, 0, 1], pd.array([1, None, 2]))
