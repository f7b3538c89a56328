from datetime import timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from itertools import count
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster

import gpuclust
from gpuclust import KMeans, load, save
from tests.persistence.models import FIRST_MODELS, MODELS, X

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


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        pytest.param(folder, name, id=f"{folder.name}-{name}")
        for folder in FORMATS
        for name in (FIRST_MODELS if folder.name == "format-1" else MODELS)
    ],
)
def test_files_of_every_format_still_open(folder, name):
    with np.load(folder / "answers.npz") as answers:
        assert_allclose(MODELS[name][1](load(folder / f"{name}.npz")), answers[name], atol=1e-9)


def test_a_model_from_a_device_opens_on_the_host(backend, tmp_path):
    save(KMeans(2, random_state=0).fit(backend.put(X)), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert type(model.cluster_centers_) is np.ndarray
    assert_array_equal(model.predict(X), model.labels_)


def test_lazy_labels_of_unknown_length_are_computed(tmp_path):
    lazy = pytest.importorskip("dask.array").from_array(X, chunks=(10, -1))
    save(KMeans(2, random_state=0).fit(lazy[lazy[:, 1] > 0]), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert_array_equal(model.labels_, model.predict(X[X[:, 1] > 0]))


DAYS = pd.to_datetime(["2024-03-31 00:30", "2024-10-27 00:30", "2024-10-27 01:30"])
IN_PARIS = DAYS.tz_localize("UTC").tz_convert("Europe/Paris")
CATEGORIES = {
    "bins": pd.cut([1.5, 5, 9], 3),
    "whole bins": pd.cut([1, 5, 9], [0, 2, 6, 10], right=False),
    "bins of days": pd.cut(DAYS, DAYS.insert(0, DAYS[0] - pd.Timedelta(days=1))),
    "days": DAYS,
    "nanoseconds": DAYS.as_unit("ns") + pd.Timedelta(1),
    "an hour that comes twice": IN_PARIS,
    "a fixed offset": DAYS.tz_localize(timezone(timedelta(hours=5.5))),
    "durations": DAYS - DAYS[0],
    "quarters": pd.period_range("2024Q1", periods=3, freq="Q-MAR"),
    "dates": DAYS.date,
    "times": DAYS.time,
    "a mix": [b"\xff", Decimal("1.10"), (Fraction(1, 3), UUID(int=7), 2j)],
    "pandas objects": pd.Series([pd.Timedelta(1), DAYS[0], pd.Interval(0, 1)], dtype=object),
    "Python moments": pd.Series(IN_PARIS.to_pydatetime(), dtype=object),
}


@pytest.mark.parametrize("as_category", [False, True])
@pytest.mark.parametrize("kind", CATEGORIES)
def test_every_kind_of_category_comes_back(kind, as_category, tmp_path):
    frame = pd.DataFrame({"c": CATEGORIES[kind]})
    frame = frame.astype("category") if as_category else frame
    save(model := gpuclust.VDMEncoder(["c"]).fit(frame, frame["c"]), tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert loaded.categories_ == model.categories_
    assert_array_equal(loaded.get_feature_names_out(), model.get_feature_names_out())
    assert_array_equal(loaded.transform(frame), model.transform(frame))


@pytest.mark.parametrize(
    "value",
    [
        np.array(["a", "bc"], np.dtypes.StringDType()),
        np.asfortranarray(np.arange(300_000.0).reshape(-1, 3)),
        np.zeros((0, 3), ">f4"),
        sparse.csc_array(np.triu(np.ones((3, 3)))),
        sparse.coo_matrix(np.triu(np.ones((3, 3)))),
        '"[[\\' * 100,
    ],
    ids=lambda value: type(value).__name__,
)
def test_unusual_values_come_back(value, tmp_path):
    save(KMeans(init=value), tmp_path / "m")
    got = load(tmp_path / "m").init
    assert_array_equal(*(v.toarray() if sparse.issparse(v) else v for v in (got, value)))


def test_a_random_state_goes_on_where_it_stopped(tmp_path):
    (rng := np.random.RandomState(0)).normal()  # which leaves a second deviate in hand
    save(KMeans(random_state=rng), tmp_path / "m")
    assert load(tmp_path / "m").random_state.normal() == rng.normal()


def kmeans_with(**attributes):
    vars(model := KMeans()).update(attributes)
    return model


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


@pytest.mark.parametrize(
    "model",
    [
        cluster.KMeans(),
        "model.npz",
        kmeans_with(init=print),
        kmeans_with(predict=1),
        kmeans_with(init=np.zeros(2, "O,f4")),
        kmeans_with(init=np.ma.masked_equal([0, 1], 0)),
        kmeans_with(init=nested(61)),
        kmeans_with(init=nested(5000)),
    ],
    ids=count(),
)
def test_what_could_not_be_opened_is_refused_and_leaves_the_old_file(model, tmp_path):
    (path := tmp_path / "model.npz").write_text("old")
    with pytest.raises(TypeError, match="gpuclust"):
        save(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_deepest_model_that_is_saved_opens(tmp_path):
    save(kmeans_with(init=nested(60)), tmp_path / "m")
    assert load(tmp_path / "m").init == nested(60)
