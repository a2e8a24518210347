"""The seam: everything beyond "call the model, run its cell" is a feature."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from whorl.client.items import Item
from whorl.core.log.entries import Entry, Failure
from whorl.core.log.fold import Fold
from whorl.core.messages import ToolCall
from whorl.kernel.frames import KernelCode, Start
from whorl.kernel.process import Kernel

if TYPE_CHECKING:
    from whorl.agent.agent import Agent
    from whorl.agent.commands import SlashAlias

Proposal = Sequence[Entry]

EVERYWHERE = Path("/")


class Feature:
    """One instance serves one agent. Override what you need, and mark methods with `@command`.

    A plugin may rely only on the members that docs/python.md lists.
    """

    guide: ClassVar[str] = ""
    """What the model must know to use it. This follows the base prompt, so it may never vary."""
    folds: ClassVar[tuple[type[Fold], ...]] = ()
    """The folds that it reads, so that the log builds them as it opens."""
    kernel_code: ClassVar[KernelCode] = {}
    """Its modules that every kernel imports, each with the names that cells get from it."""

    def __init__(self, agent: "Agent") -> None:
        self.agent = agent

    @staticmethod
    def item_for(entry: Entry) -> Item | None:
        """Return what front ends show of one of this feature's entries, usually an `items.Event`.

        It has no agent, because it is also asked about logs that are not loaded.
        """
        return None

    @property
    def has_background_work(self) -> bool:
        """Whether unloading the agent now would cut something short."""
        return False

    @property
    def allows_network(self) -> bool:
        """Whether the host may reach the network on a cell's behalf."""
        return True

    def web_proxy(self) -> str | None:
        """The proxy through which the host must fetch a page for a cell."""
        return None

    def facts(self) -> dict[str, Any]:
        """For a front end's status line. It must be quick, so a value that takes time is an awaitable."""
        return {}

    def shorthands(self) -> dict[str, "SlashAlias"]:
        """Slash commands that depend on the session, by name."""
        return {}

    async def preamble(self) -> Sequence[str]:
        """Sections of the system prompt that depend on the session. They freeze until it compacts."""
        return ()

    async def digest(self) -> tuple[str, Sequence[Entry]]:
        """A section of the preamble, which the feature keeps current itself, and its record of it."""
        return "", ()

    async def carry_over(self) -> Sequence[str]:
        """What the model must still know, word for word, once the context is compacted. Keep it short."""
        return ()

    # The loop asks these five, feature by feature, commits the first answer that is not empty, and looks
    # again. So they must change nothing themselves, and what they propose must end their reason to propose.

    async def before_request(self) -> Proposal:
        return ()

    async def before_cell(self, call: ToolCall) -> Proposal:
        """A `CellResult` for the call keeps it from running."""
        return ()

    async def after_failure(self, failure: Failure) -> Proposal:
        """If no feature has an answer, the agent halts."""
        return ()

    async def at_rest(self) -> Proposal:
        """This is cancelled if input arrives meanwhile."""
        return ()

    async def while_halted(self) -> Proposal:
        """For chores that the user asks of an agent that has stopped."""
        return ()

    def forbids_call(self, model: str) -> str | None:
        """Why no agent at or below this one may call the model now. It is asked before side calls too."""
        return None

    def confine(self, start: Start) -> Start:
        """Adjust how a kernel starts: its environment, and its confinement hook."""
        return start

    def protected_paths(self) -> Sequence[Path]:
        """Files and folders that no kernel of the tree may change. Only the root's features are asked."""
        return ()

    def allowed_paths(self) -> Sequence[Path]:
        """Real paths that the user has let cells change. Only the root's features are asked."""
        return ()

    def undoable_folder(self) -> Path | None:
        """The most of the project that cells may change unasked. Only the root's features are asked."""
        return EVERYWHERE

    async def before_outside_work(self) -> None:
        """A program outside the agent's kernel is about to work for the running cell, and may write files."""

    def conceals(self, path: Path) -> bool:
        """Whether the agent may not see this file, so that the host must not read it on its behalf."""
        return False

    def remark(self, output: str) -> str | None:
        """A note to go below a cell's output."""
        return None

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        """Before each cell, and on replacing a kernel. Returns a note for the model."""
        return None

    async def prepare_apart(self, kernel: Kernel) -> None:
        """A kernel has started for one piece of work, such as a gate, and will run no cell."""

    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        """The cell has ended, its result is not yet in the log, and the kernel is alive."""

    def kernel_ended(self) -> None:
        pass

    async def interrupted(self) -> None:
        """The agent's loop has been stopped on purpose."""

    async def background(self) -> None:
        """Runs for as long as the agent is loaded."""

    async def settle(self, final: bool) -> None:
        """Return once nothing of this feature's should keep `-p` from its next message, or from ending.

        This is cancelled if the agent wakes meanwhile.
        """

    async def persist(self) -> None:
        """Return once its files in the session's `kernel` folder are up to date, for a fork to share."""

    async def close(self) -> None:
        """The agent is unloading. Its loop has stopped; its kernel and log are still there."""
