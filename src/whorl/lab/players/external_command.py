"""A rollout by another harness: the command of `[agent]`, as in docs/evaluation/other-runners.md."""

import asyncio
import contextlib
import json
from pathlib import Path
from typing import Any

import psutil

from whorl.core import processes
from whorl.core.errors import OverBudget, UsageError
from whorl.core.secrets.redactor import Redactor
from whorl.core.tasks import stop
from whorl.core.text import as_shown, clip_middle, decode_output, encodable
from whorl.lab.players.context import RolloutContext, RolloutResult
from whorl.lab.players.gateway import Gateway
from whorl.lab.results.row import join_versions
from whorl.models.spec import ModelSpec

_LONGEST_VARIABLE = 100_000
"""Bytes. Linux starts no program that has one of over 128 KiB."""
_LONGEST_ANSWER = 1 << 20
_LONGEST_TRANSCRIPT = 1 << 28
_GRACE = 3.0
"""Seconds that a harness has to finish its transcript, once a call has been refused."""
_FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "WHORL_HOME": ".whorl",
}


async def play(context: RolloutContext) -> RolloutResult:
    if context.attempt.features:
        raise UsageError("This task's tools are in Whorl's kernel, so another harness cannot play it.")
    models = context.host.catalog(context.env)
    await models.choose(context.config.model.id, None, context.sandbox.scratch)
    model = await models.open(context.config.model.id, lambda _: None)
    gateway = Gateway(context, model)
    env = await asyncio.to_thread(_prepare, context, model.spec)
    stdout, stderr = bytearray(), bytearray()
    with (context.folder / "output.txt").open("wb", buffering=0) as transcript:

        def keep(tail: bytearray, data: bytes) -> None:
            tail += data
            del tail[:-_LONGEST_ANSWER]
            if transcript.tell() < _LONGEST_TRANSCRIPT:
                transcript.write(data)

        async with gateway.serving() as address:
            env |= {"WHORL_EVAL_URL": address, "WHORL_EVAL_TOKEN": gateway.token}
            with (
                processes.output_pipe(lambda data: keep(stdout, data)) as out,
                processes.output_pipe(lambda data: keep(stderr, data)) as err,
            ):
                ending = await _run(context, gateway, env, (out, err))
    result = RolloutResult("completed", gateway.bill)
    result.facts["model_version"] = join_versions(gateway.versions)
    is_outage = bool(gateway.fault and gateway.fault.halt_cause in ("outage", "credentials"))
    if isinstance(ending, OverBudget) and not is_outage:
        result.end_with("out of budget", str(ending))
    elif gateway.fault:
        problem = Redactor(models.secrets).mask_known(encodable(gateway.fault.message))
        result.end_with("model failure", problem, is_excused=is_outage)
    elif ending:
        output = clip_middle(_as_text(stderr) or _as_text(stdout), 1000)
        result.end_with("harness failure", f"The command exited with {ending}. {output}".strip())
    else:
        result.answer = _as_text(stdout)
    return result


async def _run(
    context: RolloutContext, gateway: Gateway, env: dict[str, str], streams: tuple[int, int]
) -> int | OverBudget:
    """Run the command, and return its exit code or the limit that it reached."""
    command = context.config.agent.command or ""
    readable = [Path(env["WHORL_EVAL_PROMPT_FILE"]).parent]
    writable = [Path(env["HOME"])]
    run = context.sandbox.run(command, env, None, readable, writable, streams=streams)
    running = asyncio.create_task(run)
    timer = asyncio.create_task(context.time_is_up())
    try:
        await asyncio.wait((running, timer, gateway.refusal), return_when=asyncio.FIRST_COMPLETED)
        if gateway.refusal.done():
            await asyncio.wait((running, timer), timeout=_GRACE, return_when=asyncio.FIRST_COMPLETED)
            return gateway.refusal.result()
        return running.result()[0] if running.done() else timer.result()
    finally:
        await stop(running, timer)
        await asyncio.to_thread(_end_strays, env["WHORL_EVAL_PROMPT_FILE"])


def _prepare(context: RolloutContext, spec: ModelSpec) -> dict[str, str]:
    """Make the command's home, write the task's files, and return the command's environment variables."""
    home = context.sandbox.scratch / "home"
    home.mkdir()
    given = context.sandbox.scratch / "given"
    given.mkdir()
    files = [_write_variable(given, name, value) for name, value in context.attempt.variables.items()]
    notes = [f"What the task calls `{file.stem}` is in the file {file}." for file in files]
    prompt = encodable("\n\n".join((*notes, context.task.prompt)))
    path = given / "the-task.md"
    path.write_bytes(prompt.encode())
    if "\0" in prompt or len(prompt.encode()) > _LONGEST_VARIABLE:
        prompt = f"Your task is in the file {path}. Read it and do it."
    no_proxy = ",".join(filter(None, (*map(context.env.get, ("no_proxy", "NO_PROXY")), "127.0.0.1")))
    return {name: str(home / folder) for name, folder in _FOLDERS.items()} | {
        "HOME": str(home),
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
        "WHORL_EVAL_PROMPT": prompt,
        "WHORL_EVAL_PROMPT_FILE": str(path),
        "WHORL_EVAL_MODEL": spec.id,
        "WHORL_EVAL_API": spec.api,
        "WHORL_EVAL_THINKING": context.config.model.thinking or "",
        "WHORL_EVAL_WINDOW": str(spec.context_window),
    }


def _write_variable(folder: Path, name: str, value: Any) -> Path:
    path = folder / f"{name}.{'bin' if isinstance(value, bytes) else 'txt'}"
    if not isinstance(value, bytes | str):
        path = path.with_suffix(".json")
        try:
            value = json.dumps(value, ensure_ascii=False, indent=1)
        except (TypeError, ValueError) as error:
            raise UsageError(f"`{name}` cannot be given to another harness as a file: {error}.") from None
    path.write_bytes(value if isinstance(value, bytes) else encodable(value).encode())
    return path


def _end_strays(prompt_file: str) -> None:
    """Kill the tools that a harness ran in process sessions of their own, which would work past a limit."""
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get("WHORL_EVAL_PROMPT_FILE") == prompt_file:
                process.kill()


def _as_text(data: bytearray) -> str:
    return encodable(as_shown(decode_output(data))).strip()
