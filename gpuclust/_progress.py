"""The progress bar of ``verbose=True``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[float], None]


def silent(objective: float) -> None:
    """A `Progress` that shows nothing."""


@contextmanager
def progress_bar(verbose: bool | int, title: str, objective_name: str) -> Iterator[Progress]:
    """Gives a function to call with the objective after each pass over the rows."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, unit=" passes") as bar:

        def advance(objective: float) -> None:
            bar.set_postfix_str(f"{objective_name} {objective:.7g}", refresh=False)
            bar.update()

        yield advance
