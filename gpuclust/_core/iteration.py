"""The one loop that iterative methods share: stopping, restarts, progress and the warning.

A method is a start, a step from one state to the next, and a result. `iterate` takes steps from
one start. `Loop.best_run` does what a public ``fit`` owes beyond that.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend import warn

Progress = Callable[[float], None]


def silent(objective: float) -> None:
    """Show no progress."""


class Method[State](Protocol):
    """The mathematics of an iterative method, over states that it never changes in place."""

    def step(self, state: State) -> State:
        """Return the state after one more iteration."""

    def has_converged(self, previous: State, state: State) -> bool:
        """Return whether to stop, now that a step has led from ``previous`` to ``state``."""

    def objective(self, state: State) -> float:
        """Return the number for the progress bar. It is asked for only if there is a bar."""


@dataclass(frozen=True)
class Result[State]:
    """The last state of a run, the number of steps to it, and whether the method ended the run."""

    state: State
    n_iter: int
    converged: bool


def iterate[State](
    method: Method[State], start: State, max_iter: int, progress: Progress = silent
) -> Result[State]:
    """Take steps from ``start`` until the method converges, or ``max_iter`` of them."""
    state = start
    for n_iter in range(1, max_iter + 1):
        previous, state = state, method.step(state)
        if progress is not silent:
            progress(method.objective(state))
        if method.has_converged(previous, state):
            return Result(state, n_iter, converged=True)
    return Result(state, max_iter, converged=False)


@dataclass(frozen=True)
class Loop:
    """The restarts, the progress bar and the convergence warning of one ``fit``."""

    method_name: str
    objective_name: str
    verbose: bool | int
    # The limit that the warning names. It is None for a method that follows a fixed schedule.
    max_iter: int | None = None
    n_init: int = 1
    remedy: str = "max_iter or tol"

    def best_run[State](
        self,
        run: Callable[[Progress], Result[State]],
        loss: Callable[[State], float] = lambda state: 0.0,
    ) -> Result[State]:
        """Call ``run(progress)`` for each start, and return the first result of least ``loss``."""
        with progress_bar(self.verbose, self.method_name, self.objective_name) as progress:
            results = (run(progress) for _ in range(self.n_init))
            best = min(results, key=lambda result: loss(result.state))
        if self.max_iter and not best.converged:
            warn(
                f"{self.method_name} had not converged after max_iter={self.max_iter} iterations. "
                f"Raise {self.remedy}.",
                ConvergenceWarning,
            )
        return best


@contextmanager
def progress_bar(verbose: bool | int, title: str, objective_name: str) -> Iterator[Progress]:
    """Yield a function to call with the objective after each pass over the rows."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, unit=" passes") as bar:

        def advance(objective: float) -> None:
            bar.set_postfix_str(f"{objective_name} {objective:.7g}", refresh=False)
            bar.update()

        yield advance
