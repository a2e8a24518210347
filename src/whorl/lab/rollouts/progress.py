"""Showing how far an evaluation has come, on stderr."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from whorl.core import events
from whorl.core.text import clip, escaped_controls
from whorl.lab.results.forecast import Forecast
from whorl.lab.results.row import Row

OnRow = Callable[[Row | None, int, int, str], None]
"""Is told of a new row (None at the start), how many are done, of how many, and of which evaluation."""


def say(text: str) -> None:
    """Print a line on stderr, with any control characters spelled out."""
    print(escaped_controls(text), file=sys.stderr)


def announce(forecast: Forecast) -> None:
    """Print what a run can show and will cost, unless nothing is left to run."""
    if forecast.rollouts:
        say(forecast.text())


def loading() -> events.Emit:
    """Return a listener that prints one line for each stage of fetching and loading a model."""
    say_once = functools.cache(say)
    return lambda event: say_once(event.label if isinstance(event, events.Progress) else event.text)


@contextlib.contextmanager
def bar() -> Iterator[OnRow]:
    """Print a line for each rollout, and on a terminal show a bar below them."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = ("Rollouts", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Rollouts", total=None)

        def update(row: Row | None, done: int, total: int, evaluation: str) -> None:
            progress.update(task, completed=done, total=total)
            if row:
                name = f"{evaluation}: {row.task}" if evaluation else row.task
                problem = f": {clip(' '.join(row.problem.split()), 160)}" if row.problem else ""
                score = f"{row.score:.3g}" if row.is_scored else "not scored"
                line = f"[{done}/{total}] {name} #{row.repeat}  {score}  {row.outcome}{problem}"
                console.print(escaped_controls(line))
            elif done:
                console.print(f"{done:,} of {total:,} rollouts are done already.")

        yield update
