"""Namespaces, devices, transfers and dtypes: all that the layers above know about hardware."""

from gpuclust._backend.arrays import (
    Array,
    Namespace,
    as_float64,
    central_point,
    chunks,
    constant,
    is_host,
    may_be_any,
    namespace,
    read,
    row_chunks,
    spaced_rows,
    to_host,
)
from gpuclust._backend.fallback import fall_back, warn
from gpuclust._backend.linalg import cholesky, serial_blas, thread_pools
from gpuclust._backend.memory import free_host_bytes, require_memory
from gpuclust._backend.placement import BACKENDS, Placement, device_array, place

__all__ = [
    "BACKENDS",
    "Array",
    "Namespace",
    "Placement",
    "as_float64",
    "central_point",
    "cholesky",
    "chunks",
    "constant",
    "device_array",
    "fall_back",
    "free_host_bytes",
    "is_host",
    "may_be_any",
    "namespace",
    "place",
    "read",
    "require_memory",
    "row_chunks",
    "serial_blas",
    "spaced_rows",
    "thread_pools",
    "to_host",
    "warn",
]
