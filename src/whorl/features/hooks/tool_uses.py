"""The hooks around a use of a tool: PreToolUse, PostToolUse and PostToolUseFailure."""

import json
import os
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import FileUndo, Questions, ToolHooks
from whorl.agent.roles import KernelRole, Proposal, TurnRole
from whorl.core.errors import WhorlError
from whorl.core.log.entries import CellResult, Notice
from whorl.core.log.questions import Asked
from whorl.core.messages import Text, ToolCall
from whorl.core.stubs import Json
from whorl.core.text import clip_middle
from whorl.features.hooks.answers import Answers
from whorl.features.hooks.entries import SOURCE, Due, HookAskedToHalt, halt_for
from whorl.features.hooks.feature import Hooks
from whorl.features.hooks.running import Runner
from whorl.features.hooks.selecting import KERNEL_TOOLS
from whorl.kernel import stubs
from whorl.kernel.process import Kernel

T = TypeVar("T")

_WATCH = "whorl.kernel.inside.tool_use:watch"
_TIME_TO_TELL = 60
_LONGEST_INPUT = 2000
_NO_WAY_ROUND = "The user set this hook up. Follow what it says, and do not get round it by other means."


class HooksAroundTools(Feature, TurnRole, KernelRole, ToolHooks):
    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        if not fresh:
            return None
        has = self._runner.selection.has
        before = [tool for tool in KERNEL_TOOLS if has("PreToolUse", tool)]
        after = [tool for tool in KERNEL_TOOLS if has("PostToolUse", tool) or has("PostToolUseFailure", tool)]
        if before or after:
            await kernel.invoke(_WATCH, {"before": before, "after": after}, _TIME_TO_TELL)
        return None

    async def before_cell(self, call: ToolCall) -> Proposal:
        if self.agent.log.fold(Due).halt:
            return [CellResult(call.id, (Text("[Not run, since a hook has stopped the work.]"),), "refused")]
        return ()

    async def before_request(self) -> Proposal:
        reason = self.agent.log.fold(Due).halt
        return [halt_for(reason)] if reason else ()

    async def use_tool(self, tool: str, tool_input: Json, call: Callable[[Json], Awaitable[T]]) -> T:
        use_id = f"toolu_{os.urandom(8).hex()}"
        updated = await self._before(self._details(tool, tool_input, use_id))
        tool_input = tool_input if updated is None else updated
        details = self._details(tool, tool_input, use_id)
        try:
            result = await call(tool_input)
        except WhorlError as error:
            await self._after(details, None, str(error))
            raise
        await self._after(details, result, "")
        return result

    @command(stubs.before_tool, hidden=True)
    async def before_tool(self, tool: str, tool_input: dict[str, Any], use_id: str, cwd: str) -> Json | None:
        updated = await self._before(self._details(tool, tool_input, use_id, cwd))
        if updated is None or tool_input | updated == tool_input:
            return None
        if tool == "Bash" and isinstance(updated.get("command", ""), str):
            return tool_input | updated
        raise WhorlError(f"A hook refused this {tool}. It asks for this instead: {self._shown(updated)}")

    @command(stubs.after_tool, hidden=True)
    async def after_tool(
        self,
        tool: str,
        tool_input: dict[str, Any],
        use_id: str,
        cwd: str,
        response: dict[str, Any],
        error: str,
    ) -> None:
        await self._after(self._details(tool, tool_input, use_id, cwd), response, error)

    @property
    def _runner(self) -> Runner:
        return self.agent.feature(Hooks).runner

    def _details(self, tool: str, tool_input: Json, use_id: str, cwd: str = "") -> Json:
        cwd = cwd or str(self.agent.cwd)
        return {"tool_name": tool, "tool_input": tool_input, "tool_use_id": use_id, "cwd": cwd}

    async def _before(self, details: Json) -> Json | None:
        """Raise if a hook refuses the use. Return the input that a hook has put in place of its own."""
        answers = await self._run("PreToolUse", details)
        refusals = answers.objections or answers.halts
        if answers.questions and not refusals:
            refusals = await self._ask_user(details, "\n".join(answers.questions))
        if refusals:
            raise WhorlError(
                "\n".join((f"A hook refused this {details['tool_name']}:", *refusals, _NO_WAY_ROUND))
            )
        return answers.updated_input

    async def _after(self, details: Json, response: object, error: str) -> None:
        if error:
            await self._run("PostToolUseFailure", details | {"error": error, "is_interrupt": False})
        else:
            await self._run("PostToolUse", details | {"tool_response": response})

    async def _run(self, event: str, details: Json) -> Answers:
        """Run an event's hooks, and log what the model is to hear of them."""
        tool = details["tool_name"]
        if not self._runner.selection.matching(event, tool, details["tool_input"]):
            return Answers()
        await self.agent.feature(FileUndo).before_outside_work()
        answers = await self._runner.run(event, tool, details)
        texts = answers.for_model + ([] if event == "PreToolUse" else answers.objections)
        subject = f"{tool} {details['tool_input'].get('file_path', '')}".strip()
        notices = [Notice(SOURCE, f"A {event} hook for {subject} says: {text}") for text in texts]
        if entries := [*notices, *map(HookAskedToHalt, answers.halts[:1])]:
            self.agent.append(*entries)
        return answers

    async def _ask_user(self, details: Json, reason: str) -> list[str]:
        """Return nothing if the user allows the use, and otherwise why it is refused."""
        question = Asked(
            f"A hook asks you to allow this {details['tool_name']}: {reason}",
            ("yes", "no"),
            detail=self._shown(details["tool_input"]),
            synonyms={"y": "yes", "n": "no"},
            takes_text=False,
            default="no",
        )
        answered = await self.agent.feature(Questions).ask(question)
        return [] if answered.text == "yes" else [reason, "It needs the user's consent, which was not given."]

    def _shown(self, tool_input: Json) -> str:
        text = json.dumps(tool_input, ensure_ascii=False)
        return clip_middle(self.agent.secrets.mask_known(text), _LONGEST_INPUT)
