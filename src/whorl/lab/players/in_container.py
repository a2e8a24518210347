"""A rollout by Whorl inside a task's container. Only the gateway, outside, has the model's key."""

import asyncio
import contextlib
import json
import shlex
import shutil
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from whorl.core import processes
from whorl.core.errors import OverBudget, UsageError, WhorlError
from whorl.core.log.entries import Halt
from whorl.core.secrets.redactor import Redactor
from whorl.core.tasks import stop
from whorl.core.text import clip_middle, encodable
from whorl.lab.guest import installer, tunnel
from whorl.lab.guest.container import EngineFailure, text_of
from whorl.lab.guest.installer import FOLDER, STOPPED_BY_A_LIMIT, WHORL
from whorl.lab.guest.model import provider_for
from whorl.lab.players import whorl_agent
from whorl.lab.players.context import RolloutContext, RolloutResult
from whorl.lab.players.gateway import Gateway
from whorl.lab.results import logs
from whorl.lab.results.row import join_versions
from whorl.lab.tasks import archives
from whorl.lab.tasks.containers.container_task import ContainerAttempt

_PROVIDER = "evaluated"
_GIVEN = f"{FOLDER}/given"
_HOME = f"{FOLDER}/home/own"
"""The agent's user makes this from `_GIVEN`, and so owns it."""
_SESSIONS = f"{FOLDER}/home/sessions"
_TUNNEL = f"exec {FOLDER}/venv/bin/python -I -m {tunnel.__name__}"
_NO_PROXY = 'export NO_PROXY="${NO_PROXY:+$NO_PROXY,}127.0.0.1" no_proxy="${no_proxy:+$no_proxy,}127.0.0.1"'


async def play(context: RolloutContext) -> RolloutResult:
    attempt = context.attempt
    assert isinstance(attempt, ContainerAttempt)
    container = attempt.container
    tables = attempt.tables
    is_online = _allows_network(context) and tables.network_of(tables.agent) == "public"
    models = context.host.catalog(context.env)
    await models.choose(context.config.model.id, None, context.sandbox.scratch)
    model = await models.open(context.config.model.id, lambda _: None)
    await _install(context, attempt)
    await container.set_online(is_online)
    gateway = Gateway(context, model)
    async with gateway.serving() as address:
        port = urlsplit(address).port or 0
        async with tunnel.opened(container.engine, container.words_for(_TUNNEL), port) as inner_port:
            url = address.replace(f":{port}", f":{inner_port}")
            provider = provider_for(model.spec) | {"baseUrl": url, "apiKey": gateway.token}
            described = msgspec.json.encode({"providers": {_PROVIDER: provider}})
            making_home = f"cp -R {_GIVEN} {_HOME} && cat >{_HOME}/models.json"
            await container.engine.require(
                *container.words_for(making_home, tables.agent.user), given=described
            )
            context.begin()
            ending = await _run(context, attempt, gateway, f"{_PROVIDER}/{model.spec.id}")
    result = RolloutResult("completed", gateway.bill)
    log = await _fetch_records(context, attempt)
    await asyncio.to_thread(_judge, result, context, gateway, ending, log, f"{_PROVIDER}/{model.spec.id}")
    result.problem = Redactor(models.secrets).mask_known(encodable(result.problem))
    return result


def _allows_network(context: RolloutContext) -> bool:
    """Tell whether the evaluation's settings leave the network open. Raises `UsageError`."""
    settings = context.config.agent.settings
    if settings.get("network") == "allow-list" or settings.get("allowHosts"):
        raise UsageError("A container cannot keep to an allow-list. Set network to true or false.")
    return bool(settings.get("network", True))


async def _install(context: RolloutContext, attempt: ContainerAttempt) -> None:
    """Install Whorl, beside the settings, lessons and skills that it starts with."""
    with tempfile.TemporaryDirectory(dir=context.sandbox.scratch) as temp:
        packed = await asyncio.to_thread(_pack_files, context, Path(temp))
    await attempt.container.upload(packed, FOLDER)
    try:
        await attempt.container.require(f"sh {FOLDER}/install.sh")
    except EngineFailure as error:
        raise EngineFailure(f"Whorl could not be installed in the task's container. {error}") from None


def _pack_files(context: RolloutContext, folder: Path) -> bytes:
    installer.write(folder)
    given = folder / "given"
    (given / "harness").mkdir(parents=True)
    (given / "harness" / "global.jsonl").write_bytes(context.harness)
    (given / "AGENTS.md").write_text(installer.ADVICE)
    settings = whorl_agent.flags(context.config, context.task.gates)
    settings |= {"sandbox": "off", "network": True}
    skills = {f"skills/{n}/{Path(path).name}": path for n, path in enumerate(settings.get("skills", ()))}
    for name, path in skills.items():
        shutil.copytree(path, folder / name)
    settings["skills"] = [f"{FOLDER}/{name}" for name in skills]
    (given / "settings.json").write_text(json.dumps(settings))
    return archives.pack(list(archives.contents(folder, is_grader=False)))[0]


async def _run(
    context: RolloutContext, attempt: ContainerAttempt, gateway: Gateway, model: str
) -> processes.Finished | OverBudget:
    """Run `whorl -p` on the task. Return how it ended, or the limit that it reached."""
    container = attempt.container
    user = attempt.tables.agent.user
    words = [WHORL, "-p", "--model", model, "--session-dir", _SESSIONS]
    if thinking := context.config.model.thinking:
        words += ["--thinking", thinking]
    env = {"WHORL_HOME": _HOME}
    prompt = encodable(context.task.prompt).encode()
    running = asyncio.create_task(container.run(f"{_NO_PROXY}; {shlex.join(words)}", user, env, prompt, None))
    timer = asyncio.create_task(context.time_is_up())
    try:
        await asyncio.wait((running, timer, gateway.refusal), return_when=asyncio.FIRST_COMPLETED)
        ending = next(each.result() for each in (gateway.refusal, running, timer) if each.done())
    finally:
        await stop(running, timer)
    context.end()
    with contextlib.suppress(TimeoutError):  # Without this, the agent would work on while it is graded.
        await container.run(f"{WHORL} shutdown --force", user, env, seconds=60)
    assert isinstance(ending, processes.Finished | OverBudget)
    return ending


async def _fetch_records(context: RolloutContext, attempt: ContainerAttempt) -> Path | None:
    """Copy the session's logs, and any lessons that it learned, to the rollout's files. Return its log."""
    fetched = context.sandbox.scratch / "fetched"
    for path in (_SESSIONS, f"{_HOME}/harness"):
        with contextlib.suppress(EngineFailure, OSError, tarfile.TarError):  # the agent can delete them
            packed = await attempt.container.download(path)
            await asyncio.to_thread(archives.unpack, packed, fetched, keeps_links=False)
    with contextlib.suppress(OSError):
        await asyncio.to_thread(shutil.copytree, fetched / "sessions", context.folder, dirs_exist_ok=True)
    await whorl_agent.keep_lessons(fetched / "harness", context)
    return min(context.folder.glob("*.jsonl"), default=None)


def _judge(
    result: RolloutResult,
    context: RolloutContext,
    gateway: Gateway,
    ending: processes.Finished | OverBudget,
    log: Path | None,
    model: str,
) -> None:
    """Put the outcome and the facts in `result`. What was spent is the gateway's count, and not the log's."""
    violations: list[str] = []
    halts: list[Halt] = []
    outage = None
    if log:
        with contextlib.suppress(WhorlError, OSError):
            result.facts, violations = logs.facts(log, model)
        halts = [entry for entry in logs.entries(log) if isinstance(entry, Halt)]
        if not gateway.refusal.done():  # which the agent takes for a spent quota
            outage = whorl_agent.outage_in(log, model, isinstance(ending, OverBudget), context)
    if gateway.fault and gateway.fault.halt_cause in ("outage", "credentials"):
        outage = outage or gateway.fault.message
    result.facts["model_version"] = join_versions(gateway.versions)
    if violations:
        result.end_with("violation", violations[0])
    elif outage:
        result.end_with("model failure", outage, is_excused=True)
    elif isinstance(ending, OverBudget):
        result.end_with("out of budget", str(ending))
    elif not ending.code:
        result.answer = text_of(ending.stdout)
    elif ending.code == STOPPED_BY_A_LIMIT:
        result.end_with("out of budget", clip_middle(text_of(ending.stderr), 1000))
    elif halts and halts[-1].reason == "failed" and halts[-1].cause != "internal":
        result.end_with("model failure", halts[-1].text)
    else:
        said = clip_middle(text_of(ending.stderr), 1000)
        result.end_with("harness failure", f"Whorl exited with {ending.code}. {said}".strip())
