"""Giving the session the winner's variables: as a saved state, or as changes for a cell that is waiting."""

import json
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import SavedVariables, StateNotKept
from whorl.agent.roles import KernelRole, Proposal, TurnRole
from whorl.core import files
from whorl.core.log.entries import Notice
from whorl.features.attempts import conversation
from whorl.features.attempts.rounds import SOURCE, Rounds, VariablesCaughtUp
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel, expect

_VALUES = "whorl.features.attempts.in_kernel.values"
_TIME_TO_PICKLE = 600
# The files in an attempt's folder:
_DIGESTS = "given.json"
_CHANGES = "changed.pickle"
_OTHER_CHANGES = "changed.json"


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
    """Finds what an attempt has changed of a cell's variables, and makes a winner's saved paths lead home."""

    kernel_code = {_VALUES: ()}

    def confine(self, start: Start) -> Start:
        return replace(start, moves=(*self.agent.root.log.fold(Rounds).moves, *start.moves))

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        agent = self.agent
        round = agent.root.log.fold(Rounds).under_way if fresh and agent.is_attempt else None
        if round and round.began.task and agent.cells.as_of <= round.began.id:  # it has changed nothing yet
            digests = expect(await kernel.invoke(f"{_VALUES}:digests", {}, _TIME_TO_PICKLE), dict[str, str])
            await agent.write(
                lambda: files.replace(agent.log.folder / _DIGESTS, json.dumps(digests).encode())
            )
        return None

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


async def make_sure_saved(agent: Agent) -> None:
    """See that an agent has a saved state to give. If a crash took the latest, a new kernel picks one."""
    if not await agent.feature(SavedVariables).is_kept(agent.log.head):
        async with agent.cells.lock:
            await agent.cells.ready()


async def saved_in(root: Agent, folder: Path) -> Proposal:
    """Return the entries that make an attempt's saved variables the session's."""
    try:
        return [await root.feature(SavedVariables).take_from(folder)]
    except StateNotKept as error:
        return [
            Notice(SOURCE, f"The attempt's variables could not be taken, so yours are as before. {error}")
        ]
