"""The roles that a feature can take on, by subclassing them beside `Feature`.

Any number of features can have a role. The agent asks only those that do, in the order of their list.
One more role, which needs no agent, is in `storage.py`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whorl.agent.commands import SlashAlias
from whorl.core.errors import OverBudget
from whorl.core.log.entries import Entry, Failure
from whorl.core.log.questions import Answered, Asked
from whorl.core.messages import ToolCall
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel

Proposal = Sequence[Entry]


class TurnRole:
    """Steers the loop by proposing entries for the log.

    The loop commits the first proposal that is not empty, and looks again. So these methods must change
    nothing themselves, and what they propose must end their reason to propose.
    """

    async def before_request(self) -> Proposal:
        """Propose entries before the model is called."""
        return ()

    async def before_cell(self, call: ToolCall) -> Proposal:
        """Propose entries before a cell runs. A `CellResult` for the call keeps it from running."""
        return ()

    async def after_failure(self, failure: Failure) -> Proposal:
        """Propose how to go on after a failed model call. If no feature does, the agent halts."""
        return ()

    async def at_rest(self) -> Proposal:
        """Propose entries once the model has answered. This is cancelled if input arrives meanwhile."""
        return ()

    async def while_halted(self) -> Proposal:
        """Propose entries for chores that the user asks of an agent that has stopped."""
        return ()


class KernelRole:
    """Takes part in starting and running the agent's kernels."""

    def confine(self, start: Start) -> Start:
        """Adjust how a kernel starts: its environment, and its confinement hook."""
        return start

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        """Prepare the kernel before each cell, and when it is replaced. Return a note for the model."""
        return None

    async def prepare_apart(self, kernel: Kernel) -> None:
        """Prepare a kernel that has started for one piece of work, such as a gate, and will run no cell."""

    async def after_cell(self, kernel: Kernel, cell: int) -> str | None:
        """React to the end of a cell. Its result is not yet in the log, and the kernel is alive.

        Return any lines that the model alone should read below the result.
        """
        return None

    def kernel_ended(self) -> None:
        """React to the end of the agent's kernel."""

    def before_rewind(self) -> str | None:
        """React to a rewind that is about to end the kernel. Return a sentence on what ends with it."""
        return None


class AccessRole:
    """Decides which models, files and network the agent may use."""

    def forbids_call(self, model: str) -> OverBudget | None:
        """Return why no agent at or below this one may call the model now, in a turn or on the side."""
        return None

    def forbids_network(self) -> bool:
        """Return whether the host may not use the network for cells, whatever the user has allowed."""
        return False

    def forbids_writing(self) -> bool:
        """Return whether the sandbox is to be read-only for this agent, and for all below it."""
        return False

    def conceals(self, path: Path) -> bool:
        """Return whether the agent may not see this file, so that the host must not read it on its behalf."""
        return False

    def protected_paths(self) -> Sequence[Path]:
        """Return files and folders that no kernel of the tree may change. Only the root's count."""
        return ()

    def guarded_files(self) -> Sequence[Path]:
        """Return files that are read-only as the project's settings are. Only the root's count."""
        return ()

    def allowed_paths(self) -> Sequence[Path]:
        """Return the real paths that the user has let cells change. Only the root's count."""
        return ()


class LifecycleRole:
    """Has work of its own beside the loop, which the agent must wait for or stop."""

    @property
    def has_background_work(self) -> bool:
        """Whether unloading the agent now would cut something short."""
        return False

    def expects_news(self) -> bool:
        """Return whether any of that work is likely to end, and so is worth waiting for."""
        return self.has_background_work

    async def still_expects_news(self) -> bool:
        """Return the same after a fresh look at the work, which may take a moment."""
        return self.expects_news()

    def delays_outcome(self) -> bool:
        """Return whether the session counts as working, though the model has answered."""
        return False

    async def settle(self, final: bool) -> None:
        """Return once nothing of this feature's should keep `-p` from its next message, or from ending.

        This is cancelled if the agent wakes meanwhile.
        """

    async def interrupted(self) -> None:
        """React to the agent's loop being stopped on purpose."""


class AnswerRole:
    """Acts on the user's answers to questions. Only the root's features are asked."""

    def answered(self, asked: Asked, answered: Answered) -> Proposal:
        """Return entries for the root's log. They are written with the answer, so no crash parts them."""
        return ()


class AttemptRole:
    """Keeps something in an agent's folder that the session must take over from an attempt."""

    async def attempt_taken(self, folder: Path) -> None:
        """Take it from the folder of the attempt that was chosen. This must be safe to repeat."""


class DigestRole:
    """Has a section of the preamble whose changes a reopened session is not told of."""

    async def digest(self) -> tuple[str, Sequence[Entry]]:
        """Return the section, and the entries that record what is in it."""
        return "", ()


class AliasRole:
    """Offers slash commands that depend on the session. Of two with one name, the later feature's wins."""

    def slash_aliases(self) -> dict[str, SlashAlias]:
        """Return the aliases by name."""
        return {}


class StatusRole:
    """Adds to the status line of front ends."""

    def facts(self) -> dict[str, Any]:
        """Return values to show, by name. It must be quick, so a value that takes time is an awaitable."""
        return {}
