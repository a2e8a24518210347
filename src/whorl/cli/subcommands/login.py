"""`whorl login`: store a provider's key, or sign in through a browser."""

import asyncio
import getpass
import os
import sys

import msgspec

from whorl.cli.arguments import Parser
from whorl.core import browser
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.text import decode, escaped_controls, table
from whorl.models.credentials.accounts import Account, Accounts

_LONGEST_KEY = 1 << 16


def run(words: list[str], home: Home) -> int:
    parser = Parser(
        prog="whorl login",
        description="Store a key in auth.json. It is read from a hidden prompt, or from stdin.",
    )
    parser.add_argument("provider", nargs="?", help="without one, show where each provider's key comes from")
    parser.add_argument("command", nargs="?", metavar="'!COMMAND'", help="a command that prints the key")
    parser.add_argument("--browser", action="store_true", help="sign in, where the provider offers that")
    parser.add_argument("--json", action="store_true", help="show the providers as JSON")
    options = parser.parse(words)
    accounts = Accounts(home, os.environ)
    name = options.provider
    if options.json:
        shown = [accounts.of(name)] if name else accounts.all()
        print(msgspec.json.encode(shown).decode())
        return 0
    if not name:
        _show(accounts.all())
        if sys.stdin.isatty():
            print("\nLog in to which provider? ", end="", file=sys.stderr, flush=True)
            name = sys.stdin.readline().strip()
        if not name:
            raise UsageError("Nothing was stored. Name a provider: whorl login PROVIDER")
    if options.command and (options.browser or not options.command.startswith(("!", "$"))):
        raise UsageError("After the provider comes only a '!command'. Give a key at the prompt, or on stdin.")
    account = accounts.of(name)
    key = options.command or None
    if not (key or options.browser) and account.takes_key:
        key = _read_key(account)
    logging_in = accounts.sign_in(name, visit) if key is None else accounts.store(name, key)
    print(escaped_controls(asyncio.run(logging_in)))
    return 0


def _show(accounts: list[Account]) -> None:
    rows = [("PROVIDER", "KEY FROM", "VARIABLE", "BROWSER SIGN-IN")]
    for account in accounts:
        signs_in = "yes" if account.browser_sign_in else "no"
        rows.append(
            (escaped_controls(account.provider), account.key_from or "-", account.variable or "-", signs_in)
        )
    print("\n".join(table(rows)))


def _read_key(account: Account) -> str | None:
    """Read a key from stdin or a hidden prompt. Return None if the user prefers the browser."""
    if not sys.stdin.isatty():
        return decode(sys.stdin.buffer.read(_LONGEST_KEY))
    if account.note:
        _say(account.note)
    otherwise = ", or just Enter to sign in with a browser" if account.browser_sign_in else ""
    try:
        key = getpass.getpass(escaped_controls(f"Key or !command for {account.name} (hidden){otherwise}: "))
    except EOFError:
        return ""
    return None if account.browser_sign_in and not key.strip() else key


async def visit(url: str) -> str | None:
    """Send the user to a sign-in page, and return any address that they paste back."""
    _say(f"Sign in at:\n\n{url}\n\nIf the browser is on another machine, paste the address that it ends at.")
    browser.show(url)
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    try:
        loop.add_reader(0, typed.set)
    except OSError:  # stdin is a file or /dev/null
        return None
    try:
        while await typed.wait():
            typed.clear()
            line = os.read(0, _LONGEST_KEY)
            if not line or line.strip():
                return decode(line)
    finally:
        loop.remove_reader(0)
    return None


def _say(text: str) -> None:
    print(escaped_controls(text), file=sys.stderr, flush=True)
