"""`whorl -p` and `whorl --detach`."""

import argparse
import contextlib
import sys

from whorl.cli import arguments
from whorl.cli.inputs import Inputs
from whorl.client import blocking, methods
from whorl.client.session_handle import caller
from whorl.core.home import Home
from whorl.core.text import typed_name
from whorl.frontends.printing.conversation import converse
from whorl.frontends.printing.progress import Progress


def run(options: argparse.Namespace, home: Home) -> int:
    progress = Progress(sys.stderr)
    waits = not options.detach
    opening = caller() | arguments.opening(options) | {"one_shot": waits}
    with Inputs(home) as inputs, contextlib.ExitStack() as stack:
        inputs.gather(options)
        handle = stack.enter_context(blocking.session(home, progress.show, progress.detailed and waits))
        stack.callback(progress.clear)
        opened = blocking.run(handle.open_and_watch(opening))
        if opened["joined"]:
            progress.line(
                f"The session {handle.id} is at work or has a schedule. "
                "It keeps its environment, and runs on without you."
            )
        elif progress.detailed and waits:
            progress.line(f"{opened['model']} in {opened['cwd']}, session {handle.id}", "2")
        if goal := arguments.goal(options):
            blocking.run(handle.command(goal))
        mode: methods.Mode = "follow_up" if opened["joined"] and not opened["is_asking"] else "steer"
        code = converse(handle, inputs.messages, inputs.attachments, progress, mode, waits, prints=waits)
        if options.worktree and code != 130:
            when = "Next" if waits else "When it has finished"
            progress.line(f"{when}: whorl review {typed_name(options.name, handle.id)}")
        if options.detach:
            print(handle.id)
        return code
