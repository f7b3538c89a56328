"""How the time and memory of every call grow with ten times the rows, columns or clusters."""

import warnings

from benchmarks.calls import CALLS
from benchmarks.data import make_table
from benchmarks.memory import peak_bytes
from benchmarks.survey.problems import COSTS, SurveyProblem, affordable_rows
from gpuclust.cli.bench import race

# The size that each call starts from.
_SECONDS = 0.1
_MAX_SAMPLES = 100_000
_N_FEATURES = 12
_N_CLUSTERS = 8


def _measure(
    call: str, n_samples: int, n_features: int = _N_FEATURES, n_clusters: int = _N_CLUSTERS
) -> tuple[float, int]:
    """Return the seconds and the peak bytes of gpuclust's call at this size."""
    X = make_table("embedding", n_samples, n_features, n_clusters)
    run = CALLS[call].prepare(SurveyProblem(X, X, n_clusters), "auto")
    return race({call: run}, rounds=1)[call].median, peak_bytes(run)


def main() -> None:
    warnings.simplefilter("ignore")
    print("| call | rows | time | memory | 10x rows | 10x columns | 10x clusters |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for call in COSTS:
        n_samples = affordable_rows(call, _SECONDS, _MAX_SAMPLES, _N_FEATURES, _N_CLUSTERS)
        seconds, peak = _measure(call, n_samples)
        cells = [call, f"{n_samples:,}", f"{1000 * seconds:.1f} ms", f"{peak / 1e6:.1f} MB"]
        for grown_seconds, grown_peak in (
            _measure(call, 10 * n_samples),
            _measure(call, n_samples, n_features=10 * _N_FEATURES),
            _measure(call, n_samples, n_clusters=10 * _N_CLUSTERS),
        ):
            cells.append(f"{grown_seconds / seconds:.0f}x, {grown_peak / peak:.0f}x")
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
