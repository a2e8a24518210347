"""`whorl shutdown`."""

import contextlib

from whorl.cli.arguments import Parser
from whorl.client import blocking, methods
from whorl.client.connection import Disconnected, ShutDown
from whorl.core.home import Home

_LONGEST_ENDING = 3600.0


def run(words: list[str], home: Home) -> int:
    parser = Parser(prog="whorl shutdown", description="Save every session's variables, and end the daemon.")
    parser.add_argument("--force", action="store_true", help="interrupt the sessions that are at work")
    was_running = shut_down(home, parser.parse(words).force)
    print("The daemon has ended." if was_running else "The daemon is not running.")
    return 0


def shut_down(home: Home, force: bool) -> bool:
    """End the daemon and wait until it has gone. Return whether there was one."""
    token = None
    with contextlib.closing(blocking.BlockingClient(home)) as client:
        # A connection waits while the daemon ends. If it crashes instead, its successor is asked in turn.
        while client.dial(start=False, patience=_LONGEST_ENDING) if token else client.dial(start=False):
            if token and token != client.address.token():
                break  # somebody has started another since
            token = client.address.token()
            with contextlib.suppress(Disconnected, ShutDown):
                blocking.run(client.call(methods.shutdown(force)))
    return token is not None
