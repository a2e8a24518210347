"""The tables of a task.toml in Harbor's format. Keys that do not bear on a score are ignored."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from whorl.core.settings import Seconds, Words
from whorl.lab.tasks.grading.table import Grading

Network = Literal["public", "no-network", "allowlist"]
Size = Annotated[str, Meta(pattern=r"^\d+(\.\d+)?[GMKgmk]$")]

_FROM_THE_HOST = re.compile(r"\$\{(?P<name>[^}:]+)(?::-(?P<default>.*))?\}")
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}


class _WithVariables(Struct, frozen=True):
    env: dict[str, str] = {}

    @property
    def variables(self) -> dict[str, str]:
        """`env`, with the default for each `${NAME:-default}`. No variable of this machine is passed on."""
        return {name: _default_in(value) for name, value in self.env.items()}


class Healthcheck(Struct, frozen=True):
    command: Words
    interval_sec: float = 5
    timeout_sec: Seconds = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class Environment(_WithVariables, frozen=True):
    docker_image: Annotated[str, Meta(pattern=r"^(\w\S*)?$")] = ""
    build_timeout_sec: Seconds = 600
    workdir: str | None = None
    cpus: Annotated[float, Meta(gt=0)] | None = None
    memory_mb: Annotated[int, Meta(gt=0)] | None = None
    memory: Size | None = None
    network_mode: Network | None = None
    allow_internet: bool = True
    healthcheck: Healthcheck | None = None
    os: str = "linux"
    gpus: int = 0
    tpu: dict[str, Any] = {}
    mcp_servers: list[Any] = []
    skills_dir: str = ""

    @property
    def megabytes(self) -> int | None:
        if self.memory_mb or not self.memory:
            return self.memory_mb
        return int(float(self.memory[:-1]) * _MEGABYTES[self.memory[-1].upper()])


class Agent(Struct, frozen=True):
    timeout_sec: Seconds | None = None
    user: str | int | None = None
    network_mode: Network | None = None
    gates: tuple[Words, ...] = ()


class Verifier(_WithVariables, frozen=True):
    timeout_sec: Seconds | None = None
    user: str | int | None = None
    network_mode: Network | None = None
    environment_mode: str = "shared"
    environment: dict[str, Any] | None = None


class Tables(Struct, frozen=True):
    environment: Environment = Environment()
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    solution: _WithVariables = _WithVariables()
    steps: list[Any] = []
    grade: Grading = Grading()

    def network_of(self, phase: Agent | Verifier) -> Network:
        usual: Network = "public" if self.environment.allow_internet else "no-network"
        return phase.network_mode or self.environment.network_mode or usual

    def unsupported(self, has_compose: bool) -> Iterator[str]:
        """Yield what the task needs and Whorl cannot give."""
        environment = self.environment
        verifier = self.verifier
        networks = {self.network_of(self.agent), self.network_of(verifier)}
        needs = {
            "several steps": self.steps,
            "more than range and expect_failures under [grade]": self.grade
            != Grading(range=self.grade.range, expect_failures=self.grade.expect_failures),
            f"the system {environment.os}": environment.os.lower() != "linux",
            "a GPU or TPU": environment.gpus or environment.tpu,
            "MCP servers": environment.mcp_servers,
            "skills": environment.skills_dir,
            "a separate container for its tests": verifier.environment is not None
            or verifier.environment_mode != "shared",
            "an allow-list of hosts": "allowlist" in networks,
            "a compose project with no network": has_compose and "no-network" in networks,
        }
        yield from (need for need, is_needed in needs.items() if is_needed)
        for table in (environment, verifier, self.solution):
            yield from (f"this machine's variable {name}" for name in _without_default(table.env))


def _default_in(value: str) -> str:
    template = _FROM_THE_HOST.fullmatch(value)
    return template["default"] or "" if template else value


def _without_default(env: Mapping[str, str]) -> list[str]:
    templates = filter(None, map(_FROM_THE_HOST.fullmatch, env.values()))
    return [template["name"] for template in templates if template["default"] is None]
