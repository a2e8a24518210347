"""The arguments of the subcommands that act on one session."""

import argparse
from typing import Any

from whorl.cli.arguments import Parser
from whorl.client.session_handle import caller


def parser(name: str, description: str) -> Parser:
    built = Parser(prog=f"whorl {name}", description=description)
    built.add_argument("session", help="its id, the start of its id, its name, or the path of its log")
    built.add_argument("--session-dir", metavar="DIR", help="look for it here")
    return built


def opening(options: argparse.Namespace) -> dict[str, Any]:
    """Return the protocol's `opening` for the session that was named."""
    return caller() | {"resume": options.session, "session_dir": options.session_dir}
