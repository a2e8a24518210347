"""Getting the user's attention through their terminal: its title, its bell and a desktop notice."""

import base64
import os
from collections.abc import Callable

from whorl.core.stubs import Json
from whorl.core.text import clip, escaped_controls

_SAVE_TITLE = "\x1b[22;2t"
_RESTORE_TITLE = "\x1b]2;\x1b\\\x1b[23;2t"  # cleared first, for a terminal that keeps no titles
_LONGEST_NAME = 40


class Alerts:
    """Keeps the title current, and rings once for each question or outcome that comes while it is shown."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self.is_on = True
        self.has_focus = False
        """Whether the terminal has said that it is the window in use. Some never say."""
        self._write = write
        self._title = ""
        self._session = ""
        self._news = 0

    def show(self, facts: Json) -> None:
        """Take note of the latest answer to `glance`."""
        if not self.is_on or "status" not in facts or facts["is_subagent"]:
            return
        name = clip(escaped_controls(" ".join((facts["name"] or facts["title"]).split())), _LONGEST_NAME)
        title = f"{facts['status']} · {name} · whorl" if name else "whorl"
        if title != self._title:
            self._write(f"{'' if self._title else _SAVE_TITLE}\x1b]2;{title}\x1b\\")
            self._title = title
        if facts["session"] != self._session:  # the recap tells of what came before
            self._session = facts["session"]
            self._news = facts["news"]
        elif facts["news"] > self._news:
            self._news = facts["news"]
            if not self.has_focus:
                self._write("\a" + _desktop_notice(f"{facts['headline']}: {name}"))

    def close(self) -> None:
        if self._title:
            self._write(_RESTORE_TITLE)
            self._title = ""


def _desktop_notice(text: str) -> str:
    """Return the sequence that this terminal is likely to know. Others ignore it."""
    term = os.environ.get("TERM", "")
    if "KITTY_WINDOW_ID" in os.environ or "kitty" in term:
        sequence = f"\x1b]99;e=1;{base64.b64encode(f'Whorl: {text}'.encode()).decode()}\x1b\\"
    elif "VTE_VERSION" in os.environ or term.startswith(("foot", "rxvt")):
        sequence = f"\x1b]777;notify;Whorl;{text.replace(';', ',')}\x1b\\"
    else:
        sequence = f"\x1b]9;Whorl: {text}\x1b\\"
    if "TMUX" in os.environ:
        return "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\"
    return sequence
