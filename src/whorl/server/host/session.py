"""What a client can do with a live session."""

import asyncio
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.agent.inbox import Queue, queued
from whorl.agent.interfaces import Subagents
from whorl.agent.turn import Turn
from whorl.core.causes import HaltCause
from whorl.core.errors import UsageError
from whorl.core.log.entries import Halt
from whorl.core.log.schedules import TICK, ScheduleState, holds
from whorl.core.tasks import unless
from whorl.core.text import scrub
from whorl.features.conversation.attachments import Attachment, Attachments
from whorl.server.host.answers import Answers
from whorl.server.host.open_request import OpenRequest


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How the work ended."""

    status: Literal["finished", "failed", "interrupted", "limit"]
    text: str
    """The final answer if it finished, and otherwise the reason."""
    cause: HaltCause | None = None
    """That of the halt, if one ended it."""

    @classmethod
    def of(cls, ending: Halt | str) -> "Outcome":
        """Return the outcome of work that ended with a halt, or with an answer."""
        if isinstance(ending, Halt):
            return cls(ending.reason, ending.text, ending.cause)
        return cls("finished", ending)


class Session:
    def __init__(self, agent: Agent, request: OpenRequest) -> None:
        self.agent = agent
        self.id = agent.log.header.id
        self.unlisted = request.unlisted
        given = {agent.calls.model.partition("/")[0]: request.api_key} if request.api_key else {}
        self.reopening = OpenRequest(
            cwd=str(agent.cwd),
            env=request.env,
            umask=request.umask,
            limits=request.limits,
            resume=str(agent.log.path),
            unlisted=request.unlisted,
            one_shot=request.one_shot,
            keys=request.keys | given,
            mcp_servers=request.mcp_servers,
        )
        """What loads it again as it is. The log has the rest."""

    @property
    def is_occupied(self) -> bool:
        return self.agent.busy or self.agent.has_background_work

    @property
    def is_scheduled(self) -> bool:
        """Whether a tick is to come, for which it must stay loaded."""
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
        self,
        text: str,
        attachments: Sequence[Attachment] = (),
        mode: Literal["steer", "follow_up"] = "steer",
        key: str | None = None,
    ) -> None:
        """Return once the message is durable. Sending it again with the same `key` adds nothing."""
        await self.accept(text, attachments, mode, key)
        await self.agent.log.sync()

    async def accept(
        self,
        text: str,
        attachments: Sequence[Attachment],
        mode: Literal["steer", "follow_up"],
        key: str | None,
    ) -> None:
        """`send`, without its wait for the disk."""
        await give(self.agent, text, attachments, mode, key)

    async def wait(self, final: bool = True, for_ticks: bool = True) -> Outcome:
        """Unless `for_ticks`, what schedules make it do after the user's last exchange does not count."""
        if for_ticks:
            await self.agent.settled(final)
        else:
            log = self.agent.log
            moved_on = log.until(lambda: log.fold(Turn).wants_reply and self._ending_before_ticks())
            await unless(asyncio.ensure_future(moved_on), self.agent.settled(final))
            if outcome := self._ending_before_ticks():
                return outcome
        turn = self.agent.log.fold(Turn)
        if self.is_unfinished:  # it was unloaded, or never started
            return Outcome("interrupted", "The session stopped before it had finished.")
        return Outcome.of(turn.halt or turn.answer or "")

    def _ending_before_ticks(self) -> Outcome | None:
        log = self.agent.log
        if (ending := log.fold(Answers).ending) is None or self.agent.one_shot:
            return None
        if self.agent.has_background_work or any(e.source != TICK for e in log.fold(Queue).waiting.values()):
            return None
        return Outcome.of(ending)


async def give(
    agent: Agent,
    text: str,
    attachments: Sequence[Attachment],
    mode: Literal["steer", "follow_up"],
    key: str | None,
) -> None:
    if not (text.strip() or attachments):
        raise UsageError("The message is empty.")
    if not agent.log.fold(Queue).has_seen(key):
        bindings, content = await agent.feature(Attachments).compose(scrub(text), attachments)
        if not agent.log.fold(Queue).has_seen(key):
            agent.append(*bindings, queued(content, mode=mode, key=key))
    agent.start()
