"""Noticing project settings that change while a cell runs, so that they wait for the user's trust.

A mount can keep a file read-only, but cannot keep a first one from being made, and some systems have none.
"""

from pathlib import Path

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import KernelRole, Proposal, TurnRole
from whorl.core import files, mcp_servers, trust
from whorl.core.home import project_root
from whorl.core.messages import ToolCall
from whorl.kernel.process import Kernel


class Tampering(Feature, TurnRole, KernelRole):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._versions: dict[Path, object] | None = None
        """Of the files, while code of the agent's may be running."""

    async def before_cell(self, call: ToolCall) -> Proposal:
        if self._versions is None and self.agent.settings.sandbox != "off":
            self._versions = self._present_versions()
        return ()

    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        self._compare()

    async def close(self) -> None:
        self._compare()

    def _compare(self) -> None:
        if self._versions is None:
            return
        root = project_root(self.agent.root.cwd)
        now = self._present_versions()
        for path, version in now.items():
            if version in (None, self._versions.get(path)):
                continue
            is_settings = path == trust.settings_of(root)
            if is_settings:  # a server needs no doubt: it is only ever trusted as the user saw it
                trust.doubt(self.agent.home, root)
            self.agent.root.say(
                f"{path} changed while a cell ran. {'None of it' if is_settings else 'No change'} applies "
                "until you have read it and run `whorl trust` there."
            )
        self._versions = now if self.agent.has_background_work else None

    def _present_versions(self) -> dict[Path, object]:
        root = project_root(self.agent.root.cwd)
        return {
            path: files.version(path) for path in (trust.settings_of(root), mcp_servers.project_file(root))
        }
