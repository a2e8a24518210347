"""`whorl completion`. The shell asks Whorl each time, so its offers follow the flags and the sessions."""

import argparse
import contextlib
import importlib
import os
import re
from typing import Any

import argcomplete
from argcomplete.completers import FilesCompleter

from whorl.cli import arguments
from whorl.cli.subcommand_list import SUBCOMMANDS
from whorl.core.home import Home

_SESSIONS = ("session", "resume", "fork")
_LATEST = 30


def run(words: list[str], home: Home) -> int:
    parser = arguments.Parser(
        prog="whorl completion",
        description='For bash or zsh, put this in its startup file: eval "$(whorl completion SHELL)"\n'
        "For fish: whorl completion fish > ~/.config/fish/completions/whorl.fish",
    )
    parser.add_argument("shell", nargs="?", choices=["bash", "zsh", "fish"])
    options = parser.parse(words)
    if not options.shell:
        parser.error("Name a shell: bash, zsh or fish")
    print(argcomplete.shellcode(["whorl"], shell=options.shell))
    return 0


def offer(home: Home) -> None:
    """Tell the shell what may come next on its line, and exit."""
    typed = os.environ["COMP_LINE"][: int(os.environ["COMP_POINT"])]
    before = re.findall(r"(\S+)\s", typed)[1:]
    named, parser = _parser_for(before, home)
    os.environ["_ARGCOMPLETE"] = str(1 + named)  # the word from which argcomplete reads

    def values(prefix: str, action: argparse.Action, **_: Any) -> list[str]:
        if action.dest in _SESSIONS:
            return _sessions(prefix, home) or _files(prefix)
        commands = [] if before else [name for name in SUBCOMMANDS if name.startswith(prefix)]
        return commands or _files(prefix)

    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=values)  # type: ignore[arg-type]


def _files(prefix: str) -> list[str]:
    return list(FilesCompleter()(prefix))


def _sessions(prefix: str, home: Home) -> list[str]:
    with contextlib.suppress(OSError):
        logs = sorted(home.sessions.glob("*.jsonl"), key=os.path.getmtime, reverse=True)
        return [log.stem for log in logs if log.stem.startswith(prefix)][:_LATEST]
    return []


def _parser_for(before: list[str], home: Home) -> tuple[int, arguments.Parser]:
    """Return how many of the words name a command, and that command's parser."""
    if not before or before[0] not in SUBCOMMANDS:
        return 0, arguments.build()
    module = importlib.import_module(f"whorl.cli.subcommands.{before[0]}")
    action = getattr(module, "ACTIONS", {}).get(before[1]) if before[1:] else None
    try:
        (action or module.run)(arguments.COMPLETING, home)
    except arguments.Completing as completing:
        return (2 if action else 1), completing.args[0]
    raise AssertionError("A command parses its words before it does anything.")
