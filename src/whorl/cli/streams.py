"""`--mode json` and `--mode rpc`."""

import argparse
import contextlib
import sys
from typing import Any

from whorl.cli import arguments
from whorl.cli.inputs import Inputs
from whorl.client import blocking, methods
from whorl.client.session_handle import caller
from whorl.core.home import Home
from whorl.features.conversation.stubs import describe_models
from whorl.frontends import json_lines
from whorl.frontends.printing.conversation import converse
from whorl.frontends.printing.progress import Progress, discard
from whorl.frontends.rpc import events, prime_format


def run_json(options: argparse.Namespace, home: Home) -> int:
    """`-p`, with events in place of the answer."""
    progress, inputs = Progress(sys.stderr), Inputs(home)
    told = events.Events(lambda event: print(json_lines.encode(event), end="", flush=True))

    def hear(message: dict[str, Any]) -> None:
        if message.get("event", {}).get("type") in ("status", "progress"):
            progress.show(message)
        elif told.model:
            told.hear(message)

    def step_ended(output: str | None) -> None:
        told.end_run()
        if output is not None:
            told.model = prime_format.model(blocking.run(handle.command(describe_models()))[0])
            told.say("command", output)

    with contextlib.ExitStack() as stack:
        stack.callback(inputs.discard)
        inputs.gather(options)
        handle = stack.enter_context(blocking.session(home, hear, detailed=True, items=False))
        stack.callback(lambda: setattr(told, "model", {}))  # nothing follows the last event
        opening = caller() | arguments.opening(options) | {"one_shot": True}
        opened = blocking.run(handle.open_and_watch(opening))
        print(json_lines.encode(events.header(opened)), end="", flush=True)
        told.model = prime_format.model(blocking.run(handle.command(describe_models()))[0])
        stack.callback(told.cut_off)
        if goal := arguments.goal(options):
            blocking.run(handle.command(goal))
        mode: methods.Mode = "follow_up" if opened["joined"] else "steer"
        return converse(handle, inputs.messages, inputs.attachments, progress, mode, on_step=step_ended)


def run_rpc(options: argparse.Namespace, home: Home) -> int:
    import asyncio

    from whorl.frontends.rpc.server import Server

    inputs, opening = Inputs(home), caller() | arguments.opening(options) | {"one_shot": True}
    try:
        inputs.gather(options, may_be_empty=True, with_stdin=False)
        server = Server(home, opening, sys.stdout, Progress(sys.stderr).line)
        server.session.attachments = inputs.attachments
        asyncio.run(server.serve(inputs.messages, arguments.goal(options)))
    finally:
        inputs.discard()
    discard(sys.stdout)  # whatever is left in it has no reader
    return 0
