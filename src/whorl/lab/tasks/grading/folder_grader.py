"""Running a folder task's grader."""

import asyncio
import shlex
import tempfile
from pathlib import Path

from whorl.core.text import clip_middle
from whorl.lab.isolation import cleanup
from whorl.lab.tasks.grading import missing_programs, rewards, scripts, speed
from whorl.lab.tasks.grading.table import Grading
from whorl.lab.tasks.task import GraderTimeout, Work
from whorl.safety.sandbox.system_paths import temporary


async def grade(
    grading: Grading, packed_tests: bytes, prompt: str, work: Work, details: dict[str, object]
) -> float:
    sandbox = work.sandbox
    with tempfile.TemporaryDirectory(dir=sandbox.scratch, ignore_cleanup_errors=True) as folder:
        tests = Path(folder, "tests")
        logs = Path(folder, "logs")
        env = {
            "TESTS": str(tests),
            "REWARD_FILE": str(logs / "reward.txt"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "LANGUAGE": "C",  # so that the shell's word of a missing program can be read
        }
        await asyncio.to_thread(scripts.install, packed_tests, tests, logs)

        async def run(command: str) -> tuple[int, str]:
            try:
                code, output = await sandbox.run(
                    command, env, work.seconds, readable=[tests], writable=[logs], network=work.is_final
                )
            except TimeoutError:
                raise GraderTimeout(f"The grader took over {work.seconds:g} s.") from None
            details["grader_output"] = clip_middle(output, 2000)
            return code, output

        if grading.build:
            code, output = await run(grading.build)
            if code:
                missing_programs.require_none(code, output, prompt, tests, grading.build)
                return 0.0
        for place in (sandbox.files, logs):  # or the agent, or its build, could give itself a score
            cleanup.remove_files(place, rewards.NAMES)
        await asyncio.to_thread(
            cleanup.remove_prying_links, sandbox.files, sandbox.workspace, temporary(sandbox.env)
        )
        code, output = await run(
            grading.check or f"{scripts.interpreter(tests)} {shlex.quote(f'{tests}/test.sh')}"
        )
        reward = rewards.read(logs, sandbox.files)
        if reward is None:
            reward = float(code == 0)
        if not reward:
            missing_programs.require_none(code, output, prompt, tests, grading.check)
        if not grading.measure or reward < 1:
            return reward * (grading.correctness if grading.measure else 1)
        code, output = await run(grading.measure)
        details["measure"] = figure = speed.figure(output) if code == 0 else None
        progress = speed.progress(figure, grading) if figure else 0
        return grading.correctness + (1 - grading.correctness) * progress
