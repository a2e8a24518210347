"""`whorl agents`."""

from whorl.cli import interactive
from whorl.cli.arguments import Parser
from whorl.client.session_handle import caller
from whorl.core.home import Home


def run(words: list[str], home: Home) -> int:
    Parser(
        prog="whorl agents", description="Open the Agents View: every session, with its sub-agents."
    ).parse(words)
    return interactive.show(home, caller(), is_choosing=True)
