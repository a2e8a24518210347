"""Running a user's messages and slash commands in a session, one after another."""

from __future__ import annotations

import sys

from whorl.client.connection import Disconnected
from whorl.client.remote import Remote, printed
from whorl.core.text import inert
from whorl.frontends.printing.progress import Progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

EXIT_CODES = {"finished": 0, "failed": 1, "limit": 3, "interrupted": 130}


def converse(
    remote: Remote,
    messages: list[str],
    attachments: list[dict[str, Any]],
    progress: Progress,
    mode: str = "steer",
    waits: bool = True,
    prints: bool = True,
    on_step: Callable[[str | None], None] | None = None,
) -> int:
    """stdout gets the last answer, and the output of any commands that come after it.

    `mode` is the first message's. Unless it `waits`, messages are only queued, and commands run at once.
    With `on_step`, nothing is printed: it is called after each, with the output if that is a command's.
    """
    has_commands = any(text.lstrip().startswith("/") for text in messages)
    parsed = remote.ask("parse", texts=messages) if has_commands else [None] * len(messages)
    steps = list(zip(messages, parsed, strict=True))
    if attachments and all(command for _, command in steps):
        steps.append(("", None))
    last_message = max((number for number, (_, command) in enumerate(steps) if not command), default=-1)
    for number, (text, command) in enumerate(steps):
        if command:
            name, arguments = command
            is_awaited_pass = waits and name == "refine.now"
            output = _refine(remote, arguments) if is_awaited_pass else remote.command(name, arguments)
            is_started = isinstance(output, dict) and "started" in output
            if isinstance(output, dict) and "moved_to" in output:
                remote.move(output["moved_to"])
            elif is_started:
                progress.line(output["text"])
                outcome = remote.ask("wait", key=output["started"]) if waits else None
                if outcome and (code := ending(outcome, progress)):
                    return code
                output = outcome and outcome["text"]
            elif waits:
                remote.ask("wait", final=False)
            output = printed(output)
        else:
            key = remote.send(text, attachments, mode)
            attachments, output, mode = [], None, "follow_up"
            if waits:
                outcome = remote.ask("wait", final=number == last_message, key=key)
                if code := ending(outcome, progress):
                    return code
                output = outcome["text"]
        if on_step:
            on_step(output if command and not is_started else None)
        elif output and number >= last_message and prints:
            progress.clear()
            print(inert(output) if sys.stdout.isatty() else output, flush=True)
        elif output and (command or progress.detailed):
            progress.line(output)
    return 0


def _refine(remote: Remote, arguments: dict[str, Any]) -> Any:
    """A pass is in the log, so it goes on after a crash, though the command that waited for it does not."""
    before = remote.ask("command", name="refine.status", arguments={})
    try:
        return remote.command("refine.now", arguments)
    except Disconnected:
        remote.ask("wait", final=False)
        last = remote.ask("command", name="refine.status", arguments={})["last"]
        if before["pending"] or last == before["last"] or last["status"] not in ("applied", "unchanged"):
            raise
        return last["text"]


def ending(outcome: dict[str, str], progress: Progress) -> int:
    if outcome["status"] != "finished":
        progress.line(f"whorl: {outcome['text']}")
    return EXIT_CODES[outcome["status"]]
