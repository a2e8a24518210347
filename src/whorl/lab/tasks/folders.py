"""Tasks that are folders: an instruction, starting files, and a hidden grader."""

import asyncio
import contextlib
import functools
import os
import re
import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.settings import Words
from whorl.core.text import decode
from whorl.lab.tasks import archives, solutions
from whorl.lab.tasks.containers import loading as containers
from whorl.lab.tasks.grading import scripts
from whorl.lab.tasks.grading.folder_grader import FolderGrader
from whorl.lab.tasks.grading.table import Grading
from whorl.lab.tasks.task import (
    Attempt,
    Captured,
    Task,
    digest_of,
    outermost,
)
from whorl.lab.tomlfile import TomlFile

_LARGEST_INSTRUCTION = 256 * size_limits.MIB


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    path: str


class _Origin(Struct, frozen=True):
    session: str = ""
    commit: str = ""
    related: tuple[str, ...] = ()
    time: float | None = None


class _Agent(Struct, frozen=True):
    """The `[agent]` table of a task's task.toml. Harbor's tasks have more keys there."""

    gates: tuple[Words, ...] = ()
    network: bool = True


class Paths(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[paths]` table of a task's task.toml."""

    hide: tuple[str, ...] = ()
    read: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FolderTask(Task):
    workspace: tuple[bytes, ...]
    """A tar archive in pieces, so that tasks can share the files that they have in common."""
    tests: bytes
    """A tar archive."""
    grading: Grading
    solution: bytes | None = None
    """A tar archive of the reference solution, if there is one."""

    @contextlib.asynccontextmanager
    async def attempt(self, workspace: Path) -> AsyncIterator[Attempt]:
        def fill(folder: Path) -> None:
            archives.unpack(b"".join(self.workspace), folder)

        await asyncio.to_thread(fill, workspace)
        grader = FolderGrader(self.grading, fill, self.tests, self.prompt)
        attempt = Attempt(grader.grade, is_gradual=True, details=grader.details)
        if self.solution:
            attempt.solve = functools.partial(solutions.apply, self.solution)
        try:
            yield attempt
        finally:
            await asyncio.to_thread(grader.close)


def load(options: Options, base: Path) -> list[Task]:
    root = (base / os.path.expanduser(options.path)).resolve(strict=True)
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder of tasks.")
    names = sorted(name for name in os.listdir(root) if name[0] != "." and name not in archives.JUNK)
    folders = [root] if "instruction.md" in names else [root / name for name in names]
    folders = [folder for folder in folders if folder.is_dir() and not _holds_results(folder)]
    contents: dict[bytes, bytes] = {}
    return [
        containers.read(each, root) if containers.needs_container(each) else read(each, root, contents)
        for each in folders
    ]


def _holds_results(folder: Path) -> bool:
    """Tell whether a folder is an evaluation's `--out`, or holds one."""
    is_task = any((folder / name).exists() for name in ("instruction.md", "tests"))
    return not is_task and any(any(folder.glob(f"{way}run.json")) for way in ("", "*/", "*/*/"))


def read(folder: Path, root: Path, contents: dict[bytes, bytes] | None = None) -> FolderTask:
    """Load the task in `folder`, which is `root` or inside it. Tasks with one `contents` share memory."""
    try:
        prompt = decode(size_limits.read(folder / "instruction.md", _LARGEST_INSTRUCTION)).strip()
        grading, origin, paths, agent = _read_toml(folder / "task.toml")
        if not prompt:
            raise UsageError(f"{folder / 'instruction.md'} is empty.")
        command = grading.tests or grading.check
        if not (command or (folder / "tests" / "test.sh").is_file()):
            raise UsageError(f"The task {folder} has no tests/test.sh, and no tests or check in task.toml.")
        program = "" if command else scripts.interpreter(folder / "tests" / "test.sh")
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
    readable = [folder / os.path.expanduser(name) for name in paths.read]
    # What is left open inside a hidden folder may itself hold something to hide.
    sources += [path for path in hide if any(each.resolve() in path.parents for each in readable)]
    captured = None
    if origin.session or origin.commit:  # with no time on record, the time of its capture stands in
        began = origin.time or (folder / "instruction.md").stat().st_mtime
        captured = Captured(project=paths.hide[0] if paths.hide else "", time=began)
    return FolderTask(
        id=os.fsencode(folder.name).decode(errors="replace"),
        prompt=prompt,
        digest=digest_of(prompt, grading, workspace_digest, tests_digest, *agent.gates),
        start_digest=digest_of(prompt, workspace_digest, *agent.gates),
        hidden=(str(root), *sorted(set(map(str, sources)))),
        readable=tuple(map(str, readable)),
        gates=agent.gates,
        highest=grading.range[1],
        is_offline=not agent.network,
        workspace=(workspace,) if contents is None else archives.in_pieces(workspace, contents),
        tests=tests,
        grading=grading,
        solution=solution,
        origin=origin.session,
        captured=captured,
        commits=(origin.commit, *origin.related) if origin.commit else (),
    )


def _read_toml(path: Path) -> tuple[Grading, _Origin, Paths, _Agent]:
    if not path.exists():
        return Grading(), _Origin(), Paths(), _Agent()
    file = TomlFile(path)
    grading = file.convert(file.data.get("grade", {}), Grading, "grade")
    origin = file.convert(file.data.get("origin", {}), _Origin, "origin")
    paths = file.convert(file.data.get("paths", {}), Paths, "paths")
    return grading, origin, paths, file.convert(file.data.get("agent", {}), _Agent, "agent")
