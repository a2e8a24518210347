"""The list under the prompt, of commands after a / and of files after an @."""

import asyncio
import re
import time

from whorl.frontends.tui import mentions
from whorl.frontends.tui.editor import Editor
from whorl.frontends.tui.rows import MOVES, Rows, simple

_ROWS = 6
_FRESH_FOR = 10


class Completion(Rows):
    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self.commands: dict[str, str] = {}
        """With their descriptions."""
        self.cwd, self.display = "", False
        self._editor, self._typed, self._dismissed = editor, "", ""
        self._files, self._listed_at, self._listed_in = list[str](), -float("inf"), ""

    def update(self, afresh: bool = False) -> None:
        before = self._editor.before_cursor
        match = re.fullmatch(r"(/[\w:.-]*)", before) or mentions.TYPED.search(before[-500:])
        typed = match[1] if match and match[1] != self._dismissed else ""
        if typed == self._typed and not afresh:
            return
        self._typed, self._dismissed = typed, self._dismissed * bool(match)
        if typed.startswith("/"):
            names = sorted(
                (each for each in self.commands if typed[1:] in each),
                key=lambda each: (not each.startswith(typed[1:]), each),
            )
            column = max(map(len, names), default=0) + 1
            rows = [
                simple(f"/{each}", f"/{each}", self.commands[each], f"/{each} ", column) for each in names
            ]
        elif typed:
            if time.monotonic() > self._listed_at + _FRESH_FOR or self._listed_in != self.cwd:
                self._listed_at, self._listed_in = time.monotonic(), self.cwd
                self.run_worker(self._list_files())
            paths = mentions.offers(typed[1:].removeprefix('"'), self._files, self.cwd)
            rows = [simple(f"@{each}", each, value=mentions.written(each)) for each in paths]
        else:
            rows = []
        self.show(rows)
        self.display, self.styles.height = bool(rows), min(len(rows), _ROWS)

    def takes(self, key: str) -> bool:
        if key in ("tab", "enter", "escape", *MOVES):
            self.update()
        if not (row := self.current):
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
        """Until something else is typed."""
        self.update()
        self._dismissed = self._typed
        self.update()

    async def _list_files(self) -> None:
        files = await asyncio.to_thread(mentions.project_files, cwd := self.cwd)
        self._files = files if cwd == self.cwd else self._files
        self.update(afresh=True)
