"""Array code over chunks of rows, which on the host run on several threads."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from gpuclust._backend import Array, chunks, is_host, namespace, serial_blas
from gpuclust._kernels.cpu.threads import over_spans, sum_over_spans

# These change results, though only by rounding: they fix the order in which chunks are added.
_MAX_CHUNKS_PER_SPAN = 4  # enough to repay handing a span to a thread
_MIN_SPANS = 8  # fewer chunks go to a span if that is needed to make about this many

# These change only speed.
_MAX_UNTHREADED_VALUES = 1 << 12  # BLAS keeps products of so few on one thread by itself


def by_rows(
    function: Callable[[Array], Array], X: Array, dtype: Any, values_per_row: int = 0
) -> Array:
    """Return ``function(X)`` as a new C-ordered array, for a function of each row by itself.

    ``values_per_row`` is the size of its temporaries for one row, if that is not n_features.
    """
    xp = namespace(X)
    slices = list(chunks(X.shape[0], values_per_row or X.shape[1], X))
    # The first chunk tells the shape of the result.
    with serial_blas() if is_host(X) and X.size > _MAX_UNTHREADED_VALUES else nullcontext():
        first_values = function(X[slices[0], ...])
    result = xp.empty((X.shape[0], *first_values.shape[1:]), dtype=dtype, device=X.device)

    def fill(chunk: slice) -> None:
        values = first_values if chunk is slices[0] else function(X[chunk, ...])
        # NumPy converts as it copies.
        result[chunk, ...] = values if is_host(X) else xp.astype(values, dtype, copy=False)

    each_chunk(fill, slices, X)
    return result


def each_chunk(task: Callable[[slice], object], slices: Iterable[slice], like: Array) -> None:
    """Call ``task`` on each slice: on several threads if ``like`` is on the host, else in turn."""
    _run_in_spans(over_spans, lambda span: [task(chunk) for chunk in span], list(slices), like)


def sum_of_chunks(task: Callable[[slice], Array], slices: Iterable[slice], like: Array) -> Array:
    """Return the sum of ``task`` over the slices, added in one order whatever the thread count."""
    (total,) = _run_in_spans(
        sum_over_spans, lambda span: [sum(map(task, span))], list(slices), like
    )
    return total


def _run_in_spans(
    runner: Callable[..., list[Any]],
    task: Callable[[list[slice]], list[Any]],
    slices: list[slice],
    like: Array,
) -> list[Any]:
    """Have ``runner`` call ``task`` on spans of consecutive slices, and return what it returns."""
    if len(slices) == 1 or not is_host(like):
        return task(slices)

    def run_span(start: int, stop: int) -> list[Any]:
        with serial_blas():  # some builds of BLAS have a limit for each thread
            return task(slices[start:stop])

    chunks_per_span = min(_MAX_CHUNKS_PER_SPAN, 1 + len(slices) // _MIN_SPANS)
    with serial_blas():
        return runner(run_span, len(slices), chunks_per_span)
