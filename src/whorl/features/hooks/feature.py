"""`/hooks`, and the hooks for stopping, compacting, notifying and ending."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import CompactionHooks, Subagents
from whorl.agent.roles import AccessRole, Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.client import items
from whorl.core.log.entries import Entry, Halt, Input, Notice, Queued, Reply
from whorl.core.log.questions import Asked, OpenQuestions
from whorl.core.messages import Text
from whorl.core.stubs import Json
from whorl.core.tasks import stop
from whorl.core.text import table
from whorl.features.hooks.entries import SOURCE, Due, PromptHooksRan, StopHooksDue, StopHooksPassed
from whorl.features.hooks.running import Runner

_MOST_TIMES_SENT_BACK = 8
_IDLE_SECONDS = 60
_TIME_TO_FINISH = 5.0
"""Seconds that hooks in the background get when the agent unloads."""


class Hooks(Feature, TurnRole, AccessRole, CompactionHooks):
    folds = (Due, OpenQuestions)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.runner: Runner = Runner(agent, agent.parent.feature(Hooks).runner if agent.parent else None)
        self._has_worked = False
        """Since the session was loaded."""
        self._idle: asyncio.Task[None] | None = None
        if agent.parent is None and self.runner.selection.has("Notification"):
            agent.log.followers.append(self._follow)

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        match entry:
            case PromptHooksRan() if entry.objection:
                return items.Event.of_text("error", f"A hook refused the message: {entry.objection}")
            case Notice() if entry.source == SOURCE:
                return items.Event.of_text("note", entry.text, level="transcript")
        return None

    def guarded_files(self) -> Sequence[Path]:
        return self.runner.selection.files

    async def before_request(self) -> Proposal:
        self._has_worked = True
        if self.runner.selection.has(*self._stop_event) and not self.agent.log.fold(Due).stop:
            return [StopHooksDue()]
        return ()

    async def at_rest(self) -> Proposal:
        """Let the Stop hooks send the agent back to work, a limited number of times in a row."""
        agent = self.agent
        due = agent.log.fold(Due)
        event, name = self._stop_event
        if not (due.stop and self.runner.selection.has(event, name)):
            return ()
        if agent.feature(Subagents).has_delegated:
            return ()
        details: Json = {
            "stop_hook_active": due.times_sent_back > 0,
            "last_assistant_message": agent.log.fold(Turn).answer or "",
        }
        if agent.parent:
            details["agent_transcript_path"] = str(self.runner.transcript.path)
        answers = await self.runner.run(event, name, details)
        for reason in answers.halts:
            agent.say(reason)
        if answers.halts or not answers.objections:
            return [StopHooksPassed()]
        objection = "\n".join(answers.objections)
        if due.times_sent_back >= _MOST_TIMES_SENT_BACK:
            text = f"A {event} hook still objects after {due.times_sent_back} more turns: {objection}"
            return [Halt("limit", text, "hook")]
        return [Input((Text(f"A {event} hook says that the work is not done:\n{objection}"),), SOURCE)]

    async def before_compaction(self, was_asked_for: bool, focus: str) -> None:
        trigger = "manual" if was_asked_for else "auto"
        answers = await self.runner.run(
            "PreCompact", trigger, {"trigger": trigger, "custom_instructions": focus}
        )
        for text in answers.objections:
            self.agent.say(f"A PreCompact hook says: {text}")

    async def close(self) -> None:
        await stop(self._idle)
        if self._has_worked and self.agent.parent is None:
            await self.runner.run("SessionEnd", "other", {"reason": "other"})
        if running := list(self.runner.in_background):
            await asyncio.wait(running, timeout=_TIME_TO_FINISH)
            await stop(*running)

    @command("hooks.list", slash="hooks")
    async def listing(self) -> str:
        """List the hooks that are in force."""
        rows = [
            (event, matcher, self.runner.describe(hook) + ("" if hook.sandbox else " (outside the sandbox)"))
            for event, matcher, hook in self.runner.selection
        ]
        return "\n".join(table(rows)) or "No hooks are in force."

    @property
    def _stop_event(self) -> tuple[str, str | None]:
        """The event for this agent's answers, and the name that its matchers apply to."""
        lineage = self.agent.log.header.lineage
        return ("SubagentStop", lineage.name) if lineage else ("Stop", None)

    def _follow(self, entry: Entry) -> None:
        """Start the Notification hooks for a question, or for an agent that is left idle."""
        if isinstance(entry, Asked):
            self.runner.in_background.start(self._notify_of(entry))
        elif isinstance(entry, Queued | Reply | Halt):
            if self._idle:
                self._idle.cancel()
            self._idle = None if self.agent.one_shot else asyncio.create_task(self._notify_when_idle())

    async def _notify_of(self, asked: Asked) -> None:
        if asked.id in self.agent.log.fold(OpenQuestions).waiting:
            kind = "elicitation_dialog" if asked.takes_text else "permission_prompt"
            await self._notify(kind, asked.text)

    async def _notify_when_idle(self) -> None:
        await self.agent.asleep()
        await self.agent.clock.sleep_until(self.agent.clock.now() + _IDLE_SECONDS)
        if not (self.agent.busy or self.agent.children):
            await self._notify("idle_prompt", "Whorl is waiting for your input")

    async def _notify(self, kind: str, message: str) -> None:
        await self.runner.run(
            "Notification", kind, {"notification_type": kind, "title": "Whorl", "message": message}
        )
