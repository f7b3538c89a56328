"""Namespaces, devices, transfers and dtypes: all that the layers above know about hardware."""

from gpuclust._backend.arrays import (
    Array,
    Namespace,
    all_beside,
    as_float64,
    beside,
    central_point,
    chunks,
    constant,
    dots,
    is_host,
    namespace,
    on_host_if_small,
    plain,
    read,
    row_chunks,
    spaced_rows,
    squared_lengths,
    to_host,
)
from gpuclust._backend.cores import (
    core_count,
    kernel_threads,
    serial_blas,
    serial_blas_for,
    thread_count,
)
from gpuclust._backend.fallback import fall_back, warn
from gpuclust._backend.linalg import (
    cholesky,
    inverse_of_lower,
    largest_eigenpairs,
    with_fewest_rows,
)
from gpuclust._backend.memory import free_host_bytes, require_memory
from gpuclust._backend.placement import BACKENDS, Placement, device_array, place
from gpuclust._backend.workload import Workload

__all__ = [
    "BACKENDS",
    "Array",
    "Namespace",
    "Placement",
    "Workload",
    "all_beside",
    "as_float64",
    "beside",
    "central_point",
    "cholesky",
    "chunks",
    "constant",
    "core_count",
    "device_array",
    "dots",
    "fall_back",
    "free_host_bytes",
    "inverse_of_lower",
    "is_host",
    "kernel_threads",
    "largest_eigenpairs",
    "namespace",
    "on_host_if_small",
    "place",
    "plain",
    "read",
    "require_memory",
    "row_chunks",
    "serial_blas",
    "serial_blas_for",
    "spaced_rows",
    "squared_lengths",
    "thread_count",
    "to_host",
    "warn",
    "with_fewest_rows",
]
