"""The kernel's garbage collector: when memory is high, a model picks variables to move to disk."""

import asyncio
import contextlib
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
_GROWTH, _CELLS_BETWEEN = 1.25, 25


class Tidied(Entry, frozen=True, tag="tidied"):
    evicted: tuple[str, ...] = ()
    stayed: dict[str, str] = {}
    """Why some that the model chose are still in memory."""


class _Choice(msgspec.Struct):
    evict: list[str]


class Eviction(Feature, KernelRole):
    kernel_code = {"whorl.features.variables.in_kernel.eviction": ()}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._due = asyncio.Event()
        self._memory_then = self._cells_since = 0

    async def after_cell(self, kernel: Kernel, cell: int) -> None:
        memory, threshold = self.agent.feature(Snapshots).saver.memory, self.agent.settings.eviction_threshold
        self._cells_since += 1
        self._memory_then = min(self._memory_then, memory)
        changed = memory > _GROWTH * self._memory_then or self._cells_since >= _CELLS_BETWEEN
        if threshold and memory > threshold * 1_000_000 and changed:
            self._memory_then, self._cells_since = memory, 0
            self._due.set()

    async def background(self) -> None:
        saver = self.agent.feature(Snapshots).saver
        while await self._due.wait():
            self._due.clear()
            try:
                with contextlib.suppress(KernelError):
                    if saver.kernel:
                        await self._tidy(saver.kernel, saver.memory)
            except (WhorlError, OSError) as error:
                self.agent.say(f"No variables were moved to disk: {error}")

    async def _tidy(self, kernel: Kernel, memory: int) -> None:
        cells_run, variables = await listing(kernel)
        large = [each for each in variables if each.size >= _SMALLEST and not each.evicted]
        if not large:
            return
        evicted: list[str] = []
        stayed = {}
        for name in await self._choose(sorted(large, key=lambda each: -each.size)[:_MOST_SHOWN], memory):
            try:
                evicted += [] if name in evicted else await self._evict(kernel, name, cells_run)
            except _Stays as reason:
                stayed[name] = str(reason)
        if evicted:  # a fork that waits to write the last snapshot still holds the memory
            await self.agent.feature(Snapshots).saver.take()
            self.agent.say(f"Moved to disk until they are next used: {', '.join(evicted)}.")
        self.agent.append(Tidied(tuple(evicted), stayed))

    async def _choose(self, variables: list[Variable], memory: int) -> list[str]:
        rows = (
            f"{each.name}: {each.type}, {descriptions.size(each.size)}, unused for {count(each.idle, 'cell')}"
            for each in variables
        )
        limit = descriptions.size(self.agent.settings.eviction_threshold * 1_000_000)
        text = "\n".join(
            (f"The kernel uses {descriptions.size(memory)}, and should stay under {limit}.", *rows)
        )
        request = Request((UserMessage((Text(text),)),), instructions=_PROMPT, purpose="tidy")
        response = await self.agent.calls.aside(request)
        found = None if response.fault else re.search(r"\{.*\}", text_of(response.message.content), re.DOTALL)
        try:
            chosen = msgspec.json.decode(found[0] if found else "", type=_Choice).evict
        except (ValueError, RecursionError):
            return []
        return [each.name for each in variables if each.name in chosen]

    async def _evict(self, kernel: Kernel, name: str, unused_since: int) -> list[str]:
        """Returns all the names of the value. Raises `_Stays`."""
        store = self.agent.feature(Snapshots).store
        draft = Draft(store, "evicted")
        patience = self.agent.settings.snapshot_patience
        arguments = {"name": name, "unused_since": unused_since, "patience": patience}
        try:
            answer = await draft.request(kernel, _BEGIN_EVICTION, arguments)
            if not (names := expect(answer or [], list[str])):
                raise _Stays("it is in use")
            complaint = await draft.write()
            try:
                await asyncio.to_thread(store.read, draft.path, sync=True)
            except Unreadable:
                raise _Stays(complaint or "it cannot be pickled in a fork") from None
            # Numbered and sent in one step. Only a snapshot with a higher number can then refer to the file,
            # and only such a snapshot can make it obsolete.
            path = draft.path.rename(store.path(number := store.next_number(), "evicted"))
            files.sync_folder(store.folder)
            with path.open("rb") as file:
                final = {"name": name, "number": number}
                finished = kernel.request(_FINISH_EVICTION, final, [file.fileno()])
            if not await finished:
                raise _Stays("it is in use")
            return names
        except (_Stays, OSError, KernelError):
            await kernel.request(_CANCEL_EVICTION, {"name": name})
            raise
        finally:
            draft.drop()


class _Stays(Exception):
    """Why a value cannot be evicted."""
