import json
import re
from functools import partial

import pytest
from typer.testing import CliRunner

from gpuclust._backend import gpu
from gpuclust.cli import app, bench


def run(*args):
    result = CliRunner().invoke(app, args, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_demo_reports_backend_time_and_quality():
    output = run("demo", "--backend", "numpy")
    assert re.search(r"backend +numpy.*\ntime +\d", output)
    assert float(re.search(r"purity +([\d.]+)%", output)[1]) > 75


def test_info():
    assert re.search(r"CPU threads +\d+\nGPU", run("info"))


@pytest.fixture
def brief_timing(monkeypatch):
    monkeypatch.setattr(bench, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(bench, "race", partial(bench.race, rounds=1))
    jobs = [job._replace(n_samples=100, n_features=5, n_clusters=4) for job in bench.JOBS]
    monkeypatch.setattr(bench, "JOBS", jobs)


@pytest.mark.usefixtures("brief_timing")
def test_bench_writes_what_it_prints(tmp_path):
    output = run("bench", "--quick", "--json", str(tmp_path / "times.json"))
    jobs = json.loads((tmp_path / "times.json").read_text())["jobs"]
    assert len(jobs) == 10
    for job in jobs:
        assert f"| {job['name']} | {1000 * job['cpu_seconds']:,.1f} ms |" in output
    assert not re.search(r"\| *\|", output), "a column is empty"
    assert output.splitlines()[-1].startswith("In all: ")


@pytest.mark.usefixtures("brief_timing")
def test_bench_runs_only_the_jobs_that_are_named():
    assert re.findall(r"\| (\S+) 100 x", run("bench", "--only", "pca|ward")) == ["ward", "pca"]


@pytest.mark.gpu
@pytest.mark.usefixtures("brief_timing")
def test_bench_compares_a_gpu_with_the_cpu(monkeypatch):
    if reason := gpu.why_unavailable():
        pytest.skip(reason)
    monkeypatch.setattr(gpu, "has_triton", lambda: False)
    output = run("bench")
    assert len(re.findall(r"ms \| [\d.]+x \|", output)) == 10
    assert "speedup" in output.splitlines()[-1]


@pytest.mark.parametrize("args", [["bench", "--only", "nothing"], ["demo", "--backend", "tpu"]])
def test_bad_options(args):
    assert CliRunner().invoke(app, args).exit_code == 2
