"""`whorl -p` and `whorl --detach`."""

import argparse
import contextlib
import sys

from whorl.cli import arguments
from whorl.cli.inputs import Inputs
from whorl.client.remote import Remote, caller
from whorl.core.home import Home
from whorl.frontends.printing.conversation import converse
from whorl.frontends.printing.progress import Progress


def run(options: argparse.Namespace, home: Home) -> int:
    progress, inputs, waits = Progress(sys.stderr), Inputs(home), not options.detach
    opening = caller() | arguments.opening(options) | {"one_shot": waits}
    with contextlib.ExitStack() as stack:
        stack.callback(inputs.discard)
        inputs.gather(options)
        remote = stack.enter_context(
            contextlib.closing(Remote(home, progress.show, progress.detailed and waits))
        )
        stack.callback(progress.clear)
        opened = remote.open(opening)
        if opened["joined"]:
            progress.line(
                f"The session {remote.id} is at work or has a schedule. "
                "It keeps its environment, and runs on without you."
            )
        elif progress.detailed and waits:
            progress.line(f"{opened['model']} in {opened['cwd']}, session {remote.id}", "2")
        if goal := arguments.goal(options):
            remote.command("goal.set", goal)
        mode = "follow_up" if opened["joined"] else "steer"
        code = converse(remote, inputs.messages, inputs.attachments, progress, mode, waits, prints=waits)
        if options.detach:
            print(remote.id)
        return code
