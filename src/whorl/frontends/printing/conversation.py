"""Running a user's messages and slash commands in a session, one after another."""

from __future__ import annotations

import sys

from whorl.client import methods
from whorl.client.blocking import run
from whorl.client.connection import Disconnected
from whorl.client.session_handle import SessionHandle, printed
from whorl.core.stubs import Request
from whorl.core.text import escaped_controls
from whorl.frontends.printing.progress import Progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

EXIT_CODES = {"finished": 0, "failed": 1, "limit": 3, "interrupted": 130}


def converse(
    handle: SessionHandle,
    messages: list[str],
    attachments: list[dict[str, Any]],
    progress: Progress,
    mode: methods.Mode = "steer",
    waits: bool = True,
    prints: bool = True,
    on_step: Callable[[str | None], None] | None = None,
) -> int:
    """Send each message or run each command, and return the exit code.

    stdout gets the last answer, and the output of any commands that come after it.


    `mode` is the first message's. Unless it `waits`, messages are only queued, and commands run at once.
    With `on_step`, nothing is printed: it is called after each, with the output if that is a command's.
    """
    steps = [(text, run(handle.parse(text))) for text in messages]
    if attachments and all(command for _, command in steps):
        steps.append(("", None))
    last_message = max((number for number, (_, command) in enumerate(steps) if not command), default=-1)
    for number, (text, command) in enumerate(steps):
        key = output = None
        if command:
            result = run(_see_through(handle, command) if waits else handle.command(command))
            match result:
                case {"moved_to": log}:
                    run(handle.open_and_watch(handle.reopening(log)))
                case {"started": key}:
                    progress.line(result["text"])
                case _ if waits:
                    run(handle.wait(final=False))
            output = "" if key else printed(result)
        else:
            key = run(handle.send(text, attachments, mode))
            attachments = []
            mode = "follow_up"
        if key and waits:
            is_final = bool(command) or number == last_message
            outcome = run(handle.wait(is_final, key, leaving=number == len(steps) - 1 and not on_step))
            if code := ending(outcome, progress):
                return code
            output = outcome["text"]
        if on_step:
            on_step(None if key else output)
        elif output and number >= last_message and prints:
            progress.clear()
            print(escaped_controls(output) if sys.stdout.isatty() else output, flush=True)
        elif output and (command or progress.detailed):
            progress.line(output)
    return 0


async def _see_through(handle: SessionHandle, command: Request[Any]) -> Any:
    """Run a command. A pass of `/refine` is in the log, so it goes on after a crash and is waited for."""
    from whorl.features.learning.stubs import refine, refine_status

    if not command.is_for(refine):
        return await handle.command(command)
    before = await handle.ask(refine_status())
    try:
        return await handle.command(command)
    except Disconnected:
        await handle.wait(final=False)
        last = (await handle.ask(refine_status()))["last"]
        if before["pending"] or last == before["last"] or last["status"] not in ("applied", "unchanged"):
            raise
        return last["text"]


def ending(outcome: dict[str, str], progress: Progress) -> int:
    """Return the exit code for an outcome, and say why if the work did not finish."""
    if outcome["status"] != "finished":
        progress.line(f"whorl: {outcome['text']}")
    return EXIT_CODES[outcome["status"]]
