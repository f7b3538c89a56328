"""The fraction of samples that a filter in each precision would leave ambiguous. Needs no GPU."""

import warnings

import numpy as np

from benchmarks.data import KINDS, make_table, some_rows
from gpuclust import KMeans

_COSINE_ERRORS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "three-product TF32": 2.0**-20}
_SHAPES = [(16, 64), (128, 1024), (768, 1024)]  # n_features, n_clusters


def ambiguous_fractions(kind: str, n_features: int, n_clusters: int) -> list[float]:
    """Return, for each precision, the fraction of samples with more than one candidate centre."""
    X = make_table(kind, 50_000, n_features, n_clusters)
    with warnings.catch_warnings(action="ignore"):
        model = KMeans(n_clusters, init=some_rows(X, n_clusters), max_iter=8).fit(X)
    centres = model.cluster_centers_.astype(float)
    samples = X[:5000].astype(float)
    centre_norms = np.linalg.norm(centres, axis=1)
    scores = centre_norms**2 - 2 * samples @ centres.T
    norm_products = np.outer(np.linalg.norm(samples, axis=1), centre_norms)
    fractions = []
    for error in _COSINE_ERRORS.values():
        margin = 2 * (error + n_features * 2.0**-21) * norm_products
        is_candidate = scores - margin <= np.min(scores + margin, axis=1, keepdims=True)
        fractions.append(float(np.mean(is_candidate.sum(axis=1) > 1)))
    return fractions


def main() -> None:
    """Print a Markdown table of the worst fractions over all kinds of data."""
    print(f"| columns | k | {' | '.join(_COSINE_ERRORS)} |\n|--:|--:|--:|--:|--:|")
    for n_features, n_clusters in _SHAPES:
        by_kind = [ambiguous_fractions(kind, n_features, n_clusters) for kind in KINDS]
        cells = " | ".join(f"{fraction:.1%}" for fraction in np.max(by_kind, axis=0))
        print(f"| {n_features} | {n_clusters} | {cells} |")


if __name__ == "__main__":
    main()
