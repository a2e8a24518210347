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
    programs = [command for variable, command in _PROGRAMS.items() if os.environ.get(variable)]
    for command in (*programs, *[["pbcopy"]] * (sys.platform == "darwin")) if not app.is_headless else ():
        threading.Thread(target=_feed, args=[command, text], daemon=True).start()


def _feed(command: list[str], text: str) -> None:
    with contextlib.suppress(OSError):
        processes.run_blocking(command, text.encode(), 5, stdout=processes.DEVNULL, stderr=processes.DEVNULL)
