"""Running an agent's hooks for an event, each with no more rights than the agent's cells have."""

import asyncio
import contextlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.core import processes, size_limits
from whorl.core.home import project_root
from whorl.core.hook_settings import Hook
from whorl.core.log.plans import PlanState
from whorl.core.stubs import Json
from whorl.core.tasks import TaskSet
from whorl.core.text import as_shown, clip, clip_middle, decode_output, duration, encodable
from whorl.features.hooks.answers import Answers
from whorl.features.hooks.selecting import Selection
from whorl.features.hooks.transcript import Transcript
from whorl.kernel import confined
from whorl.safety.sandbox import views

_TIMEOUT = 600.0
_TIMEOUT_AT_END = 5.0
_MOST_AT_ONCE = 16
_MOST_BYTES = size_limits.MIB
_LONGEST_TEXT = 10_000
_LONGEST_NAME = 80


class Runner:
    def __init__(self, agent: Agent, parent: "Runner | None") -> None:
        self.selection: Selection = parent.selection if parent else Selection(agent)
        self.in_background = TaskSet()
        self._agent = agent
        self.transcript = Transcript(agent)
        self._roots_transcript: Transcript = parent._roots_transcript if parent else self.transcript
        self._slots: asyncio.Semaphore = parent._slots if parent else asyncio.Semaphore(_MOST_AT_ONCE)
        self._reported: set[str] = parent._reported if parent else set()

    async def run(self, event: str, name: str | None, details: Json) -> Answers:
        """Run the hooks whose matcher fits `name`, side by side. What they say to the user is shown."""
        answers = Answers()
        hooks = self.selection.matching(event, name, details.get("tool_input"))
        payload = self._common(event) | details
        for hook in hooks:
            if hook.is_async:
                self.in_background.start(self._run_all([hook], payload, Answers()))
        await self._run_all([hook for hook in hooks if not hook.is_async], payload, answers)
        return answers

    def describe(self, hook: Hook) -> str:
        """Return the start of a hook's command."""
        return clip(self._agent.secrets.mask_known(" ".join(hook.text.split())), _LONGEST_NAME)

    async def _run_all(self, hooks: Sequence[Hook], payload: Json, answers: Answers) -> None:
        event = payload["hook_event_name"]
        results = await asyncio.gather(*(self._run_one(hook, payload) for hook in hooks))
        for hook, result in zip(hooks, results, strict=True):
            name = f"The {event} hook `{self.describe(hook)}`"
            if isinstance(result, str):
                answers.for_user.append(f"{name} {result}.")
            else:
                stdout, stderr = (decode_output(data).strip() for data in (result.stdout, result.stderr))
                answers.add(event, name, result.code, stdout, stderr)
        for texts in (
            answers.objections,
            answers.questions,
            answers.halts,
            answers.for_model,
            answers.for_user,
        ):
            texts[:] = [await self._fit_to_show(text) for text in texts]
        for text in answers.for_user:
            if text not in self._reported:  # a broken hook would say the same at each use
                self._reported.add(text)
                self._agent.say(text)

    async def _fit_to_show(self, text: str) -> str:
        text = as_shown(encodable(text))
        await self._agent.secrets.learn(text)
        return clip_middle(self._agent.secrets.mask_known(text), _LONGEST_TEXT)

    def _common(self, event: str) -> Json:
        agent = self._agent
        common = {
            "session_id": agent.root.log.header.id,
            "transcript_path": str(self._roots_transcript.path),
            "cwd": str(agent.cwd),
            "permission_mode": "plan" if agent.root.log.fold(PlanState).is_on else "default",
            "hook_event_name": event,
        }
        if lineage := agent.log.header.lineage:
            common |= {"agent_id": agent.log.header.id, "agent_type": lineage.name}
        return common

    async def _run_one(self, hook: Hook, payload: Json) -> processes.Finished | str:
        """Return how a hook ended, or else why it did not."""
        timeout = hook.timeout or (
            _TIMEOUT_AT_END if payload["hook_event_name"] == "SessionEnd" else _TIMEOUT
        )
        given = encodable(json.dumps(payload, ensure_ascii=False, default=decode_output)).encode() + b"\n"
        try:
            for transcript in {self.transcript, self._roots_transcript}:
                with contextlib.suppress(OSError):  # a full disk must not switch a guard off
                    await transcript.update()
            async with self._slots:
                words, options = await (self._inside(hook) if hook.sandbox else self._outside(hook))
                options["env"] = {**(options["env"] or {}), **self._variables(payload)}
                options["preexec_fn"] = self._agent.take_callers_limits
                return await processes.run(words, given, timeout, _MOST_BYTES, **options)
        except TimeoutError:
            return f"was stopped after {duration(timeout)}"
        except (OSError, ValueError) as error:
            return f"could not be started: {error}"

    @property
    def _checkout(self) -> Path:
        copy = self._agent.copy
        return copy.moved(self.selection.checkout) if copy else self.selection.checkout

    def _words(self, hook: Hook) -> list[str]:
        if hook.args is None:
            return [shutil.which("bash", path=os.defpath) or "bash", "-c", hook.command]
        project = str(self._checkout)
        return [word.replace("${CLAUDE_PROJECT_DIR}", project) for word in (hook.command, *hook.args)]

    async def _inside(self, hook: Hook) -> tuple[list[str], processes.Options]:
        """Return how to start a hook in the sandbox, since a cell can rewrite the code that it runs."""
        agent = self._agent
        start = await agent.cells.describe()
        rules = agent.home.path / "hooks"
        rules.mkdir(mode=0o700, exist_ok=True)
        folder = project_root(agent.cwd)
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in start.env.items()}
        env |= {"PWD": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
        return confined.command_with_input(start, str(rules), *self._words(hook)), {"cwd": folder, "env": env}

    async def _outside(self, hook: Hook) -> tuple[list[str], processes.Options]:
        """Return how to start a hook outside the sandbox, where no bare name leads to the project's code."""
        agent = self._agent
        kept = {os.fsdecode(name) for name in (await agent.cells.describe()).env}
        env = {name: value for name, value in agent.unconfined_env.items() if name in kept}
        words = views.command(agent.copy, *self._words(hook))
        return words, {"cwd": agent.home.path, "env": env | {"PWD": str(agent.home.path)}}

    def _variables(self, payload: Json) -> dict[str, str]:
        """Return Claude Code's variable, and two more that many published hooks rely on."""
        return {
            "CLAUDE_PROJECT_DIR": str(self._checkout),
            "CLAUDE_TOOL_NAME": payload.get("tool_name", ""),
            "CLAUDE_TOOL_FILE_PATH": str(payload.get("tool_input", {}).get("file_path", "")),
        }
