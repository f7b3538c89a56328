"""One public call, from the caller's table to results in the caller's kind of array."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gpuclust._backend import BACKENDS, Array, Placement, as_float64, place, read
from gpuclust._checks import as_table, as_weights, one_of
from gpuclust._ops.forms import pair_work, watch_forms
from gpuclust._rows import ResidentRows, Rows
from gpuclust._rows.columns import Columns, survey_columns
from gpuclust._rows.summary import Summary, summarise


@dataclass(frozen=True)
class Job:
    """Checked rows, in the place where the work is done."""

    X: Array
    weights: Array | None
    rows: Rows
    site: Placement
    home: Placement
    fused: set[str]

    @cached_property
    def summary(self) -> Summary:
        """Raises if the values are bad."""
        return summarise(self.rows)

    @cached_property
    def columns(self) -> Columns:
        return survey_columns(self.rows, self.summary)

    @property
    def suits_float32(self) -> bool:
        """Whether the rows are float32, and their squared gaps are well within its range."""
        return bool(self.X.dtype == self.site.xp.float32) and self.columns.suit_float32()

    def take(self, parameters: Array) -> Array:
        """Parameters from anywhere, beside the rows and in their dtype."""
        return self.site.put(parameters, self.X.dtype)

    def weighted_sum(self, values: Array) -> float:
        """Of one value for each row."""
        values = as_float64(values)
        return read(self.site.xp.sum(values if self.weights is None else values * self.weights))[0]

    def with_rows(self, X: Array, *weights: Array | None) -> "Job":
        """The same job on other rows, with the same weights unless others follow."""
        if X is self.X:
            return self
        (own,) = weights or (self.weights,)
        return replace(self, X=X, weights=own, rows=ResidentRows(X, own))

    def widened(self) -> "Job":
        """The same job on a float64 copy of the rows."""
        return self.with_rows(as_float64(self.X))

    def require_rows(self, name: str, count: int) -> None:
        if count > self.rows.shape[0]:
            raise ValueError(
                f"n_samples={self.rows.shape[0]} should be >= {name}={count}: there cannot be "
                "more clusters than rows."
            )

    def take_points(self, points: Any, name: str, count: int) -> Array:
        """A checked copy of the ``count`` starting points that the user gave."""
        taken = self.site.xp.asarray(self.take(as_table(points, name)), copy=True)
        if taken.shape != (count, self.rows.shape[1]):
            raise ValueError(
                f"{name} has shape {taken.shape}, but needs one row for each of the {count} "
                f"clusters and the {self.rows.shape[1]} columns of X."
            )
        summarise(ResidentRows(taken), name)
        return taken

    def give(self, result: Array) -> Array:
        """A result as the kind of array that the caller passed in."""
        return self.home.put(result)


@contextmanager
def start_job(
    data: Any,
    backend: str,
    *,
    meetings: float,
    sample_weight: Any = None,
    like: Array = None,
    check_values: bool = True,
) -> Iterator[Job]:
    """Check ``data`` and move it to the backend.

    ``meetings`` is about how many points each row will be compared with in all. Float32 rows are
    widened if the parameters that they will meet, ``like``, are float64. A job
    that will meet bad values in a pass of its own can do without ``check_values``.
    """
    one_of("backend", backend, BACKENDS)
    X = as_table(data)
    weights = as_weights(sample_weight, X.shape[0])
    site = place(X, backend, pair_work(X.shape[0], int(meetings), X.shape[1]))
    with site.active(), watch_forms() as fused:
        wider = like is not None and Placement.of(like).xp.finfo(like.dtype).bits == 64
        X = site.put(X, site.xp.float64 if wider else None)
        weights = None if weights is None else site.put(weights)
        job = Job(X, weights, ResidentRows(X, weights), site, Placement.of(data), fused)
        if check_values:
            _ = job.summary
        yield job
