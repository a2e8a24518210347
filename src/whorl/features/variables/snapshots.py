"""The durable kernel: a snapshot after every cell, and a restore into every new kernel."""

import asyncio
import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import SavedVariables
from whorl.agent.roles import KernelRole, LifecycleRole, Proposal, TurnRole
from whorl.core.log.entries import CellStarted, Entry
from whorl.core.log.fold import Fold
from whorl.features.variables import descriptions
from whorl.features.variables.restoring import Restorer
from whorl.features.variables.saver import Saver
from whorl.kernel.process import Kernel, expect
from whorl.kernel.saved import Unreadable, Variable
from whorl.kernel.store import Store
from whorl.kernel.zygote import KernelError

_CELLS_REMEMBERED = 200
_TIME_TO_LIST = 5.0


class RecentCells(Fold):
    # Going back in the tree leaves variables as they are.
    whole_file = True

    numbers: list[int] = []

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, CellStarted):
            self.numbers.append(entry.id)
            del self.numbers[:-_CELLS_REMEMBERED]


class Snapshots(Feature, TurnRole, KernelRole, LifecycleRole, SavedVariables):
    """Saves the kernel's variables after each cell, and restores them into each new kernel."""

    kernel_code = {"whorl.features.variables.in_kernel.restore": ()}
    folds = (RecentCells,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.store = Store(agent.log.folder / "kernel")
        self.saver = Saver(self.store, agent.settings.snapshot_patience, agent.say)
        self._restorer: Restorer | None = None
        self._worked = False
        self._rested = asyncio.Event()
        self._folder_lock = asyncio.Lock()

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        if not fresh:
            return None
        self.saver.kernel = None
        cells = self.agent.log.fold(RecentCells).numbers
        sentences = []
        as_of = 0
        restorer = self._restorer or Restorer(self.store, self.agent.settings.snapshot_patience)
        self._restorer = restorer  # it remembers which variables have killed earlier kernels
        found = None
        if self.store.folder.exists():
            await self._catch_up()
            async with self._folder_lock:
                found = await asyncio.to_thread(restorer.find)
        if found:
            manifest, paths = found
            # A fork of the session may have only the start of the log that the snapshot was taken in.
            as_of = min(manifest.cell, cells[-1] if cells else 0)
            sentences = descriptions.of_restore(manifest, await restorer.load(kernel, manifest, paths, as_of))
        elif cells:
            sentences = ["No variables were restored, as there is no snapshot."]
        if missing := [number for number in cells if number > as_of]:
            sentences.append(descriptions.of_missing(missing, len(missing) == _CELLS_REMEMBERED))
        self.saver.kernel = kernel
        self.agent.cells.as_of = as_of
        self._restorer = None
        sentences += restorer.remarks
        return " ".join(("This is a new kernel.", *sentences)) if sentences else None

    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        self._worked = True
        await self.saver.take()

    async def at_rest(self) -> Proposal:
        if self._worked:
            self._rested.set()
        return ()

    async def while_halted(self) -> Proposal:
        return await self.at_rest()

    async def background(self) -> None:
        while await self._rested.wait():
            self._rested.clear()
            self._worked = False
            await self.saver.rest()

    async def settle(self, final: bool) -> None:
        if final:
            await self.saver.flush()

    async def persist(self) -> None:
        if not self.agent.cells.lock.locked():
            if self.agent.cells.is_inherited and not self.agent.cells.as_of:  # a fork with no snapshot yet
                await self.saver.take()
            await self.saver.rest()
        await self._catch_up()

    async def close(self) -> None:
        await self.saver.rest()
        await self.saver.flush()

    async def carry_over(self) -> Sequence[str]:
        variables = [variable for variable in await self._variables() if not variable.lost or self._live()]
        summary = descriptions.summary(variables, self.agent.calls.window)
        return [summary] if summary else ()

    @command("variables.list", slash="vars", any_agent=True)
    async def list_variables(self) -> str:
        """List the kernel's variables, with their types and sizes."""
        variables = await self._variables()
        stored = await asyncio.to_thread(self._stored)
        unsaved = {(saved.name, saved.type): saved.lost for saved in stored if not saved.stranded}
        names = {variable.name for variable in variables}
        rows = [replace(live, lost=unsaved.get((live.name, live.type), "")) for live in variables]
        rows += [variable for variable in stored if variable.stranded and variable.name not in names]
        return self.agent.secrets.mask_known(descriptions.largest_first(rows)) or "There are no variables."

    def _live(self) -> Kernel | None:
        kernel = self.saver.kernel
        return kernel if kernel and not kernel.death else None

    async def _variables(self) -> list[Variable]:
        """List the variables: the kernel's, or the snapshot's if the kernel is gone or busy."""
        kernel = self._live()
        if kernel and not self.agent.cells.lock.locked():
            with contextlib.suppress(KernelError, TimeoutError):
                async with asyncio.timeout(_TIME_TO_LIST):
                    _, variables = await listing(kernel)
                    return variables
        await self._catch_up()
        return [variable for variable in await asyncio.to_thread(self._stored) if not variable.stranded]

    def _stored(self) -> tuple[Variable, ...]:
        for path in self.store.snapshots():
            with contextlib.suppress(Unreadable):
                return self.store.read(path).variables
        return ()

    async def _catch_up(self) -> None:
        """Wait for the snapshots in flight, whether they are this host's or an earlier one's."""
        await self.saver.flush()
        async with self._folder_lock:
            if not self._live():
                await asyncio.to_thread(self.store.adopt, 6 * self.agent.settings.snapshot_patience)


async def listing(kernel: Kernel) -> tuple[int, list[Variable]]:
    """Return how many cells the kernel has run, and its variables."""
    answer = await kernel.request("whorl.kernel.inside.variables:listing", {})
    return expect(answer, tuple[int, list[Variable]])
