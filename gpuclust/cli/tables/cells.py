"""What a cell of text can be: missing, or a number in one of two styles."""

import polars as pl

# The usual markers, spreadsheets' errors, and anything without a letter or a digit.
MISSING = (
    r"(?i)^(?:[^\p{L}\p{N}]*|#?n/?a|n\.a\.?|<na>|nan|nat|null|nil|none|missing|\\n|#[\w/]+[!?])$"
)
_SIGN = r"[-+\u{2212}]?"
_GROUPS = r"[ '\u{a0}\u{202f}\u{2019}]"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{thousands}|{_GROUPS})[0-9]{{3}})+)"
    return rf"^{_SIGN}(?:{whole}(?:{decimal}[0-9]*)?|{decimal}[0-9]+)(?:[eE]{_SIGN}[0-9]+)?$"


# By decimal mark.
NUMBER = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}
# A number with a unit, a currency or an accountant's sign: meant as a number, but not one.
DRESSED = r"^[-+(]?\p{Sc}?\s?[-+]?\d[\d.,\s]*(?:[\p{L}%\p{Sc}°/]{1,6}|[-)])?$"


def tidy(cells: pl.Series) -> pl.Series:
    """Without padding, and with nulls for missing values."""
    cells = cells.str.strip_chars()
    return cells.set(cells.str.contains(MISSING).fill_null(False), None)


def is_number(cells: pl.Series) -> pl.Series:
    """In either style."""
    return cells.str.contains("|".join(NUMBER.values())).fill_null(False)


def to_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Of tidy cells, with nulls for those that are not numbers in this style."""
    thousands = "," if decimal == "." else r"\."
    plain = cells.str.replace_all(f"{thousands}|{_GROUPS}", "").str.replace_many(
        ["\u2212", ","], ["-", "."]
    )
    return plain.cast(pl.Float64, strict=False).set(
        ~cells.str.contains(NUMBER[decimal]).fill_null(False), None
    )
