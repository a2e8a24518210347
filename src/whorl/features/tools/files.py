"""The functions and magics with which the model reads, searches and changes files."""

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.features.tools import stubs


class Files(Feature):
    guide = (
        "Files: `read(path, start=1, lines=None)` shows numbered lines, and its value is the plain text. "
        "`grep(pattern, path='.', glob=None)`. `edit(path, old, new)`, or `edits=[(old, new), ...]`. "
        "`write(path, text)`. A cell that starts `%%writefile PATH` or `%%patch` (a unified diff or "
        "`*** Begin Patch`) takes its text verbatim. All print their results, with diffs."
    )
    kernel_code = {
        "whorl.features.tools.in_kernel.files.editing": ("edit", "write"),
        "whorl.features.tools.in_kernel.files.magics": (),
        "whorl.features.tools.in_kernel.files.patching": ("apply_patch",),
        "whorl.features.tools.in_kernel.files.reading": ("read",),
        "whorl.features.tools.in_kernel.files.searching": ("grep",),
    }

    @command(stubs.hold_keys, hidden=True)
    async def hold_keys(self, keys: str) -> None:
        await self.agent.secrets.learn(keys)

    @command(stubs.output_limit, hidden=True)
    async def output_limit(self) -> int:
        return self.agent.settings.output_limit
