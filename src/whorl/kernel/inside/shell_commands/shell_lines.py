"""Finding where a `!` command ends. IPython takes one line, and would run the others as Python."""

import itertools
import re

from IPython.core.inputtransformer2 import TransformerManager

from whorl.core import processes
from whorl.kernel.inside.shell_commands.quoting import Quoting, Scanner, Unfinished, replaced
from whorl.kernel.inside.shell_commands.shell_process import shell_path

_UP_TO_COMMAND = re.compile(r"[ \t]*!!?|.*?=[ \t]*!")
_CALLS = ("get_ipython().system(", "get_ipython().getoutput(")
_RAN_OUT = re.compile(r"end.of.file|\bEOF\b")
"""How a shell says that more lines could complete the command."""
_PLAIN_WORDS = re.compile(r"""(?:[\w ./=:,@%+*?~-]|'[^'\0]*'|"[^"$`\\\0]*")*+\n""")
_KEYWORD = re.compile(
    r" *(?:if|then|elif|else|fi|case|esac|for|select|while|until|do|done|in|function|time|coproc)\b"
)


class _Malformed(Exception):
    """No further line could make the command valid. The message is the shell's."""


def transform(lines: list[str]) -> list[str]:
    """Turn each `!` command, however many lines it has, into one call.

    Raises `SyntaxError` for a command that is unfinished or malformed, so that nothing in the cell runs.
    """
    source = re.findall(r"[^\n]*\n", "".join(lines))  # a form feed, unlike for IPython, ends no line
    python: list[str] = []
    number = 0
    while number < len(source):
        line = source[number]
        head = _UP_TO_COMMAND.match(line)
        call = _call_up_to_argument(python, head[0], line[head.end() :]) if head else None
        if head is None or call is None:
            python.append(line)
            number += 1
            continue
        indent = line.removesuffix(line.lstrip(" \t"))
        try:
            command = _read_command(line[head.end() :], source[number + 1 :], indent)
        except Unfinished as missing:
            raise SyntaxError(f"Nothing ran: the ! command on line {number + 1} lacks {missing}.") from None
        except _Malformed as error:
            raise SyntaxError(f"Nothing ran: the ! command on line {number + 1} is wrong.\n{error}") from None
        length = command.count("\n") + 1
        python.append(f"{call}{command!r})\n")
        python += itertools.repeat("\n", length - 1)  # later lines keep their numbers
        number += length
    return python


def _call_up_to_argument(before: list[str], head: str, rest: str) -> str | None:
    """Return the call that IPython makes of `head`, which ends with `!`, or None if it is no command."""
    # Behind a #, the rest cannot upset Python's tokenizer, and still closes a string that the `!` is in.
    stand_in = f"command #{rest.rstrip()}."
    last = TransformerManager().do_token_transforms([*before, f"{head}{stand_in}\n"])[-1]
    call = last.removesuffix(f"{stand_in!r})\n")
    return call if call.endswith(_CALLS) else None


def _read_command(first: str, following: list[str], indent: str) -> str:
    """Return the command that starts with `first`. Its lines lose the block's indent if all have it."""
    in_block = itertools.takewhile(lambda line: line.startswith(indent) or line.isspace(), following)
    try:
        return _shortest_command(first + "".join(line.removeprefix(indent) for line in in_block))
    except Unfinished:
        if not indent:
            raise
    return _shortest_command(first + "".join(following))


def _shortest_command(text: str) -> str:
    """Return the fewest lines from the start of the text that the shell takes as whole."""
    scanner = Scanner(text.replace("\r\n", "\n"))
    while not scanner.is_at_end:
        scanner.read_line()
        command = scanner.text[: scanner.position]
        values = [found for found in scanner.references if found.is_braced and found.quoting is Quoting.NONE]
        if _is_whole(replaced(command, [(value, "value") for value in values])):
            return command.removesuffix("\n")
    raise Unfinished("its end: a done, fi, esac or }, or a command after | or &&")


def _is_whole(command: str) -> bool:
    """Ask the shell whether a command is complete. It runs nothing under -n. Raises `_Malformed`."""
    if _PLAIN_WORDS.fullmatch(command) and not _KEYWORD.match(command):
        return True  # which saves starting a shell
    given = command.encode(errors="replace")
    checked = processes.run_blocking([shell_path(), "-n"], given, env={"LC_ALL": "C"}, leads="group")
    complaint = checked.stderr.decode(errors="replace").partition("\n")[0]
    if _RAN_OUT.search(complaint):
        return False
    if checked.code:
        raise _Malformed(complaint)
    return True
