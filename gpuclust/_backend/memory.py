"""Measuring free memory, so that a call that cannot fit is refused before it allocates."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import array_api_compat as compat
import psutil

from gpuclust._backend import gpu
from gpuclust._backend.arrays import Array
from gpuclust.exceptions import JobTooLargeError

# Smaller allocations go unchecked, as measuring free memory would take longer than they do.
_MIN_CHECKED_BYTES = 1 << 26

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupFiles(NamedTuple):
    """Where one version of Linux's control groups keeps its figures on memory."""

    mount: str
    limit: str
    usage: str
    page_cache: tuple[str, ...]  # the entries of memory.stat that the kernel can reclaim


_CGROUP_V1 = _CgroupFiles(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_CGROUP_V2 = _CgroupFiles("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def free_host_bytes() -> int:
    """Return the bytes that this process can still allocate, within its container and ulimits."""
    free = psutil.virtual_memory().available
    if sys.platform == "linux":
        free = min([free, *_free_under_ulimits(), *_free_in_cgroups()])
    return max(free, 0)


def require_memory(n_bytes: int, like: Array, what: str, advice: str) -> None:
    """Raise `JobTooLargeError` unless ``n_bytes`` are free on the device of ``like``.

    The message begins with ``what`` needs them, and ends with the ``advice``.
    """
    if n_bytes < _MIN_CHECKED_BYTES:
        return
    on_gpu = compat.is_cupy_array(like)
    free = gpu.free_bytes(like.device) if on_gpu else free_host_bytes()
    if n_bytes > free:
        raise JobTooLargeError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB of "
            f"{'GPU ' if on_gpu else ''}memory is free. {advice}"
        )


def _free_under_ulimits() -> Iterator[int]:
    """Yield the bytes left under ``ulimit -v`` and under ``ulimit -d``, where they are set."""
    process = psutil.Process()
    for resource, usage in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - getattr(process.memory_info(), usage)


def _free_in_cgroups() -> Iterator[int]:
    """Yield the bytes left under the limit of this process's control group and each ancestor.

    A container may see its own group as the root.
    """
    for line in _lines(_OWN_CGROUPS):
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _CGROUP_V1 if controllers else _CGROUP_V2
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = _CGROUP_ROOT / files.mount / group
            limit = _lines(folder / files.limit)
            if limit and limit != ["max"]:
                yield int(limit[0]) - _unreclaimable_bytes(folder, files)


def _unreclaimable_bytes(folder: Path, files: _CgroupFiles) -> int:
    """Return the memory that the control group in this folder uses, less its page cache."""
    usage = sum(map(int, _lines(folder / files.usage)))
    entries = map(str.split, _lines(folder / "memory.stat"))
    page_cache = sum(int(size) for name, size in entries if name in files.page_cache)
    return max(usage - page_cache, 0)


def _lines(path: Path) -> list[str]:
    """Return the file's lines, or none if it is absent or unreadable, as in many sandboxes."""
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
