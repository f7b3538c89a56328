import json
import re

import pytest
from typer.testing import CliRunner

from gpuclust.cli import app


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


def test_bench_writes_what_it_prints(tmp_path):
    output = run("bench", "--only", "kmeans-small", "--json", str(tmp_path / "times.json"))
    (job,) = json.loads((tmp_path / "times.json").read_text())["jobs"]
    assert f"| {job['name']} | {1000 * job['contenders']['gpuclust']['seconds']:,.1f} ms" in output


@pytest.mark.parametrize("args", [["bench", "--only", "nothing"], ["demo", "--backend", "tpu"]])
def test_bad_options(args):
    assert CliRunner().invoke(app, args).exit_code == 2
