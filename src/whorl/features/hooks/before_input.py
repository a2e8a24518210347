"""The hooks that come before the model sees a message: SessionStart and UserPromptSubmit."""

from whorl.agent.feature import Feature
from whorl.agent.inbox import Queue
from whorl.agent.interfaces import PromptHooks
from whorl.agent.roles import Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.core.log.entries import Halt, Notice, Queued, Withdrawn
from whorl.core.messages import text_of
from whorl.features.hooks.entries import SOURCE, Due, PromptHooksRan, StartHooksRan, halt_for
from whorl.features.hooks.feature import Hooks
from whorl.features.hooks.running import Runner


class HooksBeforeInput(Feature, TurnRole, PromptHooks):
    """Apart from `Hooks`, because it must be asked before the inbox delivers anything."""

    async def before_request(self) -> Proposal:
        return await self._start() or await self.check_next_message()

    async def check_next_message(self) -> Proposal:
        return await self._check_prompt(at_rest=False)

    async def at_rest(self) -> Proposal:
        if not self.agent.log.fold(Queue).waiting:
            return ()
        return await self._start() or await self._check_prompt(at_rest=True)

    @property
    def _runner(self) -> Runner:
        return self.agent.feature(Hooks).runner

    async def _start(self) -> Proposal:
        source = self.agent.log.fold(Due).start
        if self.agent.parent or not (source and self._runner.selection.has("SessionStart", source)):
            return ()
        details = {"source": source, "model": self.agent.calls.model}
        answers = await self._runner.run("SessionStart", source, details)
        for text in answers.objections:
            self.agent.say(f"A SessionStart hook says: {text}")
        notices = [Notice(SOURCE, f"A SessionStart hook says: {text}") for text in answers.for_model]
        return [StartHooksRan(), *notices, *map(halt_for, answers.halts[:1])]

    async def _check_prompt(self, at_rest: bool) -> Proposal:
        """Put the next message to the hooks, or withdraw it if one objects."""
        if self.agent.parent or not self._runner.selection.has("UserPromptSubmit"):
            return ()
        message = next(iter(self._unchecked(at_rest)), None)
        if message is None:
            return ()
        answers = await self._runner.run("UserPromptSubmit", None, {"prompt": text_of(message.content[-1:])})
        objection = "\n".join([*answers.objections, *answers.halts])
        if not objection:
            notices = (Notice(SOURCE, f"A UserPromptSubmit hook says: {text}") for text in answers.for_model)
            return [PromptHooksRan(message.key), *notices]
        log = self.agent.log
        if log.fold(Turn).wants_reply or len(log.fold(Queue).waiting) > 1:  # other work goes on
            return [PromptHooksRan(message.key, objection), Withdrawn(message.key)]
        return [Withdrawn(message.key), Halt("limit", f"A hook refused the message: {objection}", "hook")]

    def _unchecked(self, at_rest: bool) -> list[Queued]:
        """Return the user's messages that the inbox is about to deliver, and that no hook has seen."""
        log = self.agent.log
        waiting = [message for message in log.fold(Queue).waiting.values() if message.source == "user"]
        steering = [message for message in waiting if message.mode == "steer"]
        coming = steering or (waiting[:1] if at_rest else [])
        return [message for message in coming if message.key not in log.fold(Due).checked_prompts]
