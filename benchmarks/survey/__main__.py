"""Time every public call on every table, and rank the calls by their ratio to the peer."""

import statistics
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.survey.calls import CALLS, Case, Contenders
from benchmarks.survey.tables import TABLES, Table
from gpuclust.cli._bench.timing import race

_NOTICEABLE_SECONDS = 0.05
_CLOSE_RATIO = 1.5  # below it, one timing is not enough


class Result(NamedTuple):
    table: str
    call: str
    shape: str
    seconds: float
    peer_seconds: float | None

    @property
    def ratio(self) -> float:
        return (self.peer_seconds or np.nan) / self.seconds

    def __str__(self) -> str:
        versus = self.peer_seconds and f"{1000 * self.peer_seconds:,.1f} ms | {self.ratio:.2f}x"
        ours = f"{1000 * self.seconds:,.1f} ms"
        return f"| {self.call} | {self.table}, {self.shape} | {ours} | {versus or '|'} |"


def _drop(call: Callable[[], object]) -> None:
    """A large result that is kept would make the next contender wait for fresh memory."""
    call()


def survey(name: str, table: Table, calls: list[str]) -> Iterator[Result]:
    whole, cases = table.make(), {}
    width = whole.shape[1]
    for call in calls:
        n_rows = CALLS[call].affordable_rows(table.seconds, len(whole), width, table.k)
        if n_rows < min(len(whole), 100):
            continue
        if n_rows not in cases:
            rows = whole[np.linspace(0, len(whole) - 1, n_rows).astype(int)]
            cases = {n_rows: Case(rows, table.layout(rows), min(table.k, n_rows // 4))}
        shape = f"{n_rows} x {width}, k={cases[n_rows].k}"
        try:
            contenders = CALLS[call].pose(cases[n_rows])
            result = Result(name, call, shape, *_seconds(contenders, rounds=1))
            if result.ratio < _CLOSE_RATIO and result.seconds > _NOTICEABLE_SECONDS / 2:
                result = Result(name, call, shape, *_seconds(contenders, rounds=5))
        except ValueError as error:  # such as scikit-learn's mixtures, on heavy tails
            print(f"| {call} | {name}, {shape} | refused: {str(error)[:60]} | | |")
            continue
        yield result


def _seconds(contenders: Contenders, rounds: int) -> tuple[float, float | None]:
    timings = race({who: partial(_drop, run) for who, run in contenders.items()}, rounds)
    ours, *peers = (timing.median for timing in timings.values())
    return ours, min(peers, default=None)


def summarise(results: list[Result]) -> None:
    """Calls in which neither side takes a noticeable time are left out."""
    by_call = defaultdict(list)
    for result in results:
        if result.peer_seconds and max(result.seconds, result.peer_seconds) > _NOTICEABLE_SECONDS:
            by_call[result.call].append(result)
    print("\n| call | tables | median ratio | least | on |\n|---|--:|--:|--:|---|")
    for call, own in by_call.items():
        worst = min(own, key=lambda result: result.ratio)
        median = statistics.median(result.ratio for result in own)
        print(f"| {call} | {len(own)} | {median:.1f}x | {worst.ratio:.1f}x | {worst.table} |")


def main(
    calls: Annotated[str, typer.Option(help="Those whose name contains this, or one of a|b.")] = "",
    tables: Annotated[str, typer.Option(help="Likewise.")] = "",
    own: Annotated[Path | None, typer.Option(help="A .npy table to add, with k=50.")] = None,
) -> None:
    """Time every public call against scikit-learn, SciPy or fastcluster."""

    def chosen(names: dict[str, object], parts: str) -> list[str]:
        return [name for name in names if any(part in name for part in parts.split("|"))]

    warnings.simplefilter("ignore")
    every = TABLES | ({own.stem: Table(lambda: np.load(own), 50)} if own else {})
    results = []
    print("| call | table | time | the peer's | ratio |\n|---|---|--:|--:|--:|")
    for name in chosen({**every}, tables):
        for result in survey(name, every[name], chosen({**CALLS}, calls)):
            results.append(result)
            print(result, flush=True)
    summarise(results)


if __name__ == "__main__":
    typer.run(main)
