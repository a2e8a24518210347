"""`whorl list`."""

import json
import os
import shutil
import sys
import time
from typing import Any

from whorl.cli.arguments import Parser
from whorl.client import blocking, methods
from whorl.core.home import Home
from whorl.core.text import clip, escaped_controls, short_duration, short_path, table, typed_name

_INACTIVE_SHOWN = 20
_WIDEST = 10_000
_HEADINGS = ("ID", "STATUS", "ACTIVE", "TOKENS", "COST", "DIRECTORY", "NAME OR TASK")


def run(words: list[str], home: Home) -> int:
    parser = Parser(prog="whorl list", description="List sessions, with those that need you first.")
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
    current = sum(session["state"] != "inactive" or session.get("needs_user", False) for session in sessions)
    shown = sessions if options.all else sessions[: current + _INACTIVE_SHOWN]
    if not shown:
        print("There are no sessions.")
        return 0
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDEST
    rows = [_HEADINGS, *map(_row, shown)]
    if max(map(len, table(rows))) > width:
        rows = [(*row[:3], row[4], clip(os.path.basename(row[5]), 16), row[6]) for row in rows]
    for line, session in zip(table(rows), [None, *shown], strict=True):
        for text in (line, *(_notes(session) if session else ())):
            print(clip(escaped_controls(text), width))
    if len(shown) < len(sessions):
        print(f"{len(sessions) - len(shown):,} more: whorl list --all")
    return 0


def _notes(session: dict[str, Any]) -> list[str]:
    """Return the lines below a session's row: what it waits for or why it stopped, and what to do."""
    why = session.get("question") or session["problem"]
    notes = [f"  {clip(' '.join(why.split()), 300)}"] if why else []
    name = typed_name(session["name"], session["id"])
    if session.get("status") == "waiting":
        notes.append(f"  To answer: whorl attach {name}")
    elif session.get("awaits_review"):
        notes.append(f"  To review: whorl review {name}")
    return notes


def _row(session: dict[str, Any]) -> tuple[str, ...]:
    cwd = session["cwd"]
    status = session.get("status", session["state"])  # an older daemon gives no status
    return (
        session["id"],
        session.get("worktree_ending") or status,
        f"{short_duration(time.time() - session['updated'])} ago" if cwd else "",
        f"{session['tokens']['total']:,}",
        "unknown" if session["cost"] is None else f"${session['cost']:.2f}",
        short_path(cwd),
        session["name"] or clip(session["title"], 50),
    )
