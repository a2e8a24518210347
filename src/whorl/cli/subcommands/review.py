"""`whorl review`."""

import os
import sys

from whorl.cli import finished_work, named_session
from whorl.client import blocking
from whorl.core.home import Home
from whorl.features.worktrees import stubs

_STYLES = {"--- ": "1", "+++ ": "1", "@@": "36", "+": "32", "-": "31"}
"""By the start of a line."""


def run(words: list[str], home: Home) -> int:
    parser = named_session.parser("review", "Show a session's changes, and what its gates found.")
    parser.add_argument(
        "--stat", action="store_true", help="list a worktree's changed files, without the diff"
    )
    options = parser.parse(words)
    if finished_work.say_if_ended(options, home):
        return 0
    with finished_work.joined(options, home) as handle:
        text = blocking.run(handle.ask(stubs.review(options.stat)))
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print("\n".join(map(_coloured, text.split("\n"))) if has_colour else text)
    return 0


def _coloured(line: str) -> str:
    style = next((style for start, style in _STYLES.items() if line.startswith(start)), None)
    return f"\x1b[{style}m{line}\x1b[0m" if style else line
