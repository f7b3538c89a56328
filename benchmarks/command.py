"""The command on a 1 GB file, against the shortest Polars and scikit-learn script."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from benchmarks.data import make_table

_SCRIPT = """
import polars, sklearn.cluster, sklearn.preprocessing
table = polars.read_csv("rows.csv")
labels = sklearn.cluster.KMeans(5).fit_predict(sklearn.preprocessing.scale(table))
table.with_columns(cluster=labels).write_csv("theirs.csv")
"""
_FIT = ["-m", "gpuclust", "fit", "rows.csv", "-k", "5"]
_RUNS = {
    "gpuclust --help": ["-m", "gpuclust", "--help"],
    "gpuclust fit": _FIT,
    "gpuclust fit --out": [*_FIT, "--out", "ours.csv"],
    "the script": ["-c", _SCRIPT],
}


def _seconds(arguments: list[str], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    seconds = time.perf_counter() - start
    for name in ("ours.csv", "theirs.csv"):
        (folder / name).unlink(missing_ok=True)
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pl.DataFrame(make_table("blobs", 10_000_000, 10, 5)).write_csv(folder / "rows.csv")
        print(f"{(folder / 'rows.csv').stat().st_size / 1e9:.2f} GB")
        for label, arguments in _RUNS.items():
            times = sorted(_seconds(arguments, folder) for _ in range(3))
            print(f"{label}: {times[1]:.2f} s, from {times[0]:.2f} to {times[2]:.2f}", flush=True)


if __name__ == "__main__":
    main()
