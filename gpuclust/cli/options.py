"""The arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Backend(StrEnum):
    auto = "auto"
    numpy = "numpy"
    cupy = "cupy"


def _reading(text: str, **options: Any) -> Any:
    return typer.Option(
        help=text, rich_help_panel="Reading text files (found out if not set)", **options
    )


File = Annotated[Path, typer.Argument(help="CSV, TSV, Parquet or .npy.", show_default=False)]
Where = Annotated[Backend, typer.Option(help="Where to compute.")]
Out = Annotated[Path | None, typer.Option(help="Write the rows and their clusters here.")]
Names = list[str] | None
Sep = Annotated[str | None, _reading("The separator, or 'tab'.")]
Decimal = Annotated[str | None, _reading("The decimal mark: '.' or ','.")]
Encoding = Annotated[str | None, _reading("Such as utf-8 or cp1252.")]
SkipRows = Annotated[int | None, _reading("Lines before the table.", min=0)]
