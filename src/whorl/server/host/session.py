"""What a client can do with a live session."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.agent.inbox import Queue, queued
from whorl.agent.interfaces import Questions, Subagents
from whorl.agent.turn import Turn
from whorl.core.causes import HaltCause
from whorl.core.errors import UsageError
from whorl.core.log.entries import Halt
from whorl.core.log.schedules import TICK, ScheduleState, holds
from whorl.core.tasks import unless
from whorl.core.text import encodable
from whorl.features.conversation.attachments import Attachment, Attachments
from whorl.features.learning.refining import Refining
from whorl.server.host.answers import Answers
from whorl.server.host.open_request import OpenRequest

Mode = Literal["steer", "follow_up"]


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How the work ended."""

    status: Literal["finished", "failed", "interrupted", "limit"]
    text: str
    """The final answer if it finished, and otherwise the reason."""
    cause: HaltCause | None = None
    """The cause of the halt, if one ended it."""

    @classmethod
    def of(cls, ending: Halt | str) -> "Outcome":
        """Return the outcome of work that ended with a halt, or with an answer."""
        if isinstance(ending, Halt):
            return cls(ending.reason, ending.text, ending.cause)
        return cls("finished", ending)


UNFINISHED = Outcome("interrupted", "The session stopped before it had finished.")


class Session:
    """A root agent that a host has loaded."""

    def __init__(self, agent: Agent, request: OpenRequest) -> None:
        self.agent = agent
        self.id = agent.log.header.id
        self.unlisted = request.unlisted
        given = {agent.calls.model.partition("/")[0]: request.api_key} if request.api_key else {}
        self.reopening = OpenRequest(
            cwd=str(agent.users_directory),
            env=request.env,
            umask=request.umask,
            limits=request.limits,
            resume=str(agent.log.path),
            unlisted=request.unlisted,
            one_shot=request.one_shot,
            answers_questions=request.answers_questions,
            keys=request.keys | given,
            mcp_servers=request.mcp_servers,
        )
        """The request that loads it again as it is. The log has the rest."""

    @property
    def is_occupied(self) -> bool:
        return self.agent.busy or self.agent.has_background_work

    @property
    def is_only_refining(self) -> bool:
        """Whether its turns are over, and a refinement is still under way."""
        return self.agent.feature(Refining).has_background_work and not self.is_unfinished

    @property
    def is_scheduled(self) -> bool:
        """Whether a schedule is still to fire, for which it must stay loaded."""
        log = self.agent.log
        return bool(log.fold(ScheduleState).active) and not (
            self.agent.one_shot or holds(log.fold(Turn).halt)
        )

    @property
    def is_unfinished(self) -> bool:
        turn = self.agent.log.fold(Turn)
        has_work = self.agent.log.fold(Queue).waiting or self.agent.feature(Subagents).has_delegated
        return turn.halt is None and (turn.wants_reply or bool(has_work))

    async def send(
        self, text: str, attachments: Sequence[Attachment] = (), mode: Mode = "steer", key: str | None = None
    ) -> None:
        """Queue a message, and return once it is durable. The same `key` again adds nothing."""
        await queue_message(self.agent, text, attachments, mode, key)
        await self.agent.log.sync()

    async def wait(self, final: bool = True, for_ticks: bool = True, for_refinement: bool = True) -> Outcome:
        """Wait until the work ends. Unless `for_ticks`, later work for schedules does not count."""
        skipped = None if for_refinement else self.agent.feature(Refining)
        if for_ticks:
            await self.agent.settled(final, but=skipped)
        else:
            log = self.agent.log
            moved_on = log.until(lambda: log.fold(Turn).wants_reply and self._ending_before_ticks())
            await unless(asyncio.ensure_future(moved_on), self.agent.settled(final, but=skipped))
            if outcome := self._ending_before_ticks():
                return outcome
        turn = self.agent.log.fold(Turn)
        if self.is_unfinished:  # it was unloaded, or never started
            return UNFINISHED
        return Outcome.of(turn.halt or turn.answer or "")

    def _ending_before_ticks(self) -> Outcome | None:
        log = self.agent.log
        ending = log.fold(Answers).ending
        if ending is None or self.agent.one_shot or self.agent.has_background_work:
            return None
        if any(message.source != TICK for message in log.fold(Queue).waiting.values()):
            return None
        return Outcome.of(ending)


async def queue_message(
    agent: Agent, text: str, attachments: Sequence[Attachment], mode: Mode, key: str | None
) -> None:
    """Give the user's message to an open question, or queue it. Start the agent, and wait for no disk."""
    if not (text.strip() or attachments):
        raise UsageError("The message is empty.")
    text = encodable(text)
    is_new = not agent.log.fold(Queue).has_seen(key)
    is_answer = is_new and mode == "steer" and await agent.feature(Questions).take_message(text, key)
    if is_new and (attachments or not is_answer):
        bindings, content = await agent.feature(Attachments).compose(text, attachments)
        if not agent.log.fold(Queue).has_seen(key):
            agent.append(*bindings, queued(content, mode=mode, key=key))
    agent.start()
