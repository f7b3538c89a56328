"""The share of rows that a screen in each precision would leave to recheck. Needs no GPU."""

import warnings

import numpy as np

from benchmarks.data import KINDS, make_table, some_rows
from gpuclust import KMeans

_COSINE_ERRORS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "three-product TF32": 2.0**-20}
_SHAPES = [(16, 64), (128, 1024), (768, 1024)]


def shares_in_doubt(kind: str, width: int, k: int) -> list[float]:
    X = make_table(kind, 50_000, width, k)
    with warnings.catch_warnings(action="ignore"):
        centres = KMeans(k, init=some_rows(X, k), max_iter=8).fit(X).cluster_centers_.astype(float)
    rows = X[:5000].astype(float)
    lengths = np.linalg.norm(centres, axis=1)
    scores = lengths**2 - 2 * rows @ centres.T
    shares = []
    for error in _COSINE_ERRORS.values():
        margin = 2 * (error + width * 2.0**-21) * np.outer(np.linalg.norm(rows, axis=1), lengths)
        in_reach = scores - margin <= np.min(scores + margin, axis=1, keepdims=True)
        shares.append(float(np.mean(in_reach.sum(axis=1) > 1)))
    return shares


def main() -> None:
    print(f"| columns | k | {' | '.join(_COSINE_ERRORS)} |\n|--:|--:|--:|--:|--:|")
    for width, k in _SHAPES:
        worst = np.max([shares_in_doubt(kind, width, k) for kind in KINDS], axis=0)
        print(f"| {width} | {k} | {' | '.join(f'{share:.1%}' for share in worst)} |")


if __name__ == "__main__":
    main()
