"""A damaged file raises ValueError, in little memory, or else opens as it was saved."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator

from gpuclust import load, save
from tests.persistence.models import X

FILES = sorted(Path(__file__).parent.glob("format-*/[A-Z]*.npz"))


def estimator(class_name, params=None, fitted=None):
    content = {"class": class_name, "params": params or {}, "fitted": fitted or {}, "output": None}
    return {"estimator": content}


KMEANS = estimator("KMeans")
TAGS = ["array", "estimator", "record", "scalar", "tuple", "dict", "sparse", "objects", "generator"]


def npy(shape, descr="<f8", data=b""):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    return content.getvalue() + data


def write(path, header, members=None, compression=zipfile.ZIP_STORED):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    members = (members or {}) | {"header.npy": npy((len(text),), "|u1", text)}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def holding(value):
    return {"format": "gpuclust", "version": 2, "model": estimator("KMeans", {"init": value})}


def in_format_1(class_name, attributes):
    return {"format": "gpuclust", "version": 1, "model": {"estimator": [class_name, attributes]}}


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def opened(path):
    """Return the model or the error, and check that loading took little memory."""
    tracemalloc.start()
    try:
        return load(path)
    except ValueError as error:
        return error
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4e6


@pytest.fixture(autouse=True, scope="module")
def _imports_are_not_counted():
    for path in FILES:
        load(path)


@settings(max_examples=150)
@given(st.sampled_from(FILES), st.randoms(use_true_random=True))
def test_changed_bytes_raise_or_change_nothing(tmp_path, source, random):
    content = bytearray(source.read_bytes())
    directory = content.find(b"PK\1\2")  # which no checksum covers, so it gets half the damage
    for _ in range(random.randint(1, 3)):
        start = random.randrange(random.choice([0, directory]), len(content))
        length = random.choice([1, 1, 4, 40])
        new = random.choice([random.randbytes(length), b"\xff" * length, bytes(length), b""])
        content[start : start + length] = new
    (path := tmp_path / "m.npz").write_bytes(content)
    if not isinstance(model := opened(path), ValueError):
        save(model, path)
        save(load(source), tmp_path / "sound.npz")
        assert members_of(path) == members_of(tmp_path / "sound.npz")


ODD_VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 10**30, 1e308, "", "header", "KMeans", "Stream", KMEANS]),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(TAGS), inner, max_size=2)
    ),
    max_leaves=6,
)


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@settings(max_examples=100)
@given(st.sampled_from(FILES), ODD_VALUES, st.randoms(use_true_random=True))
def test_a_rewritten_header_raises_or_gives_an_estimator(tmp_path, source, value, random):
    with np.load(source) as arrays:
        header = json.loads(arrays["header"].tobytes())
    container, key = random.choice(list(places_in(header)))
    container[key] = value
    result = opened(write(tmp_path / "m.npz", header, members_of(source)))
    assert isinstance(result, ValueError | BaseEstimator)


ARRAY = holding({"array": "a"})
STATE = {"dict": [["key", [1] * 624], ["pos", -9999]]}
DAMAGE = {
    "format 99.*Upgrade": (holding(0) | {"version": 99}, b""),
    "no known format": (holding(0) | {"version": "1"}, b""),
    "no estimator": (holding(0) | {"model": [KMEANS]}, b""),
    "'show_config' is not": (holding(estimator("show_config")), b""),
    "no fitted attribute 'predict'": (holding(estimator("KMeans", fitted={"predict": 1})), b""),
    "unexpected keyword": (holding(estimator("KMeans", {"predict": 1})), b""),
    "'show_config' with": (in_format_1("show_config", {}), b""),
    "'KMeans' with": (in_format_1("KMeans", {"predict": 1}), b""),
    "deeper than 64": ("[" * 20_000, b""),
    "is a pickle": (ARRAY, npy((1,), "|O", bytes(8))),
    "the size": (ARRAY, npy((10**9,))),
    "size that": (ARRAY, npy((10**12,), "<U0")),
    "that it declares": (ARRAY, npy((1,), data=bytes(16))),
    "used twice": (holding([{"array": "a"}] * 2), npy((1,), data=bytes(8))),
    "must be <": (holding({"sparse": [[1.0], [10**6], [0, 1], {"tuple": [1, 1]}]}), b""),
    "position is": (
        holding({"generator": {"dict": [["bit_generator", "MT19937"], ["state", STATE]]}}),
        b"",
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_the_cause_is_named(message, tmp_path):
    header, array = DAMAGE[message]
    with pytest.raises(ValueError, match=message):
        raise opened(write(tmp_path / "m.npz", header, {"a.npy": array}))


def test_only_a_small_model_may_be_compressed(tmp_path):
    def zipped(n_values, method):
        members = {"a.npy": npy((n_values,), data=bytes(8 * n_values))}
        return opened(write(tmp_path / "m.npz", ARRAY, members, method))

    assert zipped(1000, zipfile.ZIP_DEFLATED).init.tolist() == [0] * 1000
    assert "far more than it has" in str(zipped(10**6, zipfile.ZIP_DEFLATED))
    assert "unknown method" in str(zipped(1000, zipfile.ZIP_BZIP2))


def test_truncated_and_foreign_files(tmp_path):
    whole = write(path := tmp_path / "m.npz", holding(0)).read_bytes()
    np.savez(path, x=X)
    cuts = (whole[:length] for length in range(0, len(whole), 9))
    for content in (path.read_bytes(), b"a,b\n1,2\n", *cuts):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a gpuclust model"):
            load(path)
