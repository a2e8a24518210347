"""When to replace old outputs, when to compact, and what Whorl itself adds to the model's summary."""

import asyncio
from typing import Any

from whorl.agent.commands import command, refuse_control_word
from whorl.agent.context_size import ContextSize
from whorl.agent.feature import Feature
from whorl.agent.interfaces import CompactionHooks
from whorl.agent.roles import Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.agent.waits import Waits
from whorl.client import items
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.context import Context
from whorl.core.log.entries import (
    CellResult,
    Compacted,
    Entry,
    Failure,
    Forked,
    Halt,
    Input,
    OutputsReplaced,
    Reply,
    Retry,
    Rewound,
    Trial,
)
from whorl.core.log.fold import Fold
from whorl.core.log.transcript import excerpt
from whorl.core.messages import text_of, words_of
from whorl.core.tasks import unless
from whorl.core.text import clip_middle, count
from whorl.features.conversation import stubs
from whorl.features.conversation.compaction.old_outputs import Batch, CommandFailed, Outputs
from whorl.features.conversation.compaction.plan import Plan, plan
from whorl.features.conversation.summaries import summarise
from whorl.models.adapters import claude_cache

_MOST_OVERFLOWS = 4
_LEAST_TIER = 100_000
"""Tokens. Staying under a lower step in the rates would leave too little room to work."""
_RECENT = 16_000
_RECENT_SHARE = 0.25
"""Outputs stay for `_RECENT` tokens of later context, or in a small window for this share of the room."""
_LEAST_BATCH = 0.25
"""As a share of what is recent. Even where it is free, each batch costs the model its reasoning."""
_LEAST_RELIEF = 0.2
"""The share of the room that replacing must leave free in a full context, to put off a compaction."""
_POINTERS_WITH_TEXT = 8
_BARE_POINTERS = 40
_LONGEST_STAND_IN = 1200
_ORIENTATION = (
    "Your context was compacted: the notes above stand for history[0:{end}], which you can still read and "
    "search. The user's messages are word for word, and the latest, whether above or below, is the task in "
    "hand. Do not redo what is done. The kernel was not touched."
)
_UNREAD = "There was no room for what you have not seen yet: {places}. Print the parts that you need."
_NO_ROOM = "Messages from the user that there is no room to show. They still hold, so read them at need:"
_EVEN_OLDER = ', and before those each e in history with e.role == "user"'


class CompactionAsked(Entry, frozen=True, tag="compaction_asked"):
    focus: str = ""
    withdrawn: bool = False


class Compactions(Fold):
    """The compactions so far, and whether another is asked for."""

    count: int = 0
    latest: int = 0
    asked: CompactionAsked | None = None
    replied: bool = True
    """Since the latest. Until then, another would only summarise the summary."""
    overflows: int = 0
    requests: dict[int, str] = {}
    """How each of the user's messages starts."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case CompactionAsked():
                self.asked = None if entry.withdrawn else entry
            case Compacted():
                self.count += 1
                self.latest = entry.id
                self.asked = None
                self.replied = False
            case Reply():
                self.replied = True
                self.overflows = 0
            case Failure() if entry.fault.kind == "overflow":
                self.overflows += 1
            case Trial():  # Leaving images out uses up none of compaction's tries.
                self.overflows = 0
            case Halt() | Rewound() | Forked():
                self.asked = None
                self.overflows = 0
            case Input(source="user"):
                self.requests[entry.id] = excerpt(words_of(entry.content), width=70)


class Compaction(Feature, TurnRole):
    """Replaces old outputs. Compacts the context when it is nearly full, when it overflows, and if asked."""

    guide = "When your context fills, it is compacted for you and the work goes on; variables stay."
    folds = (Compactions, Outputs)
    kernel_code = {"whorl.features.conversation.in_kernel.failed_commands": ()}

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if isinstance(entry, Compacted):
            summary = f"{entry.summary}\n\n{entry.state}".strip()
            return items.Event("compaction", "Compacted the context.", summary, "line", rows=0)
        if isinstance(entry, OutputsReplaced):
            title = (
                f"Replaced {count(len(entry.entries), 'old output')} with pointers in the model's context."
            )
            return items.Event("note", title, level="transcript")
        return None

    async def before_request(self) -> Proposal:
        state = self.agent.log.fold(Compactions)
        if state.asked:
            return await self.at_rest()
        if not state.replied:
            return ()
        size = self.agent.calls.measure()
        if size.tokens >= self._threshold:
            await self.agent.models.settle_window(self.agent.calls.model, self.agent.emit)
        batch = self._due_batch(size)
        needs_summary = self._is_too_little(batch, size) if batch else size.tokens >= self._threshold
        if needs_summary:
            cut = self._plan(self._window)
            if cut.is_worthwhile:
                return await self._compact(cut, self._window)
        return [OutputsReplaced(batch.entries)] if batch else ()

    async def at_rest(self) -> Proposal:
        if asked := self.agent.log.fold(Compactions).asked:
            return await self._compact(self._plan(self._window), self._window, asked.focus)
        return ()

    async def while_halted(self) -> Proposal:
        try:
            return await self.at_rest()
        except asyncio.CancelledError:  # an interrupt adds no second `Halt`, which would end the request
            self.agent.log.append(CompactionAsked(withdrawn=True))
            raise

    async def after_failure(self, failure: Failure) -> Proposal:
        if failure.fault.kind != "overflow":
            return ()
        # Whatever the window is said to be, it is smaller than what was just sent. Each try aims lower.
        window = min(self._window, self.agent.calls.measure().tokens)
        for tries in range(self.agent.log.fold(Compactions).overflows - 1, _MOST_OVERFLOWS):
            aim = window >> tries
            cut = self._plan(aim)
            if cut.freed:
                *entries, last = await self._compact(cut, aim)
                retry = Retry(self.agent.clock.now(), "The context overflowed, and was compacted.")
                return [*entries, last] if isinstance(last, Halt) else [*entries, last, retry]
        advice = "Compacting did not make it fit. Check contextWindow in models.json, or use a larger model."
        return [Halt("failed", f"{failure.model}: {failure.fault.message.rstrip('.')}. {advice}", "model")]

    @command("compact.run", kernel=True)
    async def run(self, instructions: str | None = None) -> str:
        """Compact your context once this cell has ended. `instructions` say what the summary should dwell on.

        Variables, pins and the user's messages stay, and `history` keeps everything.

        Example:
            compact.run("Keep the list of failing tests.")
        """
        if not self.agent.log.fold(Context).items:
            raise UsageError("There is nothing to compact yet.")
        self.agent.append(CompactionAsked(instructions or ""))
        return "The context will be compacted before the next request."

    @command("compact.status", kernel=True)
    async def status(self) -> dict[str, Any]:
        """How full your context is, in tokens, and whether a compaction is due.

        Example:
            print(compact.status()["percent"])
        """
        state = self.agent.log.fold(Compactions)
        tokens = self.agent.calls.measure().tokens
        return {
            "tokens": tokens,
            "context_window": self.agent.calls.window,
            "percent": round(100 * tokens / self.agent.calls.window, 1),
            "compacts_at": int(self._threshold),
            "compactions": state.count,
            "scheduled": state.asked is not None,
        }

    @command(stubs.compact, slash="compact", any_agent=True)
    async def now(self, focus: str | None = None) -> str:
        """Summarise the older part of the context now, with most care for `focus`."""
        refuse_control_word("compact", focus or "", "It takes what the summary should keep, or nothing.")
        agent = self.agent
        state = agent.log.fold(Compactions)
        earlier = state.count
        before = agent.calls.measure().tokens
        head = agent.log.head
        await self.run(focus)
        agent.start()
        await unless(asyncio.ensure_future(agent.asleep()), agent.log.until(lambda: not state.asked))
        if state.count == earlier:
            halt = agent.log.fold(Turn).halt
            raise WhorlError(halt.text if halt and halt.id > head else "The context was not compacted.")
        return f"Compacted from {before:,} to about {agent.calls.measure().tokens:,} tokens."

    @command(stubs.command_failed, hidden=True)
    async def command_failed(self) -> None:
        self.agent.log.append(CommandFailed())

    def _due_batch(self, size: ContextSize) -> Batch | None:
        """Return the old outputs to replace now, because that pays or because the context is full."""
        agent = self.agent
        if not agent.settings.replace_old_outputs:
            return None
        recent = min(_RECENT, self._room(size) * _RECENT_SHARE) / size.density
        batch = agent.log.fold(Outputs).older_than(recent)
        if batch is None or batch.freed < recent * _LEAST_BATCH:
            return None
        if size.tokens >= self._threshold:
            return batch
        spec = agent.models.describe(agent.calls.model)
        changed = round((size.tokens - size.fixed) / size.density)
        has_long_cache = False
        if claude_cache.takes_marks(spec):  # it keeps a prompt only up to a mark, so all messages are lost
            lifetime = claude_cache.lifetime(spec, agent.log.fold(Waits).had_long)
            has_long_cache = lifetime == claude_cache.LONG_LIFETIME
        else:
            changed = min(changed, batch.reach)
        return batch if batch.pays(changed - batch.freed, spec.price, has_long_cache) else None

    def _is_too_little(self, batch: Batch, size: ContextSize) -> bool:
        """Tell whether so much would be left after a batch that it is better to summarise.

        Replies, code and pointers pile up too, and every request pays for them. So once they are long, they
        are summarised, but never before the context would have been full with all its outputs.
        """
        left = size.tokens - batch.freed * size.density
        if size.tokens >= self._threshold and self._threshold - left < self._room(size) * _LEAST_RELIEF:
            return True
        replaced = sum(self.agent.log.fold(Outputs).replaced.values()) * size.density
        return left - size.fixed >= 2 * _RECENT and size.tokens + replaced >= self._threshold

    def _room(self, size: ContextSize) -> float:
        return max(self._threshold - size.fixed, self._threshold / 4)

    @property
    def _window(self) -> int:
        """The tokens to fit in: the model's window, or the longest prompt that has the usual rates."""
        spec = self.agent.models.describe(self.agent.calls.model)
        if not (spec.price and self.agent.settings.compact_before_higher_rates):
            return spec.context_window
        dearer = (tier.above for tier in spec.price.tiers if tier.input > spec.price.input)
        return min([spec.context_window, *(tokens for tokens in dearer if tokens >= _LEAST_TIER)])

    @property
    def _threshold(self) -> float:
        return self._window * self.agent.settings.compact_at

    def _plan(self, window: int) -> Plan:
        shown = self.agent.log.fold(Context).items
        limit = int(window * self.agent.settings.compact_at)
        return plan(shown, self.agent.calls.measure(), window, limit, self.agent.log.fold(Compactions).latest)

    async def _compact(self, cut: Plan, window: int, focus: str = "") -> Proposal:
        was_asked_for = self.agent.log.fold(Compactions).asked is not None
        await self.agent.feature(CompactionHooks).before_compaction(was_asked_for, focus)
        context = self.agent.log.fold(Context)
        places = [(f"history[{context.position(item.entry)}]", item.entry) for item in cut.dropped]
        replaced = self.agent.log.fold(Outputs).replaced
        try:
            summary = await summarise(self.agent, places, window, cut.summary_tokens, focus, replaced)
        except WhorlError as error:
            return [Halt.of(error, f"Cannot compact the context. {error}")]
        carried = [part for feature in self.agent.features for part in await feature.carry_over()]
        kept = context.items[len(cut.dropped) :]
        end = context.position(kept[0].entry) if kept else len(context.past)
        parts = (*self._pointers(cut), *carried, _ORIENTATION.format(end=end), *self._unread(cut))
        compacted = Compacted(summary, cut.dropped[-1].entry, cut.requests, "\n\n".join(parts))
        return [*await self.agent.calls.freeze(), compacted]

    def _unread(self, cut: Plan) -> list[str]:
        """Point to what came after the model's last reply and is gone, now or by an earlier try."""
        log = self.agent.log
        context = self.agent.log.fold(Context)
        told = {*log.fold(Compactions).requests, *(item.entry for item in context.items[len(cut.dropped) :])}
        first = context.position(log.fold(Turn).last_reply + 1)
        places = ", ".join(
            f"history[{place}]"
            for place, entry in enumerate(context.past[first:], first)
            if entry not in told and isinstance(log.read(entry), (CellResult, Input))
        )
        return [_UNREAD.format(places=places)] if places else []

    def _pointers(self, cut: Plan) -> list[str]:
        """Point to the user's messages that the context no longer has room for."""
        context = self.agent.log.fold(Context)
        requests = self.agent.log.fold(Compactions).requests
        shown = {*cut.requests, *(item.entry for item in context.items[len(cut.dropped) :])}
        gone = [entry for entry in requests if entry not in shown]
        if not gone:
            return []
        latest = max(requests)
        starts = dict(requests)
        for item in cut.dropped:
            if item.entry == latest:
                starts[latest] = clip_middle(text_of(item.message.content), _LONGEST_STAND_IN)
        rows = [_NO_ROOM]
        if older := gone[:-_POINTERS_WITH_TEXT]:
            places = [context.position(entry) for entry in older[-_BARE_POINTERS:]]
            rest = _EVEN_OLDER if len(older) > len(places) else ""
            rows.append(f"- history[i] for i in {places}{rest}")
        for entry in gone[-_POINTERS_WITH_TEXT:]:
            note = ", the latest" if entry == latest else ""
            rows.append(f"- history[{context.position(entry)}]{note}: {starts[entry]}")
        return ["\n".join(rows)]
