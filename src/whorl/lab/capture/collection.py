"""A folder of captured tasks. A task appears in it whole or not at all, and only once."""

import asyncio
import contextlib
import errno
import os
import re
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec import Struct

from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.home import Home, project_root
from whorl.core.messages import text_of
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import inert, scrub
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.lab.capture.draft import listing
from whorl.lab.capture.making import Making
from whorl.lab.capture.runs import GatedRun, Unfit, gated_runs
from whorl.lab.capture.trial import Trial
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.tomlfile import TomlFile
from whorl.server.host import session_logs

USUAL = Path(".whorl", "tasks")
"""In a project. Test runners do not look there."""
_PARTIAL = ".capturing"


class Report(Struct):
    session: str
    run: int
    folder: str | None = None
    is_new: bool = False
    problem: str | None = None
    start: Trial | None = None
    finish: Trial | None = None
    left_out: dict[str, str] = {}
    notes: list[str] = []

    def text(self) -> str:
        which = f"Run {self.run} of {self.session}"
        if not self.folder:
            return f"{which} was not captured: {self.problem}."
        if not self.is_new:
            return f"{which} is already the task {Path(self.folder).name}."
        trials = {"starting": self.start, "finished": self.finish}
        verdicts = [
            f"{'passes' if t.passed else 'fails'} on the {name} files" for name, t in trials.items() if t
        ]
        lines = [f"The grader {' and '.join(verdicts)}."] if verdicts else []
        lines += [f"Kept, though {self.problem}."] if self.problem else []
        for reason in dict.fromkeys(self.left_out.values()):
            lines.append(
                f"Left out ({reason}): {listing([n for n, why in self.left_out.items() if why == reason])}."
            )
        return "\n  ".join((f"{which} is now the task {Path(self.folder).name}.", *lines, *self.notes))


async def sweep(home: Home, project: Path, tasks: Path, sessions: Path) -> list[Report]:
    """Of the runs that are not in `tasks` yet, oldest first. Each is also told of on stderr."""
    runs = await asyncio.to_thread(_finished_runs, sessions, project_root(project.resolve()))
    reports, seen = [], set(await asyncio.to_thread(_captured, tasks))
    for run in runs:
        if run.key not in seen:
            seen.add(run.key)
            if (report := await one(run, home, tasks)).is_new or not report.folder:
                reports.append(report)
                print(inert(report.text()), file=sys.stderr)
    return reports


async def one(
    run: GatedRun, home: Home, tasks: Path, name: str | None = None, anyway: bool = False
) -> Report:
    """With `anyway`, it is kept whatever its trial shows. Raises `UsageError` for a bad place."""
    if name is not None and not re.fullmatch(r"\w[\w .+-]{0,59}", name):
        raise UsageError(f"{name!r} cannot name a task. Use up to 60 letters, digits, dots and dashes.")
    tasks, report = tasks.resolve(), Report(run.session, run.number)
    if run.cwd.is_relative_to(tasks) or (tasks / "instruction.md").exists():
        raise UsageError(f"{tasks} is a project or a task. Give the tasks a folder of their own.")
    async with _locked(tasks) as partial:
        if known := (await asyncio.to_thread(_captured, tasks)).get(run.key):
            report.folder = str(known)
            return report
        if name and os.path.lexists(tasks / name):
            raise UsageError(f"{tasks / name} exists already. Choose another name.")
        try:
            making = Making(run, home, partial, [tasks, project_root(run.cwd) / USUAL])
            await making.write()
            report.problem = await making.flaw()
            report.start, report.finish = making.start, making.finish
            report.left_out, report.notes = making.draft.left_out, [scrub(n) for n in making.draft.notes]
            if anyway or not report.problem:
                folder = tasks / (name or _free_name(run, tasks, making.draft.secrets))
                partial.rename(folder)
                report.folder, report.is_new = str(folder), True
        except (Unfit, StoreError, UsageError, OSError) as error:
            report.problem = scrub(str(error)).removesuffix(".")
    return report


def _finished_runs(sessions: Path, project: Path) -> list[GatedRun]:
    runs = []
    for log, header in session_logs.newest_first(sessions):
        cwd = Path(header.cwd)
        if cwd.is_relative_to(project) and project_root(cwd) in (project, cwd) and not header.lineage:
            with contextlib.suppress(OSError, UsageError):  # it has just been deleted
                runs += [each for each in gated_runs(log) if each.is_over]
    return sorted(runs, key=lambda each: (each.started.time, each.session != each.log.stem))


def _captured(tasks: Path) -> dict[str, Path]:
    """By the key of the run, so that a task may be renamed or edited."""
    found = {}
    for path in tasks.glob("[!.]*/task.toml"):
        with contextlib.suppress(UsageError, KeyError, TypeError):
            found[TomlFile(path).data["capture"]["key"]] = path.parent
    return found


def _free_name(run: GatedRun, tasks: Path, secrets: Redactor) -> str:
    words = re.findall(r"[^\W_]+", secrets.mask_strictly(text_of(run.prompts[0].content[-1:])).lower())
    stem = name = f"{'-'.join(words[:5])[:40] or 'task'}-{run.key[:6]}"
    number = 1
    while os.path.lexists(tasks / name):
        name = f"{stem}-{(number := number + 1)}"
    return name


@contextlib.asynccontextmanager
async def _locked(tasks: Path) -> AsyncIterator[Path]:
    """Gives an empty folder to write a task in. One that a killed capture left is cleared."""
    try:
        is_new = not tasks.exists()
        tasks.mkdir(parents=True, exist_ok=True)
        if is_new and tasks.parts[-2:] == USUAL.parts:
            (tasks / ".gitignore").write_text("*\n")  # which also keeps them out of checkpoints
        descriptor = os.open(tasks, os.O_RDONLY)
        if not os.access(tasks, os.W_OK):
            os.close(descriptor)
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise UsageError(f"Cannot keep tasks in {tasks}: {error.strerror}.") from None
    try:
        while not files.try_lock(descriptor):
            await asyncio.sleep(0.1)
        try:
            await asyncio.to_thread(remove_folder, tasks / _PARTIAL)
            (tasks / _PARTIAL).mkdir()
            yield tasks / _PARTIAL
        finally:
            remove_folder(tasks / _PARTIAL)
    finally:
        os.close(descriptor)
