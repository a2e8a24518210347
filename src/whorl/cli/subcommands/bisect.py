"""`whorl bisect`."""

import json
import sys

from whorl.cli import finished_work, named_session
from whorl.client import blocking
from whorl.core.home import Home
from whorl.features.checkpoints.bisect import stubs
from whorl.frontends.printing.progress import Progress


def run(words: list[str], home: Home) -> int:
    """Return 0 if a cell broke the check, and 1 if none did."""
    parser = named_session.parser("bisect", "Find the cell that broke a check, on copies of the project.")
    parser.add_argument(
        "--check", metavar="CMD", required=True, help="a shell command that exits with 0 if all is well"
    )
    parser.add_argument("--timeout", metavar="SECONDS", type=float, help="a run that takes longer has failed")
    parser.add_argument(
        "--every", action="store_true", help="check every state in order, however many there are"
    )
    parser.add_argument("--json", action="store_true", help="print the finding as JSON")
    options = parser.parse(words)
    if finished_work.say_if_ended(options, home, sys.stderr):
        return 1
    with blocking.session(home, Progress(sys.stderr).show) as handle:
        blocking.run(handle.open_and_watch(named_session.opening(options), join=True))
        found = blocking.run(handle.ask(stubs.bisect(options.check, options.timeout, options.every)))
    print(json.dumps(found) if options.json else found["text"])
    return 0 if found["cell"] else 1
