"""Reading delimited text into cells, from wherever the table starts."""

import codecs
import csv
import shutil
import statistics
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import clevercsv
import polars as pl

from gpuclust.cli.tables import cells

_SEPARATORS = [",", ";", "\t", "|"]

# These change results. Each is as much of the file as can be examined in a moment.
_ENCODING_SAMPLE_BYTES = 1 << 23
_LAYOUT_SAMPLE_CHARACTERS = 1 << 18
_SEPARATOR_SAMPLE_LINES = 200


class TextTable(NamedTuple):
    """The cells of a text file, and the separator between them."""

    frame: pl.DataFrame  # of text, as it was written
    separator: str


def read_text(
    path: Path, separator: str | None, encoding: str | None, skip_rows: int | None
) -> TextTable:
    """Read the cells of a delimited file. An option that is None is inferred."""
    encoding = encoding or _encoding_of(path)
    try:
        with path.open(encoding=encoding) as file, tempfile.TemporaryDirectory() as folder:
            lines = file.readlines(_LAYOUT_SAMPLE_CHARACTERS)
            source = path
            # Polars reads only UTF-8 with the usual line ends.
            if codecs.lookup(encoding).name != "utf-8" or file.newlines not in ("\n", "\r\n"):
                source = Path(folder, "utf-8.csv")
                with source.open("w", encoding="utf-8") as copy:
                    copy.writelines(lines)
                    shutil.copyfileobj(file, copy)
            return _parse(source, [line.lstrip("\ufeff") for line in lines], separator, skip_rows)
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} is not text in {encoding} ({error}). Set --encoding.") from error
    except (pl.exceptions.PolarsError, csv.Error, clevercsv.Error) as error:
        raise ValueError(
            f"{path} is not a regular table: {str(error).splitlines()[0]}. Check its quotes and "
            "the length of its rows, or set --sep, --skip-rows or --encoding."
        ) from error


def _encoding_of(path: Path) -> str:
    """Infer the encoding from the start of the file."""
    with path.open("rb") as file:
        sample = file.read(_ENCODING_SAMPLE_BYTES) + file.readline()
        sample += file.read(len(sample) % 2)  # the rest of a character of UTF-16
    match = charset_normalizer.from_bytes(sample).best()
    if match is None:
        raise ValueError(f"{path} does not look like text. Save it as CSV, or set --encoding.")
    return match.encoding.replace("ascii", "utf-8")


def _parse(path: Path, lines: list[str], separator: str | None, skip_rows: int | None) -> TextTable:
    """Find the layout in the first ``lines`` of a UTF-8 file, and then read all of it."""
    lines = lines[skip_rows or 0 :]
    if not separator:
        sample = [line for line in lines if line.strip()][:_SEPARATOR_SAMPLE_LINES]
        dialect = clevercsv.Sniffer().sniff("".join(sample), delimiters=_SEPARATORS)
        separator = (dialect and dialect.delimiter) or ";"  # any will do for a single column
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    lines_before = [0]  # for each row, since a quoted cell can span lines
    for row in reader:
        rows.append([cell.strip() for cell in row])
        lines_before.append(reader.line_num)
    if not any(map(any, rows)):
        raise ValueError("The file has no rows.")

    if skip_rows is None:
        first = _first_row(rows)
    else:
        first = next(number for number, row in enumerate(rows) if any(row))
    body = [row for row in rows[first + 1 :] if any(row)]
    n_columns = max(map(len, [rows[first], *body]))
    has_header = _is_header(rows[first], body)
    _check_row_lengths(rows[:first], rows[first], body, has_header, separator)
    header = rows[first] if has_header else []
    first_data_row = first + 1 if has_header else first
    frame = pl.read_csv(
        path,
        has_header=False,
        separator=separator,
        skip_lines=(skip_rows or 0) + lines_before[first_data_row],
        schema=dict.fromkeys(_names(header, n_columns), pl.String),
        glob=False,
    )
    filled = pl.any_horizontal(pl.all().str.strip_chars_start().str.len_bytes() > 0)
    # A blank row has a blank first cell, so most files need a look at only that column.
    if (frame.to_series().str.strip_chars_start().str.len_bytes().fill_null(0) == 0).any():
        frame = frame.filter(filled)
    return TextTable(frame, separator)


def _first_row(rows: list[list[str]]) -> int:
    """Return the index of the table's first row, past titles and notes that fill few columns."""
    filled = [sum(map(bool, row)) for row in rows]
    usual_filled = statistics.median_high(n_filled for n_filled in filled if n_filled)
    usual_length = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0]
    # A header may lack the cell above an index column, or leave it empty.
    min_length = usual_length - 1 if usual_length > 2 else usual_length
    for number, (row, n_filled) in enumerate(zip(rows, filled, strict=True)):
        if n_filled > 0 and not row[0]:
            n_filled += 1
        if 2 * n_filled > usual_filled and len(row) >= min_length:
            return number
    return 0


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """Tell whether the first row is a header. Data has numbers wherever the rows below do."""
    top = cells.tidy(pl.Series(first, dtype=pl.String))
    headings = []  # the cells at the top of the numeric columns
    for j, cell in enumerate(top):
        below = cells.tidy(pl.Series([row[j] for row in body if j < len(row)], dtype=pl.String))
        if cell is not None and 2 * cells.is_number(below).sum() > below.count():
            headings.append(cell)
    if not headings or not cells.is_number(pl.Series(headings)).all():
        return True
    # Except column numbers from 0, as pandas writes them, and runs of years.
    start = int(headings[0]) if headings[0].isdecimal() else -1
    is_run = len(headings) > 1 and headings == [str(start + step) for step in range(len(headings))]
    return is_run and (start == 0 or 1900 <= start <= 2100)


def _check_row_lengths(
    above: list[list[str]],
    first: list[str],
    body: list[list[str]],
    has_header: bool,
    separator: str,
) -> None:
    """Raise if the rows above, the first row and the body do not make one clear table."""
    if not body and has_header:
        raise ValueError("The file has a header but no rows.")
    if separator == "," and not has_header and above and len(above[-1]) == 1 and len(first) == 2:
        raise ValueError(
            f"Is {','.join(first)} one number or two? For one column with decimal commas set "
            "--sep ';'. For two columns under a title set --skip-rows."
        )
    if has_header and (long_row := next((row for row in body if any(row[len(first) :])), None)):
        raise ValueError(
            f"The header has {len(first)} cells, but the row {separator.join(long_row)!r} has "
            f"{len(long_row)}. Mend the file, or set --sep or --skip-rows."
        )


def _names(header: list[str], n_columns: int) -> list[str]:
    """Return a distinct name for each column, numbering those that the header does not name."""
    names: list[str] = []
    for number, given in enumerate(header + [""] * (n_columns - len(header)), 1):
        name = given or f"column {number}"
        while name in names:
            name += f" ({number})"
        names.append(name)
    return names
