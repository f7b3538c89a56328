"""What one pass, and one sample, tell of a table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust._backend import Workload
from gpuclust._core.context import open_context
from tests.support import hard_table, host


@pytest.mark.parametrize("width", [1, 3, 64])
def test_the_summary_of_many_narrow_rows(backend, width):
    X = hard_table("far origin", (33_001, width), float)
    with open_context(backend.put(X), "auto", Workload("pairs", 1)) as job:
        weight, variance, mean = job.validate()
    assert (weight, variance) == (len(X), pytest.approx(X.var(axis=0).mean(), rel=1e-9))
    assert_allclose(host(mean), X.mean(axis=0), rtol=1e-13)


@pytest.mark.parametrize(("kind", "suits"), [("plain", True), ("ties", False)])
def test_a_dead_column_needs_float64_only_if_it_alone_tells_rows_apart(kind, suits):
    X = np.c_[hard_table(kind, (500, 2), "f4"), 1e-30 * hard_table("plain", (500, 1), "f4", 1)]
    with open_context(X, "numpy", Workload("pairs", 1)) as job:
        assert job.suits_float32() == suits
        assert not job.survey_columns().each_suits_float32
