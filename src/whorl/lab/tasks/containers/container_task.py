"""A task that runs in its own container, and is graded there by Harbor's rules."""

import asyncio
import contextlib
import json
import shlex
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from whorl.core.text import clip_middle, count
from whorl.lab.guest.container import ROOT, Container, EngineFailure, text_of
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.tasks.containers import reward_place, starting
from whorl.lab.tasks.containers.reward_place import LOGS
from whorl.lab.tasks.containers.tables import Tables
from whorl.lab.tasks.grading import missing_programs, rewards
from whorl.lab.tasks.task import Attempt, GraderFailure, GraderTimeout, ReferenceFailure, Task, Work

_GRADER = "/tests/test.sh"
_REPORT = "ctrf.json"
"""Where Terminal-Bench's tests say how they ended, in the Common Test Report Format."""
_LONGEST_OUTPUT = 1 << 16
_LONGEST_REPORT = 1 << 26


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
        tests, place = await asyncio.to_thread(reward_place.moved, self.tests)
        planted = [f"{LOGS}/{name}" for name in (*rewards.NAMES, _REPORT)]
        planted += [] if image_has_tests else ["/tests"]
        await container.require(
            f"rm -rf {shlex.join(planted)} && mkdir -p {LOGS} {place} && chmod 777 {LOGS} {place}"
        )
        await container.upload(tests, "/tests")
        env = {"TESTS": "/tests", "REWARD_FILE": f"{place}/reward.txt", **verifier.variables}
        seconds = verifier.timeout_sec or work.seconds
        try:
            code, output = await _run_script(
                container, _GRADER, f"{LOGS}/test-stdout.txt", verifier.user, env, seconds
            )
        except TimeoutError:
            raise GraderTimeout(f"The grader took over {seconds:g} s.") from None
        details["grader_output"] = clip_middle(output, 2000)
        grading = self.tables.grade
        reward = await _reward_in(container, place, work.sandbox.scratch, grading.range)
        if reward is None:
            raise GraderFailure(f"The grader wrote no reward in {LOGS}. {output[-300:]}".strip())
        if reward == grading.range[0]:
            missing_programs.require_none_in_container(output, self.prompt, _GRADER)
        if reward == self.highest and not grading.expect_failures:
            failed = await _failed_tests(container)
            if failed or (code and place == LOGS):
                sign = f"{count(failed, 'test')} failed" if failed else f"it exited with {code}"
                details["objection"] = f"the grader gave the whole score, though {sign}"
                return grading.range[0]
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


async def _failed_tests(container: Container) -> int:
    """Return how many tests have failed by their own report, if there is one."""
    report = await container.run(f"head -c {_LONGEST_REPORT} {LOGS}/{_REPORT}", ROOT)
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError, OverflowError):
        return int(json.loads(report.stdout)["results"]["summary"]["failed"])
    return 0


async def _reward_in(
    container: Container, place: str, scratch: Path, limits: tuple[float, float]
) -> float | None:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for name in rewards.NAMES:
            path = f"{place}/{name}"
            text = await container.require(f"test ! -f {path} || {{ echo found; head -c 65536 {path}; }}")
            if text:
                Path(folder, name).write_text(text.removeprefix("found").strip())
        return rewards.read([Path(folder, name) for name in rewards.NAMES], *limits)
