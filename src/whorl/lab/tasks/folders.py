"""Tasks that are folders: an instruction, starting files, and a hidden grader."""

import asyncio
import contextlib
import functools
import json
import math
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.settings import Words
from whorl.core.text import clip_middle, decode, encoding_of
from whorl.lab.isolation import cleanup
from whorl.lab.tasks import archives, missing_programs, solutions
from whorl.lab.tasks.task import (
    Attempt,
    Captured,
    GraderFailure,
    GraderTimeout,
    Task,
    Work,
    digest_of,
    outermost,
)
from whorl.lab.tomlfile import TomlFile
from whorl.safety.sandbox.system_paths import temporary

_LARGEST_INSTRUCTION = 256 * size_limits.MIB
_REWARDS = ("reward.json", "reward.txt")  # the first wins, as in Harbor
_WHOLE_PATH = rb"(?<![\w./}~)\"'*-])%b(?![\w.-])|(?<=[\s=][\"'])%b(?![\w.-])"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    path: str


class Grading(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[grade]` table of a task's task.toml."""

    build: str | None = None
    check: str | None = None
    measure: str | None = None
    baseline: Annotated[float, Meta(gt=0)] | None = None
    target: Annotated[float, Meta(gt=0)] | None = None
    correctness: Annotated[float, Meta(ge=0, le=1)] = 0.5
    """The share of the score that passing the check earns."""

    def __post_init__(self) -> None:
        if self.measure and (None in (self.baseline, self.target) or self.baseline == self.target):
            raise ValueError("measure needs a baseline and a different target")


class _Origin(Struct, frozen=True):
    session: str = ""
    time: float | None = None


class _Agent(Struct, frozen=True):
    """The `[agent]` table of a task's task.toml. Harbor's tasks have more keys there."""

    gates: tuple[Words, ...] = ()


class Paths(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[paths]` table of a task's task.toml."""

    hide: tuple[str, ...] = ()
    read: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FolderTask(Task):
    workspace: bytes
    tests: bytes
    """This and `workspace` are tar archives."""
    grading: Grading
    solution: bytes | None = None
    """A tar archive of the reference solution, if there is one."""

    @contextlib.asynccontextmanager
    async def attempt(self, workspace: Path) -> AsyncIterator[Attempt]:
        await asyncio.to_thread(archives.unpack, self.workspace, workspace)
        attempt = Attempt(lambda work: self._grade(work, attempt.details), is_gradual=True)
        if self.solution:
            attempt.solve = functools.partial(solutions.apply, self.solution)
        yield attempt

    async def _grade(self, work: Work, details: dict[str, object]) -> float:
        sandbox = work.sandbox
        grading = self.grading
        with tempfile.TemporaryDirectory(dir=sandbox.scratch, ignore_cleanup_errors=True) as folder:
            tests = Path(folder, "tests")
            logs = Path(folder, "logs")
            env = {
                "TESTS": str(tests),
                "REWARD_FILE": str(logs / "reward.txt"),
                "PYTHONDONTWRITEBYTECODE": "1",
                "LANGUAGE": "C",  # so that the shell's word of a missing program can be read
            }
            await asyncio.to_thread(_install, self.tests, tests, logs)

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
                    missing_programs.require_none(code, output, self.prompt, tests, grading.build)
                    return 0.0
            for place in (sandbox.files, logs):  # or the agent, or its build, could give itself a score
                cleanup.remove_files(place, _REWARDS)
            await asyncio.to_thread(
                cleanup.remove_prying_links, sandbox.files, sandbox.workspace, temporary(sandbox.env)
            )
            code, output = await run(
                grading.check or f"{_interpreter(tests)} {shlex.quote(f'{tests}/test.sh')}"
            )
            reward = _reward(logs, sandbox.files)
            if reward is None:
                reward = float(code == 0)
            if not reward:
                missing_programs.require_none(code, output, self.prompt, tests, grading.check)
            if not grading.measure or reward < 1:
                return reward * (grading.correctness if grading.measure else 1)
            code, output = await run(grading.measure)
            details["measure"] = figure = _figure(output) if code == 0 else None
            progress = _progress(figure, grading) if figure else 0
            return grading.correctness + (1 - grading.correctness) * progress


def load(options: Options, base: Path) -> list[Task]:
    root = (base / os.path.expanduser(options.path)).resolve(strict=True)
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder of tasks.")
    names = sorted(name for name in os.listdir(root) if name[0] != "." and name not in archives.JUNK)
    folders = [root] if "instruction.md" in names else [root / name for name in names]
    return [read(folder, root) for folder in folders if folder.is_dir() and not _holds_results(folder)]


def _holds_results(folder: Path) -> bool:
    """Tell whether a folder is an evaluation's `--out`, or holds one."""
    is_task = any((folder / name).exists() for name in ("instruction.md", "tests"))
    return not is_task and any(any(folder.glob(f"{way}run.json")) for way in ("", "*/", "*/*/"))


def read(folder: Path, root: Path) -> FolderTask:
    """Load the task in `folder`, which is `root` or inside it."""
    try:
        prompt = decode(size_limits.read(folder / "instruction.md", _LARGEST_INSTRUCTION)).strip()
        grading, origin, paths, agent = _read_toml(folder / "task.toml")
        if not prompt:
            raise UsageError(f"{folder / 'instruction.md'} is empty.")
        if not (grading.check or (folder / "tests" / "test.sh").is_file()):
            raise UsageError(f"The task {folder} has no tests/test.sh, and no check in task.toml.")
        program = "" if grading.check else _interpreter(folder / "tests")
        needed = re.match(r"(?:\S*/env +(?:-\S+ +)*)?([^\s=]+)(?!\S)", program)
        if needed and not shutil.which(needed[1]):
            raise UsageError(f"{folder}/tests/test.sh, line 1: there is no program {needed[1]}.")
        workspace_files = list(archives.contents(folder / "workspace", is_grader=False))
        grader_files = list(archives.contents(folder / "tests", is_grader=True))
        solution_files = list(archives.contents(folder / "solution", is_grader=True))
        solution = archives.pack(solution_files)[0] if solution_files else None
        workspace, workspace_digest = archives.pack(workspace_files)
        tests, tests_digest = archives.pack(grader_files)
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}"
        raise UsageError(f"The task {folder.name} cannot be read: {problem}.") from None
    hide = [
        (folder / os.path.expanduser(name)).resolve() for name in (".", "tests", "task.toml", *paths.hide)
    ]
    sources = outermost({*hide, *dict(grader_files).values(), *dict(solution_files).values()})
    captured = None
    if origin.session:  # with no time on record, the time of its capture stands in
        began = origin.time or (folder / "instruction.md").stat().st_mtime
        captured = Captured(project=paths.hide[0] if paths.hide else "", time=began)
    return FolderTask(
        id=os.fsencode(folder.name).decode(errors="replace"),
        prompt=prompt,
        digest=digest_of(prompt, grading, workspace_digest, tests_digest, *agent.gates),
        start_digest=digest_of(prompt, workspace_digest, *agent.gates),
        hidden=(str(root), *sorted(map(str, sources))),
        readable=tuple(str(folder / os.path.expanduser(name)) for name in paths.read),
        gates=agent.gates,
        workspace=workspace,
        tests=tests,
        grading=grading,
        solution=solution,
        origin=origin.session,
        captured=captured,
    )


def _read_toml(path: Path) -> tuple[Grading, _Origin, Paths, _Agent]:
    if not path.exists():
        return Grading(), _Origin(), Paths(), _Agent()
    file = TomlFile(path)
    grading = file.convert(file.data.get("grade", {}), Grading, "grade")
    origin = file.convert(file.data.get("origin", {}), _Origin, "origin")
    paths = file.convert(file.data.get("paths", {}), Paths, "paths")
    return grading, origin, paths, file.convert(file.data.get("agent", {}), _Agent, "agent")


def _install(packed: bytes, tests: Path, logs: Path) -> None:
    """Unpack a grader, and adapt its shell scripts to this machine."""
    archives.unpack(packed, tests)
    logs.mkdir()
    for script in (path for path in tests.rglob("*.sh") if path.is_file() and not path.is_symlink()):
        text = script.read_bytes()
        if (encoding_of(text) or "").startswith(("utf-16", "utf-32")):  # which no shell reads
            text = decode(text).encode()
        text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        # Harbor's tasks know these two places by their names in a container.
        for theirs, ours in ((b"/logs/verifier", logs), (b"/tests", tests)):
            text = re.sub(_WHOLE_PATH % (theirs, theirs), os.fsencode(ours), text)
        script.write_bytes(text)
        script.chmod(0o755)


def _interpreter(tests: Path) -> str:
    first = decode((tests / "test.sh").read_bytes()).lstrip("\n").partition("\n")[0]
    return (first[2:].strip() if first.startswith("#!") else "") or "bash"


def _reward(*folders: Path) -> float | None:
    """Return the score in the first reward file that these folders have."""
    for path in (folder / name for folder in folders for name in _REWARDS):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                text = decode(file.read(1 << 16))
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                value: Any = json.loads(text) if text.lstrip().startswith("{") else text
                if isinstance(value, dict):
                    only = next(iter(value.values())) if len(value) == 1 else None
                    value = value.get("reward", value.get("score", only))
                if math.isfinite(float(value)):
                    return float(value)
            raise GraderFailure(f"The grader's {path.name} is not a score: {text[:80]!r}")
    return None


def _figure(output: str) -> float:
    found = re.findall(rf"(?<![\w.]){_NUMBER}", output.strip().rpartition("\n")[2])
    if len(found) != 1 or not 0 < float(found[0]) < math.inf:
        raise GraderFailure(f"The measure's last line must have one positive number: {output[-80:]!r}")
    return float(found[0])


def _progress(figure: float, grading: Grading) -> float:
    """Return how far a figure is from the baseline to the target. Each halving is worth the same."""
    assert grading.baseline and grading.target
    share = math.log(figure / grading.baseline) / math.log(grading.target / grading.baseline)
    return min(1.0, max(0.0, share))
