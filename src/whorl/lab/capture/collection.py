"""A folder of captured tasks. A task appears in it whole or not at all, and only once."""

import asyncio
import contextlib
import errno
import itertools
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
from whorl.core.text import encodable, escaped_controls
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.lab.capture.builder import TaskBuilder, Trial
from whorl.lab.capture.draft import listing
from whorl.lab.capture.runs import GatedRun, Unfit, gated_runs
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.tomlfile import TomlFile
from whorl.server.host import session_logs

DEFAULT_FOLDER = Path(".whorl", "tasks")
"""Where a project's tasks go. Test runners do not look there."""
_PARTIAL = ".capturing"


class Report(Struct):
    """What came of capturing one run."""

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
            f"{'passes' if trial.passed else 'fails'} on the {name} files"
            for name, trial in trials.items()
            if trial
        ]
        lines = [f"{which} is now the task {Path(self.folder).name}."]
        if verdicts:
            lines.append(f"The grader {' and '.join(verdicts)}.")
        if self.problem:
            lines.append(f"Kept, though {self.problem}.")
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name, why in self.left_out.items() if why == reason]
            lines.append(f"Left out ({reason}): {listing(names)}.")
        return "\n  ".join(lines + self.notes)


async def capture_new_runs(home: Home, project: Path, tasks: Path, sessions: Path) -> list[Report]:
    """Capture a project's runs that are not in `tasks` yet, oldest first, and report each on stderr."""
    runs = await asyncio.to_thread(_finished_runs, sessions, project_root(project.resolve()))
    seen = set(await asyncio.to_thread(_captured, tasks))
    reports = []
    for run in runs:
        if run.key not in seen:
            seen.add(run.key)
            report = await capture_run(run, home, tasks)
            if report.is_new or not report.folder:
                reports.append(report)
                print(escaped_controls(report.text()), file=sys.stderr)
    return reports


async def capture_run(
    run: GatedRun, home: Home, tasks: Path, name: str | None = None, anyway: bool = False
) -> Report:
    """Make a run into a task in `tasks`. With `anyway`, it is kept whatever its trial shows."""
    if name is not None and not re.fullmatch(r"\w[\w .+-]{0,59}", name):
        raise UsageError(f"{name!r} cannot name a task. Use up to 60 letters, digits, dots and dashes.")
    tasks = tasks.resolve()
    report = Report(run.session, run.number)
    if run.cwd.is_relative_to(tasks) or (tasks / "instruction.md").exists():
        raise UsageError(f"{tasks} is a project or a task. Give the tasks a folder of their own.")
    async with locked(tasks) as partial:
        if known := (await asyncio.to_thread(_captured, tasks)).get(run.key):
            report.folder = str(known)
            return report
        if name and os.path.lexists(tasks / name):
            raise UsageError(f"{tasks / name} exists already. Choose another name.")
        try:
            builder = TaskBuilder(run, home, partial, [tasks, project_root(run.cwd) / DEFAULT_FOLDER])
            await builder.write()
            report.problem = await builder.find_flaw()
            report.start, report.finish = builder.start, builder.finish
            report.left_out = builder.draft.left_out
            report.notes = [encodable(note) for note in builder.draft.notes]
            if anyway or not report.problem:
                folder = tasks / (name or _free_name(run, tasks, builder.draft.secrets))
                report.folder = str(partial.rename(folder))
                report.is_new = True
        except (Unfit, StoreError, UsageError, OSError) as error:
            report.problem = encodable(str(error)).removesuffix(".")
    return report


def _finished_runs(sessions: Path, project: Path) -> list[GatedRun]:
    runs = []
    for log, header in session_logs.newest_first(sessions):
        cwd = Path(header.cwd)
        if cwd.is_relative_to(project) and project_root(cwd) in (project, cwd) and not header.lineage:
            with contextlib.suppress(OSError, UsageError):  # it has just been deleted
                runs += [run for run in gated_runs(log) if run.is_over]
    return sorted(runs, key=lambda run: (run.started.time, run.session != run.log.stem))


def _captured(tasks: Path) -> dict[str, Path]:
    """Return the tasks' folders by the keys of their runs, so that a task may be renamed or edited."""
    found = {}
    for path in tasks.glob("[!.]*/task.toml"):
        with contextlib.suppress(UsageError, KeyError, TypeError):
            found[TomlFile(path).data["capture"]["key"]] = path.parent
    return found


def _free_name(run: GatedRun, tasks: Path, secrets: Redactor) -> str:
    words = re.findall(r"[^\W_]+", secrets.mask_strictly(text_of(run.prompts[0].content[-1:])).lower())
    stem = f"{'-'.join(words[:5])[:40] or 'task'}-{run.key[:6]}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(tasks / name))


@contextlib.asynccontextmanager
async def locked(tasks: Path) -> AsyncIterator[Path]:
    """Lock the tasks, and yield an empty folder to write one in. What a killed capture left is cleared."""
    try:
        is_new = not tasks.exists()
        tasks.mkdir(parents=True, exist_ok=True)
        if is_new and tasks.parts[-2:] == DEFAULT_FOLDER.parts:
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
