import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import gpuclust
from gpuclust.cli import app
from gpuclust.cli.methods import METHODS
from tests.support import assert_same_partition, blobs

X, TRUTH = blobs([[3, 2000, 1], [9, 2000, 7]], 20, 0.5)
X = (X * [1, 1000, 1] - [0, 1_997_000, 0]).round(2)  # the second column is noise in large units
LINES = ["id,größe,weight,depth,kind"] + [
    f"{i + 1},{a},{b},{c},{['café', 'tea'][label]}"
    for i, ((a, b, c), label) in enumerate(zip(X, TRUTH, strict=True))
]
CLEAN = "\n".join(LINES) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", None)  # restored after the command replaces it
    Path("in.csv").write_text(CLEAN, "utf-8")


def run(command, fails=False):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == fails, result.output
    if fails:
        assert result.stderr.count("\n") == 1
    return result.stderr if fails else result.stdout


def fit(options="", file="in.csv"):
    return json.loads(run(f"fit {file} -k 2 --json --out out.csv {options}"))


def written(name="out.csv"):
    with Path(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def assert_right(report):
    labels = np.array([int(row["cluster"]) for row in written()])
    assert_same_partition(labels, TRUTH)
    centres = [list(cluster["centre"].values())[:3] for cluster in report["clusters"]]
    assert_allclose(centres, [X[labels == j].mean(axis=0) for j in range(2)])


def test_the_defaults_do_not_mislead():
    assert_right(report := fit())
    assert report["left_out"] == {"id": "an id", "kind": "text"}
    assert fit("--no-scale --target kind")["indices"]["adjusted_rand"] < 0.2
    text = run("fit in.csv --target kind")
    assert all(
        words in text for words in ("standardised", "2 clusters (chosen by silhouette", "café")
    )


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"bernoulli", "dbscan", "hdbscan"}))
@pytest.mark.parametrize("k", ["2", "auto"])
def test_every_method_fits_saves_and_predicts(method, k):
    options = f"-k {k} --method {method} --columns größe,depth"
    report = json.loads(run(f"fit in.csv {options} --json --out out.csv --save m"))
    assert report["k"] == 2
    pl.read_csv("in.csv").reverse().select("depth", pl.col("größe").alias(" GRÖßE")).write_csv(
        "new.csv"
    )
    run("predict m new.csv --out new-out.csv")
    assert [row["cluster"] for row in written("new-out.csv")][::-1] == [
        row["cluster"] for row in written()
    ]


@pytest.mark.parametrize("method", ["dbscan", "hdbscan"])
def test_noise_is_counted_apart_from_unread_rows_and_is_not_judged(method):
    rows, truth = blobs([[0, 0], [20, 0]], 100, 1)
    rows = np.r_[rows, [[10, 90], [-70, 5], [90, -60], [np.nan, 1]]]
    kinds = [*np.array(["a", "b"])[truth], "a", "a", "b", "b"]
    pl.DataFrame({"x": rows[:, 0], "y": rows[:, 1], "kind": kinds}).write_csv("in.csv")
    command = f"fit in.csv --method {method} --target kind --out out.csv --save m --plot p.png"
    report = json.loads(run(f"{command} --json"))
    cells = [row["cluster"] for row in written()]
    assert cells[-4:] == ["-1", "-1", "-1", ""]
    assert (report["k"], report["rows_without_cluster"], report["noise"]) == (
        2,
        1,
        cells.count("-1"),
    )
    assert sum(cluster["size"] for cluster in report["clusters"]) == 203 - report["noise"]
    assert report["indices"]["adjusted_rand"] == 1
    labels = np.array(cells[:-1], int)
    judged = StandardScaler().fit_transform(rows[:-1])[labels >= 0], labels[labels >= 0]
    assert report["indices"]["silhouette"] == pytest.approx(silhouette_score(*judged))
    assert f"Noise     {report['noise']} of the rows" in run(command)
    assert run("predict m in.csv") == Path("out.csv").read_text("utf-8")


def test_options_for_density():
    text = run("fit in.csv --method dbscan --eps 1e-6 --min-samples 3 --target kind --plot p.png")
    assert "--eps 1e-06 and --min-samples 3" in text
    assert "Every row is noise" in text
    assert "--min-cluster-size 9" in run("fit in.csv --method hdbscan --min-cluster-size 9")
    assert "Leave out -k" in run("fit in.csv --method hdbscan -k 3", fails=True)
    assert "--eps is for --method dbscan" in run("fit in.csv --eps 1", fails=True)
    assert "only 40 rows" in run("fit in.csv --method hdbscan --min-samples 41", fails=True)


@pytest.mark.parametrize("seed", [8, 11, 17])
def test_a_mixture_is_not_chosen_for_components_of_a_row_or_two(seed):
    np.save("in.npy", blobs([[3, 2000, 1], [9, 2000, 7]], 20, 0.5, seed)[0][:, ::2].round(2))
    assert json.loads(run("fit in.npy --method gmm --scale --json"))["k"] == 2


def test_bernoulli_nominal_pca_and_a_picture():
    np.save("bits.npy", np.repeat(TRUTH[:, None], 4, axis=1).astype(bool))
    assert [c["size"] for c in fit("--method bernoulli", "bits.npy")["clusters"]] == [20, 20]
    assert_right(report := fit("--nominal kind --pca 0.9 --plot p.png --save m"))
    assert {cluster["centre"]["kind"] for cluster in report["clusters"]} == {"café", "tea"}
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert run("predict m in.csv") == Path("out.csv").read_text("utf-8")


AS_SAVED = {
    "semicolons and decimal commas": EUROPEAN.encode(),
    "thousands": EUROPEAN.replace(
        f";{X[0, 1]}".replace(".", ","), f";{X[0, 1]:_}".replace(".", ",").replace("_", ".")
    ).encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "Latin-1": EUROPEAN.encode("latin-1"),
    "UTF-16": CLEAN.encode("utf-16"),
    "titles": ("Survey, spring\n\nExported:,today,,,\n" + CLEAN).encode(),
    "blank rows": CLEAN.replace("\n5,", "\n\n,,,,\n  \n5,").encode() + b"\n\n",
    "no header": "\n".join(LINES[1:]).encode(),
    "Chinese": "\n".join(["编号,长度,重量,深度,种类", *LINES[1:]]).encode(),
    "padding": CLEAN.replace(",", ", ").replace("\n", ",\n").encode(),
    "quotes": ('"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1]).encode(),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_files_as_people_save_them(form):
    Path("in.csv").write_bytes(AS_SAVED[form])
    assert_right(fit())


def test_parquet_arrays_and_overrides():
    pl.read_csv("in.csv").write_parquet("in.parquet")
    assert_right(fit(file="in.parquet"))
    np.save("in.npy", X)
    assert not fit(file="in.npy")["standardised"]
    assert_right(fit("--scale", "in.npy"))
    Path("in.csv").write_text("1;2;3;4;5\n" + EUROPEAN, "cp850")
    assert_right(fit("--sep ; --decimal , --encoding cp850 --skip-rows 1"))
    assert "größe" in written()[0]


@pytest.mark.parametrize(
    "row", ["41,NA,1,1,x", "41,,1,1,x", "41,1,-,1,x", "41,1,1,#DIV/0!,x", "41,1", "Total,9,9,9,"]
)
def test_a_row_without_values_stays_with_no_cluster(row):
    Path("in.csv").write_text(CLEAN + row, "utf-8")
    assert fit()["rows_without_cluster"] == 1
    assert [row["cluster"] == "" for row in written()] == [False] * 40 + [True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "41,3O.5,1,1,x", "'größe' has '3O.5' in data row 41"),
        (CLEAN + "41,inf,1,1,x", "'inf' in data row 41"),
        (CLEAN + "41,1,1,1,x,9", "header has 5 cells"),
        ("a;b\n1,234;7\n2,500;9\n3,100;2\n", "--decimal"),
        ("a,b\n5 kg,7\n2 kg,9\n3 kg,2\n", "'5 kg'"),
        ("a,b\nx,y\nz,w\n", "--nominal"),
        (CLEAN + "41,1,1,1,x\0y", "NUL"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    Path("in.csv").write_text(text, "utf-8")
    assert message in run("fit in.csv -k 2 --out out.csv", fails=True)
    assert not Path("out.csv").exists()


def test_one_column_of_decimal_commas():
    Path("in.csv").write_text("size\n1,5\n1,25\n9,5\n9,75\n")
    assert {c["centre"]["size"] for c in fit("--sep ;")["clusters"]} == {1.375, 9.625}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("in.csv --out in.csv", "never written over"),
        ("in.csv --save ./in.csv", "never written over"),
        ("in.csv --out no/out.csv", "folder"),
        ("in.csv --out out.xlsx", ".csv"),
        ("in.csv --plot out.txt", ".png"),
        ("in.csv -k 0", "-k"),
        ("in.csv -k 41", "only 40 rows"),
        ("in.csv --method optics", "--method"),
        ("in.csv --columns height", "no column 'height'"),
        ("absent.csv", "absent.csv"),
    ],
)
def test_bad_options(options, message):
    assert message in run(f"fit {options}", fails=True)
    assert Path("in.csv").read_text("utf-8") == CLEAN


def test_cells_are_kept_but_formulas_stay_text():
    notes = ["=1+1", "@SUM(A1)", "-cmd|x", "007", "-5", "-", "two\nlines"]
    frame = pl.DataFrame(
        {"=note": notes, "x": ["1.50", "-2", "3", "40", "41", "42", "43"], "cluster": range(7)}
    )
    frame.write_csv("in.csv")
    fit("--columns x")
    assert [row["'=note"] for row in written()] == ["'=1+1", "'@SUM(A1)", "'-cmd|x", *notes[3:]]
    assert [row["x"] for row in written()] == frame["x"].to_list()
    assert list(written()[0]) == ["'=note", "x", "cluster_earlier", "cluster"]


def test_predict_with_a_model_from_python():
    model = gpuclust.KMeans(2, random_state=0).fit(pl.read_csv("in.csv").select("depth", "größe"))
    gpuclust.save(model, "m")
    run("predict m in.csv --out out.npy")
    assert np.load("out.npy").tolist() == model.labels_.tolist()
    assert "not a gpuclust model" in run("predict in.csv in.csv", fails=True)


@pytest.mark.parametrize(
    ("name", "rows", "lacking", "n_columns"),
    [
        ("faithful.csv", 272, 0, 2),
        ("penguins.csv", 344, 2, 5),
        ("watermelon3.csv", 17, 0, 2),
        ("watermelon4.csv", 30, 0, 2),
    ],
)
def test_public_files(public_path, name, rows, lacking, n_columns):
    report = fit(file=public_path(name))
    assert (len(written()), report["rows_without_cluster"], len(report["columns"])) == (
        rows,
        lacking,
        n_columns,
    )


def test_help_imports_nothing_heavy():
    program = "import sys, gpuclust.cli; print({'numpy', 'polars', 'sklearn'} & set(sys.modules))"
    root = Path(gpuclust.__file__).parents[1]
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True, cwd=root) == "set()\n"
    )
