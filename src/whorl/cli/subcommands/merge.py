"""`whorl merge`."""

import sys

from whorl.cli import finished_work, named_session
from whorl.client import blocking
from whorl.core.home import Home
from whorl.features.worktrees import stubs


def run(words: list[str], home: Home) -> int:
    summary = (
        "Merge a worktree session's work, committed or not, into your branch.\nOn conflicts, nothing changes."
    )
    parser = named_session.parser("merge", summary)
    parser.add_argument("--resolve", action="store_true", help="send any conflicts back to the agent")
    options = parser.parse(words)
    if finished_work.say_if_ended(options, home):
        return 0
    if sys.stderr.isatty():  # it takes some seconds
        print("Merging...", file=sys.stderr)
    with finished_work.joined(options, home) as handle:
        merged = blocking.run(handle.command(stubs.merge(options.resolve)))
    print(merged["text"])
    if not merged["is_done"]:
        return 1
    finished_work.remove_worktree(options, home)
    return 0
