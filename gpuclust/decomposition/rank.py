"""How many principal axes stand out from the noise."""

import math

import numpy as np
from scipy.special import gammaln

from gpuclust._backend import Array

_EPS = float(np.finfo(np.float64).eps)


def likeliest_rank(squares: Array, n_rows: float) -> int:
    """By the Laplace approximation to the evidence for each rank (Minka, 2000)."""
    width = len(squares)
    spectrum = np.maximum(squares / (squares[0] or 1), _EPS)
    evidence = np.full(max(width, 2), -np.inf)
    evidence[1] = 0
    for rank in range(1, min(width, int(np.sum(spectrum > _EPS)) + 1)):
        kept, noise, sizes = spectrum[:rank], spectrum[rank:].mean(), (width - np.arange(rank)) / 2
        fitted = np.r_[kept, np.full(width - rank, noise)]
        i, j = np.triu_indices(rank, 1, width)
        curvatures = (spectrum[i] - spectrum[j]) * (1 / fitted[j] - 1 / fitted[i]) * n_rows
        evidence[rank] = (
            np.sum(gammaln(sizes) - sizes * math.log(math.pi) - math.log(2))
            - n_rows / 2 * np.log(fitted).sum()
            + (len(i) + rank) / 2 * math.log(2 * math.pi)
            - np.log(np.maximum(curvatures, _EPS)).sum() / 2
            - rank / 2 * math.log(n_rows)
        )
    return int(evidence.argmax())
