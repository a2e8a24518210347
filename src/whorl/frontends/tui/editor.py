"""Where the user types: the prompt, and the one-line field of lists and dialogs."""

import enum
import os
import re
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from textual import events
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual.binding import Binding
from textual.widgets import Input, TextArea

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.search_paths import without_projects
from whorl.core.text import count, decode, encodable, escaped_controls, unix_lines

_PASTE_LABEL = r"\[paste \d+: [\w, ]+\]"
_LONG_LINES = 10
_LONG_CHARACTERS = 2000


class _Key(enum.StrEnum):
    ALT_ENTER = "alt+enter"


# Most terminals, and tmux, send Alt+Enter like this. Textual would wait for more, and then call it Enter.
ANSI_SEQUENCES_KEYS["\x1b\r"] = (_Key.ALT_ENTER,)  # type: ignore[index]


async def _run_at_once(widget: "Editor | Field", event: events.Key) -> None:
    """Give a key to the widget's owner, or else run its binding.

    Textual runs bindings later than it inserts letters, so in a burst of keys they would be out of order.
    """
    if not widget.intercept(event.key):
        bindings = Binding.make_bindings(widget.BINDINGS)
        action = {binding.key: binding.action for binding in bindings}.get(event.key)
        if action is None:
            return
        await widget.run_action(action)
    event.stop()
    event.prevent_default()


class Field(Input):
    def __init__(self, intercept: Callable[[str], bool], value: str = "", **options: Any) -> None:
        super().__init__(escaped_controls(value), compact=True, **options)
        self.cursor_blink = False
        self.intercept = intercept

    async def _on_key(self, event: events.Key) -> None:
        await _run_at_once(self, event)

    def _on_paste(self, event: events.Paste) -> None:
        """Clean the text before `Input` takes it."""
        event.text = escaped_controls(unix_lines(event.text).strip())


class Editor(TextArea):
    def __init__(self, intercept: Callable[[str], bool]) -> None:
        """`intercept` sees each key first, and returns whether it has dealt with it."""
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = self.match_cursor_bracket = False
        self.intercept = intercept
        self._pastes: dict[str, str] = {}

    @property
    def full_text(self) -> str:
        """The text, with long pastes in place of their labels."""
        return re.sub(_PASTE_LABEL, lambda match: self._pastes.get(match[0], match[0]), self.text)

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    def put(self, text: str) -> None:
        self.text = self._shown(text, leeway=10)
        self.move_cursor(self.document.end)

    def complete(self, length: int, text: str) -> None:
        """Replace the `length` characters before the cursor."""
        line, column = self.cursor_location
        self.replace(
            escaped_controls(text), (line, column - length), (line, column), maintain_selection_offset=False
        )

    def edit_outside(self) -> None:
        """Run the user's own editor on the text. The app must be suspended."""
        command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "message.md")
            path.write_text(self.full_text, "utf-8")
            words = ["/bin/sh", "-c", f"{command} {shlex.quote(str(path))}"]
            env = without_projects(os.environ)
            editor = processes.run_blocking(
                words, env=env, stdin=None, stdout=None, stderr=None, leads="nothing"
            )
            if code := editor.code:
                raise WhorlError(f"`{command}` ended with exit code {code}, so the message is as it was.")
            self.put(decode(path.read_bytes()).rstrip("\n"))

    async def _on_key(self, event: events.Key) -> None:
        await _run_at_once(self, event)

    async def _on_paste(self, event: events.Paste) -> None:
        event.prevent_default()
        event.stop()
        self.replace(self._shown(unix_lines(event.text)), *self.selection, maintain_selection_offset=False)

    def _shown(self, text: str, leeway: int = 1) -> str:
        """Return the text to put in the prompt, which for a long one is a label."""
        lines = text.count("\n") + 1
        if lines <= _LONG_LINES * leeway and len(text) <= _LONG_CHARACTERS * leeway:
            return escaped_controls(encodable(text))
        size = count(lines, "line") if lines > 1 else count(len(text), "character")
        label = f"[paste {len(self._pastes) + 1}: {size}]"
        self._pastes[label] = text
        return label
