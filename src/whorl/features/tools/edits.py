"""The diffs of those edits that the checkpoints do not cover."""

from pathlib import Path

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import FileUndo
from whorl.core.log.entries import ChangeSet, FileEdited
from whorl.features.tools import stubs


class Edits(Feature):
    @command(stubs.file_edited, hidden=True)
    async def edited(self, path: str, diff: str) -> None:
        if not self.agent.feature(FileUndo).shows_changes_to(Path(path)):
            self.agent.append(FileEdited(path, diff), ChangeSet((path,)))
