"""`whorl list`."""

import json
import os
import time
from typing import Any

from whorl.cli.arguments import Parser
from whorl.client import blocking, methods
from whorl.core.home import Home
from whorl.core.text import clip, duration, escaped_controls, short_path, table

_INACTIVE_SHOWN = 20
_HEADINGS = ("ID", "STATE", "ACTIVE", "TOKENS", "COST", "DIRECTORY", "NAME OR TASK")


def run(words: list[str], home: Home) -> int:
    parser = Parser(prog="whorl list", description="List sessions: running, idle, then inactive.")
    parser.add_argument("-a", "--all", action="store_true", help=f"past {_INACTIVE_SHOWN} inactive ones too")
    parser.add_argument("--session-dir", metavar="DIR", help="those kept here")
    parser.add_argument("--json", action="store_true", help="all of them, with every field")
    options = parser.parse(words)
    folder = options.session_dir and os.path.realpath(os.path.expanduser(options.session_dir))
    if folder and not os.path.isdir(folder):
        parser.error(f"{options.session_dir} is not a directory")
    sessions = blocking.ask(home, methods.list_sessions(folder))
    if options.json:
        print(json.dumps(sessions, indent=2))
        return 0
    live = sum(session["state"] != "inactive" for session in sessions)
    shown = sessions if options.all else sessions[: live + _INACTIVE_SHOWN]
    if not shown:
        print("There are no sessions.")
        return 0
    for line, session in zip(table([_HEADINGS, *map(_row, shown)]), [None, *shown], strict=True):
        print(escaped_controls(line))
        if session and session["problem"]:
            print(escaped_controls(f"  {clip(' '.join(session['problem'].split()), 300)}"))
    if len(shown) < len(sessions):
        print(f"{len(sessions) - len(shown):,} more: whorl list --all")
    return 0


def _row(session: dict[str, Any]) -> tuple[str, ...]:
    cwd = session["cwd"]
    return (
        session["id"],
        session["state"],
        f"{duration(max(0, round(time.time() - session['updated'])))} ago" if cwd else "",
        f"{session['tokens']['total']:,}",
        "unknown" if session["cost"] is None else f"${session['cost']:.2f}",
        short_path(cwd),
        session["name"] or clip(session["title"], 50),
    )
