"""Tasks that are folders: an instruction, starting files, and a hidden grader."""

import asyncio
import contextlib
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

from whorl.core import bounded
from whorl.core.errors import UsageError
from whorl.core.text import clip_middle, decode, encoding_of
from whorl.lab.isolation import cleanup
from whorl.lab.tasks import archives
from whorl.lab.tasks.task import Attempt, GraderFailure, Task, Work, digest_of
from whorl.lab.tomlfile import TomlFile
from whorl.safety.sandbox.system_paths import temporary

_LARGEST_INSTRUCTION = 256 * bounded.MIB
_REWARDS = ("reward.txt", "reward.json")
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


class Paths(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[paths]` table of a task's task.toml."""

    hide: tuple[str, ...] = ()
    read: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Folder(Task):
    workspace: bytes
    tests: bytes
    """Both are tar archives."""
    grading: Grading

    @contextlib.asynccontextmanager
    async def attempt(self, workspace: Path) -> AsyncIterator[Attempt]:
        await asyncio.to_thread(archives.unpack, self.workspace, workspace)
        attempt = Attempt(lambda work: self._grade(work, attempt.details), is_gradual=True)
        yield attempt

    async def _grade(self, work: Work, details: dict[str, object]) -> float:
        with tempfile.TemporaryDirectory(dir=work.sandbox.scratch, ignore_cleanup_errors=True) as folder:
            tests, logs, grading = Path(folder, "tests"), Path(folder, "logs"), self.grading
            await asyncio.to_thread(_install, self.tests, tests, logs)

            async def run(command: str) -> tuple[int, str]:
                env = {
                    "TESTS": str(tests),
                    "REWARD_FILE": str(logs / _REWARDS[0]),
                    "PYTHONDONTWRITEBYTECODE": "1",
                }
                try:
                    code, output = await work.sandbox.run(
                        command, env, work.seconds, readable=[tests], writable=[logs], network=work.is_final
                    )
                except TimeoutError:
                    raise GraderFailure(f"The grader took over {work.seconds:g} s.") from None
                details["grader_output"] = clip_middle(output, 2000)
                return code, output

            if grading.build and (await run(grading.build))[0]:
                return 0.0
            sandbox = work.sandbox
            for place in (sandbox.files, logs):  # or the agent, or its build, could give itself a score
                cleanup.remove_files(place, _REWARDS)
            await asyncio.to_thread(
                cleanup.remove_prying_links, sandbox.files, sandbox.workspace, temporary(sandbox.env)
            )
            code, _ = await run(grading.check or f"{_interpreter(tests)} {shlex.quote(f'{tests}/test.sh')}")
            right = _reward(logs, sandbox.files)
            right = float(code == 0) if right is None else right
            if not grading.measure or right < 1:
                return right * (grading.correctness if grading.measure else 1)
            code, output = await run(grading.measure)
            figure = _figure(output) if code == 0 else None
            details["measure"] = figure
            return grading.correctness + (1 - grading.correctness) * (
                _progress(figure, grading) if figure else 0
            )


def load(options: Options, base: Path) -> list[Task]:
    root = (base / os.path.expanduser(options.path)).resolve(strict=True)
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder of tasks.")
    names = sorted(each for each in os.listdir(root) if each[0] != "." and each not in archives.LITTER)
    places = (
        [root] if "instruction.md" in names else [root / each for each in names if (root / each).is_dir()]
    )
    return [read(each, root) for each in places if not _holds_results(each)]


def _holds_results(folder: Path) -> bool:
    """As `--out` does, or the folder around it."""
    is_task = any((folder / name).exists() for name in ("instruction.md", "tests"))
    return not is_task and any(any(folder.glob(f"{way}run.json")) for way in ("", "*/", "*/*/"))


def read(folder: Path, root: Path) -> Folder:
    try:
        prompt = decode(bounded.read(folder / "instruction.md", _LARGEST_INSTRUCTION)).strip()
        grading, origin, paths = Grading(), _Origin(), Paths()
        if (folder / "task.toml").exists():
            file = TomlFile(folder / "task.toml")
            grading = file.convert(file.data.get("grade", {}), Grading, "grade")
            origin = file.convert(file.data.get("origin", {}), _Origin, "origin")
            paths = file.convert(file.data.get("paths", {}), Paths, "paths")
        if not prompt:
            raise UsageError(f"{folder / 'instruction.md'} is empty.")
        if not (grading.check or (folder / "tests" / "test.sh").is_file()):
            raise UsageError(f"The task {folder} has no tests/test.sh, and no check in task.toml.")
        program = "" if grading.check else _interpreter(folder / "tests")
        needed = re.match(r"(?:\S*/env +(?:-\S+ +)*)?([^\s=]+)(?!\S)", program)
        if needed and not shutil.which(needed[1]):
            raise UsageError(f"{folder}/tests/test.sh, line 1: there is no program {needed[1]}.")
        starting, grader = (
            list(archives.contents(folder / each, each == "tests")) for each in ("workspace", "tests")
        )
        (workspace, ours), (tests, theirs) = archives.pack(starting), archives.pack(grader)
    except OSError as error:
        raise UsageError(
            f"The task {folder.name} cannot be read: {error.filename}: {error.strerror}."
        ) from None
    hide, readable = ([folder / os.path.expanduser(p) for p in each] for each in (paths.hide, paths.read))
    sources = (each.resolve() for each in (folder, folder / "tests", folder / "task.toml", *hide))
    return Folder(
        id=os.fsencode(folder.name).decode(errors="replace"),
        prompt=prompt,
        digest=digest_of(prompt, grading, ours, theirs),
        hidden=(str(root), *_outermost({*sources, *dict(grader).values()})),
        readable=tuple(map(str, readable)),
        workspace=workspace,
        tests=tests,
        grading=grading,
        origin=origin.session,
    )


def _outermost(paths: set[Path]) -> list[str]:
    return sorted(str(each) for each in paths if paths.isdisjoint(each.parents))


def _install(packed: bytes, tests: Path, logs: Path) -> None:
    archives.unpack(packed, tests)
    logs.mkdir()
    for script in (each for each in tests.rglob("*.sh") if each.is_file() and not each.is_symlink()):
        text = script.read_bytes()
        if (encoding_of(text) or "").startswith(("utf-16", "utf-32")):  # which no shell reads
            text = decode(text).encode()
        text = text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        # Harbor's tasks know these two places by their names in a container.
        for theirs, ours in ((b"/logs/verifier", logs), (b"/tests", tests)):
            text = re.sub(
                rb"(?<![\w./}~)\"'*-])%b(?![\w.-])|(?<=[\s=][\"'])%b(?![\w.-])" % (theirs, theirs),
                os.fsencode(ours),
                text,
            )
        script.write_bytes(text)
        script.chmod(0o755)


def _interpreter(tests: Path) -> str:
    first = decode((tests / "test.sh").read_bytes()).lstrip("\n").partition("\n")[0]
    return (first[2:].strip() if first.startswith("#!") else "") or "bash"


def _reward(*folders: Path) -> float | None:
    for path in (folder / name for folder in folders for name in _REWARDS):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                text = decode(file.read(1 << 16))
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                value: Any = json.loads(text) if text.lstrip().startswith("{") else text
                if isinstance(value, dict):
                    value = value.get(
                        "reward", value.get("score", next(iter(value.values())) if len(value) == 1 else None)
                    )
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
    """From the baseline to the target, by ratio, so that each halving is worth the same."""
    assert grading.baseline and grading.target
    return min(
        1.0, max(0.0, math.log(figure / grading.baseline) / math.log(grading.target / grading.baseline))
    )
