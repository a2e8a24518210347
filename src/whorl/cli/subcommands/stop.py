"""`whorl stop`."""

from whorl.cli import named_session
from whorl.client import blocking, methods
from whorl.core.home import Home


def run(words: list[str], home: Home) -> int:
    parser = named_session.parser(
        "stop", "Interrupt a session, end its jobs and unload it. Nothing is deleted."
    )
    session = blocking.ask(home, methods.stop(named_session.opening(parser.parse(words))))
    print(f"Stopped {session['id']}.")
    return 0
