"""Writing a user's table back with each row's cluster."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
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
    frame, lengths = table.frame, table.frame.to_series().chunk_lengths()
    for whole in added:
        # In the same pieces as the other columns, or writing would first copy those into one.
        pieces = map(whole.slice, accumulate(lengths, initial=0), lengths)
        column = pl.concat(pieces, rechunk=False)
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
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:  # frame methods would copy all cells
        return pl.DataFrame(list(pool.map(_inert_column, frame.get_columns())))


def _inert_column(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        texts = column.cast(pl.String)
        suspects = texts.gather(rows := texts.str.contains(_SUSPECT).arg_true())
        is_formula = suspects.str.contains(f"(?s){_FORMULA}")
        runs = is_formula & ~cells.is_number(suspects.str.strip_chars())
        if runs.any():
            column = texts.clone().scatter(rows.filter(runs), "'" + suspects.filter(runs))
    return column.alias(f"'{column.name}") if re.match(_FORMULA, column.name, re.S) else column
