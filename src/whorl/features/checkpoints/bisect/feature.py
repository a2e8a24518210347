"""The commands that bisect a session."""

import asyncio
import math

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import FileUndo
from whorl.agent.roles import LifecycleRole
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.cells import Cell, cells_of
from whorl.core.secrets import values
from whorl.core.tasks import stop
from whorl.core.text import encodable, escaped_controls
from whorl.features.checkpoints.bisect import checking, finding, states, stubs
from whorl.features.checkpoints.bisect.bisection import Bisection
from whorl.features.checkpoints.bisect.finding import Finding
from whorl.features.checkpoints.folds import Saved, Turns
from whorl.features.checkpoints.stores import Stores, explained


class Bisect(Feature, LifecycleRole):
    """Runs one bisection at a time. The session may go on working meanwhile."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._running: asyncio.Task[Finding] | None = None

    async def background(self) -> None:
        if self.agent.parent is None and not self._running:
            checking.remove_leftovers(self.agent)

    async def interrupted(self) -> None:
        await stop(self._running)

    async def close(self) -> None:
        await stop(self._running)

    @command("bisect", slash="bisect")
    async def bisect_as_text(self, check: str) -> str:
        """Find the cell that broke a shell command, such as `pytest -q`, by running it on copies."""
        return (await self._bisect(check, None, every=False)).text

    @command(stubs.bisect)
    async def bisect(self, check: str, timeout: float | None = None, every: bool = False) -> Finding:
        """Find the first cell after which `check` fails. With `every`, check each state in order."""
        return await self._bisect(check, timeout, every)

    async def _bisect(self, check: str, timeout: float | None, every: bool) -> Finding:
        if not check.strip() or "\0" in check or encodable(check) != check:
            raise UsageError("The check must be a shell command, such as `pytest -q`.")
        if timeout is not None and not (0 < timeout < math.inf):
            raise UsageError("The timeout must be a number of seconds above 0.")
        if self._running:
            raise UsageError("This session is being bisected already. Wait for that to end.")
        timeout = timeout or self.agent.settings.autonomous_gate_timeout_ms / 1000
        self._running = running = asyncio.create_task(self._search(check, timeout, every))
        try:
            await asyncio.wait([running])
        finally:
            await stop(running)
            self._running = None
        if running.cancelled():
            raise WhorlError("The bisection was interrupted.")
        return running.result()

    async def _search(self, check: str, timeout: float, every: bool) -> Finding:
        agent = self.agent
        agent.secrets.add(*values.in_command(check))
        await agent.feature(FileUndo).saved()
        await agent.log.sync()
        with explained("The session cannot be bisected"):
            prompts = [prompt.id for prompt in agent.log.fold(Turns).prompts]
            store, found = states.of_session(agent.log.fold(Saved), prompts, Stores(agent))
            cells = await asyncio.to_thread(self._cells, {state.cell for state in found})
            async with checking.checker_for(agent, store) as checker:
                result = await Bisection(agent, store, checker, found, cells, check, timeout).run(every)
        await agent.secrets.learn(f"{result.diff}\n{result.output}")
        mask = agent.secrets.mask_known
        result = replace(result, diff=mask(encodable(result.diff)), output=mask(result.output))
        return replace(result, text=escaped_controls(mask(finding.describe(result, check))))

    def _cells(self, with_work: set[int]) -> list[Cell]:
        log = self.agent.log
        wanted = with_work.union(log.tree().branch(log.head))
        return [cell for cell in cells_of(log.entries()) if cell.number in wanted]
