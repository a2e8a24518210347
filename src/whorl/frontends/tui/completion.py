"""The list under the prompt, of commands after a / and of files after an @."""

import asyncio
import re
import time

from whorl.frontends.tui import mentions
from whorl.frontends.tui.editor import Editor
from whorl.frontends.tui.rows import MOVES, Row, Rows, text_row

_ROWS = 6
_FILES_FRESH_FOR = 10


class Completion(Rows):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self.display = False
        self.commands: dict[str, str] = {}
        """The description of each command, by name."""
        self.cwd = ""
        self._editor = editor
        self._typed = self._dismissed = self._listed_in = ""
        self._files: list[str] = []
        self._listed_at = -float("inf")

    def update(self, afresh: bool = False) -> None:
        before = self._editor.before_cursor
        match = re.fullmatch(r"(/[\w:.-]*)", before) or mentions.TYPED.search(before[-500:])
        typed = match[1] if match and match[1] != self._dismissed else ""
        if typed == self._typed and not afresh:
            return
        self._typed = typed
        if not match:
            self._dismissed = ""
        offer = self._command_rows if typed.startswith("/") else self._file_rows
        self.show(offer(typed[1:]) if typed else [])
        self.display = bool(self.rows)
        self.styles.height = min(len(self.rows), _ROWS)

    def takes(self, key: str) -> bool:
        """Act on a key, and return whether it was one for this list."""
        if key in ("tab", "enter", "escape", *MOVES):
            self.update()
        row = self.current
        if not row:
            return False
        if key in MOVES:
            self.move(MOVES[key])
        elif key == "escape":
            self.dismiss()
        elif key == "tab" or (key == "enter" and row.key != self._typed):
            self._editor.complete(len(self._typed), row.value)
            self.update()
        else:
            return False
        return True

    def dismiss(self) -> None:
        """Hide the list until something else is typed."""
        self.update()
        self._dismissed = self._typed
        self.update()

    def _command_rows(self, typed: str) -> list[Row]:
        names = [name for name in self.commands if typed in name]
        names.sort(key=lambda name: (not name.startswith(typed), name))
        column = max(map(len, names), default=0) + 1
        return [text_row(f"/{name}", f"/{name}", self.commands[name], column, f"/{name} ") for name in names]

    def _file_rows(self, typed: str) -> list[Row]:
        if time.monotonic() > self._listed_at + _FILES_FRESH_FOR or self._listed_in != self.cwd:
            self._listed_at = time.monotonic()
            self._listed_in = self.cwd
            self.run_worker(self._list_files(self.cwd))
        paths = mentions.offers(typed.removeprefix('"'), self._files, self.cwd)
        return [text_row(f"@{path}", path, value=mentions.as_typed(path)) for path in paths]

    async def _list_files(self, cwd: str) -> None:
        files = await asyncio.to_thread(mentions.project_files, cwd)
        if cwd == self.cwd:
            self._files = files
        self.update(afresh=True)
