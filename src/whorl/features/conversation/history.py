"""The host's side of `history`: reading the past from the log, and pinning and hiding in the context."""

import asyncio
import re
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.turn import Turn
from whorl.core.errors import UsageError
from whorl.core.log import index
from whorl.core.log.context import Context
from whorl.core.log.entries import CellResult, Compacted, Entry, Hidden, Input, Notice
from whorl.core.log.fold import Fold
from whorl.core.log.transcript import Passage, excerpt, passage
from whorl.core.messages import Image
from whorl.features.conversation import stubs
from whorl.models.tokens import estimate_text

_PAGE = 4 << 20
_PINS_SHARE = 0.1
_PIN = "pin"
_DAMAGED = Passage("notice", "(This entry is damaged in the log.)")


class Pinned(Entry, frozen=True, tag="pinned"):
    number: int
    text: str | None
    """None takes the pin away."""

    is_taken_from_attempts = True


class Pins(Fold):
    texts: dict[int, str] = {}
    made: int = 0

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Pinned):
            self.made = max(self.made, entry.number)
            if entry.text is None:
                self.texts.pop(entry.number, None)
            else:
                self.texts[entry.number] = entry.text


class History(Feature):
    kernel_code = {"whorl.features.conversation.in_kernel.history": ("history",)}
    guide = (
        "`history` is your whole past, compacted or not: `history[i]`, `history.search(text)`."
        " `history.pin(text)` keeps text in your context; `history.hide(ids)` drops bulky entries from it."
    )
    folds = (Pins,)

    async def carry_over(self) -> Sequence[str]:
        return [f"Pin {number}:\n{text}" for number, text in self.agent.log.fold(Pins).texts.items()]

    @command(stubs.history_length, hidden=True)
    async def length(self) -> int:
        return len(self.agent.log.fold(Context).past)

    @command(stubs.read_history, hidden=True)
    async def read(self, positions: list[int]) -> list[dict[str, Any]]:
        """Return the first of these entries, and as many more as fill a page."""
        entries = self._entries(positions)

        def page() -> list[dict[str, Any]]:
            records = []
            room = _PAGE
            for position, entry in zip(positions, entries, strict=True):
                records.append(self._record(position, entry))
                room -= len(records[-1]["text"])
                if room < 0:
                    break
            return records

        records = await asyncio.to_thread(page)
        if len(positions) == 1 and records[0]["role"] == "tool":
            self._make_room_for(records[0]["text"])
        return records

    @command(stubs.images_in_history, hidden=True)
    async def images(self, position: int) -> list[dict[str, Any]]:
        (number,) = self._entries([position])
        entry = await asyncio.to_thread(self.agent.log.read, number)
        content = entry.content if isinstance(entry, CellResult | Input) else ()
        return [asdict(block) for block in content if isinstance(block, Image)]

    @command(stubs.find_in_history, hidden=True)
    async def find(
        self, text: str, all_sessions: bool, limit: Annotated[int, Meta(ge=1)]
    ) -> list[dict[str, Any]]:
        agent = self.agent
        context = agent.log.fold(Context)
        if not text.strip():
            raise UsageError("Give some text to search for.")
        # The cell that searches holds the text itself.
        end = context.position(agent.log.fold(Turn).last_reply)
        if not all_sessions:
            return await asyncio.to_thread(self._scan, context.past[:end], text, limit)
        await agent.log.sync()
        folders = {agent.home.sessions, agent.root.log.path.parent} - {agent.home.unlisted}
        skip = (agent.log.header.id, agent.log.fold(Turn).last_reply)
        hits = await asyncio.to_thread(
            index.search, agent.home.index, list(folders), text, agent.cwd, limit, skip
        )
        own = {entry: at for at, entry in enumerate(context.past)}
        return [asdict(hit) | {"id": own.get(hit.entry) if hit.session == skip[0] else None} for hit in hits]

    @command(stubs.pin, hidden=True)
    async def pin(self, text: str) -> int:
        pins = self.agent.log.fold(Pins)
        if not text.strip():
            raise UsageError("There is nothing to pin.")
        if known := [number for number, pinned in pins.texts.items() if pinned == text]:
            return known[0]
        budget = int(self.agent.calls.window * _PINS_SHARE)
        total = sum(map(estimate_text, (text, *pins.texts.values())))
        if total > budget:
            raise UsageError(
                f"Pins may take {budget:,} tokens, and this would make {total:,}. Pin less, or make room "
                f"with history.unpin(n); the pins are {list(pins.texts)}."
            )
        number = pins.made + 1
        self.agent.append(Pinned(number, text), Notice(_PIN, f"Pin {number}:\n{text}"))
        return number

    @command(stubs.unpin, hidden=True)
    async def unpin(self, number: int) -> None:
        texts = self.agent.log.fold(Pins).texts
        if number not in texts:
            raise UsageError(f"There is no pin {number}. The pins are {list(texts)}.")
        self.agent.append(Pinned(number, None))

    @command(stubs.hide, hidden=True)
    async def hide(self, positions: list[int]) -> int:
        log = self.agent.log
        shown = {item.entry for item in log.fold(Context).items}
        wanted = {
            entry: at for at, entry in zip(positions, self._entries(positions), strict=True) if entry in shown
        }
        for entry in await asyncio.to_thread(lambda: [log.read(number) for number in wanted]):
            match entry:
                case Input(source="user") | Compacted() | Notice(source="pin"):
                    raise UsageError(
                        f"history[{wanted[entry.id]}] is a user's message, a summary or a pin, and those "
                        "stay. Nothing was hidden."
                    )
        if wanted:
            self.agent.append(Hidden(tuple(wanted)))
        return len(wanted)

    def _make_room_for(self, output: str) -> None:
        """Let the cell print an old output whole. With the notes in it, that can be over the limit."""
        size = len(output.encode()) + len("\r\n")
        if self.agent.cells.kernel and size <= 2 * self.agent.settings.output_limit:
            self.agent.cells.kernel.allow_output(size)

    def _entries(self, positions: list[int]) -> list[int]:
        past = self.agent.log.fold(Context).past
        if wrong := [position for position in positions if not -len(past) <= position < len(past)]:
            raise UsageError(f"There is no history[{wrong[0]}]: it has {len(past):,} entries.")
        return [past[position] for position in positions]

    def _record(self, position: int, number: int) -> dict[str, Any]:
        entry = self.agent.log.read(number)
        header = self.agent.log.header
        where = {"id": position, "entry": number, "session": header.id, "cwd": header.cwd}
        return asdict(passage(entry) or _DAMAGED) | where | {"time": entry.time if entry else 0.0}

    def _scan(self, past: list[int], text: str, limit: int) -> list[dict[str, Any]]:
        """Return the entries that hold the text itself or, if none does, all its words."""
        phrase, *words = (re.compile(re.escape(part), re.IGNORECASE) for part in (text, *text.split()))
        exact: list[dict[str, Any]] = []
        loose: list[dict[str, Any]] = []
        for position, number in enumerate(past):
            record = self._record(position, number)
            if all(word.search(record["text"]) for word in words):
                found = exact if phrase.search(record["text"]) else loose
                if len(found) < limit:
                    found.append(record | {"excerpt": excerpt(record["text"], [text, *text.split()])})
            if len(exact) == limit:
                break
        return exact or loose
