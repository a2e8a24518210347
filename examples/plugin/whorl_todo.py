"""A Whorl plugin: the agent keeps a list of things to do, and the user can see it."""

from pathlib import Path

import whorl


class Todo(whorl.Feature):
    guide = "`todo.add(text)` notes something for the user to do later."

    @property
    def _file(self) -> Path:
        return self.agent.home.path / "todo.txt"

    @whorl.command("todo.add", kernel=True)
    async def add(self, text: str) -> str:
        """Note something for the user to do."""
        with self._file.open("a", encoding="utf-8") as file:
            file.write(f"- {' '.join(text.split())}\n")
        return "Noted."

    @whorl.command("todo.show", slash="todo")
    async def show(self) -> str:
        """Show what there is to do."""
        return self._file.read_text("utf-8").rstrip() if self._file.exists() else "Nothing."
