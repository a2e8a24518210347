"""The line in which the user searches the conversation."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from typing import Any

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Input, Static

from whorl.frontends.tui.drawing import ACCENT, BAD, QUIET, styled
from whorl.frontends.tui.editor import Field
from whorl.frontends.tui.shown_session import ShownSession
from whorl.frontends.tui.transcript import Place, Transcript

_KEYS = "↑ earlier · ↓ later · Esc closes"
_EARLIER = -1
_LATER = 1
_PAUSE = 0.15
"""Seconds that a search waits for the next letter, since it unfolds what it finds."""


class Search(Horizontal):
    """Finds text from the latest match backwards, in folded blocks and on pages that are not loaded too."""

    def __init__(
        self,
        session: ShownSession,
        transcript: Transcript,
        editor: Widget,
        attempt: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        super().__init__()
        self._session = session
        self._transcript = transcript
        self._editor = editor
        self._attempt = attempt
        self._field = Field(self._key)
        self._field.can_focus = False  # while it is hidden
        self._state = Static(classes="state")
        self._at: Place | None = None
        self._searched = ""
        self._one_at_a_time = asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield from (Static(styled(("  Find: ", ACCENT)), classes="label"), self._field, self._state)

    def open(self) -> None:
        self.display = self._field.can_focus = self._transcript.is_searched = True
        self._field.value = self._searched = ""
        self._state.update(styled((_KEYS, QUIET)))
        self.screen.set_focus(self._field)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        self._attempt(self._after_typing(event.value))

    def _key(self, key: str) -> bool:
        match key:
            case "enter" | "up" | "ctrl+f":
                self._attempt(self._step(_EARLIER))
            case "down":
                self._attempt(self._step(_LATER))
            case "pageup" | "pagedown":
                self._transcript.move((self._transcript.size.height - 2) * (1 if key == "pagedown" else -1))
            case "escape" | "ctrl+c":
                self.screen.set_focus(self._editor)
                self.display = self._field.can_focus = self._transcript.is_searched = False
                self._transcript.mark(None)
            case _:
                return key in ("tab", "shift+tab")  # which would move the focus away
        return True

    async def _after_typing(self, text: str) -> None:
        await asyncio.sleep(_PAUSE)
        if text == self._field.value != self._searched:
            await self._step(_EARLIER)

    async def _step(self, direction: int) -> None:
        """Go to the next match. New text is looked for from the end."""
        async with self._one_at_a_time:
            text = self._field.value
            if text != self._searched:
                self._searched = text
                self._at = None
                self._transcript.mark(None)
                direction = _EARLIER
            if not text.strip():
                return
            pattern = re.compile(r"\s+".join(map(re.escape, text.split())), re.IGNORECASE)
            found = await self._next(pattern, direction)
            if not self._is_wanted():
                return
            if found:
                self._at = found[0]
                self._transcript.mark(found)
                self._state.update(styled((_KEYS, QUIET)))
            else:
                which = "" if self._at is None else "earlier " if direction == _EARLIER else "later "
                self._state.update(styled((f"No {which}match", BAD), (" · Esc closes", QUIET)))

    def _is_wanted(self) -> bool:
        return self.display and self._field.value == self._searched

    async def _next(self, pattern: re.Pattern[str], direction: int) -> tuple[Place, int] | None:
        at = self._at if self._at and self._at.block in self._session.model.blocks else None
        if at:
            for place, width in self._transcript.places_of(at.block, pattern)[::direction]:
                if place[1:] < at[1:] if direction == _EARLIER else place[1:] > at[1:]:
                    return place, width
        blocks = self._session.model.blocks[::direction]
        passed = set(blocks[: blocks.index(at.block) + 1] if at else ())
        while self._is_wanted():
            for block in self._session.model.blocks[::direction]:
                if block not in passed and pattern.search(block.content()):
                    return self._transcript.places_of(block, pattern)[::direction][0]
                passed.add(block)
            if direction == _LATER or not await self._session.load_earlier():
                break
        return None
