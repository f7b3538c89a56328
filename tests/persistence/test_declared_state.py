"""A file holds an estimator's parameters and declared fitted attributes, in their shapes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import gpuclust as g
from gpuclust._persistence.estimators import declared_attributes, shape_mismatch
from tests.persistence.models import CLASSES, FRAME, MIXED, MODELS, X

SIMILARITIES = np.exp(-np.square(X[:, None] - X).sum(axis=2) / 50)
# Fits that set other attributes, or other shapes, than those in MODELS.
OTHER_FITS = {
    "cosine k-means": lambda: g.KMeans(4, metric="cosine").fit(X),
    "Hartigan": lambda: g.KMeans(4, algorithm="hartigan").fit(X),
    "mini-batch fit": lambda: g.MiniBatchKMeans(4).fit(FRAME).partial_fit(FRAME[:5]),
    "mini-batch without labels": lambda: g.MiniBatchKMeans(4, compute_labels=False).fit(X),
    **{
        f"{kind} mixture": lambda kind=kind: g.GaussianMixture(2, covariance_type=kind).fit(X)
        for kind in ("tied", "diag", "spherical")
    },
    "trace": lambda: g.ScatterClustering(2, "trace").fit(X),
    "invariant": lambda: g.ScatterClustering(2, "invariant", algorithm="batch").fit(X),
    "threshold on the tree": lambda: g.AgglomerativeClustering(None, distance_threshold=2).fit(X),
    "precomputed tree": lambda: g.AgglomerativeClustering(
        metric="precomputed", linkage="average"
    ).fit(1 - SIMILARITIES),
    "spectral, auto": lambda: g.SpectralClustering("auto").fit(np.r_[X, X[:3]]),
    "spectral, RBF": lambda: g.SpectralClustering(2, affinity="rbf").fit(X),
    "spectral, precomputed": lambda: g.SpectralClustering(2, affinity="precomputed").fit(
        SIMILARITIES
    ),
    "batch competitive": lambda: g.CompetitiveLearning(4, algorithm="batch").fit(X),
    "chain": lambda: g.SelfOrganizingMap(5, "online").fit(X),
    "hexagonal map": lambda: g.SelfOrganizingMap((2, 4), topology="hexagonal").fit(X),
    "batch LVQ": lambda: g.LVQ(2, algorithm="batch").fit(FRAME, CLASSES),
    "LVQ before a class appears": lambda: g.LVQ().partial_fit(X, CLASSES, ["even", "odd", "z"]),
    "wide PCA": lambda: g.PCA().fit(X.T),
    "VDM without classes": lambda: g.VDMEncoder(standardize=True).fit(MIXED),
}
FITS = {name: make for name, (make, _) in MODELS.items()} | OTHER_FITS


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", FITS)
def test_every_attribute_that_a_fit_sets_is_declared_with_its_shape(name):
    model = FITS[name]()
    declared = declared_attributes(type(model))
    fitted = vars(model).keys() - model.get_params().keys() - {"_sklearn_output_config"}
    assert fitted <= declared.keys()
    assert shape_mismatch(type(model), vars(model)) is None
    arrays = [key for key in fitted if np.ndim(getattr(getattr(model, key), "T", 0))]
    assert [key for key in arrays if declared[key] is None] == []


@pytest.mark.parametrize("name", MODELS)
def test_no_private_name_is_in_a_file(name, tmp_path):
    g.save(FITS[name](), tmp_path / "m")
    with np.load(tmp_path / "m") as archive:
        text = archive["header"].tobytes().decode() + json.dumps(archive.files)
    assert not re.findall(r'"_\w+', text)


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"TableModel"}))
def test_an_unfitted_model_comes_back(name, tmp_path):
    model = clone(FITS[name]())
    g.save(model, tmp_path / "m")
    assert vars(g.load(tmp_path / "m")).keys() == vars(model).keys()


def test_a_model_that_was_set_by_hand_comes_back(tmp_path):
    model = g.KMeans(2)
    model.cluster_centers_ = X[:2].tolist()
    g.save(model, tmp_path / "m")
    assert_array_equal(g.load(tmp_path / "m").predict(X), model.predict(X))


def test_an_undeclared_attribute_is_not_dropped_in_silence(tmp_path):
    model = g.KMeans()
    model.note = "mine"
    with pytest.warns(UserWarning, match="note is neither .* not saved"):
        g.save(model, tmp_path / "m")
    assert not hasattr(g.load(tmp_path / "m"), "note")


@pytest.mark.parametrize(
    ("name", "attribute", "shape"),
    [
        ("KMeans", "cluster_centers_", (2, 4)),
        ("KMeans", "cluster_centers_", (6,)),
        ("MiniBatchKMeans", "counts_", (3,)),
        ("GaussianMixture", "covariances_", (2, 3, 2)),
        ("AgglomerativeClustering", "linkage_matrix_", (23, 5)),
        ("AgglomerativeClustering", "labels_", (23,)),
        ("TableModel", "prototype_labels_", (99,)),
    ],
)
def test_a_wrong_shape_is_refused_on_saving_and_on_loading(name, attribute, shape, tmp_path):
    path = tmp_path / "m.npz"
    model = FITS[name]()
    g.save(model, path)
    setattr(model, attribute, np.zeros(shape))
    with pytest.raises(ValueError, match=r"has shape .* must have"):
        g.save(model, path)

    with np.load(path) as archive:
        arrays = dict(archive)
    (key,) = (key for key in arrays if key.startswith(f"{attribute}."))
    np.savez(path, **arrays | {key: np.zeros(shape)})
    with pytest.raises(ValueError, match=r"damaged: .* has shape .* must have"):
        g.load(path)


def test_a_model_of_the_command_opens_without_the_command():
    path = Path(__file__).with_name("format-2") / "TableModel.npz"
    program = (
        "import sys, gpuclust; gpuclust.load(sys.argv[1]); print('gpuclust.cli' in sys.modules)"
    )
    root = Path(g.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", program, path], text=True, cwd=root)
    assert output == "False\n"
