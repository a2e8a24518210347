"""`whorl attach`: a session in the terminal interface, or as lines of text or of JSON."""

import contextlib
import json
import sys
from typing import Any

from whorl.cli import named_session
from whorl.client import blocking, methods
from whorl.client.session_handle import naming
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.frontends.printing.conversation import ending
from whorl.frontends.printing.progress import Progress

_RECENT = 60


def run(words: list[str], home: Home) -> int:
    parser = named_session.parser(
        "attach", "Open a session in the terminal interface or, with a flag or a pipe, print it."
    )
    parser.add_argument("--follow", action="store_true", help="stay when it rests")
    parser.add_argument("--after", type=int, metavar="ID", help="start after this entry; 0 for all")
    parser.add_argument("--json", action="store_true", help="print the log's entries, by default all")
    options = parser.parse(words)
    wants_text = options.json or options.follow or options.after is not None
    if sys.stdin.isatty() and sys.stdout.isatty() and not wants_text:
        from whorl.cli import interactive

        return interactive.show(home, named_session.opening(options), join=True)
    progress = Progress(sys.stdout, transcript=True)
    show = _print_entry if options.json else progress.show
    with blocking.session(home, show, detailed=True, items=not options.json) as handle:
        session = blocking.run(handle.client.ask(methods.find(named_session.opening(options))))
        recent = 0 if options.json else max(0, session["cursor"] - _RECENT)
        handle.id = session["id"]
        progress.cwd = session.get("working_directory", "")
        blocking.run(handle.watch(session["log"], recent if options.after is None else options.after))
        remarks = Progress(sys.stderr)

        def tell_recap(row: dict[str, Any]) -> None:
            if row["recap"] and not options.json:
                progress.clear()
                remarks.line(row["recap"])

        try:
            tell_recap(session)
            if options.follow:
                blocking.run(handle.client.listen())
            if session["state"] != "inactive":
                outcome = blocking.run(handle.wait())
                if session["status"] in ("working", "waiting"):
                    with contextlib.suppress(UsageError):  # a session that is not kept is gone by now
                        now = blocking.run(handle.client.ask(methods.find(naming(session["log"]))))
                        if now["recap"] != session["recap"]:
                            tell_recap(now)
                return ending(outcome, remarks)
            if halt := session.get("halt"):
                return ending(halt, remarks)
        except KeyboardInterrupt:
            progress.clear()
            print(f"Detached. To come back: whorl attach {handle.id}", file=sys.stderr)
        finally:
            progress.clear()
    return 0


def _print_entry(message: dict[str, Any]) -> None:
    if "entry" in message:
        print(json.dumps(message["entry"]), flush=True)
