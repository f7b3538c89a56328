"""How the time and memory of every call grow with ten times the rows, columns or clusters."""

import warnings

from benchmarks.survey.calls import CALLS, Case
from gpuclust.cli._bench.data import make_table
from gpuclust.cli._bench.timing import peak_bytes, race

_SECONDS, _MOST_ROWS, _WIDTH, _COUNT = 0.1, 100_000, 12, 8


def _measure(call: str, n_rows: int, width: int, k: int) -> tuple[float, int]:
    rows = make_table("embedding", n_rows, width, k)
    run = CALLS[call].pose(Case(rows, rows, k))["gpuclust"]
    return race({call: run}, rounds=1)[call].median, peak_bytes(run)


def main() -> None:
    warnings.simplefilter("ignore")
    print("| call | rows | time | memory | 10x rows | 10x columns | 10x clusters |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for call in CALLS:
        n, d, k = CALLS[call].affordable_rows(_SECONDS, _MOST_ROWS, _WIDTH, _COUNT), _WIDTH, _COUNT
        seconds, peak = _measure(call, n, d, k)
        grown = (
            _measure(call, *shape) for shape in ((10 * n, d, k), (n, 10 * d, k), (n, d, 10 * k))
        )
        factors = (f"{later / seconds:.0f}x, {higher / peak:.0f}x" for later, higher in grown)
        cells = call, f"{n:,}", f"{1000 * seconds:.1f} ms", f"{peak / 1e6:.1f} MB", *factors
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
