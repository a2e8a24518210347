"""`whorl session delete` and `whorl session prune`."""

import argparse
import json
import os
import re
from typing import Any

from whorl.cli.arguments import Parser
from whorl.client import blocking, methods
from whorl.client.session_handle import caller
from whorl.core.home import Home
from whorl.core.text import clip, escaped_controls

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_WHAT_STAYS = "Your files and branches stay, and so does a worktree that holds files which no commit has."


def delete(words: list[str], home: Home) -> int:
    parser = _parser(
        "delete", "Delete sessions, with their variables, sub-agents, schedules and checkpoints."
    )
    parser.add_argument("session", nargs="*", help="its id, the start of its id, its name, or its log's path")
    parser.add_argument("--force", action="store_true", help="stop one that is running, and delete it")
    options = parser.parse(words)
    names = [*options.session, *options.literal]
    if not names or not all(names):
        parser.error("Name a session, which `whorl list` shows")
    opening = caller() | {"session_dir": options.session_dir}
    sessions = blocking.ask(home, methods.delete(opening, names, options.force, dry_run=True))
    if not options.dry_run:
        # By their paths, since a repeat after a crash would not find them by name.
        logs = [session["log"] for session in sessions]
        sessions = blocking.ask(home, methods.delete(opening, logs, options.force))
    _report(sessions, options)
    return 0


def prune(words: list[str], home: Home) -> int:
    parser = _parser("prune", "Delete old sessions, except those that are running or have a schedule.")
    parser.add_argument(
        "--older-than",
        type=_age,
        default="30d",
        metavar="AGE",
        help="since its last work, such as 12h, 7d or 4w; default 30d",
    )
    options = parser.parse(words)
    if options.literal:
        parser.error("It takes no session. To name one, use `whorl session delete`")
    folder = os.path.realpath(os.path.expanduser(options.session_dir or home.sessions))
    if options.session_dir and not os.path.isdir(folder):
        parser.error(f"{options.session_dir} is not a directory")
    sessions = blocking.ask(home, methods.prune(folder, options.older_than, options.dry_run))
    _report(sessions, options)
    return 0


def _parser(action: str, description: str) -> Parser:
    parser = Parser(prog=f"whorl session {action}", description=f"{description}\n{_WHAT_STAYS}")
    parser.add_argument("--dry-run", action="store_true", help="only list what would be deleted")
    parser.add_argument("--session-dir", metavar="DIR", help="of the sessions kept here")
    parser.add_argument("--json", action="store_true")
    return parser


def _age(text: str) -> float:
    """Return the seconds in an age. A bare number is of days."""
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw]?)", text):
        return float(match[1]) * _SECONDS[match[2] or "d"]
    raise argparse.ArgumentTypeError(f"{text!r} is not an age such as 90m, 12h, 7d or 4w")


def _report(sessions: list[dict[str, Any]], options: argparse.Namespace) -> None:
    if options.json:
        print(json.dumps(sessions, indent=2))
        return
    if not sessions:
        print("There is no session to prune.")
    for session in sessions:
        label = session["name"] or clip(session["title"], 50)
        verb = "Would delete" if options.dry_run else "Deleted"
        print(escaped_controls(f"{verb} {session['id']}  {label}".rstrip()))
        for sentence in session["kept"]:
            print(escaped_controls(f"  {sentence}"))
