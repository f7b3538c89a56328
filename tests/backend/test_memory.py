"""Free memory under the limits of a container and of a process."""

import sys

import numpy as np
import psutil
import pytest

from gpuclust import JobTooLargeError
from gpuclust._backend import free_host_bytes, memory, require_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
MB = 10**6


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Return a function that writes the files of a process's control groups."""
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)

    def lay_out(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return lay_out


def test_the_tightest_v2_ancestor_decides_and_page_cache_is_free(cgroups):
    cgroups(
        {
            "own": "0::/pod/job/step",
            "pod/job/step/memory.max": "max",
            "pod/job/memory.max": 150 * MB,
            "pod/job/memory.current": 10 * MB,
            "pod/memory.max": 200 * MB,
            "pod/memory.current": 190 * MB,
            "pod/memory.stat": f"anon {130 * MB}\nactive_file {20 * MB}\ninactive_file {40 * MB}",
        }
    )
    assert free_host_bytes() == 70 * MB
    with pytest.raises(JobTooLargeError, match=r"0\.1 GB of memory is free"):
        require_memory(80 * MB, np.empty(0), "A table", "")


@pytest.mark.parametrize("folder", ["memory/docker/abc", "memory"])
def test_a_v1_limit_seen_from_the_host_or_the_container(cgroups, folder):
    cgroups(
        {
            "own": "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/",
            f"{folder}/memory.limit_in_bytes": 100 * MB,
            f"{folder}/memory.usage_in_bytes": 60 * MB,
            f"{folder}/memory.stat": f"inactive_file 1\ntotal_inactive_file {5 * MB}",
        }
    )
    assert free_host_bytes() == 45 * MB


@pytest.mark.parametrize(
    "files", [{}, {"own": "4:memory:/", "memory/memory.limit_in_bytes": 2**63 - 4096}]
)
def test_without_a_limit_the_machine_decides(cgroups, files):
    cgroups(files)
    assert 200 * MB < free_host_bytes() <= psutil.virtual_memory().total


@pytest.mark.parametrize(("name", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_ulimit_leaves_what_the_process_has_not_used(name, usage):
    process = psutil.Process()
    resource = getattr(psutil, name)
    before = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), usage) + 200 * MB, before[1]))
    try:
        free = free_host_bytes()
    finally:
        process.rlimit(resource, before)
    assert free == pytest.approx(200 * MB, abs=20 * MB)
