"""The one fixture that runs a test on every backend and every form of the kernels."""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # before SciPy loads; scikit-learn's Array API checks need it

from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import array_api_strict
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpuclust._backend import Device, gpu
from gpuclust._ops import dispatch

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
GPU_BACKENDS = ["cupy", "cupy-portable"]
BACKENDS = GPU_BACKENDS if INTERPRETING else ["portable", "numba", "strict", *GPU_BACKENDS]
MARKS = {"cupy": [pytest.mark.gpu, pytest.mark.fused], "cupy-portable": [pytest.mark.gpu]}

# A GPU machine may have only what the library itself imports.
_REQUIRED_MODULES = {
    "cli": ["clevercsv", "polars", "typer"],
    "persistence": ["clevercsv", "pandas", "polars"],
    "data/test_cluster.py": ["distributed"],
    "test_docs.py": ["matplotlib"],
    "test_docstrings.py": ["matplotlib"],
    "plot": ["matplotlib"],
}
collect_ignore = [
    path for path, modules in _REQUIRED_MODULES.items() if not all(map(find_spec, modules))
]

if INTERPRETING:
    from tests.stand_in import card, interpreter

    card.install()
    interpreter.install()

settings.register_profile(
    "seeded",
    max_examples=4 if INTERPRETING else 30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.differing_executors],
)
settings.load_profile("seeded")


def pytest_terminal_summary(terminalreporter):
    """Print how many tests were skipped for each reason."""
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in Counter(report.longrepr[2] for report in skipped).items():
        terminalreporter.write_line(f"{count} {reason}")


@pytest.fixture(params=[pytest.param(name, marks=MARKS.get(name, [])) for name in BACKENDS])
def backend(request, monkeypatch):
    """Return a `Device` whose ``put`` gives arrays that take one path, whatever their size."""
    name = request.param
    monkeypatch.setenv("GPUCLUST_STRICT", "1")
    monkeypatch.setattr(dispatch, "COMPILE_WORTHY_WORK", 0 if name == "numba" else np.inf)
    if name == "numba":
        monkeypatch.setattr("gpuclust._kernels.cpu.search.bounded_search._MAX_UNGROUPED_SAMPLES", 0)
        monkeypatch.setattr("gpuclust._kernels.cpu.nearest._MIN_SEARCH_WORK", 0)
    if name == "strict":  # raises on any stray NumPy call or forgotten device
        return Device(array_api_strict, array_api_strict.Device("device1"))
    if name.startswith("cupy"):
        if gpu.why_unavailable():
            pytest.skip(gpu.why_unavailable())
        if name == "cupy-portable":
            monkeypatch.setattr(gpu, "has_triton", lambda: False)
        return Device(*gpu.current())
    return Device()


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def public_path():
    """Return a function that finds a public data set, which the project may not redistribute."""
    folder = os.environ.get("GPUCLUST_TEST_DATA")
    if not folder:
        pytest.skip("GPUCLUST_TEST_DATA does not name a folder of public data sets")

    def find(name):
        if not (path := Path(folder, name)).exists():
            pytest.fail(f"GPUCLUST_TEST_DATA is set, but {path} is missing")
        return path

    return find


@pytest.fixture
def public_table(public_path):
    """Return a function that reads a public CSV file of numbers."""
    return lambda name: np.loadtxt(public_path(name), delimiter=",", skiprows=1, encoding="utf-8")
