"""`whorl logout`: forget what `whorl login` stored."""

import asyncio
import os

from whorl.cli.arguments import Parser
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.text import escaped_controls
from whorl.models.credentials.accounts import Accounts


def run(words: list[str], home: Home) -> int:
    parser = Parser(prog="whorl logout", description="Remove a key or a sign-in from auth.json.")
    parser.add_argument("provider", nargs="?", help="needed if more than one is stored")
    parser.add_argument("--all", action="store_true", help="of every provider")
    options = parser.parse(words)
    if options.provider and options.all:
        raise UsageError("Give a provider or --all, not both.")
    accounts = Accounts(home, os.environ)
    names = [options.provider] if options.provider else accounts.stored()
    if len(names) > 1 and not options.all:
        raise UsageError(f"Name one of {', '.join(names)}, or pass --all.")
    if not names:
        print("Nothing is stored.")
    for name in names:
        print(escaped_controls(asyncio.run(accounts.forget(name))))
    return 0
