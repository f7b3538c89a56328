"""A user's table, and which of its columns are numbers."""

import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from gpuclust._backend import Array
from gpuclust.cli.tables import cells
from gpuclust.cli.tables.text_file import read_text

_SAMPLED_ROWS = 2000
_IDENTIFIER = re.compile(
    r"(?i)^(id|idx|index|key|no\.?|nr\.?|row|row ?(names?|number|id)|#|unnamed.*|编号|序号)$"
    r"|^id[\W_]|[\W_]id$|(?-i:[a-z]I[dD]$)"
)
_TOTAL = re.compile(r"(?i)^\s*((grand )?totals?|sum|summe|gesamt|合计|总计):?\s*$")


@dataclass
class Table:
    frame: pl.DataFrame  # the cells as they were written
    is_array: bool = False
    separator: str | None = None
    given_decimal: str | None = None
    _numbers: dict[str, Array] = field(default_factory=dict, repr=False)

    @cached_property
    def ends_with_total(self) -> bool:
        return any(isinstance(cell, str) and _TOTAL.match(cell) for cell in self.frame.row(-1))

    def find(self, name: str) -> str:
        """The column of this name; failing that, the one that differs only in case or spacing."""
        close = [own for own in self.frame.columns if _plain(own) == _plain(name)]
        if name not in self.frame.columns and len(close) != 1:
            raise ValueError(f"There is no column {name!r}. The columns are {self.frame.columns}.")
        return name if name in self.frame.columns else close[0]

    def texts(self, name: str) -> Array:
        """Objects, with None for missing cells."""
        column = cells.tidy(self.frame[name].cast(pl.String)).str.normalize("NFC")
        return np.array(column.to_list(), object)

    def numbers(self, name: str) -> Array:
        """Floats, with NaN for missing cells. Raises at a cell that is neither."""
        if name not in self._numbers:
            self._numbers[name] = self._parsed(name)
        return self._numbers[name]

    def why_not_a_feature(self, name: str) -> str | None:
        """For a column that the user has not asked for by name."""
        if self.is_array:
            return None
        sample, dtype = self._sample(name), self.frame[name].dtype
        if not sample.count():
            return "empty"
        # A name is not enough: "index" and "NO" can be measurements.
        has_fractions = sample.cast(pl.String).str.contains(r"^-?\d+[.,]\d*[1-9]$").any()
        if _IDENTIFIER.search(name) and not has_fractions:
            return "an id"
        if dtype == pl.String:
            looks_numeric = cells.is_number(sample) | sample.str.contains(cells.DRESSED)
            if 2 * looks_numeric.sum() <= sample.count():
                return "text"
        elif not dtype.is_numeric():
            return "not numbers"
        values = self.numbers(name)
        known = values[~absent] if (absent := np.isnan(values)).any() else values
        if name == "cluster":
            return "an earlier clustering"
        if 2 * len(known) < len(values):
            return "mostly missing"
        if known.min() == known.max():
            return "constant"
        return "a row number" if _counts_rows(known, name == self.frame.columns[0]) else None

    def _sample(self, name: str) -> pl.Series:
        """Tidy cells from all over the column."""
        column = self.frame[name][: len(self.frame) - self.ends_with_total].drop_nulls()
        sample = column.gather_every(max(1, len(column) // _SAMPLED_ROWS))
        return cells.tidy(sample) if sample.dtype == pl.String else sample

    def _votes(self, name: str) -> int:
        """How many more cells are numbers with a decimal point than with a decimal comma."""
        sample = self._sample(name)
        point, comma = (int(sample.str.contains(cells.NUMBER[mark]).sum()) for mark in ".,")
        return point - comma if 2 * cells.is_number(sample).sum() > sample.count() else 0

    @cached_property
    def _votes_of_file(self) -> int:
        return sum(
            self._votes(name) for name, dtype in self.frame.schema.items() if dtype == pl.String
        )

    def _decimal_mark(self, name: str) -> str:
        if self.given_decimal:
            return self.given_decimal
        sample = self._sample(name)
        doubtful = sample.filter(sample.str.contains("[.,]") & cells.is_number(sample))
        if not len(doubtful):
            return "."
        if votes := self._votes(name) or self._votes_of_file:
            return "." if votes > 0 else ","
        if "," in doubtful[0] or self.separator == ";":
            raise ValueError(
                f"Column {name!r} has {doubtful[0]!r}, where the mark may stand for decimals or "
                "for thousands. Set --decimal to '.' or ','."
            )
        return "."

    def _parsed(self, name: str) -> Array:
        column = self.frame[name][: len(self.frame) - self.ends_with_total]
        if column.dtype == pl.String:
            mark = self._decimal_mark(name)
            numbers = column.cast(pl.Float64, strict=False)
            # Only the cells that are not plain numbers take the slow road.
            odd = (numbers.is_null() & column.is_not_null()).arg_true()
            odd = odd if mark == "." else column.is_not_null().arg_true()
            if len(odd):
                tidy = cells.tidy(column.gather(odd))
                mended = cells.to_numbers(tidy, mark)
                self._refuse(name, odd.filter(mended.is_null() & tidy.is_not_null()))
                numbers = numbers.scatter(odd, mended)
        elif column.dtype.is_numeric() or column.dtype == pl.Boolean:
            numbers = column if column.dtype == pl.Float32 else column.cast(pl.Float64)
        else:
            raise ValueError(f"Column {name!r} holds {column.dtype}, not numbers.")
        self._refuse(name, numbers.is_infinite().arg_true())
        return numbers.extend_constant(None, int(self.ends_with_total)).to_numpy()

    def _refuse(self, name: str, rows: pl.Series) -> None:
        if len(rows):
            raise ValueError(
                f"Column {name!r} has {self.frame[name][rows[0]]!r} in data row {rows[0] + 1}, "
                "which is not a finite number. Mend it, leave the column out with --columns, or "
                "set --nominal, --decimal or --skip-rows."
            )


def read_table(
    path: Path,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
) -> Table:
    """CSV and its like, Parquet, or ``.npy``."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsx", ".ods"):
        raise ValueError(f"{path} is a workbook. Save the sheet as CSV first.")
    given = {"--sep": separator, "--encoding": encoding, "--skip-rows": skip_rows}
    given |= {"--decimal": decimal} if suffix == ".npy" else {}  # Parquet can hold text
    unusable = [option for option, value in given.items() if value is not None]
    if unusable and suffix in (".npy", ".parquet", ".pq"):
        raise ValueError(f"{unusable[0]} is for text files, and {path} is not one. Leave it out.")
    if suffix == ".npy":
        table = Table(_read_array(path), is_array=True)
    elif suffix in (".parquet", ".pq"):
        table = Table(pl.read_parquet(path, glob=False), given_decimal=decimal)
    else:
        frame, separator = read_text(path, separator, encoding, skip_rows)
        table = Table(frame, False, separator, decimal)
    if table.frame.is_empty():
        raise ValueError(f"{path} has no rows.")
    return table


def _read_array(path: Path) -> pl.DataFrame:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"{path} is not a readable array of numbers: {error}") from error
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(f"{path} must be a 2-D array of numbers, not {array.shape} {array.dtype}.")
    dtype = np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
    columns = array.reshape(len(array), -1).T.astype(dtype, order="C")
    return pl.DataFrame({f"column {j}": column for j, column in enumerate(columns, 1)})


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def _counts_rows(values: Array, is_first: bool) -> bool:
    """Distinct whole numbers with hardly a gap; or, in the first column, ones that only rise."""
    if len(values) < 4 or np.any(values[:1000] % 1) or np.any(values % 1):
        return False
    if is_first and len(values) >= 20 and np.all(np.diff(values) > 0):
        return True
    return bool(np.ptp(values) < 1.1 * len(values) and len(np.unique(values)) == len(values))
