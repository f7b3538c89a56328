"""Writing a user's table back with each row's cluster."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl

from gpuclust._core.files import is_stream, replacing
from gpuclust._persistence.table_model import RowLabels
from gpuclust.cli.tables import cells
from gpuclust.cli.tables.table import Table

SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")
# A sign and anything after it, except a mere rule such as "--", which stands for no value.
_FORMULA = r"^\s*[-+=@＝＋－＠][-+=@\s]*[^-+=@\s]"  # noqa: RUF001
# Numbers that `cells.is_number` does not know, but a spreadsheet or a program does.
_SIGNED_AMOUNT = r"(?i)^[-+](?:\p{Sc} ?[0-9][0-9.,]*|[0-9][0-9.,]* ?[%\p{Sc}]|inf|infinity)$"
# Control characters other than tabs and line ends, and the marks that reorder text.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069](?<!\r(?=\n))")
# Far quicker to look for, and passes over plain negative numbers.
_MAYBE_FORMULA = r"^(?:[\s+=@＝＋－＠]|-[0-9]*\.?[0-9]*[^0-9.]|-[0-9]*\.[0-9]*\.)"  # noqa: RUF001


def with_labels(table: Table, labels: RowLabels, names: dict[int, str] | None) -> pl.DataFrame:
    """Return the input's cells, then the clusters: -1 for noise, and none for an incomplete row."""
    clusters = pl.Series("cluster", labels.clusters).scatter(
        np.flatnonzero(~labels.is_complete), None
    )
    added = [clusters]
    if names:
        named = clusters.replace_strict(names, default=None, return_dtype=pl.String)
        added.append(named.alias("cluster_name"))
    if table.is_array:
        return pl.DataFrame(added)
    frame = table.frame
    lengths = frame.to_series().chunk_lengths()
    for whole in added:
        # In the same chunks as the other columns, or writing would first copy those into one.
        chunks = map(whole.slice, accumulate(lengths, initial=0), lengths)
        column = pl.concat(chunks, rechunk=False)
        earlier = column.name
        while earlier in frame.columns:
            earlier += "_earlier"
        frame = frame.rename({column.name: earlier}, strict=False).with_columns(column)
    return frame


def write(frame: pl.DataFrame, path: Path) -> None:
    """Write the table in the format that the suffix names, and otherwise as CSV."""
    suffix = path.suffix.lower()
    separator = "\t" if suffix == ".tsv" else ","
    with replacing(path) as file:
        if suffix == ".npy":
            # Given a real file, NumPy overlooks a failure to write the last bytes.
            content = io.BytesIO()
            np.save(content, frame["cluster"].fill_null(-1).to_numpy())
            file.write(content.getbuffer())
        elif suffix == ".parquet":
            try:
                frame.write_parquet(file)
            except pl.exceptions.ComputeError as error:  # as which it reports a full disk
                raise OSError(str(error)) from error
        elif is_stream(path):
            file.write(as_csv(frame, separator, for_terminal=True))
        else:
            _escape_formulas(frame).write_csv(file, separator=separator)


def as_csv(frame: pl.DataFrame, separator: str, for_terminal: bool) -> bytes:
    """Return the table as CSV. For a terminal, control characters are escaped as in Python."""
    text = _escape_formulas(frame).write_csv(separator=separator)
    if for_terminal:
        text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    return text.encode()


def _escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:  # frame methods would copy all cells
        columns = list(pool.map(_escape_column, frame.get_columns()))
    names = _escape_column(pl.Series(frame.columns))
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])


def _escape_column(column: pl.Series) -> pl.Series:
    """Return the column with its formulas escaped; the same object if it has none."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    texts = column.cast(pl.String)
    rows = texts.str.contains(_MAYBE_FORMULA).arg_true()
    if rows.is_empty():
        return column
    candidates = texts.gather(rows)
    stripped = candidates.str.strip_chars()
    is_number = cells.is_number(stripped) | stripped.str.contains(_SIGNED_AMOUNT)
    is_formula = candidates.str.contains(_FORMULA) & ~is_number
    if not is_formula.any():
        return column
    return texts.clone().scatter(rows.filter(is_formula), "'" + candidates.filter(is_formula))
