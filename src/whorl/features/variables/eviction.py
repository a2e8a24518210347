"""When a kernel uses much memory, a model picks variables to move to disk until they are next used."""

import asyncio
import re
from pathlib import Path

import msgspec

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import KernelRole
from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.core.log.entries import Entry
from whorl.core.messages import Text, UserMessage, text_of
from whorl.core.text import count
from whorl.features.variables import descriptions
from whorl.features.variables.saver import Draft
from whorl.features.variables.snapshots import Snapshots, listing
from whorl.kernel.process import Kernel, expect
from whorl.kernel.saved import Unreadable, Variable
from whorl.kernel.zygote import KernelError
from whorl.models.request import Request

_BEGIN_EVICTION = "whorl.features.variables.in_kernel.eviction:begin"
_FINISH_EVICTION = "whorl.features.variables.in_kernel.eviction:finish"
_CANCEL_EVICTION = "whorl.features.variables.in_kernel.eviction:cancel"
_PROMPT = (Path(__file__).parent / "prompts" / "tidy.md").read_text("utf-8").strip()
_SMALLEST = 1_000_000
_MOST_SHOWN = 40
# A pass costs money, so the next one waits until memory has grown, or variables have had time to go stale.
_GROWTH = 1.25
_CELLS_BETWEEN = 25


class Tidied(Entry, frozen=True, tag="tidied"):
    """A model was asked which variables to move to disk."""

    evicted: tuple[str, ...] = ()
    stayed: dict[str, str] = {}
    """Why some that the model chose are still in memory."""


class _Choice(msgspec.Struct):
    evict: list[str]


class Eviction(Feature, KernelRole):
    """Watches the kernel's memory, and moves the variables that a model picks to disk."""

    kernel_code = {"whorl.features.variables.in_kernel.eviction": ()}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._due = asyncio.Event()
        self._memory_at_last_pass = self._cells_since = 0

    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        memory = self.agent.feature(Snapshots).saver.memory
        threshold = self.agent.settings.eviction_threshold
        self._cells_since += 1
        self._memory_at_last_pass = min(self._memory_at_last_pass, memory)
        changed = memory > _GROWTH * self._memory_at_last_pass or self._cells_since >= _CELLS_BETWEEN
        if threshold and memory > threshold * 1_000_000 and changed:
            self._memory_at_last_pass = memory
            self._cells_since = 0
            self._due.set()

    async def background(self) -> None:
        saver = self.agent.feature(Snapshots).saver
        while await self._due.wait():
            self._due.clear()
            try:
                if saver.kernel:
                    await self._evict_some(saver.kernel, saver.memory)
            except KernelError:
                pass
            except (WhorlError, OSError) as error:
                self.agent.say(f"No variables were moved to disk: {error}")

    async def _evict_some(self, kernel: Kernel, memory: int) -> None:
        cells_run, variables = await listing(kernel)
        large = [variable for variable in variables if variable.size >= _SMALLEST and not variable.evicted]
        if not large:
            return
        evicted: list[str] = []
        stayed = {}
        large.sort(key=lambda variable: -variable.size)
        for name in await self._choose(large[:_MOST_SHOWN], memory):
            try:
                if name not in evicted:
                    evicted += await self._evict(kernel, name, cells_run)
            except _CannotEvict as reason:
                stayed[name] = str(reason)
        if evicted:  # a fork that waits to write the last snapshot still holds the memory
            await self.agent.feature(Snapshots).saver.take()
            self.agent.say(f"Moved to disk until they are next used: {', '.join(evicted)}.")
        self.agent.append(Tidied(tuple(evicted), stayed))

    async def _choose(self, variables: list[Variable], memory: int) -> list[str]:
        """Ask a model which of these variables to move."""
        limit = descriptions.size(self.agent.settings.eviction_threshold * 1_000_000)
        rows = [f"The kernel uses {descriptions.size(memory)}, and should stay under {limit}."]
        for variable in variables:
            idle = count(variable.idle, "cell")
            rows.append(
                f"{variable.name}: {variable.type}, {descriptions.size(variable.size)}, unused for {idle}"
            )
        request = Request((UserMessage((Text("\n".join(rows)),)),), instructions=_PROMPT, purpose="tidy")
        response = await self.agent.calls.aside(request)
        found = None if response.fault else re.search(r"\{.*\}", text_of(response.message.content), re.DOTALL)
        try:
            chosen = msgspec.json.decode(found[0] if found else "", type=_Choice).evict
        except (ValueError, RecursionError):
            return []
        return [variable.name for variable in variables if variable.name in chosen]

    async def _evict(self, kernel: Kernel, name: str, unused_since: int) -> list[str]:
        """Move a value to disk, and return all its names. Raises `_CannotEvict`."""
        store = self.agent.feature(Snapshots).store
        draft = Draft(store, "evicted")
        patience = self.agent.settings.snapshot_patience
        arguments = {"name": name, "unused_since": unused_since, "patience": patience}
        try:
            answer = await draft.request(kernel, _BEGIN_EVICTION, arguments)
            names = expect(answer or [], list[str])
            if not names:
                raise _CannotEvict("it is in use")
            complaint = await draft.write()
            try:
                await asyncio.to_thread(store.read, draft.path, sync=True)
            except Unreadable:
                raise _CannotEvict(complaint or "it cannot be pickled in a fork") from None
            # Numbered and sent in one step. Only a snapshot with a higher number can then refer to the file,
            # and only such a snapshot can make it obsolete.
            number = store.next_number()
            path = draft.path.rename(store.path(number, "evicted"))
            files.sync_folder(store.folder)
            with path.open("rb") as file:
                finished = kernel.request(_FINISH_EVICTION, {"name": name, "number": number}, [file.fileno()])
            if not await finished:
                raise _CannotEvict("it is in use")
            return names
        except (_CannotEvict, OSError, KernelError):
            await kernel.request(_CANCEL_EVICTION, {"name": name})
            raise
        finally:
            draft.drop()


class _CannotEvict(Exception):
    """Why a value cannot be evicted."""
