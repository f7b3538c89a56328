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
    """One line, without control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def prepare() -> None:
    warnings.showwarning = _show_warning
    getattr(sys.stdout, "reconfigure", lambda **_: None)(errors="backslashreplace")


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a traceback would print the cause as it is
        _complain("Error", error)
        raise typer.Exit(1) from error


def prints_to_a_file() -> bool:
    """Whether standard output is a regular file. A pipe, too, may end at a terminal."""
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False


def print_bytes(content: bytes) -> None:
    """All of it, or raise: without a buffer, a write to a full disk takes a part in silence."""
    rest = memoryview(content)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
    sys.stdout.buffer.flush()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _complain("Warning", message)


def _complain(title: str, cause: Exception | str) -> None:
    words = printable(str(cause)).split() or [type(cause).__name__]
    typer.echo(f"{title}: {' '.join(words)}", err=True)
