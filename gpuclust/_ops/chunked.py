"""Array code over chunks of rows, which on the host run on several threads."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from contextvars import copy_context
from typing import Any

from gpuclust._backend import Array, chunks, is_host, namespace, serial_blas
from gpuclust._kernels.cpu.threads import over_spans, sum_over_spans

_CHUNKS_TO_A_SPAN = 4
_FEW_VALUES = 1 << 12  # whose products BLAS keeps on one thread unasked


def by_rows(
    function: Callable[[Array], Array], X: Array, dtype: Any, values_each: int = 0
) -> Array:
    """``function(X)`` as a new C-ordered array, for a function that treats each row by itself.

    ``values_each`` is the width of its temporaries, if not that of X.
    """
    xp, parts = namespace(X), list(chunks(X.shape[0], values_each or X.shape[1], X))
    with serial_blas() if is_host(X) and X.size > _FEW_VALUES else nullcontext():
        first = function(X[parts[0], ...])
    result = xp.empty((X.shape[0], *first.shape[1:]), dtype=dtype, device=X.device)

    def fill(part: slice) -> None:
        values = first if part is parts[0] else function(X[part, ...])
        # NumPy converts as it copies.
        result[part, ...] = values if is_host(X) else xp.astype(values, dtype, copy=False)

    each_chunk(fill, parts, X)
    return result


def each_chunk(task: Callable[[slice], object], parts: Iterable[slice], like: Array) -> None:
    _spread(over_spans, lambda own: [task(part) for part in own], list(parts), like)


def sum_of_chunks(task: Callable[[slice], Array], parts: Iterable[slice], like: Array) -> Array:
    """Added in the same order, whatever the thread count."""
    return _spread(sum_over_spans, lambda own: [sum(map(task, own))], list(parts), like)[0]


def _spread(
    runner: Callable[..., list[Any]], task: Callable[..., Any], parts: list[slice], like: Array
) -> list[Any]:
    if len(parts) == 1 or not is_host(like):
        return list(task(parts))
    context = copy_context()  # np.errstate is in it

    def run(start: int, stop: int) -> Any:
        with serial_blas():
            return context.copy().run(task, parts[start:stop])

    with serial_blas():
        return runner(run, len(parts), min(_CHUNKS_TO_A_SPAN, 1 + len(parts) // 8))
