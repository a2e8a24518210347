"""A rollout by another harness: the command of `[agent]`. docs/other-runners.md says what it is given."""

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
from whorl.core.text import clip_middle, decode_output, plain, scrub
from whorl.lab.players.context import RolloutContext, RolloutResult
from whorl.lab.players.gateway import Gateway
from whorl.lab.results.row import listed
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


async def play(stage: RolloutContext) -> RolloutResult:
    if stage.attempt.features:
        raise UsageError("This task's tools are in Whorl's kernel, so another harness cannot play it.")
    models, name = stage.lender.catalog(stage.env), stage.config.model.id
    await models.choose(name, None, stage.sandbox.scratch)
    gateway = Gateway(stage, model := await models.open(name, lambda _: None))
    home, given = stage.sandbox.scratch / "home", stage.sandbox.scratch / "given"
    env = await asyncio.to_thread(_prepare, stage, model.spec, home, given)
    stdout, stderr = bytearray(), bytearray()
    with (stage.place / "output.txt").open("wb", buffering=0) as transcript:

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
                ending = await _run(stage, gateway, env, home, given, (out, err))
    played = RolloutResult("completed", gateway.bill, facts={"model_version": listed(gateway.versions)})
    if isinstance(ending, OverBudget):
        played.outcome, played.problem = "out of budget", str(ending)
    elif gateway.fault:
        played.outcome, played.problem = (
            "model failure",
            Redactor(models.secrets).mask_known(scrub(gateway.fault)),
        )
    elif ending:
        said = clip_middle(_as_text(stderr) or _as_text(stdout), 1000)
        played.outcome, played.problem = (
            "harness failure",
            f"The command exited with {ending}. {said}".strip(),
        )
    else:
        played.answer = _as_text(stdout)
    return played


async def _run(
    stage: RolloutContext,
    gateway: Gateway,
    env: dict[str, str],
    home: Path,
    given: Path,
    streams: tuple[int, int],
) -> int | OverBudget:
    """Its exit code, or the limit that it reached."""
    command = stage.config.agent.command or ""
    running = asyncio.create_task(stage.sandbox.run(command, env, None, [given], [home], streams=streams))
    timer = asyncio.create_task(stage.time_is_up())
    try:
        await asyncio.wait((running, timer, gateway.refusal), return_when=asyncio.FIRST_COMPLETED)
        if gateway.refusal.done():
            await asyncio.wait((running, timer), timeout=_GRACE, return_when=asyncio.FIRST_COMPLETED)
            return gateway.refusal.result()
        return running.result()[0] if running.done() else timer.result()
    finally:
        await stop(running, timer)
        await asyncio.to_thread(_end_strays, env["WHORL_EVAL_PROMPT_FILE"])


def _prepare(stage: RolloutContext, spec: ModelSpec, home: Path, given: Path) -> dict[str, str]:
    """Write what it is given, and return its variables."""
    home.mkdir()
    given.mkdir()
    files = [str(_as_file(given, name, value)) for name, value in stage.attempt.variables.items()]
    notes = [f"What the task calls `{Path(each).stem}` is in the file {each}." for each in files]
    prompt, path = scrub("\n\n".join((*notes, stage.task.prompt))), given / "the-task.md"
    path.write_bytes(prompt.encode())
    if "\0" in prompt or len(prompt.encode()) > _LONGEST_VARIABLE:
        prompt = f"Your task is in the file {path}. Read it and do it."
    direct = ",".join(filter(None, (*map(stage.env.get, ("no_proxy", "NO_PROXY")), "127.0.0.1")))
    return {name: str(home / folder) for name, folder in _FOLDERS.items()} | {
        "HOME": str(home),
        "no_proxy": direct,
        "NO_PROXY": direct,
        "WHORL_EVAL_PROMPT": prompt,
        "WHORL_EVAL_PROMPT_FILE": str(path),
        "WHORL_EVAL_MODEL": spec.id,
        "WHORL_EVAL_API": spec.api,
        "WHORL_EVAL_THINKING": stage.config.model.thinking or "",
        "WHORL_EVAL_WINDOW": str(spec.context_window),
    }


def _as_file(folder: Path, name: str, value: Any) -> Path:
    if isinstance(value, bytes):
        suffix, data = "bin", value
    elif isinstance(value, str):
        suffix, data = "txt", scrub(value).encode()
    else:
        try:
            suffix, data = "json", scrub(json.dumps(value, ensure_ascii=False, indent=1)).encode()
        except (TypeError, ValueError) as error:
            raise UsageError(f"`{name}` cannot be given to another harness as a file: {error}.") from None
    (path := folder / f"{name}.{suffix}").write_bytes(data)
    return path


def _end_strays(prompt_file: str) -> None:
    """Harnesses run their tools in sessions of their own, where these would go on working past a limit."""
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).environ().get("WHORL_EVAL_PROMPT_FILE") == prompt_file:
                process.kill()


def _as_text(data: bytearray) -> str:
    return scrub(plain(decode_output(data))).strip()
