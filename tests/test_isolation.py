"""A job of ci/gpu that fails, crashes or hangs costs no other its result."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import os, time
from benchmarks.isolation import run_isolated

jobs = {
    "raises": lambda: 1 / 0,
    "crashes": lambda: os._exit(3),
    "hangs": lambda: time.sleep(600),
    "works": lambda: 42,
}
for outcome in [*run_isolated(jobs, 1, 600, 2), *run_isolated({"late": int}, 1, 0)]:
    print(outcome.name, outcome.value, outcome.error and outcome.error.splitlines()[-1][:8])
"""


def test_every_job_gets_its_own_outcome():
    root = Path(__file__).parents[1]
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, cwd=root)
    assert sorted(run.stdout.splitlines()) == [
        "crashes None crashed ",
        "hangs None crashed ",
        "late None not run,",
        "raises None ZeroDivi",
        "works 42 None",
    ]
    assert "in <lambda>" in run.stderr  # where it hung
