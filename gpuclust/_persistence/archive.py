"""The ``.npz`` container, read such that nothing that it declares costs more than its own size."""

import json
import math
import os
import re
import zipfile
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np

from gpuclust._backend import Array

MAX_DEPTH = 64  # of the header's brackets; the deepest model of the command has under 20
# `save` does not compress. This lets a small model through that another tool has zipped again.
MAX_INFLATION_BYTES = 1 << 22
_READ_BYTES = 1 << 18  # at a time: it stays in the cache, and no array is held twice
_NPY_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


def write_archive(file: BinaryIO, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Write the arrays, and the header as one more array of JSON text."""
    text = json.dumps(header).encode()
    _check_depth(text)
    np.savez(file, allow_pickle=False, **arrays, header=np.frombuffer(text, np.uint8))


class Archive:
    """An open model file, whose arrays are checked as they are read."""

    def __init__(self, file: BinaryIO) -> None:
        max_bytes = file.seek(0, os.SEEK_END) + MAX_INFLATION_BYTES
        self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        if (n_bytes := sum(member.file_size for member in members)) > max_bytes:
            raise ValueError(f"it declares {n_bytes:,} bytes, far more than it has")
        self._unread = {member.filename: member for member in members}

    def read_header(self) -> Any:
        """Return the parsed JSON of the header."""
        text = self.read_array("header").tobytes()
        _check_depth(text)
        return json.loads(text.decode())

    def read_array(self, name: str) -> Array:
        """Return an array. Each can be read once, so that references cannot multiply it."""
        member = self._unread.pop(f"{name}.npy", None)
        if member is None:
            raise ValueError(f"its array {name!r} is missing, or is used twice")
        # The other methods inflate without a bound, whatever size is asked for.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"its array {name!r} is compressed by an unknown method")
        with self._zip.open(member) as stream:
            shape, is_fortran, dtype = _NPY_HEADERS[np.lib.format.read_magic(stream)](stream)
            if dtype.hasobject:
                raise ValueError(f"its array {name!r} is a pickle")
            # An exact fit also means reading to the end, where the checksum is compared.
            n_bytes = member.file_size - stream.tell()
            if not dtype.itemsize or math.prod(shape) * dtype.itemsize != n_bytes:
                raise ValueError(f"its array {name!r} does not have the size that it declares")
            data = np.empty(n_bytes, np.uint8)
            for start in range(0, n_bytes, _READ_BYTES):
                data.data[start : start + _READ_BYTES] = stream.read(_READ_BYTES)
        return data.view(dtype).reshape(shape, order="F" if is_fortran else "C")


def _check_depth(text: bytes) -> None:
    """Raise if JSON text nests too deeply for the parser, which is recursive."""
    outside_strings = b"".join(re.sub(rb"\\.", b"", text).split(b'"')[::2])
    brackets = re.sub(rb"[^][{}]+", b"", outside_strings)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    if any(depth > MAX_DEPTH for depth in depths):
        raise RecursionError(f"its header nests deeper than {MAX_DEPTH} levels")
