"""When the harness is refined, and the second half of a refinement: applying its plan between turns."""

import asyncio
import contextlib
import re
from typing import Any, Literal

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import command, refuse_control_word
from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole, Proposal, TurnRole
from whorl.client import items
from whorl.core.errors import UsageError, WhorlError, suggest
from whorl.core.log import old_wording
from whorl.core.log.context import Context
from whorl.core.log.entries import CellResult, Compacted, Entry, Forked, Input, Reply
from whorl.core.log.fold import Fold
from whorl.core.messages import text_of
from whorl.core.tasks import stop
from whorl.core.text import scrub
from whorl.features.learning import model_edits, planning, stubs
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import formatting
from whorl.features.learning.harness.records import Scope
from whorl.features.learning.planning import RefineAsked, RefinePlanned, Trigger

_TRIGGERS: dict[Trigger, str] = {
    "user": "a request from the user",
    "agent": "a request from the agent",
    "failures": "repeated failures",
    "gate": "repeated failures of a gate",
    "correction": "a correction by the user",
    "compaction": "a compaction",
}
_FAILURES = 3
_CORRECTION = (
    r"(?i)^\W*(?:no[,.!]|nope\b|wrong\b|not like that|actually,|stop\b|(?:do not|don't|never)\s)"
    r"|\b(?:that(?:'s| is) (?:wrong|incorrect|not (?:right|correct|what))|I (?:said|told you|asked you)"
    r"|you (?:forgot|missed|broke|ignored|should(?:n't| not)? have))\b"
)
_FLAGS = ("--preview", "--apply", "--discard", "--session", "--project", "--global")


class RefineApproved(Entry, frozen=True, tag="refine_approved"):
    ask: int

    forks = False


class Refined(Entry, frozen=True, tag="refined"):
    ask: int
    status: Literal["applied", "unchanged", "failed", "dropped"]
    text: str
    refinement: str | None = None
    by_user: bool = False
    """Whether the user's own command waits for it, and prints `text`."""

    forks = False


class Refinements(Fold):
    # Its edits outlast going back in the tree.
    whole_file = True

    asked: dict[int, RefineAsked] = {}
    planned: dict[int, RefinePlanned] = {}
    recent: list[Refined] = []
    reviewed: int = 0
    """The latest entry that a finished pass has read."""
    last_time: float | None = None
    due: Trigger | None = None
    """Why a pass should run unasked."""
    failures: int = 0
    gates_failed: int = 0
    has_replied: bool = False

    @property
    def unplanned(self) -> RefineAsked | None:
        """The next, unless an earlier one has still to be applied."""
        first = next((each for each in self.asked.values() if not self.is_held(each.id)), None)
        return first if first and first.id not in self.planned else None

    @property
    def is_pending(self) -> bool:
        return not all(map(self.is_held, self.asked))

    def is_held(self, ask: int) -> bool:
        """It is a preview that waits for the user."""
        return ask in self.planned and self.asked[ask].is_preview

    def apply(self, entry: Entry) -> None:
        match entry:
            case RefineAsked():
                self.asked[entry.id], self.last_time, self.due = entry, entry.time, None
                self.failures = self.gates_failed = 0
            case RefinePlanned() if entry.ask in self.asked:
                self.planned[entry.ask] = entry
            case RefineApproved() if entry.ask in self.asked:
                self.asked[entry.ask] = replace(self.asked[entry.ask], is_preview=False)
            case Refined():
                self.asked.pop(entry.ask, None)
                self.planned.pop(entry.ask, None)
                self.recent = [*self.recent[-9:], entry]
                self.reviewed = max(self.reviewed, entry.ask * (entry.status in ("applied", "unchanged")))
            case CellResult():
                self.failures = self.failures + 1 if entry.status in ("error", "timeout", "died") else 0
                self.due = "failures" if self.failures >= _FAILURES else self.due
            case Input(source="gate"):
                self.gates_failed += 1
                self.due = "gate" if self.gates_failed > 1 else self.due
            case Input(source="user") if self.has_replied:
                text = text_of(entry.content[-1:])[:500].replace("\u2019", "'")
                self.due = "correction" if re.search(_CORRECTION, text) else self.due
            case Reply():
                self.has_replied = True
            case Compacted():
                self.due = self.due or "compaction"
            case Forked():
                self.due = None


class Refining(Feature, TurnRole, LifecycleRole):
    folds = (Refinements, Exchanges)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._planning: asyncio.Task[None] | None = None
        self._applying: int | None = None

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if isinstance(entry, Refined):
            is_news = not entry.by_user and entry.status in ("applied", "failed")
            return items.Event.of_text(
                "error" if entry.status == "failed" else "refinement",
                entry.text,
                level="status" if is_news else "transcript",
                rows=8,
                label=f"Refinement: {entry.status}",
                output_of=stubs.refine.name if entry.by_user else "",
            )
        return None

    @property
    def _state(self) -> Refinements:
        return self.agent.log.fold(Refinements)

    @property
    def has_background_work(self) -> bool:
        return self._state.is_pending and self.agent.is_awake

    async def before_request(self) -> Proposal:
        # After the others, how the agent recovers is the lesson, so they wait until it has.
        state = self._state
        is_ripe = state.due == "compaction" or (state.due == "failures" and not state.failures)
        return await self.while_halted() or (self._unasked() if is_ripe else ())

    async def at_rest(self) -> Proposal:
        return await self.while_halted() or self._unasked()

    async def while_halted(self) -> Proposal:
        state = self._state
        self._plan_soon()
        for planned in (each for each in state.planned.values() if not state.is_held(each.ask)):
            return [await self._apply(state.asked[planned.ask], planned)]
        return ()

    async def settle(self, final: bool) -> None:
        await self.agent.log.until(lambda: not self.has_background_work)

    async def interrupted(self) -> None:
        await stop(self._planning)
        # A write cannot be stopped once it has begun, so the log must not say that it was.
        if self._applying and (planned := self._state.planned.get(self._applying)):
            self.agent.log.sync_soon()  # the halt should not wait for another writer's lock
            self.agent.log.append(await self._apply(self._state.asked[planned.ask], planned))
        waiting = [ask for ask in self._state.asked if not self._state.is_held(ask)]
        self.agent.log.append(
            *(Refined(ask, "dropped", "The refinement was interrupted.") for ask in waiting)
        )

    async def close(self) -> None:
        await stop(self._planning)

    @command("refine.run", kernel=True)
    async def run(self, instructions: str | None = None, global_: bool = False) -> str:
        """Have a model review your recent work and edit the harness. You get a notice of the edits."""
        if not self._state.is_pending or instructions:
            self._ask("agent", instructions or "", "global" if global_ else None)
        return "The refinement has begun. Its edits take effect between turns."

    @command(stubs.refine_status, kernel=True)
    async def status(self) -> dict[str, Any]:
        """Whether a refinement is under way, and how the latest ended."""
        last = self._state.recent[-1] if self._state.recent else None
        ending = last and {"status": last.status, "text": last.text, "refinement": last.refinement}
        return {"pending": self._state.is_pending, "last": ending}

    @command(stubs.refine, slash="refine")
    async def now(self, instructions: str = "") -> str:
        """Learn from the recent work. Flags: --project or --global; --preview, then --apply or --discard."""
        agent, state, flags = self.agent, self._state, list[str]()
        while match := re.match(
            r"\s*(--[\w-]+)(?:\s+|$)|.*\s(--(?:preview|global|project))\s*$", instructions
        ):
            flags.append(match[1] or match[2])
            instructions = instructions[match.end() :] if match[1] else instructions[: match.start(2)]
        for flag in (each for each in flags if each not in _FLAGS):
            raise UsageError(f"/refine has no flag {flag}.{suggest(flag, _FLAGS)}")
        advice = f"Its flags are {', '.join(_FLAGS)}, and /harness history lists its edits."
        refuse_control_word("refine", instructions, advice)
        held = list(filter(state.is_held, state.asked))
        if {"--apply", "--discard"} & set(flags):
            if not held:
                raise UsageError("There is no preview. Make one with /refine --preview.")
            ask = held[-1]
            agent.append(
                RefineApproved(ask)
                if "--apply" in flags
                else Refined(ask, "dropped", "The preview was discarded.", by_user=True)
            )
        else:
            scopes: list[Any] = [each[2:] for each in flags if each != "--preview"]
            agent.append(*(Refined(each, "dropped", "A later refinement took its place.") for each in held))
            ask = self._ask("user", instructions.strip(), next(iter(scopes), None), "--preview" in flags)
        agent.start()
        await agent.log.until(lambda: ask not in state.asked or state.is_held(ask))
        if ask in state.asked:
            drafted = await asyncio.to_thread(harness_of(agent).draft, state.planned[ask].wishes)
            advice = "Nothing has changed yet: /refine --apply or /refine --discard."
            return "\n".join(filter(None, (state.planned[ask].summary, formatting.changes(drafted), advice)))
        ended = next(each for each in state.recent if each.ask == ask)
        if ended.status == "failed":
            raise WhorlError(ended.text)
        return ended.text

    def _asking(self, cause: Trigger) -> RefineAsked:
        log = self.agent.log
        first = min(self._state.reviewed, log.fold(Exchanges).start_of(log.head, back=1))
        return RefineAsked(trigger=_TRIGGERS[cause], cause=cause, first=first)

    def _ask(self, cause: Trigger, instructions: str, scope: Scope | None, is_preview: bool = False) -> int:
        if not (self.agent.log.fold(Context).past or instructions):
            raise UsageError("There is no work to learn from yet.")
        ask = replace(
            self._asking(cause), instructions=scrub(instructions), scope=scope, is_preview=is_preview
        )
        (ask_entry,) = self.agent.append(ask)
        self._plan_soon()
        return ask_entry.id

    def _unasked(self) -> Proposal:
        agent, state = self.agent, self._state
        if not (state.due and agent.settings.auto_refine) or agent.parent or state.is_pending:
            return ()
        is_cooling = (
            state.last_time is not None
            and agent.clock.now() < state.last_time + agent.settings.refine_cooldown
        )
        # An embedded model would take minutes, to write lessons that nobody should keep.
        if is_cooling or agent.models.is_embedded(agent.calls.model.partition("/")[0]):
            return ()
        return [replace(self._asking(state.due), is_automatic=True)]

    def _plan_soon(self) -> None:
        if (ask := self._state.unplanned) and (self._planning is None or self._planning.done()):
            self._planning = asyncio.create_task(self._plan(ask))

    async def _plan(self, ask: RefineAsked) -> None:
        try:
            await self.agent.log.sync()
            planned = await planning.plan(self.agent, ask)
            is_empty = not (planned.wishes or planned.outcomes)
            entry: Entry = (
                self._ending(ask, "unchanged", f"Nothing to refine. {planned.summary}".strip())
                if is_empty
                else planned
            )
        except Exception as error:
            entry = self._ending(
                ask, "failed", f"The refinement failed, and changed nothing. {self.agent.explain(error)}"
            )
        self._planning = None
        self.agent.append(entry)

    async def _apply(self, ask: RefineAsked, planned: RefinePlanned) -> Refined:
        agent, author, name = self.agent, model_edits.author(self.agent, "refinement"), planned.refinement
        self._applying = ask.id
        # A violation may have come to light while it was planned.
        wishes = [
            replace(each, hold=each.hold or model_edits.taint(agent, each.evidence) or "")
            for each in planned.wishes
        ]
        try:
            made = await agent.write(
                lambda: harness_of(agent).commit(wishes, author, ask.trigger, planned.summary, name)
            )
        except WhorlError as error:
            effect = f"part of it stands as {name}" if harness_of(agent).history(name) else "changed nothing"
            return self._ending(ask, "failed", f"The refinement failed, and {effect}. {error}")
        for subject, text in planned.outcomes.items():
            with contextlib.suppress(WhorlError):  # it may have made the id up
                await asyncio.to_thread(harness_of(agent).record_outcome, subject, author, text)
        if not made:
            return self._ending(ask, "unchanged", f"Nothing to refine. {planned.summary}".strip())
        model_edits.announce(agent, made)
        rows = (f"  {formatting.headline(each.change)}" for each in made)
        text = "\n".join(
            (
                f"Refined the harness. {planned.summary}".strip(),
                *rows,
                f"To undo it: /harness rollback {name}",
            )
        )
        return replace(self._ending(ask, "applied", text), refinement=name)

    def _ending(self, ask: RefineAsked, status: Any, text: str) -> Refined:
        is_by_user = ask.cause == "user" if ask.cause else old_wording.is_asked_by_user(ask.trigger)
        return Refined(ask.id, status, scrub(text), by_user=is_by_user)
