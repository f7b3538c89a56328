"""Time every public call on every table, and rank the calls by their ratio to the peer."""

import statistics
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.calls import CALLS
from benchmarks.calls.base import Problem, Timed
from benchmarks.survey.problems import COSTS, MIN_ROWS_PER_CLUSTER, SurveyProblem, affordable_rows
from benchmarks.survey.tables import TABLES, Table
from gpuclust.cli.bench import is_selected, race

_MIN_SAMPLES = 100  # a call that cannot afford this many is left out
_NOTICEABLE_SECONDS = 0.05
_CLOSE_RATIO = 1.5  # below it, one timing is not enough


class Result(NamedTuple):
    """The times of one call on one table."""

    table: str
    call: str
    shape: str
    seconds: float
    peer_seconds: float | None

    @property
    def ratio(self) -> float:
        return (self.peer_seconds or np.nan) / self.seconds

    def __str__(self) -> str:
        row = f"| {self.call} | {self.table}, {self.shape} | {1000 * self.seconds:,.1f} ms |"
        if self.peer_seconds is None:
            return f"{row} | |"
        return f"{row} {1000 * self.peer_seconds:,.1f} ms | {self.ratio:.2f}x |"


def survey(name: str, table: Table, calls: list[str]) -> Iterator[Result]:
    """Time each call on as many evenly spaced rows of the table as it can afford."""
    whole = table.make()
    n_features = whole.shape[1]
    problem = None
    for call in calls:
        n_samples = affordable_rows(call, table.seconds, len(whole), n_features, table.n_clusters)
        if n_samples < min(len(whole), _MIN_SAMPLES):
            continue
        # Calls of one cost follow each other, and share a problem and its fitted models.
        if problem is None or len(problem.rows) != n_samples:
            rows = whole[np.linspace(0, len(whole) - 1, n_samples).astype(int)]
            n_clusters = min(table.n_clusters, n_samples // MIN_ROWS_PER_CLUSTER)
            problem = SurveyProblem(rows, table.layout(rows), n_clusters)
        shape = f"{n_samples} x {n_features}, k={problem.n_clusters}"
        try:
            contenders = _contenders(call, problem)
            result = Result(name, call, shape, *_seconds(contenders, rounds=1))
            if result.ratio < _CLOSE_RATIO and result.seconds > _NOTICEABLE_SECONDS / 2:
                result = Result(name, call, shape, *_seconds(contenders, rounds=5))
        except ValueError as error:  # such as scikit-learn's mixtures, on heavy tails
            print(f"| {call} | {name}, {shape} | refused: {str(error)[:60]} | | |")
            continue
        yield result


def _contenders(call: str, problem: Problem) -> dict[str, Timed]:
    """Prepare gpuclust's call, and then its peer in the survey, if it has one."""
    contenders = {"gpuclust": CALLS[call].prepare(problem, "auto")}
    for peer in CALLS[call].peers:
        if peer.in_survey and peer.is_installed:
            contenders[peer.name] = peer.prepare(problem)
    return contenders


def _seconds(contenders: dict[str, Timed], rounds: int) -> tuple[float, float | None]:
    """Return gpuclust's median time and the peer's."""
    timings = race({name: partial(_discard, run) for name, run in contenders.items()}, rounds)
    ours, *peers = (timing.median for timing in timings.values())
    return ours, min(peers, default=None)


def _discard(call: Timed) -> None:
    """Keep no result, as a large one would make the next contender wait for fresh memory."""
    call()


def summarise(results: list[Result]) -> None:
    """Print each call's ratios, over the tables on which either side takes a noticeable time."""
    by_call = defaultdict(list)
    for result in results:
        if result.peer_seconds and max(result.seconds, result.peer_seconds) > _NOTICEABLE_SECONDS:
            by_call[result.call].append(result)
    print("\n| call | tables | median ratio | min | on |\n|---|--:|--:|--:|---|")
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

    warnings.simplefilter("ignore")
    all_tables = dict(TABLES)
    if own:
        all_tables[own.stem] = Table(lambda: np.load(own), 50)
    chosen_calls = [call for call in COSTS if is_selected(call, calls)]
    results = []
    print("| call | table | time | the peer's | ratio |\n|---|---|--:|--:|--:|")
    for name, table in all_tables.items():
        if not is_selected(name, tables):
            continue
        for result in survey(name, table, chosen_calls):
            results.append(result)
            print(result, flush=True)
    summarise(results)


if __name__ == "__main__":
    typer.run(main)
