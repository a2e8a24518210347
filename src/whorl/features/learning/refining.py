"""When the harness is refined, and the second half of a refinement: applying its plan between turns."""

import asyncio
import contextlib
import re
from typing import Any

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import command, refuse_control_word
from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole, Proposal, TurnRole
from whorl.client import items
from whorl.core.errors import UsageError, WhorlError, suggest
from whorl.core.log import old_wording
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry
from whorl.core.tasks import stop
from whorl.core.text import encodable
from whorl.features.learning import model_edits, planning, stubs
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import formatting
from whorl.features.learning.harness.records import Scope
from whorl.features.learning.refinement_state import (
    RefineApproved,
    RefineAsked,
    Refined,
    Refinements,
    RefinePlanned,
    Trigger,
)
from whorl.features.learning.reporting import Reporting

_TRIGGERS: dict[Trigger, str] = {
    "user": "a request from the user",
    "agent": "a request from the agent",
    "failures": "repeated failures",
    "gate": "repeated failures of a gate",
    "correction": "a correction by the user",
    "compaction": "a compaction",
}
_OUTCOME_WAITS = 120
"""Seconds from a refinement's request for which the session still counts as working."""
_FLAGS = ("--preview", "--apply", "--discard", "--session", "--project", "--global")


class Refining(Feature, TurnRole, LifecycleRole):
    folds = (Refinements, Exchanges)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._planning: asyncio.Task[None] | None = None
        self._applying = 0
        """The id of the request that was last being applied."""

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if isinstance(entry, Refined):
            is_news = not (entry.by_user or entry.is_reported_later) and entry.status in ("applied", "failed")
            return items.Event.of_text(
                "error" if entry.status == "failed" else "refinement",
                entry.text,
                level="status" if is_news else "transcript",
                rows=0 if entry.is_reported_later else 8,
                label=f"Refinement: {entry.status}",
                output_of=stubs.refine.name if entry.by_user else "",
            )
        return None

    @property
    def _state(self) -> Refinements:
        return self.agent.log.fold(Refinements)

    @property
    def has_background_work(self) -> bool:
        return bool(self._state.pending) and self.agent.is_awake

    def delays_outcome(self) -> bool:
        """Hold the recap's notification for a while, so that it can say what was learned."""
        state = self._state
        oldest = self.agent.clock.now() - _OUTCOME_WAITS
        return not self.agent.one_shot and any(state.asked[ask].time > oldest for ask in state.pending)

    async def before_request(self) -> Proposal:
        # Other causes wait until the agent has recovered, since how it did so is what there is to learn.
        state = self._state
        is_due = state.due == "compaction" or (state.due == "failures" and not state.failures)
        return await self.while_halted() or (self._automatic_request() if is_due else ())

    async def at_rest(self) -> Proposal:
        return await self.while_halted() or self._automatic_request()

    async def while_halted(self) -> Proposal:
        state = self._state
        self._plan_soon()
        for ask in state.planned:
            if not state.awaits_user(ask):
                refined = await self._apply(ask)
                # Together, since a session that `-p` has left is unloaded as soon as it has refined.
                return [refined, *await self.agent.feature(Reporting).at_rest()]
        return ()

    async def settle(self, final: bool) -> None:
        await self.agent.log.until(lambda: not self.has_background_work)

    async def interrupted(self) -> None:
        await stop(self._planning)
        # A write cannot be stopped once it has begun, so the log must not say that it was.
        if self._applying in self._state.planned:
            self.agent.log.sync_soon()  # the halt should not wait for another writer's lock
            self.agent.log.append(await self._apply(self._applying))
        text = "The refinement was interrupted."
        self.agent.log.append(*(Refined(ask, "dropped", text) for ask in self._state.pending))

    async def close(self) -> None:
        await stop(self._planning)

    @command("refine.run", kernel=True)
    async def run(self, instructions: str | None = None, global_: bool = False) -> str:
        """Have a model review your recent work and edit the harness. You get a notice of the edits.

        Example:
            refine.run("Note how this project is built.")
        """
        if not self._state.pending or instructions:
            self._ask("agent", instructions or "", "global" if global_ else None)
        return "The refinement has begun. Its edits take effect between turns."

    @command(stubs.refine_status, kernel=True)
    async def status(self) -> dict[str, Any]:
        """Whether a refinement is under way, and how the latest ended.

        Example:
            print(refine.status()["pending"])
        """
        last = self._state.recent[-1] if self._state.recent else None
        ending = last and {"status": last.status, "text": last.text, "refinement": last.refinement}
        return {"pending": bool(self._state.pending), "last": ending}

    @command(stubs.refine, slash="refine")
    async def now(self, instructions: str = "") -> str:
        """Learn from the recent work. Flags: --project or --global; --preview, then --apply or --discard."""
        agent = self.agent
        state = self._state
        flags, instructions = _split_flags(instructions)
        previews = list(filter(state.awaits_user, state.asked))
        if "--apply" in flags or "--discard" in flags:
            if not previews:
                raise UsageError("There is no preview. Make one with /refine --preview.")
            ask = previews[-1]
            discarded = Refined(ask, "dropped", "The preview was discarded.", by_user=True)
            agent.append(RefineApproved(ask) if "--apply" in flags else discarded)
        else:
            scopes: list[Any] = [flag.removeprefix("--") for flag in flags if flag != "--preview"]
            agent.append(*(Refined(old, "dropped", "A later refinement took its place.") for old in previews))
            ask = self._ask("user", instructions.strip(), next(iter(scopes), None), "--preview" in flags)
        agent.start()
        await agent.log.until(lambda: ask not in state.asked or state.awaits_user(ask))
        if ask in state.asked:
            planned = state.planned[ask]
            changes = await asyncio.to_thread(harness_of(agent).draft, planned.wishes)
            advice = "Nothing has changed yet: /refine --apply or /refine --discard."
            return "\n".join(filter(None, (planned.summary, *map(formatting.preview, changes), advice)))
        ended = next(refined for refined in state.recent if refined.ask == ask)
        if ended.status == "failed":
            raise WhorlError(ended.text)
        return ended.text

    def _new_request(self, cause: Trigger) -> RefineAsked:
        log = self.agent.log
        first = min(self._state.reviewed, log.fold(Exchanges).start_of(log.head, back=1))
        return RefineAsked(trigger=_TRIGGERS[cause], cause=cause, first=first)

    def _ask(self, cause: Trigger, instructions: str, scope: Scope | None, is_preview: bool = False) -> int:
        if not (self.agent.log.fold(Context).past or instructions):
            raise UsageError("There is no work to learn from yet.")
        ask = self._new_request(cause)
        ask = replace(ask, instructions=encodable(instructions), scope=scope, is_preview=is_preview)
        (logged,) = self.agent.append(ask)
        self._plan_soon()
        return logged.id

    def _automatic_request(self) -> Proposal:
        agent = self.agent
        state = self._state
        if not (state.due and agent.settings.auto_refine) or agent.parent or state.pending:
            return ()
        cooldown = agent.settings.refine_cooldown
        if state.last_time is not None and agent.clock.now() < state.last_time + cooldown:
            return ()
        # An embedded model would take minutes, to write entries that nobody should keep.
        if agent.models.is_embedded(agent.calls.model.partition("/")[0]):
            return ()
        return [replace(self._new_request(state.due), is_automatic=True)]

    def _plan_soon(self) -> None:
        ask = self._state.unplanned
        if ask and (self._planning is None or self._planning.done()):
            self._planning = asyncio.create_task(self._plan(ask))

    async def _plan(self, ask: RefineAsked) -> None:
        try:
            await self.agent.log.sync()
            planned = await planning.plan(self.agent, ask)
            entry: Entry = planned if planned.wishes or planned.outcomes else _unchanged(ask, planned)
        except Exception as error:
            why = self.agent.explain(error)
            entry = _ending(ask, "failed", f"The refinement failed, and changed nothing. {why}")
        self._planning = None
        self.agent.append(entry)

    async def _apply(self, ask_id: int) -> Refined:
        agent = self.agent
        harness = harness_of(agent)
        author = model_edits.author(agent, "refinement")
        ask = self._state.asked[ask_id]
        planned = self._state.planned[ask_id]
        name = planned.refinement
        self._applying = ask_id
        # A violation may have come to light while it was planned.
        requests = [
            replace(request, hold=request.hold or model_edits.violation_in(agent, request.evidence))
            for request in planned.wishes
        ]
        try:
            made = await agent.write(
                lambda: harness.commit(requests, author, ask.trigger, planned.summary, name)
            )
        except WhorlError as error:
            effect = f"part of it stands as {name}" if harness.history(name) else "changed nothing"
            return _ending(ask, "failed", f"The refinement failed, and {effect}. {error}")
        for subject, text in planned.outcomes.items():
            with contextlib.suppress(WhorlError):  # the model may have made the id up
                await asyncio.to_thread(harness.record_outcome, subject, author, text)
        if not made:
            return _unchanged(ask, planned)
        model_edits.announce(agent, made)
        model_edits.record_sources(agent, made)
        lines = [f"Refined the harness. {planned.summary}".strip()]
        lines += (f"  {formatting.headline(past.change)}" for past in made)
        lines.append(f"To undo it: /harness rollback {name}")
        refined = _ending(ask, "applied", "\n".join(lines))
        return replace(refined, refinement=name, is_reported_later=not (refined.by_user or agent.parent))


def _split_flags(words: str) -> tuple[list[str], str]:
    """Split what follows `/refine` into its flags and its instructions. Some flags may also come last."""
    flags = []
    while match := re.match(r"\s*(--[\w-]+)(?:\s+|$)|.*\s(--(?:preview|global|project))\s*$", words):
        flag = match[1] or match[2]
        if flag not in _FLAGS:
            raise UsageError(f"/refine has no flag {flag}.{suggest(flag, _FLAGS)}")
        flags.append(flag)
        words = words[match.end() :] if match[1] else words[: match.start(2)]
    advice = f"Its flags are {', '.join(_FLAGS)}, and /harness history lists its edits."
    refuse_control_word("refine", words, advice)
    return flags, words


def _unchanged(ask: RefineAsked, planned: RefinePlanned) -> Refined:
    return _ending(ask, "unchanged", f"Nothing to refine. {planned.summary}".strip())


def _ending(ask: RefineAsked, status: Any, text: str) -> Refined:
    is_by_user = ask.cause == "user" if ask.cause else old_wording.is_asked_by_user(ask.trigger)
    return Refined(ask.id, status, encodable(text), by_user=is_by_user)
