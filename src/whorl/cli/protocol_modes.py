"""`--mode json`, `--mode rpc` and `--mode acp`, which serve programs and editors."""

import argparse
import contextlib
import os
import sys
from typing import Any

from whorl.cli import arguments
from whorl.cli.inputs import Inputs
from whorl.client import blocking, launch, methods
from whorl.client.session_handle import caller
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.features.conversation.stubs import describe_models
from whorl.frontends import json_lines
from whorl.frontends.printing.conversation import converse
from whorl.frontends.printing.progress import Progress, discard
from whorl.frontends.rpc import events, prime_format

_WITH_A_USER = {"one_shot": True, "answers_questions": True}
_NOT_FOR_ACP = ("words", "literal", "print", "detach", "latest", "resume", "fork", "context", "goal")


def run_json(options: argparse.Namespace, home: Home) -> int:
    """Do as `-p` does, but print events in place of the answer."""
    progress = Progress(sys.stderr)
    stream = events.Events(lambda event: print(json_lines.encode(event), end="", flush=True))

    def on_message(message: dict[str, Any]) -> None:
        if message.get("event", {}).get("type") in ("status", "progress"):
            progress.show(message)
        elif stream.model:
            stream.hear(message)

    def step_ended(output: str | None) -> None:
        stream.end_run()
        if output is not None:
            stream.model = prime_format.model(blocking.run(handle.command(describe_models()))[0])
            stream.say("command", output)

    with Inputs(home) as inputs, contextlib.ExitStack() as stack:
        inputs.gather(options)
        handle = stack.enter_context(blocking.session(home, on_message, detailed=True, items=False))
        stack.callback(lambda: setattr(stream, "model", {}))  # nothing follows the last event
        opening = caller() | arguments.opening(options) | {"one_shot": True}
        opened = blocking.run(handle.open_and_watch(opening))
        print(json_lines.encode(events.header(opened)), end="", flush=True)
        stream.model = prime_format.model(blocking.run(handle.command(describe_models()))[0])
        stack.callback(stream.cut_off)
        if goal := arguments.goal(options):
            blocking.run(handle.command(goal))
        mode: methods.Mode = "follow_up" if opened["joined"] and not opened["is_asking"] else "steer"
        return converse(handle, inputs.messages, inputs.attachments, progress, mode, on_step=step_ended)


def run_rpc(options: argparse.Namespace, home: Home) -> int:
    import asyncio

    from whorl.frontends.rpc.server import Server

    opening = caller() | arguments.opening(options) | _WITH_A_USER
    with Inputs(home) as inputs:
        inputs.gather(options, may_be_empty=True, with_stdin=False)
        server = Server(home, opening, sys.stdout, Progress(sys.stderr).line)
        server.session.attachments = inputs.attachments
        asyncio.run(server.serve(inputs.messages, arguments.goal(options)))
    discard(sys.stdout)  # whatever is left in it has no reader
    return 0


def run_acp(options: argparse.Namespace, home: Home) -> int:
    if any(getattr(options, name) not in (None, False, []) for name in _NOT_FOR_ACP):
        raise UsageError(
            "--mode acp takes no message, -p, --detach, --context, --goal or session to continue."
        )
    opening = caller() | arguments.opening(options) | _WITH_A_USER
    if options.session_dir:  # each session has a directory of its own
        opening["session_dir"] = os.path.realpath(os.path.expanduser(options.session_dir))
    launch.start(home)
    import asyncio

    from whorl.frontends.acp.serving import serve

    asyncio.run(serve(home, opening))
    return 0


MODES = {"json": run_json, "rpc": run_rpc, "acp": run_acp}
