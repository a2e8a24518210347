"""Copying, by the terminal's escape sequence and by whatever program the system has for it."""

import contextlib
import os
import sys
import threading
from typing import Any

from textual.app import App

from whorl.core import processes

_PROGRAMS = {
    "TMUX": ["tmux", "load-buffer", "-w", "-"],
    "WAYLAND_DISPLAY": ["wl-copy"],
    "DISPLAY": ["xclip", "-selection", "clipboard"],
}


def copy(app: App[Any], text: str) -> None:
    app.copy_to_clipboard(text)
    if app.is_headless:
        return
    commands = [command for variable, command in _PROGRAMS.items() if os.environ.get(variable)]
    if sys.platform == "darwin":
        commands.append(["pbcopy"])
    for command in commands:
        threading.Thread(target=_feed, args=[command, text], daemon=True).start()


def _feed(command: list[str], text: str) -> None:
    with contextlib.suppress(OSError):
        processes.run_blocking(command, text.encode(), 5, stdout=processes.DEVNULL, stderr=processes.DEVNULL)
