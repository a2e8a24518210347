"""Showing how far an evaluation has come, on stderr."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from whorl.core import events
from whorl.core.text import clip, inert
from whorl.lab.results.row import Row


def say(text: str) -> None:
    """Print a line on stderr, with any control characters spelled out."""
    print(inert(text), file=sys.stderr)


def loading() -> events.Emit:
    """For fetching and loading a model: a line for each stage."""
    told = set[str]()

    def tell(event: events.Event) -> None:
        text = event.label if isinstance(event, events.Progress) else event.text
        if text not in told:
            told.add(text)
            print(inert(text), file=sys.stderr)

    return tell


@contextlib.contextmanager
def bar(label: str = "Rollouts") -> Iterator[Callable[..., None]]:
    """A line for each rollout, and on a terminal a bar below them."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (TextColumn(label, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=None)

        def update(row: Row | None, done: int, total: int, arm: str = "") -> None:
            bar.update(task, completed=done, total=total)
            if row:
                problem = f": {clip(' '.join(row.problem.split()), 160)}" * bool(row.problem)
                console.print(
                    inert(
                        f"[{done}/{total}] {f'{arm}: ' * bool(arm)}{row.task} #{row.repeat}  "
                        f"{row.score:.3g}  {row.outcome}{problem}"
                    )
                )
            elif done:
                console.print(f"{done:,} of {total:,} rollouts are done already.")

        yield update
