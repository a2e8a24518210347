"""Running Whorl in a rollout's runtime, and telling verifiers how that ended."""

import asyncio
import base64
import contextlib
from typing import Any

import msgspec
from verifiers.v1 import Harness, Messages, ModelContext, ProgramResult, Runtime, TaskData, Trace
from verifiers.v1.errors import MODEL_TRANSPORT_ERROR_EXIT_CODE

from whorl.core.errors import UsageError
from whorl.core.text import encodable
from whorl.lab.guest.installer import ADVICE
from whorl.lab.verifiers import installing
from whorl.lab.verifiers.config import Config
from whorl.lab.verifiers.job import JOB, STOP, Ending, Job

_DEFAULTS = {"checkpoints": False, "discoverSkills": False, "autoRefine": False, "maxOutage": 120}
_PROGRAM = "whorl.lab.verifiers.program"
_TIME_TO_END = 30.0


class Whorl(Harness[Config]):
    APPENDS_SYSTEM_PROMPT = SUPPORTS_MCP = SUPPORTS_SKILLS = SUPPORTS_RESUME = True
    NEEDS_CONTAINER = False

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._ledger = config.read_ledger()

    async def setup(self, runtime: Runtime) -> None:
        if not self.config.python:
            await installing.install(runtime)

    async def launch(
        self,
        ctx: ModelContext,
        trace: Trace,
        runtime: Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: TaskData,
    ) -> ProgramResult:
        folder = _folder(trace, runtime)
        config = self.config
        system, prompt, images = _split_prompt(data.prompt)
        await runtime.run(["mkdir", "-p", "-m", "700", folder], {})
        await self.install_skills(runtime, f"{folder}/skills")
        headers = config.resolve_mcp_headers(mcp_urls)
        sees = config.vision or images or _has_seen_images(trace)
        servers = {}
        for name, url in mcp_urls.items():
            server = {"url": url, "headers": headers.get(name, {}), "timeoutSeconds": config.tool_timeout}
            servers[name or "task"] = server
        job = Job(
            endpoint=endpoint,
            secret=secret,
            prompt=encodable(prompt),
            images=images,
            settings=self._settings(runtime, folder, [data.system_prompt or "", *system]),
            model={"contextWindow": config.context_window, "input": ["text", "image"] if sees else ["text"]},
            servers=servers,
            ledger=self._ledger,
            compact=config.compact,
        )
        # In a file, since a cell can read its ancestors' arguments and environment.
        await runtime.write(f"{folder}/{JOB}", msgspec.json.encode(job))
        words = [config.python or installing.python(runtime), "-I", "-m", _PROGRAM, folder]
        program = asyncio.create_task(runtime.run_program(words, config.resolved_env))
        try:
            return _record_ending(await asyncio.shield(program), trace)
        except asyncio.CancelledError:
            # A time limit ends only the wait, and in a container the agent would go on while it is graded.
            with contextlib.suppress(Exception):
                await runtime.write(f"{folder}/{STOP}", b"")
                _record_ending(await asyncio.wait_for(program, _TIME_TO_END), trace)
            raise
        finally:
            program.cancel()

    async def resume(
        self,
        ctx: ModelContext,
        trace: Trace,
        runtime: Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: TaskData,
        messages: Messages,
        tool_interception_url: str | None = None,
    ) -> ProgramResult:
        """Send only the new messages, since the session has the conversation and the variables."""
        system = [] if isinstance(data.prompt, str) else [m for m in data.prompt or () if m.role == "system"]
        data = data.model_copy(update={"prompt": [*system, *messages]})
        return await self.launch(ctx, trace, runtime, endpoint, secret, mcp_urls, data)

    async def cleanup(self, trace: Trace, runtime: Runtime) -> None:
        await runtime.run(["rm", "-rf", _folder(trace, runtime)], {})

    def _settings(self, runtime: Runtime, folder: str, system: list[str]) -> dict[str, Any]:
        is_contained = runtime.type != "subprocess"
        settings = {**_DEFAULTS, **self.config.settings}
        if is_contained:
            settings.setdefault("sandbox", "off")
        settings["skills"] = list(settings.get("skills", ()))
        if self.config.skills:
            settings["skills"].append(f"{folder}/skills")
        told = (ADVICE if is_contained else "", settings.get("appendSystemPrompt"), *system)
        return settings | {"appendSystemPrompt": encodable("\n\n".join(filter(None, told)))}


def _folder(trace: Trace, runtime: Runtime) -> str:
    """Return the folder for a rollout's files. In a container, any user can write beside `scripts_dir`."""
    return f"{runtime.scripts_dir}-whorl-{trace.id}"


def _split_prompt(prompt: str | Messages | None) -> tuple[list[str], str, list[bytes]]:
    """Return a prompt's system messages, the user's text, and the images."""
    if isinstance(prompt, str):
        return [], prompt, []
    texts: dict[str, list[str]] = {"system": [], "user": []}
    images = []
    for message in prompt or ():
        if message.role not in texts:
            raise UsageError(
                f"Whorl takes only system and user messages, and the prompt has one of {message.role}."
            )
        for part in [message.content] if isinstance(message.content, str) else message.content:
            if isinstance(part, str) or part.type == "text":
                texts[message.role].append(part if isinstance(part, str) else part.text)
            elif part.image_url.url.startswith("data:"):
                images.append(base64.b64decode(part.image_url.url.partition(",")[2]))
            else:
                raise UsageError("Whorl takes a prompt's image only as a data: URL.")
    return texts["system"], "\n\n".join(texts["user"]), images


def _has_seen_images(trace: Trace) -> bool:
    contents = (node.message.content for node in trace.nodes)
    return any(part.type != "text" for content in contents if isinstance(content, list) for part in content)


def _record_ending(result: ProgramResult, trace: Trace) -> ProgramResult:
    """Copy the program's `Ending` into the trace, and return the result as verifiers wants it."""
    if result.exit_code:
        return result
    ending = msgspec.json.decode(result.stdout.rpartition("\n")[2], type=Ending)
    trace.root_reply = ending.reply  # or a sub-agent's might be graded
    for name, count in ending.counts.items():
        trace.metrics[name] = float(count + (trace.metrics.get(name) or 0))
    if ending.stop:
        trace.stop(ending.stop)
    code = MODEL_TRANSPORT_ERROR_EXIT_CODE if ending.is_unreachable else int(ending.error is not None)
    return ProgramResult(code, ending.reply, ending.error or "")
