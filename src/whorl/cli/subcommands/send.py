"""`whorl send`."""

import contextlib
import sys

from whorl.cli import addressing
from whorl.cli.inputs import Inputs
from whorl.client import blocking, methods
from whorl.core.home import Home
from whorl.frontends.printing.conversation import converse
from whorl.frontends.printing.progress import Progress


def run(words: list[str], home: Home) -> int:
    parser = addressing.parser("send", "Send a message or a slash command. An inactive session is loaded.")
    parser.add_argument("words", nargs="*", metavar="message", help="joined by spaces; @file attaches a file")
    parser.add_argument(
        "--follow-up", action="store_true", help="deliver it at rest, not at the next request"
    )
    parser.add_argument("--wait", action="store_true", help="wait for the answer, and print it")
    parser.set_defaults(context=None)
    options = parser.parse(words)
    home.create()
    progress, inputs = Progress(sys.stderr), Inputs(home)
    with contextlib.ExitStack() as stack:
        stack.callback(inputs.discard)
        inputs.gather(options)
        handle = stack.enter_context(blocking.session(home, progress.show))
        blocking.run(handle.open_and_watch(addressing.opening(options), join=True))
        messages = [" ".join(inputs.messages)] if inputs.messages else []
        mode: methods.Mode = "follow_up" if options.follow_up else "steer"
        return converse(handle, messages, inputs.attachments, progress, mode, options.wait)
