"""The diffs of the file functions: for the model, and for the user where the checkpoints have none."""

from pathlib import Path

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import FileUndo
from whorl.agent.roles import KernelRole
from whorl.core.log.entries import ChangeSet, FileEdited
from whorl.core.text import count
from whorl.features.tools import stubs
from whorl.kernel.process import Kernel

_DIFFS_IN_A_CELL = 12


class Edits(Feature, KernelRole):
    """The model's diffs go below the cell's output and not in it, or the user would see each one twice."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._excerpts: list[str] = []
        self._left_out = 0

    @command(stubs.file_edited, hidden=True)
    async def edited(self, path: str, diff: str, excerpt: str) -> None:
        size = sum(map(len, self._excerpts)) + len(excerpt)
        has_room = len(self._excerpts) < _DIFFS_IN_A_CELL and size <= self.agent.settings.output_limit
        if excerpt and has_room:
            self._excerpts.append(excerpt)
        elif excerpt:
            self._left_out += 1
        if not self.agent.feature(FileUndo).shows_changes_to(Path(path)):
            self.agent.append(FileEdited(path, diff), ChangeSet((path,)))

    async def after_cell(self, kernel: Kernel, cell: int) -> str | None:
        parts, self._excerpts = self._excerpts, []
        if self._left_out:
            parts.append(f"[{count(self._left_out, 'more diff')} not shown]")
            self._left_out = 0
        text = "\n".join(parts)
        if text:
            await self.agent.secrets.learn(text)  # which the log then masks
        return text
