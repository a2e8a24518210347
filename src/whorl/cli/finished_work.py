"""What `whorl review`, `merge` and `discard` share."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from whorl.cli import named_session
from whorl.client import blocking, methods
from whorl.client.session_handle import SessionHandle
from whorl.core.home import Home
from whorl.core.text import escaped_controls, typed_name
from whorl.frontends.printing.progress import Progress


def say_if_ended(options: argparse.Namespace, home: Home, stream: TextIO | None = None) -> bool:
    """Say so if the work was merged or discarded already. Loading the session would make a new worktree."""
    session = blocking.ask(home, methods.find(named_session.opening(options)))
    ending = session["worktree_ending"]
    if ending is None or os.path.isdir(session["worktree"]["root"]):
        return False
    name = typed_name(session["name"], session["id"])
    print(f"The work of {name} has been {ending}.", file=stream)
    if ending == "discarded":
        print(f"To get it back: whorl discard --undo {name}", file=stream)
    else:
        print(f"To go on from there: whorl -r {name}", file=stream)
    return True


@contextlib.contextmanager
def joined(options: argparse.Namespace, home: Home) -> Iterator[SessionHandle]:
    """Load the session that was named, unless it is live."""
    with blocking.session(home, Progress(sys.stderr).show) as handle:
        blocking.run(handle.open(named_session.opening(options), join=True))
        yield handle


def remove_worktree(options: argparse.Namespace, home: Home) -> None:
    for note in blocking.ask(home, methods.remove_worktree(named_session.opening(options))):
        print(escaped_controls(note))
