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

# These change results.
_SAMPLED_ROWS = 2000  # enough to tell what most cells of a column are
_MIN_ROW_NUMBERS = 4  # fewer distinct whole numbers in a run may well be measurements
_MIN_RISING_ROW_NUMBERS = 20  # and so may fewer that only rise
_MAX_ROW_NUMBER_SPAN = 1.1  # times the number of rows, since a few rows may have been deleted

_IDENTIFIER = re.compile(
    r"(?i)^(id|idx|index|key|no\.?|nr\.?|row|row ?(names?|number|id)|#|unnamed.*|编号|序号)$"
    r"|^id[\W_]|[\W_]id$|(?-i:[a-z]I[dD]$)"
)
_TOTAL = re.compile(r"(?i)^\s*((grand )?totals?|sum|summe|gesamt|合计|总计):?\s*$")


@dataclass
class Table:
    """The cells of a file, whose columns are parsed as numbers when they are first asked for."""

    frame: pl.DataFrame  # the cells as they were written
    is_array: bool = False
    separator: str | None = None
    given_decimal: str | None = None
    _numbers: dict[str, Array] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def ends_with_total(self) -> bool:
        """Whether the last row has a cell such as "Total"."""
        return any(isinstance(cell, str) and _TOTAL.match(cell) for cell in self.frame.row(-1))

    def find(self, name: str) -> str:
        """Return this column's name, or else the one that differs only in case or spacing."""
        if name in self.frame.columns:
            return name
        close = [
            other for other in self.frame.columns if _normalise_name(other) == _normalise_name(name)
        ]
        if len(close) != 1:
            raise ValueError(f"There is no column {name!r}. The columns are {self.frame.columns}.")
        return close[0]

    def texts(self, name: str) -> Array:
        """Return a column as an array of strings, with None for missing cells."""
        column = cells.tidy(self.frame[name].cast(pl.String)).str.normalize("NFC")
        return np.array(column.to_list(), object)

    def numbers(self, name: str) -> Array:
        """Return a column as floats, with NaN for missing cells. Raise at any other cell."""
        if name not in self._numbers:
            self._numbers[name] = self._parsed(name)
        return self._numbers[name]

    def why_not_a_feature(self, name: str) -> str | None:
        """Return the reason to leave out a column that was not asked for by name, or None."""
        if self.is_array:
            return None
        sample = self._sample(name)
        dtype = self.frame[name].dtype
        if not sample.count():
            return "empty"
        # A name is not enough: "index" and "NO" can be measurements.
        has_fractions = sample.cast(pl.String).str.contains(r"^-?\d+[.,]\d*[1-9]$").any()
        if _IDENTIFIER.search(name) and not has_fractions:
            return "an id"
        if dtype == pl.String:
            looks_numeric = cells.is_number(sample) | sample.str.contains(cells.NUMBER_WITH_UNIT)
            if 2 * looks_numeric.sum() <= sample.count():
                return "text"
        elif not dtype.is_numeric():
            return "not numbers"
        values = self.numbers(name)
        missing = np.isnan(values)
        known = values[~missing] if missing.any() else values
        if name == "cluster":
            return "an earlier clustering"
        if 2 * len(known) < len(values):
            return "mostly missing"
        if known.min() == known.max():
            return "constant"
        if _are_row_numbers(known, is_first_column=name == self.frame.columns[0]):
            return "a row number"
        return None

    def _without_total(self, name: str) -> pl.Series:
        """Return a column's cells, except that of a last row which is a total."""
        return self.frame[name][:-1] if self.ends_with_total else self.frame[name]

    def _sample(self, name: str) -> pl.Series:
        """Return tidy cells from all over the column."""
        column = self._without_total(name).drop_nulls()
        sample = column.gather_every(max(1, len(column) // _SAMPLED_ROWS))
        return cells.tidy(sample) if sample.dtype == pl.String else sample

    def _votes(self, name: str) -> int:
        """Count how many more cells are numbers with a decimal point than with a decimal comma."""
        sample = self._sample(name)
        if 2 * cells.is_number(sample).sum() <= sample.count():
            return 0
        with_point = int(sample.str.contains(cells.NUMBER["."]).sum())
        with_comma = int(sample.str.contains(cells.NUMBER[","]).sum())
        return with_point - with_comma

    @cached_property
    def _votes_of_file(self) -> int:
        return sum(
            self._votes(name) for name, dtype in self.frame.schema.items() if dtype == pl.String
        )

    def _decimal_mark(self, name: str) -> str:
        """Return the column's decimal mark, going by its own cells or else by the whole file."""
        if self.given_decimal:
            return self.given_decimal
        sample = self._sample(name)
        marked = sample.filter(sample.str.contains("[.,]") & cells.is_number(sample))
        if not len(marked):
            return "."
        if votes := self._votes(name) or self._votes_of_file:
            return "." if votes > 0 else ","
        if "," in marked[0] or self.separator == ";":
            raise ValueError(
                f"Column {name!r} has {marked[0]!r}, where the mark may stand for decimals or "
                "for thousands. Set --decimal to '.' or ','."
            )
        return "."

    def _parsed(self, name: str) -> Array:
        """Convert a column to floats, with NaN for missing cells and for a total."""
        column = self._without_total(name)
        if column.dtype == pl.String:
            numbers = self._parse_text(name, column)
        elif column.dtype == pl.Float32:
            numbers = column
        elif column.dtype.is_numeric() or column.dtype == pl.Boolean:
            numbers = column.cast(pl.Float64)
        else:
            raise ValueError(f"Column {name!r} holds {column.dtype}, not numbers.")
        self._refuse_cells(name, numbers.is_infinite().arg_true())
        return numbers.extend_constant(None, len(self) - len(column)).to_numpy()

    def _parse_text(self, name: str, column: pl.Series) -> pl.Series:
        """Convert text to floats. Only cells that are not plain numbers go through the patterns."""
        mark = self._decimal_mark(name)
        numbers = column.cast(pl.Float64, strict=False)
        needs_patterns = column.is_not_null()
        if mark == ".":
            needs_patterns &= numbers.is_null()
        rows = needs_patterns.arg_true()
        if not len(rows):
            return numbers
        tidy = cells.tidy(column.gather(rows))
        parsed = cells.to_numbers(tidy, mark)
        self._refuse_cells(name, rows.filter(parsed.is_null() & tidy.is_not_null()))
        return numbers.scatter(rows, parsed)

    def _refuse_cells(self, name: str, rows: pl.Series) -> None:
        """Raise at the first of these rows, if there is any."""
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
    """Read a delimited text file, Parquet or ``.npy``. An option that is None is inferred."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsx", ".ods"):
        raise ValueError(f"{path} is a workbook. Save the sheet as CSV first.")
    given = {"--sep": separator, "--encoding": encoding, "--skip-rows": skip_rows}
    if suffix == ".npy":  # Parquet can hold numbers as text
        given["--decimal"] = decimal
    unusable = [option for option, value in given.items() if value is not None]
    if unusable and suffix in (".npy", ".parquet", ".pq"):
        raise ValueError(f"{unusable[0]} is for text files, and {path} is not one. Leave it out.")
    if suffix == ".npy":
        table = Table(_read_array(path), is_array=True)
    elif suffix in (".parquet", ".pq"):
        table = Table(pl.read_parquet(path, glob=False), given_decimal=decimal)
    else:
        frame, separator = read_text(path, separator, encoding, skip_rows)
        table = Table(frame, separator=separator, given_decimal=decimal)
    if table.frame.is_empty():
        raise ValueError(f"{path} has no rows.")
    return table


def _read_array(path: Path) -> pl.DataFrame:
    """Read a ``.npy`` file as float columns named "column 1", "column 2" and so on."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"{path} is not a readable array of numbers: {error}") from error
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(f"{path} must be a 2-D array of numbers, not {array.shape} {array.dtype}.")
    dtype = np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
    columns = array.reshape(len(array), -1).T.astype(dtype, order="C")
    return pl.DataFrame({f"column {j}": column for j, column in enumerate(columns, 1)})


def _normalise_name(name: str) -> str:
    """Return a column's name without case, spaces or underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def _are_row_numbers(values: Array, is_first_column: bool) -> bool:
    """Tell whether whole numbers are distinct with hardly a gap, or only rise in a first column."""
    # The first values rule out most columns without a whole pass.
    if len(values) < _MIN_ROW_NUMBERS or np.any(values[:1000] % 1) or np.any(values % 1):
        return False
    if is_first_column and len(values) >= _MIN_RISING_ROW_NUMBERS and np.all(np.diff(values) > 0):
        return True
    is_dense = np.ptp(values) < _MAX_ROW_NUMBER_SPAN * len(values)
    return bool(is_dense and len(np.unique(values)) == len(values))
