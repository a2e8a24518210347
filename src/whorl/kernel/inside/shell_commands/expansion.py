"""Putting Python values into `!cmd` and magics. IPython's own rule alters quoted text and runs values.

`{name.attribute[0]}` counts only outside quotes and here-documents. `$name` counts wherever the shell would
expand it, unless the shell has a variable of that name.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

from IPython.core.error import UsageError

from whorl.kernel.inside.shell_commands.quoting import Quoting, Reference, Scanner, Unfinished, replaced
from whorl.kernel.inside.state import state

_LEFT_AS_TEXT = "`{text}` is in quotes, so it stayed as text. For the Python value, write it outside them."
_ONE_WORD = "`{text}` was passed as one word. Use a list for several, or bash(...) for a whole command."
_ASSIGNMENT = re.compile(r"""(_whorl_\d+)=((?:'[^']*'|"'"|[\w@%+=:,./-])+); """)

Names = Mapping[str, Any]


def for_shell(command: str, names: Names) -> str:
    """Return the command with each value in a shell variable, which the shell never reads as code.

    Raises `UsageError` if the command is unfinished.
    """
    variables: dict[str, str] = {}

    def write(word: str, quoting: Quoting) -> str:
        if word.isdecimal():  # so that it can stand in {1..{n}}, which is expanded before variables are
            return word
        variable = variables.setdefault(word, f"_whorl_{len(variables)}")
        return f'"${variable}"' if quoting is Quoting.NONE else f"${{{variable}}}"

    try:
        _scan(Scanner(f"{command}\n"))
    except Unfinished as missing:
        raise UsageError(f"The command was not run, as it lacks {missing}.") from None
    expanded = _expand(command, names, write, splits_lists=True)
    assignments = "".join(f"{variable}={shlex.quote(word)}; " for word, variable in variables.items())
    return assignments + expanded


def readable(command: str) -> str:
    """Return what `for_shell` made with each value where it is used, as a person would have typed it."""
    quoted: dict[str, str] = {}
    while assignment := _ASSIGNMENT.match(command):
        quoted[assignment[1]] = assignment[2]
        command = command[assignment.end() :]

    def value(use: re.Match[str]) -> str:
        if use[1] in quoted:
            return quoted[use[1]]
        if use[2] in quoted:
            return re.sub(r'["$`\\]', r"\\\g<0>", shlex.split(quoted[use[2]])[0])
        return use[0]

    return re.sub(r'"\$(_whorl_\d+)"|\$\{(_whorl_\d+)\}', value, command)


def as_words(line: str, names: Names) -> list[str]:
    """Return the line's words, as the shell would split them. A value is never split."""

    def write(word: str, quoting: Quoting) -> str:
        return shlex.quote(word) if quoting is Quoting.NONE else f'"{shlex.quote(word)}"'

    return shlex.split(_expand(line, names, write, splits_lists=True), comments=True)


def for_magic(line: str, names: Names) -> str:
    """Return the line with the values as they are, for a magic that gives it to no shell."""
    return _expand(line, names, lambda word, quoting: word, splits_lists=False)


def explain_failure(command: str, names: Names) -> None:
    """Tell the model of any reference in a failed command that it may have meant otherwise."""
    for reference in _references(command, names):
        value = names[reference.name] if reference.expression == reference.name else None
        if reference.quoting is Quoting.SINGLE and reference.is_braced:
            _note(_LEFT_AS_TEXT, command, reference)
        elif reference.quoting is Quoting.NONE and isinstance(value, str) and re.search(r"[\s*?~]", value):
            _note(_ONE_WORD, command, reference)


def _expand(text: str, names: Names, write: Callable[[str, Quoting], str], splits_lists: bool) -> str:
    replacements = []
    scope = dict(names)
    for reference in _references(text, names):
        if _is_substituted(reference):
            value = eval(reference.expression, scope)
            words = value if splits_lists and isinstance(value, list | tuple) else [value]
            replacements.append((reference, " ".join(write(str(word), reference.quoting) for word in words)))
        elif reference.quoting is Quoting.DOUBLE:
            _note(_LEFT_AS_TEXT, text, reference)
    return replaced(text, replacements)


def _references(text: str, names: Names) -> list[Reference]:
    """Return the references in a text that name a Python variable and none of the shell's."""
    scanner = Scanner(f"{text}\n")
    with contextlib.suppress(Unfinished):  # a magic's line may have a lone quote
        _scan(scanner)
    known = [reference for reference in scanner.references if reference.name in names]
    shells = {name for name in {reference.name for reference in known} if _shell_has(name, text)}
    return [reference for reference in known if reference.is_braced or reference.name not in shells]


def _scan(scanner: Scanner) -> None:
    while not scanner.is_at_end:
        scanner.read_line()


def _is_substituted(reference: Reference) -> bool:
    if reference.is_braced:
        return reference.quoting is Quoting.NONE
    return reference.quoting is not Quoting.SINGLE


def _shell_has(name: str, command: str) -> bool:
    assigned = rf"(?<![\w-]){name}\+?=|\(\(\s*{name}\s*=|\bprintf -v {name}\b"
    bound = rf"\b(for|select)\s+{name}\b|\b(read|local|getopts|mapfile)\s[^;|&$\n]*?\b{name}\b"
    return name in os.environ or re.search(f"{assigned}|{bound}", command) is not None


def _note(wording: str, command: str, reference: Reference) -> None:
    note = wording.format(text=command[reference.start : reference.end])
    if note not in state.notes:
        state.notes.append(note)
