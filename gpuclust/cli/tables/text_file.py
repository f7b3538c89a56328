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
_ENCODING_SAMPLE, _LAYOUT_SAMPLE, _SNIFFED_LINES = 1 << 23, 1 << 18, 100


class TextTable(NamedTuple):
    frame: pl.DataFrame  # of text, as it was written
    separator: str


def read_text(
    path: Path, separator: str | None, encoding: str | None, skip_rows: int | None
) -> TextTable:
    encoding = encoding or _encoding_of(path)
    try:
        with path.open(encoding=encoding) as file, tempfile.TemporaryDirectory() as folder:
            lines, source = file.readlines(_LAYOUT_SAMPLE), path
            if codecs.lookup(encoding).name != "utf-8" or file.newlines not in ("\n", "\r\n"):
                with (source := Path(folder, "utf-8.csv")).open("w", encoding="utf-8") as copy:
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
    with path.open("rb") as file:
        sample = file.read(_ENCODING_SAMPLE) + file.readline()
        match = charset_normalizer.from_bytes(sample + file.read(len(sample) % 2)).best()
    if match is None:
        raise ValueError(f"{path} does not look like text. Save it as CSV, or set --encoding.")
    return match.encoding.replace("ascii", "utf-8")


def _parse(path: Path, lines: list[str], separator: str | None, skip_rows: int | None) -> TextTable:
    lines = lines[skip_rows or 0 :]
    if not separator:
        sample = [line for line in lines if line.strip()][: 2 * _SNIFFED_LINES]
        dialect = clevercsv.Sniffer().sniff("".join(sample), delimiters=_SEPARATORS)
        separator = (dialect and dialect.delimiter) or ";"  # any will do for a single column
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    ends, rows = [0, *(end for end, _ in numbered)], [row for _, row in numbered]
    if not any(map(any, rows)):
        raise ValueError("The file has no rows.")

    first = (
        _first_row(rows) if skip_rows is None else next(i for i, row in enumerate(rows) if any(row))
    )
    body = [row for row in rows[first + 1 :] if any(row)]
    width = max(map(len, [rows[first], *body]))
    has_header = _is_header(rows[first], body)
    _check_widths(rows[:first], rows[first], body, has_header, separator)
    frame = pl.read_csv(
        path,
        has_header=False,
        separator=separator,
        skip_lines=(skip_rows or 0) + ends[first + has_header],
        schema=dict.fromkeys(_names(rows[first] * has_header, width), pl.String),
        glob=False,
    )
    filled = pl.any_horizontal(pl.all().str.strip_chars_start().str.len_bytes() > 0)
    # A blank row has a blank first cell, so most files need a look at only that column.
    if (frame.to_series().str.strip_chars_start().str.len_bytes().fill_null(0) == 0).any():
        frame = frame.filter(filled)
    return TextTable(frame, separator)


def _first_row(rows: list[list[str]]) -> int:
    """Past titles and notes, which fill few of the table's columns."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = statistics.median_high(count for count in filled if count)
    length = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0]
    for number, row in enumerate(rows):
        unnamed_index = filled[number] > 0 and not row[0]
        if 2 * (filled[number] + unnamed_index) > usual and len(row) >= length - (length > 2):
            return number
    return 0


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """It is data only if it has numbers wherever the rows below have them."""
    top = cells.tidy(pl.Series(first, dtype=pl.String))
    columns = (
        pl.Series([row[j] for row in body if j < len(row)], dtype=pl.String)
        for j in range(len(first))
    )
    numeric = [
        2 * cells.is_number(below).sum() > below.count() for below in map(cells.tidy, columns)
    ]
    named = [cell for cell, flag in zip(top, numeric, strict=True) if flag and cell is not None]
    if not named or not cells.is_number(pl.Series(named)).all():
        return True
    # Except column numbers from 0, as pandas writes them, and runs of years.
    start = int(named[0]) if named[0].isdecimal() else -1
    is_run = len(named) > 1 and named == [str(start + step) for step in range(len(named))]
    return is_run and (start == 0 or 1900 <= start <= 2100)


def _check_widths(
    above: list[list[str]],
    first: list[str],
    body: list[list[str]],
    has_header: bool,
    separator: str,
) -> None:
    if not body and has_header:
        raise ValueError("The file has a header but no rows.")
    if separator == "," and not has_header and above and len(above[-1]) == 1 and len(first) == 2:
        raise ValueError(
            f"Is {','.join(first)} one number or two? For one column with decimal commas set "
            "--sep ';'. For two columns under a title set --skip-rows."
        )
    if has_header and (long := next((row for row in body if any(row[len(first) :])), None)):
        raise ValueError(
            f"The header has {len(first)} cells, but the row {separator.join(long)!r} has "
            f"{len(long)}. Mend the file, or set --sep or --skip-rows."
        )


def _names(header: list[str], width: int) -> list[str]:
    names: list[str] = []
    for number, given in enumerate(header + [""] * (width - len(header)), 1):
        name = given or f"column {number}"
        while name in names:
            name += f" ({number})"
        names.append(name)
    return names
