"""What the command writes and prints: nothing is lost, leaked or run."""

import csv
import os
import re
import stat
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from typer.testing import CliRunner

import gpuclust
from gpuclust.cli import app, terminal
from gpuclust.cli.prototypes import cluster_prototypes
from tests.support import blobs

X, TRUTH = blobs([[0, 0], [9, 9]], 150, 1)
OUTPUTS = [
    *(f"--out o.{suffix}" for suffix in ("npy", "csv", "parquet")),
    *(f"--plot o.{suffix}" for suffix in ("png", "svg", "pdf", "jpg")),
    "--save o.npz",
]
on_unix = pytest.mark.skipif(sys.platform == "win32", reason="needs named pipes and rlimits")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", None)  # restored after the command replaces it
    pl.DataFrame(X, ["x", "y"]).write_csv("in.csv")


def run(command, status=0):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@contextmanager
def files_limited_to(n_bytes):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@on_unix
@pytest.mark.parametrize("option", OUTPUTS)
def test_a_full_disk_keeps_the_old_file(option):
    run(command := f"fit in.csv -k 2 {option}")
    size = (path := Path(option.split()[1])).stat().st_size
    path.write_text("old")
    for room in (size // 2, size - 1):  # the second fails only at the last flush
        with files_limited_to(room):
            error = run(command, status=1).stderr
        assert path.name in error
        assert (path.read_text(), sorted(map(str, Path().iterdir()))) == (
            "old",
            ["in.csv", path.name],
        )


@on_unix
@pytest.mark.parametrize(
    "option", ["--out o.npy", "--out o.csv", "--out o.parquet", "--save o.npz", "--plot o.png"]
)
def test_a_named_pipe_gets_what_a_file_would(option):
    pl.read_csv("in.csv").head(20).write_csv("in.csv")  # so that the output fits in the pipe
    run(command := f"fit in.csv -k 2 {option}")
    want = (path := Path(option.split()[1])).read_bytes()
    path.unlink()
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run(command)
        assert reader.read() == want
    assert path.is_fifo()


@on_unix
def test_a_file_keeps_its_permissions_and_a_link_its_place():
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    run("fit in.csv -k 2 --out link.csv")
    assert Path("link.csv").is_symlink()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600
    assert len(pl.read_csv("private.csv")) == len(X)


@pytest.mark.parametrize("method", ["ward", "single", "spectral"])
def test_a_saved_model_holds_no_row(method):
    run(f"fit in.csv -k 2 --no-scale --method {method} --save m --out o.npy")
    with np.load("m") as arrays:
        floats = np.concatenate([a.ravel() for a in arrays.values() if a.dtype.kind == "f"])
    assert len(floats) < X.size / 4
    assert not np.isin(floats, X).any()
    run("predict m in.csv --out again.npy")
    assert_array_equal(np.load("again.npy"), np.load("o.npy"))


def test_prototypes_trace_curved_clusters(dtype):
    (rows, truth), (new, new_truth) = (make_moons(1500, noise=0.08, random_state=s) for s in (0, 1))
    points, labels = cluster_prototypes(rows.astype(dtype), truth, 0, "numpy")
    assert np.mean(labels[cdist(new, points).argmin(axis=1)] == new_truth) > 0.995


def test_equal_rows_and_a_lone_row_have_prototypes():
    rows = np.r_[np.zeros((50, 1)), [[7.0]]]
    points, labels = cluster_prototypes(rows, np.r_[[0] * 50, 2], 0, "numpy")
    assert (points.tolist(), labels.tolist()) == ([[0], [7]], [0, 2])


def test_a_model_of_the_first_format_still_predicts():
    from tests.persistence.models import TABLE

    folder = Path(__file__).parents[1] / "persistence" / "format-1"
    Path("m").write_bytes((folder / "TableModel.npz").read_bytes())
    TABLE.frame.write_csv("in.csv")
    run("predict m in.csv --out o.npy")
    assert_array_equal(np.load("o.npy"), gpuclust.load("m").estimator_.labels_)


def test_formulas_stay_text_and_numbers_stay_numbers():
    formulas = ['="!"&"?"', '-"!"', '+""', "@{}", "=$", " \t=1", '--"!"', "=\n?", "-1-1", "-1.2.3"]
    others = ["-5", "-.5", "-1e-3", "+7", "-1,234.5", "-1,5", "-5%", "-$5", "-inf", "--", "a=1"]
    cells = formulas + others
    pl.DataFrame({'=""': cells, "-1": "a", "x": range(len(cells))}).write_csv("in.csv")
    run("fit in.csv -k 2 --columns x --out o.csv")
    with Path("o.csv").open(newline="") as file:
        got = [row[:2] for row in csv.reader(file)]
    assert got[0] == ['\'=""', "-1"]
    assert [row[0] for row in got[1:]] == [f"'{cell}" for cell in formulas] + others


ESCAPES = "\x1b]0;title\x07\x9b2J\x7f\u202e\u4e2d"


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("fit in.csv -k 2 --target kind --plot p.svg", 0),
        ("fit in.csv -k 2 --nominal kind", 0),
        ("fit in.csv -k 2 --nominal kind --json", 0),
        ("fit in.csv --columns absent", 1),
        ("fit ragged.csv", 1),
        ("fit unclosed.csv", 1),
        ("predict m in.csv", 0),
    ],
)
def test_no_control_character_is_printed(command, status):
    kinds = [f"{label}{ESCAPES}\rx" for label in TRUTH]
    pl.DataFrame({f"x{ESCAPES}": X[:, 0], "kind": kinds}).write_csv("in.csv")
    Path("ragged.csv").write_text("a,b\n1,2\n" * 200 + f"3,4,{ESCAPES}\n", "utf-8")
    Path("unclosed.csv").write_text("a,b\n" + "1,2\n" * 200 + f'3,"{ESCAPES}"x"\n', "utf-8")
    run("fit in.csv -k 2 --target kind --save m --encoding utf-8")
    result = run(f"{command} --encoding utf-8", status)
    assert not re.search("[\0-\x09\x0b-\x1f\x7f-\x9f\u202e]", result.stdout + result.stderr)


def test_a_warning_is_made_harmless(capsys):
    terminal.prepare()
    warnings.showwarning(UserWarning(f"Glyph {ESCAPES}"), UserWarning, "", 1)
    assert capsys.readouterr().err == "Warning: Glyph ]0;title 2J \u4e2d\n"


def test_rows_printed_into_a_file_keep_their_cells(monkeypatch):
    pl.DataFrame({"x": X[:, 0], "note": ESCAPES}).write_csv("in.csv")
    run("fit in.csv -k 2 --save m --out o.csv --encoding utf-8")
    with Path("printed.csv").open("w") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        app(["predict", "m", "in.csv", "--encoding", "utf-8"], standalone_mode=False)
    assert Path("printed.csv").read_bytes() == Path("o.csv").read_bytes()
    assert pl.read_csv("o.csv")["note"][0] == ESCAPES


@pytest.mark.parametrize("option", ["--sep ;", "--encoding utf-8", "--skip-rows 0", "--decimal ,"])
def test_options_for_text_are_refused_for_an_array(option):
    np.save("in.npy", X)
    assert f"{option.split()[0]} is for text" in run(f"fit in.npy {option}", status=1).stderr
