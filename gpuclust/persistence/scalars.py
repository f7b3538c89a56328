"""The labels and categories that JSON lacks, each as the plain fields that it is built from."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np


class Scalar(NamedTuple):
    fields: Callable[[Any], list[Any]]
    build: Callable[..., Any]


def type_name(value: Any) -> str:
    """Its key in `SCALARS`. Going by name spares importing pandas."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _pandas() -> Any:
    return import_module("pandas")


def _moment_fields(moment: Any) -> list[Any]:
    """With the name of its zone, as zoneinfo or pytz keeps it. Any other becomes its offset."""
    zone = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return [moment.isoformat(), zone]


def _in_zone(moment: Any, zone: str | None) -> Any:
    return moment if zone is None else moment.astimezone(ZoneInfo(zone))


def _interval_fields(interval: Any) -> list[Any]:
    ends = (interval.left, interval.right)
    return [*(end.item() if isinstance(end, np.number) else end for end in ends), interval.closed]


SCALARS = {
    "builtins.bytes": Scalar(lambda value: [value.hex()], bytes.fromhex),
    "builtins.complex": Scalar(lambda value: [value.real, value.imag], complex),
    "datetime.date": Scalar(lambda value: [value.isoformat()], date.fromisoformat),
    "datetime.time": Scalar(lambda value: [value.isoformat()], time.fromisoformat),
    "datetime.datetime": Scalar(
        # A pytz zone becomes its offset, as in a repeated hour no time in a zoneinfo one equals it.
        lambda value: [value.isoformat(), getattr(value.tzinfo, "key", None)],
        lambda text, zone: _in_zone(datetime.fromisoformat(text), zone),
    ),
    "datetime.timedelta": Scalar(
        lambda value: [value.days, value.seconds, value.microseconds], timedelta
    ),
    "decimal.Decimal": Scalar(lambda value: [str(value)], Decimal),
    "fractions.Fraction": Scalar(
        lambda value: [value.numerator, value.denominator],
        lambda numerator, denominator: Fraction(numerator, denominator),  # never from text
    ),
    "uuid.UUID": Scalar(lambda value: [value.hex], UUID),
    "pandas.Interval": Scalar(_interval_fields, lambda *fields: _pandas().Interval(*fields)),
    "pandas.Period": Scalar(
        lambda value: [value.ordinal, value.freqstr],
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Timedelta": Scalar(
        lambda value: [int(value.asm8.view(np.int64)), value.unit],
        lambda count, unit: _pandas().Timedelta(np.timedelta64(count, unit)),
    ),
    "pandas.Timestamp": Scalar(
        lambda value: [*_moment_fields(value), value.unit],
        lambda text, zone, unit: _in_zone(_pandas().Timestamp(text).as_unit(unit), zone),
    ),
}
