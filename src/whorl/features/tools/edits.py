"""A record of each `edit()`, so that front ends can show its diff."""

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.core.log.file_entries import FileEdited
from whorl.features.tools import stubs


class Edits(Feature):
    kernel_code = {"whorl.features.tools.in_kernel.editing": ("edit",)}

    @command(stubs.file_edited, hidden=True)
    async def edited(self, path: str, diff: str) -> None:
        self.agent.append(FileEdited(path, diff))
