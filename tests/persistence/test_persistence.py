import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster

import gpuclust
from gpuclust import KMeans, load, save
from tests.persistence.models import MODELS, X

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


def test_every_estimator_is_covered():
    assert {name for name in gpuclust.__all__ if hasattr(getattr(gpuclust, name), "fit")} < set(
        MODELS
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_whole(name, tmp_path):
    make, use = MODELS[name]
    save(model := make(), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (type(loaded), vars(loaded).keys()) == (type(model), vars(model).keys())
    assert_array_equal(use(loaded), use(model))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", MODELS)
def test_files_of_every_format_still_open(folder, name):
    with np.load(folder / "answers.npz") as answers:
        assert_allclose(MODELS[name][1](load(folder / f"{name}.npz")), answers[name], atol=1e-9)


def test_a_model_from_a_device_opens_on_the_host(backend, tmp_path):
    save(KMeans(2, random_state=0).fit(backend.put(X)), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert type(model.cluster_centers_) is np.ndarray
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("model", [cluster.KMeans(), KMeans(init=print), "model.npz"])
def test_what_cannot_be_saved_leaves_the_old_file(model, tmp_path):
    (path := tmp_path / "model.npz").write_text("old")
    with pytest.raises(TypeError, match="gpuclust"):
        save(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_truncated_and_foreign_files(tmp_path):
    save(KMeans(2).fit(X), path := tmp_path / "model.npz")
    whole = path.read_bytes()
    np.savez(path, x=X)
    for content in (path.read_bytes(), b"", b"a,b\n1,2\n", whole[:-30], whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a gpuclust model"):
            load(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"version": 99}, "format 99.*Upgrade"),
        ({"model": {"estimator": ["show_config", {}]}}, "not one of gpuclust's"),
        ({"model": {"estimator": ["KMeans", {"predict": 1}]}}, "not one of gpuclust's"),
        ({"model": {"array": "pickled"}}, "pickle"),
    ],
)
def test_newer_files_and_other_classes(header, message, tmp_path):
    text = json.dumps({"format": "gpuclust", "version": 1, "model": None} | header)
    np.savez(tmp_path / "m.npz", header=np.frombuffer(text.encode(), "u1"), pickled=np.array([{}]))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "m.npz")
