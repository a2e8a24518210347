"""Starting the terminal interface."""

import argparse
import gc
import os
import select
import sys
import termios
import tty
from typing import Any

from whorl.cli import arguments
from whorl.cli.inputs import Inputs
from whorl.client import launch
from whorl.client.session_handle import caller
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.text import escaped_controls, without_escapes


def run(options: argparse.Namespace, home: Home) -> int:
    opening = caller() | arguments.opening(options)
    opening["one_shot"] = options.no_session  # an unlisted session could never be found again
    opening["answers_questions"] = True
    is_choosing = opening.get("resume") == ""
    if is_choosing:
        del opening["resume"]
    with Inputs(home) as inputs:
        inputs.gather(options, may_be_empty=True)
        given = {"messages": inputs.messages, "attachments": inputs.attachments}
        return show(home, opening, goal=arguments.goal(options), is_choosing=is_choosing, **given)


def show(home: Home, opening: dict[str, Any], **plan: Any) -> int:
    """Run the terminal interface, and return its exit code. `plan` has fields of its `Plan`."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("This needs a terminal. `whorl list` prints the sessions.")
    # From now, so that keys typed during start-up are neither echoed nor cooked.
    before = termios.tcgetattr(0)
    raw = termios.tcgetattr(0)
    raw[tty.IFLAG] &= ~termios.ICRNL
    raw[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON)
    termios.tcsetattr(0, termios.TCSANOW, raw)
    typed = os.read(0, 4096).decode(errors="ignore") if select.select([0], [], [], 0)[0] else ""
    try:
        launch.start(home)
        gc.disable()
        from whorl.frontends.tui.app import Plan, Whorl

        gc.freeze()
        gc.enable()
        app = Whorl(home, Plan(opening, before, without_escapes(typed), **plan))
        app.run()
    finally:
        termios.tcsetattr(0, termios.TCSANOW, before)
    if isinstance(app.return_value, Exception):
        raise app.return_value
    if app.return_value:
        print(escaped_controls(app.return_value))
    return app.return_code or 0
