"""The browser of a session's whole trajectory."""

import contextlib
from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.screen import Screen

from whorl.client import items
from whorl.client.session_handle import SessionHandle
from whorl.core.errors import WhorlError
from whorl.core.stubs import Json, Request
from whorl.features.conversation.stubs import fork, go_to_entry, label_entry
from whorl.features.rewind.stubs import rewind_to_entry
from whorl.frontends.tui.blocks import Event
from whorl.frontends.tui.drawing import ACCENT, AGENT, QUIET, quiet, spread, styled
from whorl.frontends.tui.editor import Field
from whorl.frontends.tui.labels import Label, hints
from whorl.frontends.tui.rows import MOVES, Row, Rows, has_words
from whorl.frontends.tui.screens.question import Question
from whorl.frontends.tui.transcript import Transcript
from whorl.frontends.tui.transcript_model import TranscriptModel

_LOOKS = {
    "user": ("you", f"bold {ACCENT}", "bold"),
    "assistant": ("model", "", ""),
    "tool": ("output", QUIET, QUIET),
    "notice": ("notice", QUIET, QUIET),
    "summary": ("summary", "cyan", ""),
}
"""By role: its name, the name's style, and the text's."""
_ACTIONS: dict[str, Callable[[str], Request[object]]] = {
    "enter": rewind_to_entry,
    "ctrl+s": lambda entry: go_to_entry(entry, "summary"),
    "ctrl+f": fork,
}


class Tree(Screen[Request[object] | None]):
    """A list of every entry, above a preview. It is dismissed with the command to run, if any."""

    def __init__(self, handle: SessionHandle, nodes: list[Json]) -> None:
        super().__init__()
        self._handle = handle
        self._entries = nodes
        self._query = ""
        self._rows = Rows("Nothing matches." if nodes else "The session is empty.")
        self._field = Field(self._key, placeholder="Type to filter")
        self._preview = Transcript(lambda: None, lambda text: self.app.copy_to_clipboard(text))
        self._fill(next((node["id"] for node in nodes if node["is_here"]), None))

    def compose(self) -> ComposeResult:
        yield Label(styled(("  Tree", "bold")), quiet(f"{len(self._entries):,} entries"))
        yield from (self._field, self._rows, self._preview)
        yield Label(hints("Enter rewind", "^S with a summary", "^F fork", "^L label", "Esc back"))

    def on_mount(self) -> None:
        self._show_preview()

    def on_input_changed(self) -> None:
        if self._field.value != self._query:
            self._query = self._field.value
            self._fill(self._rows.current and self._rows.current.key)
            self._show_preview()

    def on_click(self) -> None:
        self._show_preview()

    def _fill(self, key: object) -> None:
        rows = []
        for node in self._entries:
            text = f"{_number(node)} {_LOOKS[node['role']][0]} {node['text']} {node['labels']}"
            if has_words(text, self._query):
                rows.append(Row(node["id"], partial(_draw, node), node))
        self._rows.show(rows, key)

    def _key(self, key: str) -> bool:
        self.on_input_changed()
        row = self._rows.current
        if key in MOVES:
            self._rows.move(MOVES[key])
            self._show_preview()
        elif not self.is_active:
            pass
        elif key in ("escape", "ctrl+c"):
            self.dismiss(None)
        elif key in _ACTIONS and row:
            self.dismiss(_ACTIONS[key](str(row.key)))
        elif key == "ctrl+l" and row:
            question = Question(f"Label entry {row.key}", "One word, for /tree and /fork.")
            self.app.push_screen(question, partial(self._label, row.value))
        else:
            return False
        return True

    async def _label(self, node: Json, name: str | None) -> None:
        try:
            if name:
                await self._handle.command(label_entry(name, str(node["id"])))
                node["labels"] = [*node["labels"], name]
                self._rows.refresh()
        except WhorlError as error:
            self._preview.model.add(Event("error", str(error)))
            self._preview.follow()

    def _show_preview(self) -> None:
        async def fetch(entry: int) -> None:
            with contextlib.suppress(WhorlError):
                page = await self._handle.page(self._handle.log, 1, head=entry)
                model = TranscriptModel.of(page, self._handle.cwd)
                model.blocks = model.blocks or [Event("note", _hidden_text(logged.item)) for logged in page]
                self._preview.show(model)
                self._preview.toggle_all()
                self._preview.move(-(1 << 20))

        if row := self._rows.current:
            self.run_worker(partial(fetch, row.value["id"]), exclusive=True)  # type: ignore[arg-type]


def _draw(node: Json, width: int) -> Text:
    role, colour, style = _LOOKS[node["role"]]
    labels = "".join(f"[{label}] " for label in node["labels"])
    left = styled((node["indent"], QUIET), (f"{role:8}", colour), (labels, AGENT), (node["text"], style))
    right = styled(("here " if node["is_here"] else "", ACCENT), (_number(node), QUIET))
    return spread(left, right, width)


def _number(node: Json) -> str:
    return f"cell {node['cell']}" if node["cell"] else str(node["id"])


def _hidden_text(item: items.Item | None) -> str:
    """Return the text of an item that the conversation leaves out."""
    match item:
        case items.Event():
            return item.detail
        case items.Prompt():
            return items.text_of(item.parts)
    return ""
