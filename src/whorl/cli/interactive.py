"""Starting the terminal interface."""

import argparse
import gc
import os
import select
import sys
import termios
from typing import Any

from whorl.cli import arguments
from whorl.cli.inputs import Inputs
from whorl.client import launch
from whorl.client.session_handle import caller
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.text import inert, without_escapes

_INPUT_MODES, _LOCAL_MODES = 0, 3


def run(options: argparse.Namespace, home: Home) -> int:
    opening, inputs = caller() | arguments.opening(options), Inputs(home)
    inputs.gather(options, may_be_empty=True)
    if is_choosing := opening.get("resume") == "":
        del opening["resume"]
    opening["one_shot"] = options.no_session  # an unlisted session could never be found again
    try:
        return show(
            home,
            opening,
            messages=inputs.messages,
            attachments=inputs.attachments,
            goal=arguments.goal(options),
            is_choosing=is_choosing,
        )
    finally:
        inputs.discard()


def show(home: Home, opening: dict[str, Any], **plan: Any) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("This needs a terminal. `whorl list` prints the sessions.")
    # From now, so that keys typed during start-up are neither echoed nor cooked.
    before, raw = termios.tcgetattr(0), termios.tcgetattr(0)
    raw[_INPUT_MODES] &= ~termios.ICRNL
    raw[_LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON)
    termios.tcsetattr(0, termios.TCSANOW, raw)
    typed = os.read(0, 4096).decode(errors="ignore") if select.select([0], [], [], 0)[0] else ""
    try:
        launch.start(home)
        gc.disable()
        from whorl.frontends.tui.app import Plan, Whorl

        gc.freeze()
        gc.enable()
        (app := Whorl(home, Plan(opening, before, without_escapes(typed), **plan))).run()
    finally:
        termios.tcsetattr(0, termios.TCSANOW, before)
    if isinstance(app.return_value, Exception):
        raise app.return_value
    if app.return_value:
        print(inert(app.return_value))
    return app.return_code or 0
