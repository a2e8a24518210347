"""The durable kernel: a snapshot after every cell, and a restore into every new kernel."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import SavedVariables, StateNotKept
from whorl.agent.roles import KernelRole, LifecycleRole, Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.core.log.entries import Entry
from whorl.features.variables import descriptions, states
from whorl.features.variables.restoring import Restorer
from whorl.features.variables.saver import Saver
from whorl.features.variables.states import RecentCells, State, VariablesTaken
from whorl.kernel.process import Kernel, expect
from whorl.kernel.saved import Unreadable, Variable
from whorl.kernel.store import Store
from whorl.kernel.zygote import KernelError, StartOver

_TIME_TO_LIST = 5.0


class Snapshots(Feature, TurnRole, KernelRole, LifecycleRole, SavedVariables):
    """Saves the kernel's variables after each cell, and restores them into each new kernel."""

    kernel_code = {"whorl.features.variables.in_kernel.restore": ()}
    folds = (RecentCells,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.store = Store(agent.log.folder / "kernel")
        room = agent.settings.variable_history * 1_000_000
        self.saver = Saver(self.store, agent.settings.snapshot_patience, room, agent.say)
        self._loaded_after = 0
        """The id of the last `VariablesTaken` entry when the kernel was restored."""
        self._restorer: Restorer | None = None
        self._worked = False
        self._rested = asyncio.Event()
        self._folder_lock = asyncio.Lock()

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        if fresh:
            return await self._restore(kernel)
        if self._is_outdated():
            await self.agent.cells.close(keep_slot=True)
            raise StartOver("The variables are to be those of another state.")
        return None

    async def _restore(self, kernel: Kernel) -> str | None:
        """Load the present state into a new kernel, and return what the model should know of it."""
        self.saver.kernel = None
        recent = self.agent.log.fold(RecentCells)
        taken = recent.taken
        cells = recent.numbers
        sentences = []
        state = State(0, 0)
        restorer = self._restorer or Restorer(self.store, self.agent.settings.snapshot_patience)
        self._restorer = restorer  # it remembers which variables have killed earlier kernels
        found = None
        if self.store.folder.exists():
            await self._catch_up()
            async with self._folder_lock:
                found = await asyncio.to_thread(restorer.find, taken)
        position = taken.id
        if found:
            state, manifest, paths = found
            if state.number != taken.state:
                position = state.cell
            restored = await restorer.load(kernel, manifest, paths, position)
            sentences = descriptions.of_restore(manifest, restored)
        elif cells or taken.state:
            sentences = ["No variables were restored, as there is no snapshot."]
        # A fork of the session may have only the start of the log that the snapshot was taken in.
        as_of = min(state.cell, cells[-1] if cells else taken.id)
        if missing := [number for number in cells if number > position]:
            sentences.append(descriptions.of_missing(missing, len(missing) == states.CELLS_REMEMBERED))
        if self.agent.parent and self.agent.cells.is_inherited:
            self.saver.parent = self.agent.parent.feature(Snapshots).saver
        await self.saver.start(kernel, state.number)
        self._loaded_after = taken.id
        if missing and not self._is_outdated():
            (went_back,) = self.agent.log.append(VariablesTaken(state.number, as_of))
            self._loaded_after = went_back.id
        self.saver.pinned.add(state.number)
        self.agent.cells.as_of = as_of
        self._restorer = None
        sentences += restorer.remarks
        return " ".join(("This is a new kernel.", *sentences)) if sentences else None

    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        self._worked = True
        await self.saver.take()
        if self.saver.pinned and not self._is_outdated():
            self.saver.pinned = set()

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
                await self.saver.take(is_parents=True)
            await self.saver.rest()
        await self._catch_up()

    async def is_kept(self, entry: int) -> bool:
        try:
            await self._state(entry)
        except StateNotKept:
            return False
        return True

    def may_have_changed_since(self, entry: int) -> bool:
        recent = self.agent.log.fold(RecentCells)
        return max([recent.taken.id, *recent.numbers[-1:]]) > entry

    async def describe_unsaved(self, entry: int) -> str:
        state = await self._state(entry)
        if not state.number:
            return ""
        manifest = await asyncio.to_thread(lambda: self.store.read(self.store.paths()[state.number]))
        return self.agent.secrets.mask_known(descriptions.of_unsaved(manifest))

    async def return_to(self, entry: int | None) -> Entry:
        state = await self._state(entry)
        self.saver.pinned.add(state.number)
        return VariablesTaken(state.number, state.cell)

    async def give(self, entry: int | None, folder: Path) -> Entry:
        state = await self._state(entry)
        await asyncio.to_thread(_link, self.store, Store(folder / "kernel"), state)
        return VariablesTaken(state.number, state.cell)

    async def latest_states(self) -> list[int]:
        taken = self.agent.log.fold(RecentCells).taken
        return [state.number for state in await asyncio.to_thread(states.newest_first, self.store, taken)]

    async def save_in_cell(self) -> int:
        try:
            return await self.saver.take_in_cell()
        except (KernelError, OSError) as error:
            raise StateNotKept(f"The variables could not be saved: {error}.") from None

    async def give_saved(self, number: int, entry: int, folder: Path) -> Entry:
        state = State(number, entry)
        await asyncio.to_thread(_link, self.store, Store(folder / "kernel"), state)
        return VariablesTaken(state.number, state.cell)

    async def take_from(self, folder: Path) -> Entry:
        state = await asyncio.to_thread(states.present_in, folder)
        self.saver.pinned.add(state.number)
        await asyncio.to_thread(_link, Store(folder / "kernel"), self.store, state)
        return VariablesTaken(state.number, self.agent.log.head)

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

    async def _state(self, entry: int | None) -> State:
        """Return the state after an entry, or the present one, once it is on disk. Raises `StateNotKept`."""
        log = self.agent.log
        await self.persist()
        await log.sync()
        if entry is not None:
            return await asyncio.to_thread(states.after, self.store, log, entry)
        recent = log.fold(RecentCells)
        finished = recent.numbers[:-1] if log.fold(Turn).started else recent.numbers[:]
        return await asyncio.to_thread(states.present, self.store, recent.taken, finished)

    def _is_outdated(self) -> bool:
        """Return whether the log has taken another state since the kernel was restored."""
        return self.agent.log.fold(RecentCells).taken.id != self._loaded_after

    def _live(self) -> Kernel | None:
        kernel = self.saver.kernel
        return kernel if kernel and not kernel.death else None

    async def _variables(self) -> list[Variable]:
        """List the variables: the kernel's, or the snapshot's if the kernel is gone or busy."""
        kernel = self._live()
        if kernel and not self.agent.cells.lock.locked() and not self._is_outdated():
            with contextlib.suppress(KernelError, TimeoutError):
                async with asyncio.timeout(_TIME_TO_LIST):
                    _, variables = await listing(kernel)
                    return variables
        await self._catch_up()
        return [variable for variable in await asyncio.to_thread(self._stored) if not variable.stranded]

    def _stored(self) -> tuple[Variable, ...]:
        paths = self.store.paths()
        for state in states.newest_first(self.store, self.agent.log.fold(RecentCells).taken):
            with contextlib.suppress(Unreadable, KeyError):
                return self.store.read(paths[state.number]).variables
        return ()

    async def _catch_up(self) -> None:
        """Wait for the snapshots in flight, whether they are this host's or an earlier one's."""
        await self.saver.flush()
        async with self._folder_lock:
            if not self._live():
                await asyncio.to_thread(self.store.adopt, 6 * self.agent.settings.snapshot_patience)


def _link(source: Store, target: Store, state: State) -> None:
    """Give a state's files to another session. Raises `StateNotKept`. This blocks."""
    try:
        if state.number:
            target.receive(source, state.number)
            target.check(state.number)
    except Unreadable as error:
        raise StateNotKept(f"A file of the variables after cell {state.cell} {error}.") from None


async def listing(kernel: Kernel) -> tuple[int, list[Variable]]:
    """Return how many cells the kernel has run, and its variables."""
    answer = await kernel.request("whorl.kernel.inside.variables:listing", {})
    return expect(answer, tuple[int, list[Variable]])
