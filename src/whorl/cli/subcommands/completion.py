"""`whorl completion`. The shell asks Whorl each time, so its offers follow the flags and the sessions."""

import argparse
import contextlib
import importlib
import os
from collections.abc import Iterable

from whorl.cli import arguments
from whorl.cli.main import SUBCOMMANDS
from whorl.core.home import Home

_SCRIPTS = {
    "bash": """\
_whorl() {
    local IFS=$'\\n'
    COMPREPLY=($("$1" completion --offer -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _whorl whorl""",
    "zsh": """\
_whorl() {
    local -a offers
    offers=(${(f)"$($words[1] completion --offer -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#offers )); then compadd -- $offers; else _files; fi
}
compdef _whorl whorl""",
    "fish": """\
function __whorl_offers
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    set -l offers (whorl completion --offer -- $words[2..-1] "$last" 2>/dev/null)
    if set -q offers[1]; printf '%s\\n' $offers; else; __fish_complete_path "$last"; end
end
complete -c whorl -f -a '(__whorl_offers)'""",
}
_SESSIONS = ("session", "resume", "fork")
_LATEST = 30


def run(words: list[str], home: Home) -> int:
    parser = arguments.Parser(
        prog="whorl completion",
        description='For bash or zsh, put this in its startup file: eval "$(whorl completion SHELL)"\n'
        "For fish: whorl completion fish > ~/.config/fish/completions/whorl.fish",
    )
    parser.add_argument("shell", nargs="?", choices=list(_SCRIPTS))
    parser.add_argument("--offer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse(words)
    if options.offer:
        *before, typed = options.literal or [""]
        print(
            *(f"{each}\n" for each in _offers(before, typed, home) if each.startswith(typed)), sep="", end=""
        )
    elif options.shell:
        print(_SCRIPTS[options.shell])
    else:
        parser.error("Name a shell: bash, zsh or fish")
    return 0


def _offers(before: list[str], typed: str, home: Home) -> Iterable[str]:
    """With none, the shell offers files."""
    named, actions = _actions(before, home)
    flags = {flag: each for each in actions for flag in each.option_strings if each.help != argparse.SUPPRESS}
    if typed.startswith("-"):
        return flags
    if not before:
        return SUBCOMMANDS
    if (action := flags.get(before[-1])) is None or action.nargs == 0:
        values = {at + 1 for at, word in enumerate(before) if word in flags and flags[word].nargs != 0}
        given = sum(not word.startswith("-") and at not in values for at, word in enumerate(before)) - named
        action = next(iter([each for each in actions if not each.option_strings][given:]), None)
    if action and action.dest in _SESSIONS:
        with contextlib.suppress(OSError):
            logs = sorted(home.sessions.glob("*.jsonl"), key=os.path.getmtime, reverse=True)
            return [each.stem for each in logs if each.stem.startswith(typed)][:_LATEST]
    return map(str, action.choices or ()) if action else ()


def _actions(before: list[str], home: Home) -> tuple[int, list[argparse.Action]]:
    """How many of the words chose the parser, and its actions."""
    named = 0
    try:
        if before and before[0] in SUBCOMMANDS:
            module = importlib.import_module(f"whorl.cli.subcommands.{before[0]}")
            own = [run for word, run in getattr(module, "ACTIONS", {}).items() if word in before][:1]
            named = 1 + len(own)
            (own[0] if own else module.run)(arguments.COMPLETING, home)
        arguments.build().parse(arguments.COMPLETING)
    except arguments.Completing as completing:
        return named, list(completing.args[0])
    return named, []
