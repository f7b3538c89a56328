"""Writing a file such that a failure leaves the old one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file, which takes the place of ``path`` if the block succeeds.

    A named pipe or a device stays in its place, and is sent the content.
    """
    path = Path(path)
    try:
        with _sending_to(path) if is_stream(path) else _renaming_to(path.resolve()) as file:
            yield file
    except OSError as error:  # which would name the temporary file, or none
        if error.errno is None:
            raise OSError(f"Cannot write {path}: {error}") from error
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from error


def is_stream(path: Path) -> bool:
    """Tell whether the path is a named pipe, a device or the like."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def _renaming_to(target: Path) -> Iterator[BinaryIO]:
    """Open a new file beside the target, and rename it to the target after the block."""
    temporary = target.with_name(f".{uuid4().hex}{target.suffix}")
    try:
        with temporary.open("xb") as file:
            if target.exists():  # first, so that a private file is never open to others
                shutil.copymode(target, temporary)
            yield file
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _sending_to(stream: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, and copy it into the stream after the block."""
    with tempfile.TemporaryFile() as file:  # writers may seek, and may fail halfway
        yield file
        file.seek(0)
        with stream.open("wb") as sink:
            shutil.copyfileobj(file, sink)
