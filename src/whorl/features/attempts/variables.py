"""The variables of attempts that a cell began. No saved state has them, since that cell is still running."""

import json
from pathlib import Path
from typing import Any

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import SavedVariables, StateNotKept
from whorl.agent.roles import KernelRole, Proposal, TurnRole
from whorl.core import files
from whorl.core.log.entries import Notice
from whorl.features.attempts import conversation
from whorl.features.attempts.rounds import SOURCE, Rounds, VariablesCaughtUp
from whorl.kernel.process import Kernel, expect
from whorl.kernel.zygote import KernelError

_VALUES = "whorl.features.attempts.in_kernel.values"
_TIME_TO_PICKLE = 600
# The files in an attempt's folder:
_DIGESTS = "given.json"
_CHANGES = "changed.pickle"
_OTHER_CHANGES = "changed.json"


def given_path(root: Agent) -> Path:
    """Return the file with the cell's variables, which is there while its round is open."""
    return root.log.folder / "given-to-attempts"


def changes_of(folder: Path) -> dict[str, Any] | None:
    """Return what an attempt has done to the variables, for the cell that began it. This blocks."""
    if not (folder / _OTHER_CHANGES).exists():
        return None
    deleted, failures = json.loads((folder / _OTHER_CHANGES).read_bytes())
    return {"payload": (folder / _CHANGES).read_bytes(), "deleted": deleted, "failures": failures}


def free(folder: Path) -> None:
    for name in (_DIGESTS, _CHANGES, _OTHER_CHANGES):
        (folder / name).unlink(missing_ok=True)


class CellsVariables(Feature, TurnRole, KernelRole):
    """Loads the cell's variables into an attempt's kernel, and saves what the attempt has changed."""

    kernel_code = {_VALUES: ()}

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        agent = self.agent
        round = agent.root.log.fold(Rounds).under_way if fresh and agent.is_attempt else None
        if not (round and round.began.task) or agent.cells.as_of > round.began.id:  # it has saved its own
            return None
        try:
            with given_path(agent.root).open("rb") as file:
                answer = await kernel.invoke(f"{_VALUES}:start_from", {}, _TIME_TO_PICKLE, [file.fileno()])
        except (KernelError, OSError) as error:
            return f"The variables of the cell that began the attempts could not be loaded: {error}."
        digests, failures = expect(answer, tuple[dict[str, str], dict[str, str]])
        await agent.write(lambda: files.replace(agent.log.folder / _DIGESTS, json.dumps(digests).encode()))
        notes = [f"`{name}` could not be loaded: {why}." for name, why in failures.items()]
        return " ".join(("The variables are as they were at the call of rlm.attempts.", *notes))

    async def before_request(self) -> Proposal:
        """Give the session the winner's saved variables, if the cell that had taken them was lost."""
        rounds = self.agent.log.fold(Rounds)
        if rounds.lost_with_cell is None:
            return ()
        folder = conversation.folder(self.agent, rounds.lost_with_cell)
        return [*await saved_in(self.agent, folder), VariablesCaughtUp()]

    async def save_changes(self) -> None:
        """Write down how this attempt's variables differ from those that it was given."""
        agent = self.agent
        folder = agent.log.folder
        if not (folder / _DIGESTS).exists():  # it has run no cell
            return
        async with agent.cells.lock:
            kernel = await agent.cells.ready()
            before = {"before": json.loads((folder / _DIGESTS).read_bytes())}
            with (folder / _CHANGES).open("w+b") as file:
                others = await kernel.invoke(
                    f"{_VALUES}:write_changes", before, _TIME_TO_PICKLE, [file.fileno()]
                )
        others = expect(others, tuple[list[str], dict[str, str]])
        await agent.write(lambda: files.replace(folder / _OTHER_CHANGES, json.dumps(others).encode()))


async def saved_in(root: Agent, folder: Path) -> Proposal:
    """Return the entries that make an attempt's saved variables the session's."""
    try:
        return [await root.feature(SavedVariables).take_from(folder)]
    except StateNotKept as error:
        return [
            Notice(SOURCE, f"The attempt's variables could not be taken, so yours are as before. {error}")
        ]
