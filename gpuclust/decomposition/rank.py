"""How many principal axes to keep."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.special import gammaln

from gpuclust._backend import Array, namespace, read_scalars
from gpuclust._data import Rows

_EPS = float(np.finfo(np.float64).eps)


def check_n_components(n_components: Any, shape: tuple[int, int]) -> None:
    """Raise unless PCA's ``n_components`` is possible for a table of this shape."""
    n_samples, n_features = shape
    if n_components is None:
        return
    if isinstance(n_components, Integral):
        is_valid = not isinstance(n_components, bool) and 1 <= int(n_components) <= min(shape)
    elif isinstance(n_components, Real):
        is_valid = 0 < float(n_components) < 1
    else:
        is_valid = n_components == "mle" and n_samples >= n_features
    if not is_valid:
        raise ValueError(
            f"n_components must be a count from 1 to min(n_samples, n_features)={min(shape)}, a "
            'fraction between 0 and 1, None, or "mle" with no more columns than rows; not '
            f"{n_components!r}. X has n_samples={n_samples} and n_features={n_features}."
        )


def choose_rank(n_components: Any, eigenvalues: Array, rows: Rows) -> int:
    """Return the number of axes that a checked ``n_components`` stands for.

    ``eigenvalues`` are those of the rows' scatter matrix, descending, on the host.
    """
    if n_components is None:
        return int(min(_n_weighted_samples(rows), rows.shape[1]))
    if n_components == "mle":
        return _minka_rank(eigenvalues, _n_weighted_samples(rows))
    if isinstance(n_components, Integral):
        return int(n_components)
    cumulative = np.cumsum(eigenvalues)
    n_too_few = np.searchsorted(cumulative, float(n_components) * cumulative[-1], "right")
    return min(int(n_too_few) + 1, len(eigenvalues))


def _n_weighted_samples(rows: Rows) -> float:
    """Return the number of samples, where a weight of 2 counts one twice and 0 leaves it out."""
    if rows.weights is None:
        return rows.shape[0]
    xp = namespace(rows.weights)
    return max(read_scalars(xp.count_nonzero(rows.weights), xp.sum(rows.weights)))


def _minka_rank(eigenvalues: Array, n_samples: float) -> int:
    """Return the rank of greatest evidence under probabilistic PCA (Minka, 2000)."""
    n_features = len(eigenvalues)
    spectrum = np.maximum(eigenvalues / (eigenvalues[0] or 1), _EPS)
    max_rank = min(n_features - 1, int(np.sum(spectrum > _EPS)))
    ranks = range(1, max_rank + 1)
    return max(ranks, key=lambda rank: _log_evidence(spectrum, rank, n_samples), default=1)


def _log_evidence(spectrum: Array, rank: int, n_samples: float) -> float:
    """Return the Laplace approximation to the log evidence for ``rank`` axes and even noise."""
    n_features = len(spectrum)
    noise = spectrum[rank:].mean()
    fitted = np.r_[spectrum[:rank], np.full(n_features - rank, noise)]
    half_dimensions = (n_features - np.arange(rank)) / 2
    log_prior = np.sum(gammaln(half_dimensions) - half_dimensions * math.log(math.pi) - math.log(2))
    log_likelihood = -n_samples / 2 * np.log(fitted).sum()

    # The axes have one free parameter for each plane (i, j) in which they can rotate.
    i, j = np.triu_indices(rank, 1, n_features)
    hessian_diagonal = (spectrum[i] - spectrum[j]) * (1 / fitted[j] - 1 / fitted[i]) * n_samples
    return float(
        log_prior
        + log_likelihood
        + (len(i) + rank) / 2 * math.log(2 * math.pi)
        - np.log(np.maximum(hessian_diagonal, _EPS)).sum() / 2
        - rank / 2 * math.log(n_samples)
    )
