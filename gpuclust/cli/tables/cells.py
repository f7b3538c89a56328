"""What a cell of text can be: missing, or a number in one of two styles."""

import polars as pl

# The usual markers, spreadsheets' errors, and anything without a letter or a digit.
MISSING = (
    r"(?i)^(?:[^\p{L}\p{N}]*|#?n/?a|n\.a\.?|<na>|nan|nat|null|nil|none|missing|\\n|#[\w/]+[!?])$"
)
_SIGN = r"[-+\u{2212}]?"
_DIGIT_SEPARATOR = r"[ '\u{a0}\u{202f}\u{2019}]"


def _number_pattern(decimal: str, thousands: str) -> str:
    """Return the regular expression of a number with these two marks."""
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{thousands}|{_DIGIT_SEPARATOR})[0-9]{{3}})+)"
    return rf"^{_SIGN}(?:{whole}(?:{decimal}[0-9]*)?|{decimal}[0-9]+)(?:[eE]{_SIGN}[0-9]+)?$"


# The pattern of a number, for each decimal mark.
NUMBER = {".": _number_pattern(r"\.", ","), ",": _number_pattern(",", r"\.")}
# A number with a unit, a currency or an accountant's sign: meant as a number, but not one.
NUMBER_WITH_UNIT = r"^[-+(]?\p{Sc}?\s?[-+]?\d[\d.,\s]*(?:[\p{L}%\p{Sc}°/]{1,6}|[-)])?$"


def tidy(cells: pl.Series) -> pl.Series:
    """Return the cells without padding, and with nulls for missing values."""
    cells = cells.str.strip_chars()
    return cells.set(cells.str.contains(MISSING).fill_null(False), None)


def is_number(cells: pl.Series) -> pl.Series:
    """Flag the cells that are numbers, with either decimal mark."""
    return cells.str.contains("|".join(NUMBER.values())).fill_null(False)


def to_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Parse tidy cells as floats, with nulls for those that are no numbers with this mark."""
    thousands = "," if decimal == "." else r"\."
    plain = cells.str.replace_all(f"{thousands}|{_DIGIT_SEPARATOR}", "")
    plain = plain.str.replace_many(["\u2212", ","], ["-", "."])
    is_valid = cells.str.contains(NUMBER[decimal]).fill_null(False)
    return plain.cast(pl.Float64, strict=False).set(~is_valid, None)
