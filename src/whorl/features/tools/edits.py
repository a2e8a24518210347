"""A record of each `edit()`, so that front ends can show its diff."""

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.client import items
from whorl.core.log.entries import Entry, FileEdited
from whorl.features.tools import stubs


class Edits(Feature):
    kernel_code = {"whorl.features.tools.in_kernel.editing": ("edit",)}

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if isinstance(entry, FileEdited):
            return items.Edit(entry.path, entry.diff)
        return None

    @command(stubs.file_edited, hidden=True)
    async def edited(self, path: str, diff: str) -> None:
        self.agent.append(FileEdited(path, diff))
