"""`whorl stop`."""

from whorl.cli import addressing
from whorl.client.connection import Client
from whorl.core.home import Home


def run(words: list[str], home: Home) -> int:
    parser = addressing.parser("stop", "Interrupt a session, end its jobs and unload it. Nothing is deleted.")
    session = Client(home).ask("stop", opening=addressing.opening(parser.parse(words)))
    print(f"Stopped {session['id']}.")
    return 0
