"""`whorl session search`, `import`, `export`, `delete` and `prune`."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

from whorl.cli import deleting, named_session
from whorl.cli.arguments import Parser, path, positive
from whorl.core.errors import UsageError, suggest
from whorl.core.home import Home
from whorl.core.text import escaped_controls


def run(words: list[str], home: Home) -> int:
    action = next((word for word in words if word in ACTIONS), None)
    if action is None:
        parser = Parser(prog="whorl session", description="Each action has its own --help.")
        parser.add_argument("action", choices=list(ACTIONS))
        hint = suggest(words[0], ACTIONS) if words and words[0].isalpha() else ""
        if hint:
            raise UsageError(f"Unknown action {words[0]}.{hint}")
        action = parser.parse(words).action
    position = words.index(action)
    return ACTIONS[action]([*words[:position], *words[position + 1 :]], home)


def _import(words: list[str], home: Home) -> int:
    from whorl.features.exchange.importing import import_session

    description = "Copy a session of Prime Agent or pi, and print the id with which -r continues it."
    parser = Parser(prog="whorl session import", description=description)
    parser.add_argument("file", type=path, help="its JSONL file, which is only read")
    parser.add_argument("--cwd", type=path, metavar="DIR", help="go on here instead of where it began")
    parser.add_argument("--session-dir", metavar="DIR", help="keep it here instead of in Whorl's home")
    options = parser.parse(_without_separator(words))
    if options.cwd and not os.path.isdir(options.cwd):
        parser.error(f"{options.cwd} is not a directory")
    home.create()
    cwd = Path(options.cwd) if options.cwd else None
    imported = import_session(Path(options.file), _folder(options, home), home, os.environ, cwd)
    for remark in imported.remarks:
        print(escaped_controls(remark), file=sys.stderr)
    print(imported.log.stem)
    return 0


def _export(words: list[str], home: Home) -> int:
    from whorl.features.exchange import exporting
    from whorl.features.exchange.keys import known_keys
    from whorl.server.host import plugins, session_logs

    parser = named_session.parser(
        "session export", "Write a session as one HTML page, and print the file's path."
    )
    parser.add_argument("file", type=path, nargs="?", help="by default a new one here; - is stdout")
    parser.add_argument(
        "--format", choices=["html", "atif"], help="atif is Harbor's trajectory, and the default for .json"
    )
    options = parser.parse(_without_separator(words))
    log = session_logs.find(_folder(options, home), options.session, Path.cwd())
    keys = known_keys(home, os.environ, log=log)
    describer = plugins.describer()
    if options.file in ("-", "/dev/stdout"):
        sys.stdout.buffer.write(exporting.render(log, describer, options.format or "html", keys))
    else:
        destination = os.path.join(os.getcwd(), options.file or "")
        print(exporting.export(log, describer, destination, options.format, keys))
    return 0


def _without_separator(words: list[str]) -> list[str]:
    """Drop any `--`. With none, return the same list, which completion knows by its identity."""
    return [word for word in words if word != "--"] if "--" in words else words


def _folder(options: argparse.Namespace, home: Home) -> Path:
    return Path(os.path.abspath(os.path.expanduser(options.session_dir or home.sessions)))


def _search(words: list[str], home: Home) -> int:
    from whorl.core.log import index

    description = "Search every session: best first, this project first."
    parser = Parser(prog="whorl session search", description=description)
    parser.add_argument("words", nargs="*", metavar="word", help="entries must hold them all")
    parser.add_argument("--limit", type=positive, default=20, metavar="N", help="default 20")
    parser.add_argument("--session-dir", metavar="DIR", help="search here instead of in Whorl's home")
    parser.add_argument("--json", action="store_true")
    options = parser.parse(words)
    home.create()
    folder = _folder(options, home)
    if options.session_dir and not folder.is_dir():
        parser.error(f"{options.session_dir} is not a directory")
    query = " ".join((*options.words, *options.literal))
    hits = index.search(home.index, [folder], query, Path.cwd(), options.limit)
    if options.json:
        fields = ("session", "cwd", "entry", "time", "role", "excerpt")
        print(json.dumps([{name: getattr(hit, name) for name in fields} for hit in hits], indent=2))
        return 0
    for hit in hits:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(hit.time))
        print(
            escaped_controls(
                f"{hit.session}  entry {hit.entry}  {when}  {hit.cwd}\n  {hit.role}: {hit.excerpt}"
            )
        )
    if not hits:
        print("No session has all those words.")
    return 0


ACTIONS = {
    "search": _search,
    "import": _import,
    "export": _export,
    "delete": deleting.delete,
    "prune": deleting.prune,
}
"""Each has a parser of its own."""
