"""A task that runs in its own container, and is graded there by Harbor's rules."""

import contextlib
import shlex
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from whorl.core.text import clip_middle
from whorl.lab.guest.container import Container, EngineFailure, text_of
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.tasks.containers import starting
from whorl.lab.tasks.containers.tables import Tables
from whorl.lab.tasks.grading import rewards
from whorl.lab.tasks.task import Attempt, GraderFailure, GraderTimeout, ReferenceFailure, Task, Work

_LOGS = "/logs/verifier"
_LONGEST_OUTPUT = 1 << 16


@dataclass(kw_only=True)
class ContainerAttempt(Attempt):
    container: Container
    tables: Tables


@dataclass(frozen=True, kw_only=True)
class ContainerTask(Task):
    tables: Tables
    definition: starting.Definition
    workspace: bytes | None
    tests: bytes
    solution: bytes | None
    """These three are tar archives."""
    unsupported: tuple[str, ...] = ()
    """What it needs and Whorl cannot give."""

    @contextlib.asynccontextmanager
    async def attempt(self, workspace: Path) -> AsyncIterator[Attempt]:
        async with starting.started(self.definition) as container:
            if self.workspace:
                await container.upload(self.workspace, await container.require("pwd"))
            image_has_tests = not (await container.run("test -e /tests")).code

            async def grade(work: Work) -> float:
                try:
                    return await self._grade(container, image_has_tests, work, attempt.details)
                except EngineFailure as error:
                    raise GraderFailure(str(error)) from None

            async def solve(_: RolloutSandbox, seconds: float) -> None:
                await self._solve(container, self.tables.agent.timeout_sec or seconds)

            attempt = ContainerAttempt(
                grade,
                failure=container.failure,
                solve=solve if self.solution else None,
                container=container,
                tables=self.tables,
            )
            yield attempt

    async def _grade(
        self, container: Container, image_has_tests: bool, work: Work, details: dict[str, object]
    ) -> float:
        verifier = self.tables.verifier
        await container.set_online(self.tables.network_of(verifier) == "public")
        planted = [f"{_LOGS}/{name}" for name in rewards.NAMES] + ([] if image_has_tests else ["/tests"])
        await container.require(f"rm -rf {shlex.join(planted)} && mkdir -p {_LOGS} && chmod 777 {_LOGS}")
        await container.upload(self.tests, "/tests")
        env = {"TESTS": "/tests", "REWARD_FILE": f"{_LOGS}/reward.txt", **verifier.variables}
        seconds = verifier.timeout_sec or work.seconds
        try:
            _, output = await _run_script(
                container, "/tests/test.sh", f"{_LOGS}/test-stdout.txt", verifier.user, env, seconds
            )
        except TimeoutError:
            raise GraderTimeout(f"The grader took over {seconds:g} s.") from None
        details["grader_output"] = clip_middle(output, 2000)
        reward = await _reward_in(container, work.sandbox.scratch, self.tables.grade.range)
        if reward is None:
            raise GraderFailure(f"The grader wrote no reward in {_LOGS}. {output[-300:]}".strip())
        return reward

    async def _solve(self, container: Container, seconds: float) -> None:
        assert self.solution
        tables = self.tables
        await container.set_online(tables.network_of(tables.agent) == "public")
        await container.upload(self.solution, "/solution")
        env = {"DEBIAN_FRONTEND": "noninteractive", "SOLUTION": "/solution", **tables.solution.variables}
        try:
            code, output = await _run_script(
                container, "/solution/solve.sh", "/logs/agent/solution.txt", tables.agent.user, env, seconds
            )
        except TimeoutError:
            raise ReferenceFailure(f"It took over {seconds:g} s.") from None
        if code:
            raise ReferenceFailure(f"It exited with code {code}: {clip_middle(output, 600)}")


async def _run_script(
    container: Container,
    script: str,
    log: str,
    user: str | int | None,
    env: Mapping[str, str],
    seconds: float,
) -> tuple[int, str]:
    """Run a script that was uploaded, and return its exit code and the end of its output.

    The output goes to the file `log`, since a server that the script leaves running would hold a pipe open.
    """
    await container.require(f"chmod a+x {script} && rm -rf {log}")
    # Bash runs a script that has no `#!` line itself, as it does under Harbor.
    command = f"bash -c {script} >{log} 2>&1; code=$?; tail -c {_LONGEST_OUTPUT} {log}; exit $code"
    code, stdout, stderr = await container.run(command, user, env, seconds=seconds)
    return code, text_of(stdout + stderr)


async def _reward_in(container: Container, scratch: Path, limits: tuple[float, float]) -> float | None:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for name in rewards.NAMES:
            path = f"{_LOGS}/{name}"
            text = await container.require(f"test ! -f {path} || {{ echo found; head -c 65536 {path}; }}")
            if text:
                Path(folder, name).write_text(text.removeprefix("found").strip())
        return rewards.read([Path(folder, name) for name in rewards.NAMES], *limits)
