"""Choosing among the portable, Numba and Triton forms of an operation.

Host arrays go to the Numba form if the work is large enough. CuPy arrays go to the Triton form once
it has agreed with the portable form in a trial. Everything else runs on the portable form, as does
a call whose fused form cannot be built.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, wraps
from threading import Lock
from typing import Any, NamedTuple, cast

import array_api_compat as compat
import numpy as np

from gpuclust._backend import Array, constant, fall_back, is_host, serial_blas, to_host
from gpuclust._backend.fallback import describe
from gpuclust._backend.gpu import runs_triton
from gpuclust._kernels.cpu.failure import BuildError, announce, building
from gpuclust._kernels.gpu import proofs
from gpuclust._kernels.record import record_forms
from gpuclust._ops.shapes import SHAPES, shape_guard

Trial = Callable[..., Array]

# These choose the form. That changes speed, and results only by rounding.
# Below about this many multiply-adds the portable form takes under a millisecond, which is not
# worth waiting for a compiler.
COMPILE_WORTHY_WORK = 1 << 18
_PAIR_OVERHEAD = 16  # multiply-adds that a pair costs beside one for each feature
_MAX_TOY_SAMPLES = 256  # a fit on so few is over at once, so its work counts for a quarter
_TRIAL_SAMPLES = 300  # several tiles and a partial one
_TRIAL_TOLERANCES = {"float32": 1e-4, "float64": 1e-11}  # above rounding, below TF32 and float32

# These change only speed.
_MAX_UNTHREADED_VALUES = 1024  # BLAS keeps products of so few on one thread by itself


class _TritonBuild(NamedTuple):
    """All that decides which binaries the Triton form of an operation launches."""

    portable: Callable[..., Any]
    load: Callable[[], Any]
    device: str
    dtype: Any
    n_features: int
    variant: tuple[Any, ...]


_is_build_trusted: dict[_TritonBuild, bool] = {}
_trial_lock = Lock()
_unbuildable: set[Callable[..., Any]] = set()  # operations whose Numba form has failed


def pair_work(n_samples: int, n_others: int, n_features: int) -> int:
    """Return the cost, in multiply-adds, of comparing every sample with every other point."""
    work = n_samples * n_others * (n_features + _PAIR_OVERHEAD)
    return work if max(n_samples, n_others) > _MAX_TOY_SAMPLES else work // 4


def operation[Form: Callable[..., Any]](
    *,
    cpu: Callable[[], Form],
    gpu: Callable[[], Form] | None = None,
    work: Callable[..., float],
    trial: Trial | None = None,
    variant: Callable[..., tuple[Any, ...] | None] = lambda *_, **__: (),
) -> Callable[[Form], Form]:
    """Return a decorator that makes a portable form dispatch to its fused forms.

    The first argument of every form is X, which decides the device. The shapes of all arguments
    are checked against the operation's entry in `SHAPES`.

    Parameters
    ----------
    cpu, gpu : callable
        Return the Numba and the Triton form. They are called on first need, as they import a
        compiler.
    work : callable
        Takes the operation's arguments and returns their cost in multiply-adds.
    trial : callable
        ``trial(form, X, *variant)`` runs a form on a random X and returns an array to compare. A
        Triton form needs one, as a binary that its trial did not launch never runs.
    variant : callable
        Takes the arguments after X. Returns a tuple that tells which binaries the call needs, or
        None if the Triton form does not serve it.
    """

    def decorate(portable: Form) -> Form:
        check_shapes = shape_guard(portable, SHAPES[portable.__name__])

        @wraps(portable)
        def dispatch(X: Array, *args: Any, **kwargs: Any) -> Any:
            check_shapes((X, *args), kwargs)
            on_host = is_host(X)

            if on_host:
                if work(X, *args, **kwargs) >= COMPILE_WORTHY_WORK and _may_compile(portable):
                    try:
                        return _load_numba_form(cpu)(X, *args, **kwargs)
                    except BuildError as error:
                        announce(error)
                        _unbuildable.add(portable)

            elif gpu and trial and compat.is_cupy_array(X) and runs_triton(X.device):
                needed = variant(*args, **kwargs)
                if needed is not None:
                    build = _TritonBuild(portable, gpu, str(X.device), X.dtype, X.shape[1], needed)
                    if _is_trusted(build, trial, X):
                        try:
                            result = _load_triton_form(gpu)(X, *args, **kwargs)
                        except proofs.KernelError as error:
                            _distrust(build, "could not run", error)
                        else:
                            record_forms({"gpu"})
                            return result

            blas_limit = (
                serial_blas() if on_host and X.size > _MAX_UNTHREADED_VALUES else nullcontext()
            )
            # An overflow only sends an entry to be recomputed from differences.
            with np.errstate(all="ignore"), blas_limit:
                return portable(X, *args, **kwargs)

        return cast(Form, dispatch)

    return decorate


def _may_compile(portable: Callable[..., Any]) -> bool:
    """Return whether to try the operation's Numba form, for which a GPU's trial must not wait."""
    return not proofs.in_trial() and portable not in _unbuildable


@cache
def _load_numba_form(load: Callable[[], Any]) -> Any:
    """Import and return a Numba form, or raise `BuildError`."""
    with building(load.__module__):
        return load()


@cache
def _load_triton_form(load: Callable[[], Any]) -> Any:
    """Import and return a Triton form."""
    return load()


def _is_trusted(build: _TritonBuild, trial: Trial, X: Array) -> bool:
    """Return whether this build runs and agrees with the portable form, trying it out once."""
    if build not in _is_build_trusted:
        with _trial_lock:
            if build not in _is_build_trusted:
                _run_trial(build, trial, X)
    return _is_build_trusted[build]


def _run_trial(build: _TritonBuild, trial: Trial, X: Array) -> None:
    """Compare the build, on the device of X, with the portable form, and store the outcome."""
    rng = np.random.default_rng(0)
    samples = rng.standard_normal((_TRIAL_SAMPLES, build.n_features), build.dtype)
    rtol = _TRIAL_TOLERANCES[build.dtype.name]
    try:
        with proofs.trial(), np.errstate(all="ignore"):
            form = _load_triton_form(build.load)
            actual = to_host(trial(form, constant(samples, X), *build.variant))
            expected = trial(build.portable, samples, *build.variant)
            atol = rtol * np.abs(expected).mean()
            np.testing.assert_allclose(actual, expected, rtol, atol, equal_nan=False)
    except MemoryError:  # no fault of the kernel's
        raise
    except Exception as error:
        _distrust(build, "failed its check", error)
    else:
        _is_build_trusted[build] = True


def _distrust(build: _TritonBuild, failure: str, error: Exception) -> None:
    """Warn that the build has failed, and send its later calls to the portable form."""
    fall_back(
        f"The Triton form of {build.portable.__name__} {failure} on this GPU ({describe(error)})",
        "using the portable form",
    )
    _is_build_trusted[build] = False
