"""Running a program with no more rights than a kernel has."""

import marshal
import os
import sys

from whorl.core.interpreter import python_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from whorl.kernel.frames import Start


def command(start: "Start", *arguments: str) -> tuple[list[str], bytes]:
    """Return what to run with `start.env`, and what to send to its standard input."""
    if start.confinement is None:
        return list(arguments), b""
    import msgspec

    policies = msgspec.msgpack.encode(start.policies) if start.policies else b""
    launcher = python_command(__name__, start.confinement.hook, *arguments, site=False)
    return launcher, marshal.dumps((start.confinement.options, policies))


def command_with_input(start: "Start", folder: str, *arguments: str) -> list[str]:
    """Return the command for a program that needs its own standard input.

    The rules go into a file in `folder`, which cells must not be able to reach.
    """
    words, options = command(start, *arguments)
    if options:
        rules = f"{folder}/{os.urandom(8).hex()}.rules"
        with open(rules, "wb") as file:
            file.write(options)
        words[-len(arguments) - 1] += f":{rules}"
    return words


def never_started(program: str, code: int, output: str) -> bool:
    """Return whether it was the launcher that failed. Any exit code could be the program's own."""
    return code != 0 and output.startswith(_failure_prefix(program))


def _failure_prefix(program: str) -> str:
    return f"Cannot run {program}: "


def _fork_supervised(policies: bytes) -> "Callable[[], None]":
    import msgspec

    from whorl.kernel.supervision import standalone
    from whorl.kernel.supervision.policy import Policy

    return standalone.fork(msgspec.msgpack.decode(policies, type=list[Policy]))


def main() -> None:
    """Confine this process as the rules say, and then become the program."""
    module, function, *rules = sys.argv[1].split(":", 2)
    try:
        with open(rules[0] if rules else 0, "rb", closefd=bool(rules)) as file:
            options, policies = marshal.loads(file.read())
        for path in rules:
            os.unlink(path)
        begin_supervision = _fork_supervised(policies) if policies else None
        getattr(__import__(module, fromlist=[function]), function)(**options)
        if begin_supervision:
            begin_supervision()
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(f"{_failure_prefix(sys.argv[2])}{error}")
