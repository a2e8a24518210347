"""The class that every capability beyond "call the model, run its cell" is built on."""

from collections.abc import Sequence
from typing import ClassVar

from whorl.agent.agent import Agent
from whorl.client.items import Item
from whorl.core.log.entries import Entry
from whorl.core.log.fold import Fold
from whorl.kernel.frames import KernelCode


class Feature:
    """One capability of one agent. Override what you need, and mark methods with `@command`.

    A plugin may rely only on the members that docs/programming/python.md lists. Whorl's own features can also
    subclass a role (`roles.py`) to be asked more, or an interface (`interfaces.py`) to serve other features.
    """

    guide: ClassVar[str] = ""
    """What the model must know to use it. This follows the base prompt, so it may never vary."""
    folds: ClassVar[tuple[type[Fold], ...]] = ()
    """The folds that it reads, so that the log builds them as it opens."""
    kernel_code: ClassVar[KernelCode] = {}
    """Its modules that every kernel imports, each with the names that cells get from it."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    @staticmethod
    def item_for(entry: Entry) -> Item | None:
        """Return what front ends show of one of this feature's entries, usually an `items.Event`.

        It has no agent, because it is also asked about logs that are not loaded.
        """
        return None

    async def preamble(self) -> Sequence[str]:
        """Return sections of the system prompt that depend on the session. They freeze until it compacts."""
        return ()

    async def carry_over(self) -> Sequence[str]:
        """Return what the model must still know, word for word, after a compaction. Keep it short."""
        return ()

    def remark(self, output: str) -> str | None:
        """Return a note to go below a cell's output."""
        return None

    async def background(self) -> None:
        """Run for as long as the agent is loaded."""

    async def close(self) -> None:
        """Clean up as the agent unloads. Its loop has stopped; its kernel and log are still there."""
