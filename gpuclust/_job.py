"""One public call, from the caller's table to results in the caller's kind of array."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._backend import (
    BACKENDS,
    Array,
    Placement,
    Workload,
    as_float64,
    namespace,
    place,
    require_memory,
)
from gpuclust._checks import as_table, as_weights, one_of
from gpuclust._ops.forms import watch_forms
from gpuclust._rows import ResidentRows, Rows, sources
from gpuclust._rows.blocked import BlockedRows
from gpuclust._rows.columns import Columns, survey_columns, survey_extremes
from gpuclust._rows.extremes import Extremes
from gpuclust._rows.summary import Summary, summarise

# Every fit holds several float64 copies of its centres, and sums of the same size for each thread.
_BYTES_PER_PARAMETER = 96


@dataclass(frozen=True)
class Job:
    """Rows, and the places where they and their parameters are worked on."""

    rows: Rows
    rows_site: Placement
    site: Placement  # of the parameters: a GPU leaves small ones to the host
    home: Placement
    fused: set[str]

    @property
    def X(self) -> Array:
        """All the rows, for the steps that need them at once."""
        if not isinstance(self.rows, ResidentRows):
            raise TypeError(sources.WHOLE_ONLY.format(what="read in blocks", how="numpy.array(X)"))
        return self.rows.block.X

    @property
    def weights(self) -> Array | None:
        return self.rows.weights

    @property
    def backend(self) -> str:
        """Where the rows were worked on."""
        return "+".join(sorted(getattr(self.rows, "sites", None) or [self.rows_site.name]))

    @cached_property
    def summary(self) -> Summary:
        """Raises if the values are bad."""
        if isinstance(self.rows, BlockedRows):
            self.rows.checked = True
        return summarise(self.rows)

    @cached_property
    def columns(self) -> Columns:
        return survey_columns(self.rows, self.summary)

    @property
    def suits_float32(self) -> bool:
        """Whether the rows are float32, and their squared distances are well within its range."""
        return (
            bool(self.rows.like.dtype == self.site.xp.float32)
            and self.columns.distances_suit_float32
        )

    def changed(self, change: Callable[[Array], Array]) -> "Job":
        """The same job on ``change(rows)``, which treats each row by itself."""
        rows = self.rows.changed(change)
        return self if rows is self.rows else replace(self, rows=rows)

    def widened(self) -> "Job":
        """The same job in float64."""
        return self if self.rows.like.dtype == self.site.xp.float64 else self.changed(as_float64)

    def with_extremes_pulled_in(
        self, one_unit: bool = True, known: Array | None = None
    ) -> "tuple[Job, Extremes | None]":
        """The same job on rows whose scale no extreme value sets, and the extremes if any."""
        extremes = survey_extremes(self.rows, self.summary, one_unit, known)
        return (self.changed(extremes.pulled_in) if extremes else self), extremes

    def require_rows(self, name: str, count: int) -> None:
        """Raise unless there are rows and memory enough for ``count`` clusters."""
        if count > self.rows.shape[0]:
            raise ValueError(
                f"n_samples={self.rows.shape[0]} should be >= {name}={count}: there cannot be "
                "more clusters than rows."
            )
        n_bytes = _BYTES_PER_PARAMETER * count * (self.rows.shape[1] + 8)
        require_memory(n_bytes, self.rows.like, f"A fit with {name}={count:,}", f"Lower {name}.")

    def take(self, parameters: Array) -> Array:
        """Parameters from anywhere, at their site and in the dtype of the rows."""
        return self.site.put(parameters, self.rows.like.dtype)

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
        return result if compat.is_dask_array(result) else self.home.put(result)


@contextmanager
def start_job(
    data: Any,
    backend: str,
    work: Workload,
    *,
    sample_weight: Any = None,
    like: Array = None,
    in_blocks: bool = False,
    check_values: bool = True,
) -> Iterator[Job]:
    """Check ``data`` and move it to the backend.

    Float32 rows are widened if the parameters that they will meet, ``like``, are float64. A job
    that reaches its rows only through `Rows` can take them ``in_blocks``. One that will meet bad
    values in a pass of its own can do without ``check_values``.
    """
    data = np.load(data, mmap_mode="r") if isinstance(data, Path) or _names_a_file(data) else data
    widen = like is not None and Placement.of(like).xp.finfo(like.dtype).bits == 64
    wishes = one_of("backend", backend, BACKENDS), work, widen, in_blocks
    rows: Any
    if compat.is_dask_array(data):
        rows, site = sources.open_dask(data, *wishes), Placement()
    else:
        rows, site = sources.open_stream(data, *wishes)
    if rows is None:
        X = as_table(data)
        site = site or place(X, backend, work, namespace(X).float64 if widen else X.dtype)
        weights = as_weights(sample_weight, X.shape[0])
        X = site.put(X, site.xp.float64 if widen else None)
        rows = ResidentRows(X, None if weights is None else site.put(weights))
    elif sample_weight is not None:
        rows.weights = as_weights(sample_weight, rows.shape[0])

    with site.active(), watch_forms() as fused:
        on_host = site.name == "cupy" and work.has_few_parameters(rows.like.shape[1])
        job = Job(rows, site, Placement() if on_host else site, Placement.of(data), fused)
        if check_values and isinstance(rows, ResidentRows):  # blocks are checked as they are read
            _ = job.summary
        yield job


def _names_a_file(data: Any) -> bool:
    return isinstance(data, str) and data.endswith(".npy")
