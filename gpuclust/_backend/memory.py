"""Refusing a job that cannot fit, before it allocates."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import array_api_compat as compat
import psutil

from gpuclust._backend import gpu
from gpuclust._backend.arrays import Array
from gpuclust.exceptions import JobTooLargeError

_NOT_WORTH_ASKING = 1 << 26
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _CgroupFiles(NamedTuple):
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
    """What this process can still allocate, within its container's limit and its ulimits."""
    free = psutil.virtual_memory().available
    if sys.platform == "linux":
        free = min([free, *_free_under_ulimits(), *_free_in_cgroups()])
    return max(free, 0)


def require_memory(n_bytes: int, like: Array, what: str, advice: str) -> None:
    """Raise unless ``n_bytes`` are free on the device of ``like``."""
    if n_bytes < _NOT_WORTH_ASKING:
        return
    on_gpu = compat.is_cupy_array(like)
    free = gpu.free_bytes(like.device) if on_gpu else free_host_bytes()
    if n_bytes > free:
        raise JobTooLargeError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB of "
            f"{'GPU ' if on_gpu else ''}memory is free. {advice}"
        )


def _free_under_ulimits() -> Iterator[int]:
    """``ulimit -v`` and ``ulimit -d``."""
    process = psutil.Process()
    for resource, usage in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - getattr(process.memory_info(), usage)


def _free_in_cgroups() -> Iterator[int]:
    """The limit of every ancestor applies too. A container may see its own group as the root."""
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
    usage = sum(map(int, _lines(folder / files.usage)))
    entries = map(str.split, _lines(folder / "memory.stat"))
    page_cache = sum(int(size) for name, size in entries if name in files.page_cache)
    return max(usage - page_cache, 0)


def _lines(path: Path) -> list[str]:
    """No lines if the file is absent or unreadable, as in many sandboxes."""
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
