"""One public call, from the caller's table to results in the caller's kind of array."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._backend import (
    BACKENDS,
    Array,
    Device,
    Workload,
    as_float64,
    namespace,
    place,
    require_memory,
)
from gpuclust._core.validation import as_table, as_weights, check_option
from gpuclust._data import ResidentRows, Rows, sources
from gpuclust._data.columns import Columns, survey_columns, survey_extremes
from gpuclust._data.extremes import Extremes
from gpuclust._data.summary import Summary, summarise
from gpuclust._kernels.record import recording_forms

# Every fit holds several float64 copies of its centres, and sums of the same size for each thread.
_BYTES_PER_PARAMETER = 96
_VALUES_BESIDE_EACH_CENTRE = 8


@dataclass
class _Surveys:
    """What has been measured of the rows so far. It only saves passes over them."""

    summary: Summary | None = None
    columns: Columns | None = None


@dataclass(frozen=True)
class Context:
    """The rows of one call, and the devices on which they and their parameters are worked on."""

    rows: Rows
    rows_device: Device
    device: Device  # of the parameters: a GPU leaves small ones to the host
    output_device: Device
    fused_forms: set[str]  # the kinds of hardware on which compiled kernels have run in this call
    feature_names: Array | None = None
    _surveys: _Surveys = field(default_factory=_Surveys, init=False)

    @property
    def resident_rows(self) -> ResidentRows:
        """The rows, for a step that needs them all at once. Raises if they come in blocks."""
        if not isinstance(self.rows, ResidentRows):
            raise TypeError(sources.WHOLE_ONLY.format(what="read in blocks", how="numpy.array(X)"))
        return self.rows

    @property
    def X(self) -> Array:
        """The array of `resident_rows`."""
        return self.resident_rows.block.X

    @property
    def weights(self) -> Array | None:
        """The sample weights, or None if they are all 1."""
        return self.rows.weights

    @property
    def n_samples(self) -> int:
        return self.rows.shape[0]

    @property
    def n_features(self) -> int:
        return int(self.rows.like.shape[1])  # a Dask array knows this without counting its rows

    @property
    def backend(self) -> str:
        """The name of the backend that has worked on the rows, or those of several."""
        return "+".join(sorted(self.rows.worker_backends or [self.rows_device.name]))

    def validate(self) -> Summary:
        """Check that the values are finite and within range, and return their mean and variance.

        The first call makes one pass over the rows.
        """
        if self._surveys.summary is None:
            self.rows.stop_checking_blocks()
            self._surveys.summary = summarise(self.rows)
        return self._surveys.summary

    def survey_columns(self) -> Columns:
        """Validate the rows, and return each column's spread and resolution."""
        if self._surveys.columns is None:
            self._surveys.columns = survey_columns(self.rows, self.validate())
        return self._surveys.columns

    def suits_float32(self, per_column: bool = False) -> bool:
        """Return whether the rows are float32, with squared distances well within its range.

        A method that scales each column by itself asks that ``per_column``.
        """
        if self.rows.like.dtype != self.device.xp.float32:
            return False
        columns = self.survey_columns()
        return columns.each_suits_float32 if per_column else columns.distances_suit_float32

    def in_safe_dtype(self, per_column: bool = False) -> "Context":
        """Return this context if it `suits_float32`, and otherwise the same one in float64."""
        return self if self.suits_float32(per_column) else self.in_float64()

    def in_float64(self) -> "Context":
        """Return the same context with float64 rows."""
        if self.rows.like.dtype == self.device.xp.float64:
            return self
        return self.transformed(as_float64)

    def transformed(self, transform: Callable[[Array], Array]) -> "Context":
        """Return the same context on ``transform(rows)``, which treats each row by itself."""
        rows = self.rows.transformed(transform)
        return self if rows is self.rows else replace(self, rows=rows)

    def with_extremes_pulled_in(
        self, one_unit: bool = True, known: Array | None = None
    ) -> "tuple[Context, Extremes | None]":
        """Return a context whose scale no extreme value sets, and the extremes if there are any."""
        extremes = survey_extremes(self.rows, self.validate(), one_unit, known)
        return (self.transformed(extremes.pulled_in) if extremes else self), extremes

    def require_rows(self, name: str, n_clusters: int) -> None:
        """Raise unless there are rows and memory enough for the parameter ``name``."""
        if n_clusters > self.n_samples:
            raise ValueError(
                f"n_samples={self.n_samples} should be >= {name}={n_clusters}: there cannot be "
                "more clusters than rows."
            )
        self.require_memory_for(n_clusters, f"A fit with {name}={n_clusters:,}", f"Lower {name}.")

    def require_memory_for(self, n_centres: int, what: str, advice: str) -> None:
        """Raise `JobTooLargeError` unless this many centres can be fitted."""
        n_values = n_centres * (self.n_features + _VALUES_BESIDE_EACH_CENTRE)
        require_memory(_BYTES_PER_PARAMETER * n_values, self.rows.like, what, advice)

    def to_device(self, parameters: Array) -> Array:
        """Move parameters from anywhere to their device, in the dtype of the rows."""
        return self.device.put(parameters, self.rows.like.dtype)

    def checked_points(self, points: Any, name: str, n_points: int) -> Array:
        """Return a checked copy, on the parameters' device, of starting points from the user."""
        copied = self.device.xp.asarray(self.to_device(as_table(points, name)), copy=True)
        if copied.shape != (n_points, self.n_features):
            raise ValueError(
                f"{name} has shape {copied.shape}, but needs one row for each of the {n_points} "
                f"clusters and the {self.n_features} columns of X."
            )
        summarise(ResidentRows(copied), name)
        return copied

    def to_output(self, result: Array) -> Array:
        """Return a result as the kind of array that the caller passed in."""
        return result if compat.is_dask_array(result) else self.output_device.put(result)


@contextmanager
def open_context(
    data: Any,
    backend: str,
    work: Workload,
    *,
    sample_weight: Any = None,
    like: Array = None,
    in_blocks: bool = False,
    check_values: bool = True,
    feature_names: Array | None = None,
) -> Iterator[Context]:
    """Check ``data``, move it to the backend, and yield its `Context`.

    float32 rows become float64 if the parameters that they are compared with, ``like``, are. A call
    that reaches its rows only through `Rows` can take them ``in_blocks``. One that will notice bad
    values in a pass of its own can do without ``check_values``.
    """
    if isinstance(data, Path) or (isinstance(data, str) and data.endswith(".npy")):
        data = np.load(data, mmap_mode="r")
    request = sources.Request(
        backend=check_option("backend", backend, BACKENDS),
        work=work,
        needs_float64=like is not None and Device.of(like).xp.finfo(like.dtype).bits == 64,
        in_blocks=in_blocks,
    )
    rows, device = _open_rows(data, request, sample_weight)

    with device.active(), recording_forms() as fused_forms:
        keeps_parameters = device.name != "cupy" or not work.has_few_parameters(rows.like.shape[1])
        context = Context(
            rows,
            rows_device=device,
            device=device if keeps_parameters else Device(),
            output_device=Device.of(data),
            fused_forms=fused_forms,
            feature_names=feature_names,
        )
        if check_values and isinstance(rows, ResidentRows):  # blocks are checked as they are read
            context.validate()
        yield context


def _open_rows(data: Any, request: sources.Request, sample_weight: Any) -> tuple[Rows, Device]:
    """Return the weighted rows, in blocks if they must be, and the device that works on them."""
    blocked_rows, device = sources.open_blocks(data, request)
    if blocked_rows is not None:
        if sample_weight is not None:
            blocked_rows.weights = as_weights(sample_weight, blocked_rows.shape[0])
        return blocked_rows, device or Device()

    X = as_table(data)
    dtype = namespace(X).float64 if request.needs_float64 else X.dtype
    device = device or place(X, request.backend, request.work, dtype)
    weights = as_weights(sample_weight, X.shape[0])
    X = device.put(X, device.xp.float64 if request.needs_float64 else None)
    return ResidentRows(X, None if weights is None else device.put(weights)), device
