"""No form of any operation is given arrays that do not fit each other."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from gpuclust import CompetitiveLearning, FuzzyCMeans, GaussianMixture, KMeans
from gpuclust._ops.distances import Metric, distances, paired_squared_distances
from gpuclust._ops.group_sums import group_sums
from gpuclust._ops.kernel_apply import kernel_apply, label_reductions
from gpuclust._ops.nearest import NearestCache, nearest
from gpuclust._ops.neighbours import Rules, WardCost, neighbours
from gpuclust._ops.normalize import cosine_coordinates
from gpuclust._ops.projection import project
from gpuclust._ops.soft_sums import Components, SecondMoments, soft_rows, soft_sums
from gpuclust._ops.sparse_product import sparse_product
from gpuclust.cluster.neural.online import Learner, Schedule
from gpuclust.mixture.em import BayesRule
from tests.support import hard_table

# Each is given X (9, 4), int32 labels (9,), and a function that makes an array of any shape.
MISMATCHED_CALLS = {
    "centres": lambda X, labels, of: nearest(X, of(3, 1)),
    "centres by keyword": lambda X, labels, of: nearest(X, centres=of(3, 5), cache=NearestCache()),
    "flat centres": lambda X, labels, of: nearest(X, of(4)),
    "no centres": lambda X, labels, of: nearest(X, of(0, 4)),
    "other rows": lambda X, labels, of: distances(X, of(3, 400)),
    "paired rows": lambda X, labels, of: paired_squared_distances(X, of(3, 5), labels),
    "paired labels": lambda X, labels, of: paired_squared_distances(X, of(3, 4), labels[:8]),
    "anchors": lambda X, labels, of: group_sums(X, labels, of(3, 1)),
    "weights": lambda X, labels, of: group_sums(X, labels, of(3, 4), of(8)),
    "previous": lambda X, labels, of: group_sums(X, labels, of(3, 4), None, labels[:1]),
    "vectors": lambda X, labels, of: kernel_apply(X, of(3, 4), of(2, 2), Metric()),
    "reduced rows": lambda X, labels, of: label_reductions(X, of(3, 5), np.r_[0, 3], Metric()),
    "sizes": lambda X, labels, of: neighbours(X, np.arange(9), 1, Rules(cost=WardCost(np.ones(8)))),
    "origin": lambda X, labels, of: project(X, of(1), of(2, 4)),
    "axes": lambda X, labels, of: project(X, of(4), of(2, 3)),
    "shift": lambda X, labels, of: project(X, of(4), of(2, 4), of(3)),
    "pole": lambda X, labels, of: cosine_coordinates(X, of(4), X.dtype, 36),
    "means": lambda X, labels, of: soft_rows(X, Components(of(3, 1), of(3, 4), of(3), BayesRule())),
    "factors": lambda X, labels, of: soft_rows(
        X, Components(of(3, 4), of(3, 4, 2), of(3), BayesRule())
    ),
    "biases": lambda X, labels, of: soft_rows(
        X, Components(of(3, 4), of(3, 4), of(1), BayesRule())
    ),
    "soft anchors": lambda X, labels, of: soft_sums(
        X, Components(of(3, 4), of(3, 4), of(3), BayesRule()), of(2, 4), None, SecondMoments.NONE
    ),
}


@pytest.mark.triton
@pytest.mark.parametrize("name", MISMATCHED_CALLS)
def test_mismatched_shapes_are_refused(backend, name):
    X, labels = backend.put(np.ones((9, 4))), backend.put(np.zeros(9, np.int32))
    with pytest.raises(ValueError, match=r"shapes are.*\(9, 4\)"):
        MISMATCHED_CALLS[name](X, labels, lambda *shape: backend.put(np.ones(shape)))


def test_mismatched_shapes_on_the_host():
    with pytest.raises(ValueError, match=r"matrix is \(5, 5\)"):
        sparse_product(np.ones((4, 2)), csr_array(np.eye(5)))
    with pytest.raises(ValueError, match=r"prototypes is \(3, 400\)"):
        Learner(np.ones((3, 400)), False).learn(np.ones((9, 4)), np.arange(9), Schedule(np.ones(9)))


@pytest.mark.parametrize("n_features", [1, 3000])
@pytest.mark.parametrize(
    ("model", "attribute"),
    [
        (KMeans(3), "cluster_centers_"),
        (FuzzyCMeans(3, tol=1), "cluster_centers_"),
        (GaussianMixture(3, tol=1), "means_"),
        (CompetitiveLearning(3, algorithm="batch"), "weights_"),
    ],
)
def test_centres_set_by_hand_with_the_wrong_number_of_features(model, attribute, n_features):
    X = hard_table("plain", (20_000, 4), float)
    model.set_params(random_state=0).fit(X[:50])
    setattr(model, attribute, np.ones((3, n_features)))
    with pytest.raises(ValueError, match=r"shape|features"):
        model.predict(X)
