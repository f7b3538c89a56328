"""Writing a user's table back with each row's cluster."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from gpuclust._backend import Array
from gpuclust._files import replacing
from gpuclust.tables import cells
from gpuclust.tables.table import Table

SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")
_FORMULA = r"^\s*[-+=@＝＋－＠].*[\w(]"  # noqa: RUF001
# Far quicker to look for, and passes over plain negative numbers.
_SUSPECT = r"^(?:[\s+=@＝＋－＠]|-[0-9]*\.?[0-9]*[^0-9.]|-[0-9]*\.[0-9]*\.)"  # noqa: RUF001


def labelled(table: Table, labels: Array, names: dict[int, str] | None) -> pl.DataFrame:
    """The input's cells, then the clusters. A label of -1 becomes an empty cell."""
    clusters = pl.Series("cluster", labels).replace(-1, None)
    added = [clusters]
    if names:
        added.append(
            clusters.replace_strict(names, default=None, return_dtype=pl.String).alias(
                "cluster_name"
            )
        )
    if table.is_array:
        return pl.DataFrame(added)
    frame = table.frame
    for column in added:
        earlier = column.name
        while earlier in frame.columns:
            earlier += "_earlier"
        frame = frame.rename({column.name: earlier}, strict=False).with_columns(column)
    return frame


def write(frame: pl.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as temporary:
        if suffix == ".npy":
            with temporary.open("wb") as file:
                np.save(file, frame["cluster"].fill_null(-1).to_numpy())
        elif suffix == ".parquet":
            frame.write_parquet(temporary)
        else:
            as_inert_text(frame).write_csv(temporary, separator="\t" if suffix == ".tsv" else ",")


def as_inert_text(frame: pl.DataFrame) -> pl.DataFrame:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    texts = frame.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    for name, suspect in texts.select(pl.all().str.contains(_SUSPECT)).to_dict().items():
        suspects = texts[name].gather(rows := suspect.arg_true())
        runs = suspects.str.contains(f"(?s){_FORMULA}") & ~cells.is_number(
            suspects.str.strip_chars()
        )
        if runs.any():
            frame = frame.with_columns(
                texts[name].scatter(rows.filter(runs), "'" + suspects.filter(runs))
            )
    return frame.rename(lambda name: f"'{name}" if re.match(_FORMULA, name, re.S) else name)
