"""Containers, through the command line of Docker or Podman."""

import asyncio
import contextlib
import io
import os
import shutil
import tarfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from whorl.core import processes
from whorl.core.errors import UsageError, WhorlError
from whorl.core.text import as_shown, clip_middle, decode_output, encodable

ROOT = "0"

_ENGINES = ("docker", "podman")
_FOR_THE_ENGINE = (
    *("PATH", "HOME", "USER", "LANG", "TMPDIR", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "REGISTRY_AUTH_FILE"),
)
_FAMILIES_FOR_THE_ENGINE = (
    *("DOCKER_", "BUILDX_", "COMPOSE_", "CONTAINER_", "CONTAINERS_", "PODMAN_"),
    *("XDG_", "SSL_CERT_", "LD_"),
)
_TIME_TO_ANSWER = 60.0
_TIME_FOR_A_STEP = 600.0
_LARGEST_OUTPUT = 1 << 30
_REMOVE_AT_END_OF_INPUT = 'folder=$1; shift; cat; "$@"; rm -rf "$folder"'


class EngineFailure(WhorlError):
    """The engine could not do what it was asked."""


def _is_for_the_engine(variable: str) -> bool:
    return variable.upper() in _FOR_THE_ENGINE or variable.startswith(_FAMILIES_FOR_THE_ENGINE)


def _variables() -> dict[str, str]:
    """Return the engine's own variables. It gets no others, since a compose file could pass them on."""
    return {name: value for name, value in os.environ.items() if _is_for_the_engine(name)}


def text_of(output: bytes) -> str:
    return encodable(as_shown(decode_output(output))).strip()


@dataclass(frozen=True)
class Engine:
    name: str
    env: Mapping[str, str] = field(default_factory=_variables)

    @classmethod
    def find(cls, needs_compose: bool = False) -> "Engine":
        """Return the first engine that answers. This blocks. Raises `UsageError`."""
        questions = [["info"], ["compose", "version"]] if needs_compose else [["info"]]
        problems = []
        for engine in map(cls, _ENGINES):
            problem = next(filter(None, map(engine._problem_with, questions)), None)
            if not problem:
                return engine
            problems.append(problem)
        raise UsageError(" ".join(problems))

    def with_variables(self, variables: Mapping[str, str]) -> "Engine":
        """Add a task's variables, but for those that would change which engine runs, or how."""
        added = {name: value for name, value in variables.items() if not _is_for_the_engine(name)}
        return Engine(self.name, {**added, **self.env})

    def _problem_with(self, words: list[str]) -> str | None:
        if not shutil.which(self.name):
            return f"{self.name} is not installed."
        command = [self.name, *words]
        try:
            code, _, said = processes.run_blocking(command, timeout=_TIME_TO_ANSWER, env=self.env)
        except OSError as error:
            return f"{error}."
        return (
            f"`{' '.join(command)}` failed: {clip_middle(text_of(said), 300).rstrip('.')}." if code else None
        )

    async def run(
        self, *words: str, given: bytes | None = None, seconds: float | None = _TIME_FOR_A_STEP
    ) -> processes.Finished:
        """Run one of the engine's commands. Raises `TimeoutError`."""
        return await processes.run([self.name, *words], given, seconds, _LARGEST_OUTPUT, env=self.env)

    async def require(
        self, *words: str, given: bytes | None = None, seconds: float = _TIME_FOR_A_STEP
    ) -> bytes:
        """Run a command that must succeed, and return its output. Raises `EngineFailure`."""
        command = f"`{self.name} {words[0]}`"
        try:
            code, stdout, stderr = await self.run(*words, given=given, seconds=seconds)
        except TimeoutError:
            raise EngineFailure(f"{command} took over {seconds:g} s.") from None
        if code:
            raise EngineFailure(f"{command} failed: {clip_middle(text_of(stdout + stderr), 1500)}")
        return stdout

    @contextlib.asynccontextmanager
    async def removing(self, words: Sequence[str], folder: Path) -> AsyncIterator[None]:
        """Run the engine's command `words` and remove `folder`, when the block ends or this process dies."""
        command = ["sh", "-c", _REMOVE_AT_END_OF_INPUT, "sh", str(folder), self.name, *words]
        quiet = processes.DEVNULL
        remover = await processes.start(
            command, env=self.env, stdin=processes.PIPE, stdout=quiet, stderr=quiet
        )
        assert remover.stdin
        try:
            yield
        finally:
            remover.stdin.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(remover.wait(), _TIME_TO_ANSWER)


@dataclass
class Container:
    """A container that is running."""

    engine: Engine
    name: str
    workdir: str | None = None
    """Where commands run, if that is not the image's `WORKDIR`."""
    is_online: bool = True

    def words_for(
        self, script: str, user: str | int | None = None, env: Mapping[str, str] | None = None
    ) -> list[str]:
        """Return the engine's arguments for running a shell script. The default user is the image's."""
        words = ["exec", "--interactive"]
        if self.workdir:
            words += ["--workdir", self.workdir]
        if user is not None:
            words += ["--user", str(user)]
        for name, value in (env or {}).items():
            words += ["--env", f"{name}={value}"]
        return [*words, self.name, "sh", "-c", script]

    async def run(
        self,
        script: str,
        user: str | int | None = None,
        env: Mapping[str, str] | None = None,
        given: bytes | None = None,
        seconds: float | None = _TIME_FOR_A_STEP,
    ) -> processes.Finished:
        """Run a shell script. After a `TimeoutError` or a cancellation, it goes on in the container."""
        return await self.engine.run(*self.words_for(script, user, env), given=given, seconds=seconds)

    async def require(self, script: str, user: str | int | None = ROOT) -> str:
        """Run a shell script that must succeed, and return its output. Raises `EngineFailure`."""
        return text_of(await self.engine.require(*self.words_for(script, user)))

    async def upload(self, packed: bytes, folder: str) -> None:
        """Extract a tar archive into a folder of the container, as root's files that all may read."""
        await self.engine.require("exec", "--user", ROOT, self.name, "mkdir", "-p", folder)
        await self.engine.require("cp", "-", f"{self.name}:{folder}", given=_as_roots(packed))

    async def download(self, path: str) -> bytes:
        """Return a tar archive that holds `path`, under its last name."""
        return await self.engine.require("cp", f"{self.name}:{path}", "-")

    async def set_online(self, is_online: bool) -> None:
        """Join or leave the engine's default network."""
        if is_online != self.is_online:
            action = "connect" if is_online else "disconnect"
            await self.engine.require("network", action, default_network(self.engine), self.name)
            self.is_online = is_online

    async def failure(self) -> str | None:
        """Return why the container cannot be used any more, if it cannot."""
        try:
            state = await self.engine.require("inspect", "--format", "{{.State.Running}}", self.name)
        except EngineFailure as error:
            return str(error)
        return None if state.strip() == b"true" else "The task's container has stopped."


def default_network(engine: Engine) -> str:
    return "podman" if engine.name == "podman" else "bridge"


def _as_roots(packed: bytes) -> bytes:
    copy = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(packed)) as source, tarfile.open(fileobj=copy, mode="w") as archive:
        for member in source:
            member.uid = member.gid = 0
            member.uname = member.gname = "root"
            member.pax_headers = {}
            member.mode |= 0o555 if member.isdir() else 0o444
            archive.addfile(member, source.extractfile(member) if member.isfile() else None)
    return copy.getvalue()
