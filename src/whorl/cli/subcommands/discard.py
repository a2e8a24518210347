"""`whorl discard`."""

from whorl.cli import finished_work, named_session
from whorl.client import blocking
from whorl.core.home import Home
from whorl.features.worktrees import stubs


def run(words: list[str], home: Home) -> int:
    parser = named_session.parser("discard", "Drop a worktree session's work. Your checkout does not change.")
    parser.add_argument("--undo", action="store_true", help="bring back what was last discarded")
    options = parser.parse(words)
    if not options.undo and finished_work.say_if_ended(options, home):
        return 0
    with finished_work.joined(options, home) as handle:
        print(blocking.run(handle.command(stubs.restore() if options.undo else stubs.discard())))
    if not options.undo:
        finished_work.remove_worktree(options, home)
    return 0
