"""Gives each request one of the server's slots, holding as much of its prompt as has been read before.

A slot holds what the model has computed from one conversation. llama.cpp writes the replies of all its
slots in one batch, but would read a shared prefix once for each, and fails them all if they outgrow its
memory. So requests wait here for room, and a prefix is copied from slot to slot, through a file.

llama.cpp compares a slot's tokens with each prompt itself, so a stale record here only costs time.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from whorl.models.embedded.base_prompts import BasePrompts
from whorl.models.embedded.engine import Engine
from whorl.models.provider_errors import ProviderFault

# In tokens.
_FEW = 16
"""Reading so few costs less than a copy."""
_MANY = 256
"""Reading so many costs more than waiting for a reply, or than saving a slot in case it is wanted again."""
_MOST_SAVED_BYTES = 2 << 30


@dataclass(eq=False)
class Slot:
    number: int
    state: Literal["idle", "taken", "writing"] = "idle"
    tokens: list[int] = field(default_factory=list)
    """The prompt that it has read."""
    size: int = 0
    """How many tokens it holds with its reply, or may come to hold."""


@dataclass(eq=False)
class _Saved:
    """A copy of a slot, in a file."""

    file: Path
    tokens: list[int]
    size: int
    bytes: int


class Slots:
    """Both of its lists have the least recently used first."""

    def __init__(self, engine: Engine, count: int, capacity: int, folder: Path, bases: BasePrompts) -> None:
        self._engine = engine
        self._capacity = capacity
        self._folder = folder
        self._bases = bases
        self._slots = [Slot(number) for number in range(count)]
        self._saved: list[_Saved] = []
        self._files = (folder / str(number) for number in itertools.count())
        self._turn = asyncio.Lock()
        self._release = asyncio.Event()

    @contextlib.asynccontextmanager
    async def holding(self, prompt: list[int], base: list[int], size: int) -> AsyncIterator[Slot]:
        """Yield a slot that has read the prompt, and has room for `size` tokens in all.

        `base` is the start of the prompt that is the same in every session.
        """
        slot = None
        try:
            while slot is None:
                async with self._turn:
                    release = self._release
                    if self._can_start(prompt, size):
                        slot = self._choose(prompt)
                        slot.state = "taken"
                        await self._prepare(slot, prompt, base, size)
                if slot is None:
                    await release.wait()
            # A slot cannot be copied while it writes, so the requests that have arrived meanwhile go first.
            async with self._turn:
                slot.state = "writing"
            yield slot
        finally:
            if slot:
                slot.state = "idle"
                self._slots.remove(slot)
                self._slots.append(slot)
                self._release.set()
                self._release = asyncio.Event()

    def _in_state(self, *states: str) -> list[Slot]:
        return [slot for slot in self._slots if slot.state in states]

    def _room(self) -> int:
        return self._capacity - sum(slot.size for slot in self._in_state("taken", "writing"))

    def _can_start(self, prompt: list[int], size: int) -> bool:
        if not self._in_state("idle") or size > self._room():
            return False
        at_hand = _longest_match(prompt, [*self._saved, *self._in_state("idle", "taken")])
        return _longest_match(prompt, self._in_state("writing")) < at_hand + _MANY

    def _choose(self, prompt: list[int]) -> Slot:
        """Return the slot whose conversation the prompt continues, or else the least recently used one."""
        idle = self._in_state("idle")
        continued = [
            slot for slot in idle if common_length(prompt, slot.tokens) > max(len(slot.tokens) - _FEW, 0)
        ]
        return max(continued, key=lambda slot: len(slot.tokens), default=idle[0])

    async def _prepare(self, slot: Slot, prompt: list[int], base: list[int], size: int) -> None:
        room = self._room() + slot.size
        await self._save_if_costly(slot, instead=prompt)
        source = await self._source(slot, prompt, base, room)
        await self._make_room(slot, max(size, source.size if source else 0))
        slot.size = size
        if source:
            slot.tokens = source.tokens if await self._act(slot, "restore", source.file) else []
        if len(base) > common_length(prompt, slot.tokens) + _FEW:
            await self._read_base(slot, base)
        # The request itself reads the last token, from which the reply starts.
        await self._read(slot, prompt[:-1])

    async def _source(self, slot: Slot, prompt: list[int], base: list[int], room: int) -> _Saved | None:
        """Return a file that has more of the prompt than the slot does, saving another slot if need be."""
        self._saved = [saved for saved in self._saved if saved.file.exists() or not saved.tokens]
        if len(base) > _longest_match(prompt, [slot, *self._saved]):
            await self._find_base(base)
        usable = [saved for saved in self._saved if saved.size <= room]
        other = max(self._in_state("idle", "taken"), key=lambda other: common_length(prompt, other.tokens))
        if common_length(prompt, other.tokens) > _longest_match(prompt, [slot, *usable]) + _FEW:
            usable += await self._save(other)
        best = max(usable, key=lambda saved: (common_length(prompt, saved.tokens), -saved.size), default=None)
        if (
            not best
            or best.size > room
            or common_length(prompt, best.tokens) <= common_length(prompt, slot.tokens) + _FEW
        ):
            return None
        self._saved.sort(key=lambda saved: saved is best)
        return best

    async def _find_base(self, base: list[int]) -> None:
        if found := await asyncio.to_thread(self._bases.find, base):
            link = next(self._files)
            link.symlink_to(found)
            self._saved.append(_Saved(link, base, len(base), 0))

    async def _make_room(self, slot: Slot, size: int) -> None:
        for idle in self._in_state("idle"):
            if size + sum(other.size for other in self._slots if other is not slot) <= self._capacity:
                return
            await self._save_if_costly(idle)
            await self._act(idle, "erase")
            idle.tokens, idle.size = [], 0

    async def _save_if_costly(self, slot: Slot, instead: list[int] | None = None) -> None:
        """Save a slot that is about to be emptied or given another prompt, if much would be lost."""
        others: list[Slot | _Saved] = [*self._saved, *(other for other in self._slots if other is not slot)]
        kept = max(_longest_match(slot.tokens, others), common_length(slot.tokens, instead or []))
        if len(slot.tokens) >= kept + _MANY:
            await self._save(slot)

    async def _save(self, slot: Slot) -> list[_Saved]:
        """Return the copy, or nothing if the disk is full. Older copies go, to keep the folder bounded."""
        file = next(self._files)
        try:
            answer = await self._act(slot, "save", file)
        except asyncio.CancelledError:
            self._saved.append(_Saved(file, [], 0, _MOST_SAVED_BYTES))  # The server may still write it.
            raise
        if not answer:
            file.unlink(missing_ok=True)
            return []
        self._saved.append(_Saved(file, slot.tokens, answer["n_saved"], answer["n_written"]))
        while len(self._saved) > 2 and sum(saved.bytes for saved in self._saved) > _MOST_SAVED_BYTES:
            self._saved.pop(0).file.unlink(missing_ok=True)
        return self._saved[-1:]

    async def _read_base(self, slot: Slot, base: list[int]) -> None:
        await self._act(slot, "erase")  # so that nothing of a conversation gets into the file
        await self._read(slot, base)
        file = self._folder / "base"
        if await self._act(slot, "save", file):
            await asyncio.to_thread(self._bases.keep, base, file)

    async def _read(self, slot: Slot, tokens: list[int]) -> None:
        slot.tokens = tokens[: common_length(tokens, slot.tokens)]
        if slot.tokens != tokens:
            body = {"prompt": tokens, "id_slot": slot.number, "n_predict": 1, "response_fields": ["stop"]}
            await self._engine.ask("/completion", body)
        slot.tokens = tokens

    async def _act(self, slot: Slot, action: str, file: Path = Path()) -> dict[str, int]:
        """Save, restore or erase a slot. Return the server's answer, which is empty if it could not."""
        with contextlib.suppress(ProviderFault):
            path = f"/slots/{slot.number}?action={action}"
            return dict(await self._engine.ask(path, {"filename": file.name}))
        return {}


def common_length(first: list[int], second: list[int]) -> int:
    """Return how many tokens both start with."""
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def _longest_match(tokens: list[int], holders: Sequence[Slot | _Saved]) -> int:
    return max((common_length(tokens, holder.tokens) for holder in holders), default=0)
