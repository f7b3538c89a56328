"""Choosing among the portable, Numba and Triton forms of an operation."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, wraps
from threading import Lock
from typing import Any, NamedTuple, TypeVar, cast

import array_api_compat as compat
import numpy as np

from gpuclust._backend import Array, constant, fall_back, is_host, serial_blas, to_host
from gpuclust._backend.fallback import describe
from gpuclust._backend.gpu import runs_triton
from gpuclust._kernels.cpu.failure import BuildError, announce, building
from gpuclust._kernels.gpu import proofs
from gpuclust._kernels.record import record_forms
from gpuclust._ops.shapes import SHAPES, shape_guard

Form = TypeVar("Form", bound=Callable[..., Any])
Trial = Callable[..., Array]

# Below about this many multiply-adds the portable form takes under a millisecond, which is not
# worth waiting for a compiler.
COMPILE_WORTHY_WORK = 1 << 18

_TOY_ROWS = 256  # a job on so few is over at once, so its work counts for less
_FEW_VALUES = 1024  # whose products BLAS keeps on one thread unasked
_TRIAL_ROWS = 300
_TRIAL_TOLERANCES = {"float32": 1e-4, "float64": 1e-11}
_verdicts: dict["_Build", bool] = {}
_trial_lock = Lock()
_unbuildable: set[Callable[..., Any]] = set()  # operations whose Numba form has failed


class _Build(NamedTuple):
    """All that decides which binaries the Triton form of an operation launches."""

    portable: Callable[..., Any]
    load: Callable[[], Any]
    device: str
    dtype: Any
    width: int
    variant: tuple[Any, ...]


def pair_work(n_rows: int, n_columns: int, width: int) -> int:
    """The cost of scoring all pairs, in multiply-adds; each pair has some fixed cost too."""
    work = n_rows * n_columns * (width + 16)
    return work if max(n_rows, n_columns) > _TOY_ROWS else work // 4


def operation(
    *,
    cpu: Callable[[], Form],
    gpu: Callable[[], Form] | None = None,
    work: Callable[..., float],
    trial: Trial | None = None,
    variant: Callable[..., tuple[Any, ...] | None] = lambda *_, **__: (),
) -> Callable[[Form], Form]:
    """Make a portable form, whose first argument is the rows, dispatch to its fused forms.

    ``cpu`` and ``gpu`` give those forms when they are first needed, which imports their compiler.
    ``work`` gives the size of a job from its arguments. ``trial(form, rows, *variant)`` runs a
    form on sample rows; operations with a Triton form have one, so that it can prove itself on each
    device. ``variant`` tells, from the arguments after the rows, which binaries a call needs, or
    None if the Triton form does not serve it. A binary that its trial did not launch never runs.
    The arguments' shapes are first checked against the operation's entry in `SHAPES`.
    """

    def decorate(portable: Form) -> Form:
        check_shapes = shape_guard(portable, SHAPES[portable.__name__])

        @wraps(portable)
        def dispatch(X: Array, *args: Any, **kwargs: Any) -> Any:
            check_shapes((X, *args), kwargs)
            if (
                gpu
                and trial
                and suits_triton(X)
                and (needs := variant(*args, **kwargs)) is not None
            ):
                key = _Build(portable, gpu, str(X.device), X.dtype, X.shape[1], needs)
                if _is_trusted(key, trial, X):
                    try:
                        result = _fused_form(gpu, "gpu")(X, *args, **kwargs)
                    except proofs.KernelError as error:
                        _distrust(key, "could not run", error)
                    else:
                        record_forms({"gpu"})
                        return result
            elif (
                is_host(X)
                and work(X, *args, **kwargs) >= COMPILE_WORTHY_WORK
                and not proofs.in_trial()  # whose reference should not wait for a compiler
                and portable not in _unbuildable
            ):
                try:
                    result = _fused_form(cpu, "cpu")(X, *args, **kwargs)
                except BuildError as error:
                    announce(error)
                    _unbuildable.add(portable)
                else:
                    record_forms({"cpu"})
                    return result
            blas = serial_blas() if is_host(X) and X.size > _FEW_VALUES else nullcontext()
            # Overflow only sends an entry to the exact recheck.
            with np.errstate(all="ignore"), blas:
                return portable(X, *args, **kwargs)

        return cast(Form, dispatch)

    return decorate


def suits_triton(X: Array) -> bool:
    return not is_host(X) and compat.is_cupy_array(X) and runs_triton(X.device)


@cache
def _fused_form(load: Callable[[], Any], hardware: str) -> Any:
    with building(load.__module__) if hardware == "cpu" else nullcontext():
        return load()


def _is_trusted(key: _Build, trial: Trial, X: Array) -> bool:
    """Whether this build of the Triton form runs, and agrees with the portable form."""
    if key not in _verdicts:
        with _trial_lock:
            if key not in _verdicts:
                _try_out(key, trial, X)
    return _verdicts[key]


def _try_out(key: _Build, trial: Trial, X: Array) -> None:
    sample = np.random.default_rng(0).standard_normal((_TRIAL_ROWS, key.width), key.dtype)
    tolerance = _TRIAL_TOLERANCES[key.dtype.name]
    try:
        with proofs.trial(), np.errstate(all="ignore"):
            form = _fused_form(key.load, "gpu")
            got = to_host(trial(form, constant(sample, X), *key.variant))
            want = trial(key.portable, sample, *key.variant)
            atol = tolerance * np.abs(want).mean()
            np.testing.assert_allclose(got, want, tolerance, atol, equal_nan=False)
    except MemoryError:  # no fault of the kernel's
        raise
    except Exception as error:
        _distrust(key, "failed its check", error)
    else:
        _verdicts[key] = True


def _distrust(key: _Build, failure: str, error: Exception) -> None:
    fall_back(
        f"The Triton form of {key.portable.__name__} {failure} on this GPU ({describe(error)})",
        "using the portable form",
    )
    _verdicts[key] = False
