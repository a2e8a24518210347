"""`whorl send`."""

import sys

from whorl.cli import named_session
from whorl.cli.inputs import Inputs
from whorl.client import blocking, methods
from whorl.core.home import Home
from whorl.frontends.printing.conversation import converse
from whorl.frontends.printing.progress import Progress


def run(words: list[str], home: Home) -> int:
    summary = (
        "Send a message or a slash command. An inactive session is loaded.\n"
        "If it waits for you, this is your answer: an option's number, or words."
    )
    parser = named_session.parser("send", summary)
    parser.add_argument("words", nargs="*", metavar="message", help="joined by spaces; @file attaches a file")
    parser.add_argument(
        "--follow-up", action="store_true", help="deliver it at rest, not at the next request"
    )
    parser.add_argument("--wait", action="store_true", help="wait for the answer, and print it")
    parser.set_defaults(context=None)
    options = parser.parse(words)
    home.create()
    progress = Progress(sys.stderr)
    with Inputs(home) as inputs:
        inputs.gather(options)
        messages = [" ".join(inputs.messages)] if inputs.messages else []
        mode: methods.Mode = "follow_up" if options.follow_up else "steer"
        with blocking.session(home, progress.show) as handle:
            blocking.run(handle.open_and_watch(named_session.opening(options), join=True))
            return converse(handle, messages, inputs.attachments, progress, mode, options.wait)
