"""`whorl agents`."""

from whorl.cli import interactive
from whorl.cli.arguments import Parser
from whorl.client.session_handle import caller
from whorl.core.home import Home


def run(words: list[str], home: Home) -> int:
    description = "Open the Agents View: every session, with its sub-agents."
    Parser(prog="whorl agents", description=description).parse(words)
    return interactive.show(home, caller(), is_choosing=True)
