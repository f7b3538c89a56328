"""Every call of the benchmark registry runs, and so does its peer in the survey."""

import numpy as np
import pytest

from benchmarks.calls import CALLS
from benchmarks.data import make_table
from benchmarks.survey.problems import SurveyProblem
from benchmarks.tasks import CPU_TASKS, GPU_TASKS

pytestmark = pytest.mark.filterwarnings("ignore")


def test_every_task_names_a_call():
    assert {task.call for task in CPU_TASKS + GPU_TASKS} <= set(CALLS)


@pytest.mark.parametrize("name", CALLS)
def test_every_call_runs(name):
    X = make_table("blobs", 100, 5, 4)
    if name == "em-bernoulli":
        X = (X > 0).astype(np.float32)
    problem = SurveyProblem(X, X, 4, Y=X)
    CALLS[name].prepare(problem, "numpy")()
    for peer in CALLS[name].peers:
        if peer.in_survey and peer.is_installed:
            peer.prepare(problem)()
