"""Project settings that change under a cell count for nothing until the user has seen them.

A mount can keep a file read-only, but cannot keep a first one from being made, and some systems have none.
"""

import contextlib
import os

from whorl import trust
from whorl.agent.agent import Agent
from whorl.agent.feature import Feature, Proposal
from whorl.home import project_root
from whorl.kernel.process import Kernel
from whorl.messages import ToolCall


class Tampering(Feature):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._mark: tuple[int, ...] | None = None
        """Of the file, while code of the agent's may be running."""

    async def before_cell(self, call: ToolCall) -> Proposal:
        if self._mark is None and self.agent.settings.sandbox != "off":
            self._mark = self._look()
        return ()

    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        self._compare()

    async def close(self) -> None:
        self._compare()

    def _compare(self) -> None:
        if self._mark is None:
            return
        if (now := self._look()) and now != self._mark:
            trust.doubt(self.agent.home, root := project_root(self.agent.root.cwd))
            self.agent.root.say(
                f"{trust.settings_of(root)} changed while a cell ran. "
                "None of it applies until you have read it and run `whorl trust` there."
            )
        self._mark = now if self.agent.has_background_work else None

    def _look(self) -> tuple[int, ...]:
        with contextlib.suppress(OSError):
            found = os.stat(trust.settings_of(project_root(self.agent.root.cwd)))
            return found.st_ino, found.st_ctime_ns, found.st_size
        return ()
