"""The browser of a session's whole trajectory."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.screen import Screen

from whorl.client import items
from whorl.client.session_handle import SessionHandle
from whorl.core.errors import WhorlError
from whorl.core.stubs import Request
from whorl.features.conversation.stubs import fork, go_to_entry, label_entry
from whorl.frontends.tui import drawing
from whorl.frontends.tui.blocks.event import Event
from whorl.frontends.tui.labels import Label, hints
from whorl.frontends.tui.rows import MOVES, Row, Rows
from whorl.frontends.tui.screens.field import Field
from whorl.frontends.tui.screens.question import Question
from whorl.frontends.tui.transcript import Transcript
from whorl.frontends.tui.transcript_model import TranscriptModel

Node = dict[str, Any]

_LOOKS = {
    "user": ("you", f"bold {drawing.ACCENT}", "bold"),
    "assistant": ("model", "", ""),
    "tool": ("output", drawing.QUIET, drawing.QUIET),
    "notice": ("notice", drawing.QUIET, drawing.QUIET),
    "summary": ("summary", "cyan", ""),
}
_ACTIONS: dict[str, Callable[[str], Request[object]]] = {
    "enter": go_to_entry,
    "ctrl+s": lambda entry: go_to_entry(entry, "summary"),
    "ctrl+f": fork,
}


class Tree(Screen[Request[object] | None]):
    """It ends with the command to run, if any."""

    def __init__(self, handle: SessionHandle, nodes: list[Node]) -> None:
        super().__init__()
        self._handle, self._entries, self._query = handle, nodes, ""
        self._rows, self._field = (
            Rows("Nothing matches." if nodes else "The session is empty."),
            Field(self._key, placeholder="Type to filter"),
        )
        self._preview = Transcript(lambda: None, lambda text: self.app.copy_to_clipboard(text))
        self._fill(next((each["id"] for each in nodes if each["is_here"]), None))

    def compose(self) -> ComposeResult:
        yield Label(
            drawing.words(("  Tree", "bold")),
            drawing.words((f"{len(self._entries):,} entries", drawing.QUIET)),
        )
        yield self._field
        yield self._rows
        yield self._preview
        yield Label(
            hints(
                ("Enter", "go there"),
                ("^S", "with a summary"),
                ("^F", "fork"),
                ("^L", "label"),
                ("Esc", "back"),
            )
        )

    def on_mount(self) -> None:
        self._look()

    def on_input_changed(self) -> None:
        if self._field.value != self._query:
            self._query = self._field.value
            self._fill(self._rows.current and self._rows.current.key)
            self._look()

    def on_click(self) -> None:
        self._look()

    def _fill(self, key: object) -> None:
        words = self._query.casefold().split()
        found = (
            n
            for n in self._entries
            if all(
                w in f"{n['id']} {_LOOKS[n['role']][0]} {n['text']} {n['labels']}".casefold() for w in words
            )
        )
        self._rows.show([Row(each["id"], partial(_draw, each), each) for each in found], key)

    def _key(self, key: str) -> bool:
        self.on_input_changed()
        row = self._rows.current
        if key in MOVES:
            self._rows.move(MOVES[key])
            self._look()
        elif not self.is_active:
            pass
        elif key in ("escape", "ctrl+c"):
            self.dismiss(None)
        elif key in _ACTIONS and row:
            self.dismiss(_ACTIONS[key](str(row.key)))
        elif key == "ctrl+l" and row:
            self.app.push_screen(
                Question(f"Label entry {row.key}", "One word, for /tree and /fork."),
                partial(self._label, row.value),
            )
        else:
            return False
        return True

    async def _label(self, node: Node, name: str | None) -> None:
        try:
            if name:
                await self._handle.command(label_entry(name, str(node["id"])))
                node["labels"] = [*node["labels"], name]
                self._rows.refresh()
        except WhorlError as error:
            self._preview.model.add(Event("error", str(error)))
            self._preview.follow()

    def _look(self) -> None:
        async def fetch(entry: int) -> None:
            with contextlib.suppress(WhorlError):
                page = await self._handle.page(self._handle.log, 1, head=entry)
                model = TranscriptModel.of(page, self._handle.cwd)
                model.blocks = model.blocks or [Event("note", _words(logged.item)) for logged in page]
                self._preview.show(model)
                self._preview.toggle_all()
                self._preview.move(-(1 << 20))

        if row := self._rows.current:
            self.run_worker(partial(fetch, row.value["id"]), exclusive=True)  # type: ignore[arg-type]


def _draw(node: Node, width: int) -> Text:
    role, colour, style = _LOOKS[node["role"]]
    labels = "".join(f"[{each}] " for each in node["labels"])
    left = drawing.words(
        (node["indent"], drawing.QUIET), (f"{role:8}", colour), (labels, drawing.AGENT), (node["text"], style)
    )
    return drawing.spread(
        left,
        drawing.words(("here " * node["is_here"], drawing.ACCENT), (str(node["id"]), drawing.QUIET)),
        width,
    )


def _words(item: items.Item | None) -> str:
    """Return the text of an item that the conversation leaves out."""
    match item:
        case items.Event():
            return item.detail
        case items.Prompt():
            return items.text_of(item.parts)
    return ""
