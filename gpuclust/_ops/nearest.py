"""The nearest centre to each sample.

"Nearest" means the smallest float64 sum of squared differences, and the lowest index among equals.
Every form is a filter and a refinement: it ranks the centres in lower precision with a bound on
the error, and recomputes from differences whatever that leaves ambiguous. So all forms give the
same labels.
"""

from collections.abc import Callable

from gpuclust._backend import Array, central_point, chunks, namespace, squared_norms
from gpuclust._kernels import cpu, gpu
from gpuclust._kernels.caches import NearestCache
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.expansion import exact_square_table, exact_squares, is_tiny

__all__ = ["NearestCache", "nearest"]


def _trial(form: Callable[..., Array], X: Array) -> Array:
    """Return labels for repeated centres, which need refining, before and after they move."""
    xp = namespace(X)
    cache = NearestCache()
    centres = xp.concat([X[:70, :], X[:20, :], X[:5, :]])
    return xp.stack([form(X, centres + shift, cache) for shift in (0.0, 0.02)])


@operation(
    cpu=lambda: cpu.nearest.nearest,
    gpu=lambda: gpu.nearest.nearest,
    work=lambda X, centres, cache=None: pair_work(X.shape[0], *centres.shape),
    trial=_trial,
)
def nearest(X: Array, centres: Array, cache: NearestCache | None = None) -> Array:
    """Return the int32 index of the nearest centre to each sample, shape (n_samples,).

    X is (n_samples, n_features) and ``centres`` is (n_clusters, n_features). Calls on the same X
    may share a ``cache``. That changes only their speed, provided that nothing writes to the labels
    that they return.
    """
    xp = namespace(X)
    if is_tiny(X, centres):
        return xp.astype(xp.argmin(exact_square_table(X, centres), axis=1), xp.int32)

    n_samples, n_features = X.shape
    n_clusters = centres.shape[0]
    limits = xp.finfo(X.dtype)
    # The expansion is off by at most this fraction of |x|^2 + |c|^2, plus what underflows.
    relative_error = (n_features + 8) * float(limits.eps)
    underflow_error = limits.smallest_normal / limits.eps

    origin = central_point(centres)
    centred = centres - origin
    centre_norms = squared_norms(centred)
    minus_twice_centred = -2 * centred.T

    labels = xp.empty(n_samples, dtype=xp.int32, device=X.device)
    for chunk in chunks(n_samples, max(n_clusters, n_features), X):
        # Filter: rank by a lower bound on |c|^2 - 2 x.c.
        samples = X[chunk, :] - origin
        scores = samples @ minus_twice_centred
        scores += (1 - relative_error) * centre_norms
        best = xp.argmin(scores, axis=1)

        error = 2 * relative_error * (squared_norms(samples) + xp.take(centre_norms, best))
        threshold = xp.take_along_axis(scores, best[:, None], axis=1)
        threshold += error[:, None] + underflow_error
        # Written so that the NaN and infinities of an overflow rule nothing out.
        ruled_out = scores > xp.where(xp.isfinite(threshold), threshold, xp.inf)

        ambiguous = xp.count_nonzero(ruled_out, axis=1) < n_clusters - 1
        if xp.any(ambiguous):
            best[ambiguous] = _refine(X[chunk, :][ambiguous], centres, ~ruled_out[ambiguous])
        labels[chunk] = xp.astype(best, xp.int32)
    return labels


def _refine(X: Array, centres: Array, candidates: Array) -> Array:
    """Return each sample's nearest centre among the boolean (n_samples, n_clusters) candidates."""
    xp = namespace(X)
    squared_distances = xp.full(candidates.shape, xp.inf, dtype=xp.float64, device=X.device)
    squared_distances[candidates] = exact_squares(X, centres, candidates)
    return xp.argmin(squared_distances, axis=1)
