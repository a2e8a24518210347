"""`whorl rename`."""

from whorl.cli import named_session
from whorl.client import blocking, methods
from whorl.core.home import Home


def run(words: list[str], home: Home) -> int:
    parser = named_session.parser("rename", "Name a session. The name then works wherever its id does.")
    parser.add_argument("name", nargs="+")
    options = parser.parse(words)
    opening = named_session.opening(options)
    # By its path, since a repeat after a crash would not find it under its old name.
    opening["resume"] = blocking.ask(home, methods.find(opening))["log"]
    session = blocking.ask(home, methods.rename(opening, " ".join(options.name)))
    print(f"{session['id']} is now {session['name']}.")
    return 0
