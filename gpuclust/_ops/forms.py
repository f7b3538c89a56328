"""Choosing among the portable, Numba and Triton forms of an operation.

The fused forms of ``_ops.<file>.<name>`` are ``_kernels.cpu.<file>.<name>`` and
``_kernels.gpu.<file>.<name>``, with the same signature.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import array_api_compat as compat
import numpy as np

from gpuclust._backend import Array, constant, fall_back, is_host, to_host

Form = TypeVar("Form", bound=Callable[..., Any])
Trial = Callable[..., Array]

# Below about this many multiply-adds the portable form takes under a millisecond, which is not
# worth waiting for a compiler.
COMPILE_WORTHY_WORK = 1 << 18

_TOY_ROWS = 256  # a job on so few is over at once, so its work counts for less
_TRIAL_ROWS = 300
_OLDEST_TRITON_CARD = 80
_forms_used: ContextVar[set[str] | None] = ContextVar("forms_used", default=None)
_verdicts: dict[tuple[Any, ...], bool] = {}


def pair_work(n_rows: int, n_columns: int, width: int) -> int:
    """The cost of scoring all pairs, in multiply-adds; each pair has some fixed cost too."""
    work = n_rows * n_columns * (width + 16)
    return work if max(n_rows, n_columns) > _TOY_ROWS else work // 4


def operation(
    work: Callable[..., float],
    trial: Trial | None = None,
    variant: Callable[..., tuple[Any, ...]] = lambda *_: (),
) -> Callable[[Form], Form]:
    """Make a portable form, whose first argument is the rows, dispatch to its fused forms.

    ``work`` gives the size of a job from its arguments. ``trial(form, rows, *variant)`` runs a
    form on sample rows; operations with a Triton form have one, so that it can prove itself on each
    device. ``variant`` tells, from the arguments after the rows, which kernels a call needs.
    """

    def decorate(portable: Form) -> Form:
        @wraps(portable)
        def dispatch(X: Array, *args: Any, **kwargs: Any) -> Any:
            if trial and suits_triton(X) and _is_trusted(portable, trial, X, variant(*args)):
                hardware = "gpu"
            elif is_host(X) and work(X, *args, **kwargs) >= COMPILE_WORTHY_WORK:
                hardware = "cpu"
            else:
                # Overflow only sends an entry to the exact recheck.
                with np.errstate(all="ignore"):
                    return portable(X, *args, **kwargs)
            note_forms({hardware})
            return _fused_form(portable, hardware)(X, *args, **kwargs)

        return cast(Form, dispatch)

    return decorate


def note_forms(hardware: set[str]) -> None:
    if (used := _forms_used.get()) is not None:
        used.update(hardware)


@contextmanager
def watch_forms() -> Iterator[set[str]]:
    """Collect the kinds of hardware on which fused forms ran inside the block."""
    used: set[str] = set()
    token = _forms_used.set(used)
    try:
        yield used
    finally:
        _forms_used.reset(token)


@cache
def has_triton() -> bool:
    return sys.platform == "linux" and find_spec("triton") is not None


def suits_triton(X: Array) -> bool:
    return bool(
        not is_host(X)
        and compat.is_cupy_array(X)
        and X.dtype == np.float32
        and has_triton()
        and int(X.device.compute_capability) >= _OLDEST_TRITON_CARD
    )


@cache
def _fused_form(portable: Callable[..., Any], hardware: str) -> Any:
    module = portable.__module__.replace("._ops.", f"._kernels.{hardware}.")
    return getattr(import_module(module), portable.__name__)


def _is_trusted(
    portable: Callable[..., Any], trial: Trial, X: Array, variant: tuple[Any, ...]
) -> bool:
    """Whether the Triton form builds and agrees with the portable one, at this width and device."""
    key = (portable, str(X.device), X.shape[1], variant)
    if key not in _verdicts:
        sample = np.random.default_rng(0).standard_normal((_TRIAL_ROWS, X.shape[1]), np.float32)
        try:
            got = to_host(trial(_fused_form(portable, "gpu"), constant(sample, X), *variant))
            with np.errstate(all="ignore"):
                want = trial(portable, sample, *variant)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4 * np.abs(want).mean())
        except MemoryError:  # no fault of the kernel's
            raise
        except Exception as error:
            detail = " ".join(str(error).split())[:300]
            fall_back(
                f"The Triton form of {portable.__name__} failed its check on this GPU "
                f"({type(error).__name__}: {detail})",
                "using the portable form",
            )
            _verdicts[key] = False
        else:
            _verdicts[key] = True
    return _verdicts[key]
