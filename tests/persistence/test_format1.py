"""A model that release 0.1.0 saved opens whole, and behaves as it did."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpuclust import load, save
from tests.persistence.models import CLASSES, FIRST_MODELS, MIXED, MODELS, X

FOLDER = Path(__file__).with_name("format-1")
RENAMED = {
    "_stream": {"running_means_", "counts_", "counts_at_last_check_", "n_samples_since_check_"},
    "_book": {"running_prototypes_", "initial_prototypes_", "max_displacement_"},
    "rows_": {"prototypes_", "prototype_labels_"},
}


def contents(name):
    """Return the arrays of a fixture, its header, and the attributes in that header."""
    with np.load(FOLDER / f"{name}.npz") as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").tobytes())
    return arrays, header, header["model"]["estimator"][1]


@pytest.fixture
def load_with(tmp_path):
    """Load a fixture as if it had been saved with these attributes, given as JSON values."""

    def load_changed(name, **changes):
        arrays, header, attributes = contents(name)
        attributes.update(changes)
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        np.savez(tmp_path / "changed.npz", header=text, **arrays)
        return load(tmp_path / "changed.npz")

    return load_changed


@pytest.mark.parametrize("name", FIRST_MODELS)
def test_no_attribute_is_lost_on_the_way_to_the_current_format(name, tmp_path):
    _, _, attributes = contents(name)
    expected = set().union(*(RENAMED.get(old, {old}) for old in attributes))
    save(load(FOLDER / f"{name}.npz"), tmp_path / "m")
    model = load(tmp_path / "m")
    assert vars(model).keys() == expected
    with np.load(FOLDER / "answers.npz") as answers:
        assert_allclose(MODELS[name][1](model), answers[name], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "record", "fields"),
    [
        (
            "MiniBatchKMeans",
            "_stream",
            ["running_means_", "counts_", "counts_at_last_check_", "n_samples_since_check_"],
        ),
        ("LVQ", "_book", ["running_prototypes_", None, "initial_prototypes_", "max_displacement_"]),
    ],
)
def test_the_state_of_partial_fit_gets_its_public_names(name, record, fields):
    arrays, _, attributes = contents(name)
    model = load(FOLDER / f"{name}.npz")
    for field, value in zip(fields, attributes[record]["record"][1], strict=True):
        if field is not None:
            saved = arrays[value["array"]] if isinstance(value, dict) else value
            assert_array_equal(getattr(model, field), saved)


LVQ_START = {"init": X[:2].tolist(), "init_labels": ["even", "odd"]}
# The class, what 0.1.0 saved, and the parameters that behave the same now.
PARAMETERS = [
    ("SelfOrganizingMap", {"learning_rate": 0.9}, {"learning_rate": 0.5, "final_sigma": 0.35}),
    ("SelfOrganizingMap", {"algorithm": "online", "learning_rate": 0.9}, {"learning_rate": 0.9}),
    ("SelfOrganizingMap", {"neighborhood": "bubble"}, {"final_sigma": 0.9}),
    ("SelfOrganizingMap", {"sigma": 0.2}, {"final_sigma": 0.2}),
    ("SelfOrganizingMap", {"final_sigma": 0.6}, {"final_sigma": 0.6}),
    ("CompetitiveLearning", {"algorithm": "batch", "patience": 3}, {"patience": 100}),
    ("ScatterClustering", {"criterion": "trace"}, {"n_init": "auto"}),
    ("ScatterClustering", {"n_init": 3}, {"n_init": 3}),
    ("GaussianMixture", {"weights_init": [0.1, 0.9]}, {"weights_init": None}),
    ("LVQ", {**LVQ_START, "prototypes_per_class": 3}, {"prototypes_per_class": 1}),
    ("SpectralClustering", {"gamma": 2.0, "threshold": 0.1}, {"gamma": "auto", "n_init": "auto"}),
    ("SpectralClustering", {"normalize": False, "gamma": 0.1, "n_neighbors": 5}, {"gamma": 0.1}),
    ("SpectralClustering", {"n_clusters": 3, "max_clusters": 2}, {"max_clusters": 20}),
    ("VDMEncoder", {"n_groups": 5}, {"n_groups": "auto"}),
]


@pytest.mark.parametrize(("name", "saved", "expected"), PARAMETERS)
def test_parameters_keep_the_meaning_that_they_had(name, saved, expected, load_with):
    model = load_with(name, **saved)
    assert {key: getattr(model, key) for key in expected} == expected
    clone(model).fit(MIXED if name == "VDMEncoder" else X, CLASSES)  # none is refused


def test_partial_fit_still_ignores_a_later_n_clusters(load_with):
    assert len(load_with("MiniBatchKMeans", n_clusters=5).partial_fit(X).cluster_centers_) == 2


def test_a_model_that_was_changed_by_hand_opens(load_with):
    assert load_with("KMeans", note="mine").note == "mine"
    with pytest.warns(UserWarning, match="explained_variance_ has shape"):
        assert load_with("PCA", explained_variance_=[1.0]).explained_variance_ == [1.0]
