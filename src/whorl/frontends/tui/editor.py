"""The prompt."""

import enum
import os
import re
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from textual import events
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual.binding import Binding
from textual.widgets import TextArea

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.text import count, decode, inert, scrub, unix_lines

_LONG_LINES, _LONG_CHARACTERS = 10, 2000
_ACTIONS = {
    key: each.action for each in TextArea.BINDINGS if isinstance(each, Binding) for key in each.key.split(",")
}


class _Key(enum.StrEnum):
    ALT_ENTER = "alt+enter"


# Most terminals, and tmux, send Alt+Enter like this. Textual would wait for more, and then call it Enter.
ANSI_SEQUENCES_KEYS["\x1b\r"] = (_Key.ALT_ENTER,)  # type: ignore[index]


class Editor(TextArea):
    def __init__(self, on_key: Callable[[str], bool]) -> None:
        """`on_key` sees each key first, and says whether it has dealt with it."""
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = self.match_cursor_bracket = False
        self._intercept, self._pastes = on_key, dict[str, str]()

    @property
    def whole(self) -> str:
        """With long pastes in place of their labels."""
        return re.sub(
            r"\[paste \d+: [\w, ]+\]", lambda match: self._pastes.get(match[0], match[0]), self.text
        )

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    def put(self, text: str) -> None:
        self.text = self._shown(text, 10)
        self.move_cursor(self.document.end)

    def complete(self, length: int, text: str) -> None:
        line, column = self.cursor_location
        self.replace(inert(text), (line, column - length), (line, column), maintain_selection_offset=False)

    def edit_outside(self) -> None:
        """The app must be suspended. This blocks."""
        command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "message.md")).write_text(self.whole, "utf-8")
            words = ["/bin/sh", "-c", f"{command} {shlex.quote(str(path))}"]
            editor = processes.run_blocking(words, stdin=None, stdout=None, stderr=None, leads="nothing")
            if code := editor.code:
                raise WhorlError(f"`{command}` ended with exit code {code}, so the message is as it was.")
            self.put(decode(path.read_bytes()).rstrip("\n"))

    async def _on_key(self, event: events.Key) -> None:
        """All at once. Bindings run later than letters do, and in a burst of keys would run out of order."""
        if self._intercept(event.key):
            pass
        elif event.key in ("shift+enter", "ctrl+j"):
            self.insert("\n")
        elif event.key in _ACTIONS:
            await self.run_action(_ACTIONS[event.key])
        else:
            return
        event.stop()
        event.prevent_default()

    async def _on_paste(self, event: events.Paste) -> None:
        event.prevent_default()
        event.stop()
        self.replace(self._shown(unix_lines(event.text)), *self.selection, maintain_selection_offset=False)

    def _shown(self, text: str, leeway: int = 1) -> str:
        lines = text.count("\n") + 1
        if lines <= _LONG_LINES * leeway and len(text) <= _LONG_CHARACTERS * leeway:
            return inert(scrub(text))
        size = count(lines, "line") if lines > 1 else count(len(text), "character")
        self._pastes[label := f"[paste {len(self._pastes) + 1}: {size}]"] = text
        return label
