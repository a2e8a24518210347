"""Telling the user, when the work ends, what was learned and how to drop it."""

import asyncio
import shlex

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole, Proposal, TurnRole
from whorl.agent.status import outcome_of
from whorl.client import items
from whorl.core.errors import WhorlError
from whorl.core.log.entries import Entry
from whorl.core.log.lessons import Learned, LessonsDropped
from whorl.features.learning import stubs
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.harness import news


class Reporting(Feature, TurnRole, LifecycleRole):
    """It reads the ledgers, so it finds every edit of the tree, also after a crash."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._edits_seen = 0
        """How many edits the ledgers had when there was last nothing to tell."""

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        match entry:
            case Learned():
                offer = items.Offer(entry.summary, "drop that", f"/harness rollback {entry.refinement}")
                return items.Event("refinement", entry.line, label="Lessons", offer=offer)
            case LessonsDropped():
                title = f"Dropped. To bring it back: /harness rollback {entry.rollback}"
                command = stubs.perform.name
                return items.Event("refinement", title, "", "transcript", output_of=command, ends_offer=True)
        return None

    async def at_rest(self) -> Proposal:
        agent = self.agent
        outcome = outcome_of(agent)
        if agent.parent or outcome.is_unfinished:
            return ()
        harness = harness_of(agent)
        length = sum(ledger.length for ledger in harness.ledgers)
        if length == self._edits_seen and not harness.is_stale:
            return ()
        start = max(outcome.began, agent.log.header.time)
        try:
            learned = await asyncio.to_thread(self._news, start, outcome.learned)
        except WhorlError:  # finished work must not fail for want of this line
            return ()
        if learned is None:
            self._edits_seen = length
        return [learned] if learned else ()

    async def while_halted(self) -> Proposal:
        return await self.at_rest()

    async def interrupted(self) -> None:
        self.agent.log.append(*await self.at_rest())

    def _news(self, start: float, told: Learned | None) -> Learned | None:
        """Return all that was learned from `start`, if the user has not been told all of it. This blocks."""
        harness = harness_of(self.agent)
        summary, edits = news.since(harness, self.agent.log.header.id, start)
        ids = tuple(past.change.edit.id for past in edits)
        if set(ids) <= set(told.edits if told else ()):
            return None
        refinement = news.one_id_for(harness, edits)
        return Learned(summary, ids, refinement, f"whorl harness rollback {refinement}{self._session_flag()}")

    def _session_flag(self) -> str:
        """Return the flag with which `whorl harness` finds this session's project from any directory."""
        home, log = self.agent.home, self.agent.log
        folder = log.path.parent.resolve()
        if folder == home.unlisted.resolve():  # the session will be gone
            return ""
        name = log.header.id if folder == home.sessions.resolve() else shlex.quote(str(log.path))
        return f" --session {name}"
