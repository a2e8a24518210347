"""Building and starting a task's container, and any other services of its compose file."""

import asyncio
import contextlib
import json
import secrets
import tempfile
import time
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from whorl.lab.guest.container import Container, Engine, EngineFailure, default_network
from whorl.lab.tasks import archives
from whorl.lab.tasks.containers.tables import Environment, Healthcheck

DOCKERFILE = "Dockerfile"
COMPOSE_FILE = "docker-compose.yaml"

_STAY_UP = ["sh", "-c", "sleep infinity"]
_building = weakref.WeakValueDictionary[str, asyncio.Lock]()


@dataclass(frozen=True)
class Definition:
    """What a task's container is made from."""

    table: Environment
    files: bytes
    """A tar archive of `environment/`."""
    digest: str
    """Of those files."""
    main_keys: tuple[str, ...] | None
    """The keys that its compose file gives the service `main`. None if it has no compose file."""

    @property
    def has_compose(self) -> bool:
        return self.main_keys is not None


@contextlib.asynccontextmanager
async def started(definition: Definition) -> AsyncIterator[Container]:
    """Yield a new container that is ready for work, and remove it afterwards. Raises `EngineFailure`."""
    engine = await asyncio.to_thread(Engine.find, definition.has_compose)
    name = f"whorl-{secrets.token_hex(6)}"
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-"))
    files = folder / "environment"
    removal = ["rm", "--force", "--volumes", name]
    if definition.has_compose:
        engine = engine.with_variables(_compose_variables(definition.table, name, files))
        removal = [*_compose(name, files), "down", "--rmi", "local", "--volumes", "--remove-orphans"]
    async with engine.removing(removal, folder):
        await asyncio.to_thread(archives.unpack, definition.files, files)
        start = _start_project if definition.has_compose else _start_alone
        await start(engine, definition, name, files)
        container = Container(engine, name)
        if workdir := definition.table.workdir:
            await engine.require("exec", "--user", "0", name, "mkdir", "-p", workdir)
            container.workdir = workdir
        await container.require("mkdir -p /logs/agent /logs/verifier /logs/artifacts; chmod 777 /logs/*")
        if not (definition.has_compose or (files / DOCKERFILE).exists()):  # so they are the starting files
            await container.upload(definition.files, await container.require("pwd"))
        if definition.table.healthcheck:
            await _wait_until_healthy(container, definition.table.healthcheck)
        yield container


async def _start_alone(engine: Engine, definition: Definition, name: str, files: Path) -> None:
    table = definition.table
    image = table.docker_image or f"whorl-task-{definition.digest}"
    async with _building.setdefault(image, asyncio.Lock()):
        if not table.docker_image:
            await engine.require("build", "--tag", image, str(files), seconds=table.build_timeout_sec)
        elif (await engine.run("image", "inspect", image)).code:
            await engine.require("pull", image, seconds=table.build_timeout_sec)
    words = ["run", "--detach", "--name", name, "--network", default_network(engine)]
    if table.cpus:
        words += ["--cpus", f"{table.cpus:g}"]
    if table.megabytes:
        words += ["--memory", f"{table.megabytes}m"]
    for variable, value in table.variables.items():
        words += ["--env", f"{variable}={value}"]
    await engine.require(*words, image, *_STAY_UP)


async def _start_project(engine: Engine, definition: Definition, name: str, files: Path) -> None:
    """Start a compose project. What its service `main` leaves out is as for a lone container."""
    table = definition.table
    defaults: dict[str, Any] = {
        "image": table.docker_image,
        "build": not table.docker_image and (files / DOCKERFILE).exists() and {"context": str(files)},
        "command": _STAY_UP,
        "cpus": table.cpus,
        "mem_limit": table.megabytes and f"{table.megabytes}m",
    }
    main = {
        key: value for key, value in defaults.items() if value and key not in (definition.main_keys or ())
    }
    main["container_name"] = name
    main["environment"] = {key: value.replace("$", "$$") for key, value in table.variables.items()}
    files.with_name("main.json").write_text(json.dumps({"services": {"main": main}}))
    waiting = ["--wait"] if engine.name == "docker" else []  # which Podman's compose lacks
    words = [*_compose(name, files), "up", "--build", "--detach", *waiting]
    await engine.require(*words, seconds=table.build_timeout_sec)


def _compose(name: str, files: Path) -> list[str]:
    return ["compose", "-p", name, "-f", str(files / COMPOSE_FILE), "-f", str(files.with_name("main.json"))]


def _compose_variables(table: Environment, name: str, files: Path) -> dict[str, str]:
    """Return the variables that Harbor's compose files may use."""
    variables = {
        "CONTEXT_DIR": str(files),
        "MAIN_IMAGE_NAME": name,
        "PREBUILT_IMAGE_NAME": table.docker_image,
        "CPUS": f"{table.cpus or 0:g}",
        "MEMORY": f"{table.megabytes or 0}M",
    }
    for part, logs in (("VERIFIER_LOGS", "verifier"), ("AGENT_LOGS", "agent"), ("ARTIFACTS", "artifacts")):
        variables[f"HOST_{part}_PATH"] = str(files.with_name(logs))
        variables[f"ENV_{part}_PATH"] = f"/logs/{logs}"
    return table.variables | variables


async def _wait_until_healthy(container: Container, check: Healthcheck) -> None:
    grace_ends = time.monotonic() + check.start_period_sec
    failures = 0
    while True:
        is_starting = time.monotonic() < grace_ends
        with contextlib.suppress(TimeoutError):
            words = {"CHECK": check.command}
            if not (await container.run('bash -c "$CHECK"', env=words, seconds=check.timeout_sec)).code:
                return
        failures += not is_starting
        if failures and failures >= check.retries:
            raise EngineFailure(f"The task's healthcheck never passed: {check.command}")
        await asyncio.sleep(check.start_interval_sec if is_starting else check.interval_sec)
