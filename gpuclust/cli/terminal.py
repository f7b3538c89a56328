"""Printing such that no text from a file can steer the terminal."""

import os
import stat
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer


def printable(text: str) -> str:
    """Return the text on one line, with a space for each control character."""
    return "".join(character if character.isprintable() else " " for character in text)


def prepare() -> None:
    """Print warnings on one line, and escape what the terminal's encoding lacks."""
    warnings.showwarning = _show_warning
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Turn any exception in the block into one line on standard error, and exit status 1."""
    try:
        yield
    except Exception as error:  # a traceback would print the cause as it is
        _print_message("Error", error)
        raise typer.Exit(1) from error


def prints_to_a_file() -> bool:
    """Tell whether standard output is a regular file. A pipe, too, may end at a terminal."""
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False


def print_bytes(content: bytes) -> None:
    """Print all of the content, or raise."""
    rest = memoryview(content)
    while rest:  # without a buffer, a write to a full disk takes a part in silence
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _print_message("Warning", message)


def _print_message(title: str, cause: Exception | str) -> None:
    words = printable(str(cause)).split() or [type(cause).__name__]
    typer.echo(f"{title}: {' '.join(words)}", err=True)
