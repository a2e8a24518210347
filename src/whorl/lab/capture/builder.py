"""Turning one gated run into a task folder, and finding out whether that measures anything."""

import asyncio
import contextlib
import json
import os
import tempfile
from pathlib import Path

from msgspec import Struct

from whorl.core import settings
from whorl.core.home import Home, project_root
from whorl.core.log.store import folder_of
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import clip_middle, encodable
from whorl.features.autonomy.file_digests import fingerprint
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.snapshot import Snapshot
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.exchange.keys import known_keys
from whorl.lab.capture import grader, instruction, secrets, starting
from whorl.lab.capture.draft import Draft, listing
from whorl.lab.capture.runs import GatedRun, Unfit
from whorl.lab.config import Run
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.isolation.sandbox import RolloutSandbox, with_history, without_secrets
from whorl.lab.rollouts.hiding import scratch_root_for
from whorl.lab.tasks import folders
from whorl.lab.tasks.task import GraderFailure, Task, Work
from whorl.safety.sandbox.confinement.abilities import abilities


class Trial(Struct, frozen=True):
    """The result of running a task's grader once."""

    passed: bool
    output: str


class TaskBuilder:
    """Writes a run as a task, and tries its grader. Raises `Unfit` and `StoreError`."""

    def __init__(self, run: GatedRun, home: Home, folder: Path, task_folders: list[Path]) -> None:
        """`task_folders` hold other tasks, and are no part of this one."""
        if not run.prompts:
            raise Unfit("it did not begin with a message of yours, so it has no checkpoint")
        if not (run.checkpoint and run.checkpoint.snapshot):
            why = f", because {run.checkpoint.note}" if run.checkpoint else ""
            raise Unfit(f"it has no checkpoint{why}")
        redactor = Redactor.of(known_keys(home, log=run.log))
        self.draft = Draft(run, Path(run.checkpoint.root), folder, redactor)
        self.start: Trial | None = None
        self.finish: Trial | None = None
        self._home = home
        self._task_folders = task_folders
        self._snapshot = run.checkpoint.snapshot
        self._settings = settings.load(home, run.cwd, run.flags)
        private = [run.log, folder_of(run.log), *task_folders]
        self._store = Store(self.draft.root, home, os.environ, self._settings, private)

    async def write(self) -> None:
        draft = self.draft
        await starting.write(draft, self._store, await self._load(self._snapshot))
        for step in (instruction.write, secrets.screen):
            await asyncio.to_thread(step, draft)
        grading = await asyncio.to_thread(grader.write, draft, self._settings.allow_test_changes)
        await asyncio.to_thread(starting.add_repository, draft)
        await asyncio.to_thread(_write_toml, draft, grading)

    async def find_flaw(self) -> str | None:
        """Try the grader, and return why the task is of no use, if that shows."""
        notes = self.draft.notes
        if not (await asyncio.to_thread(abilities)).confines:
            notes.append("The grader was not tried, since this system has no sandbox.")
            return None
        task = await asyncio.to_thread(folders.read, self.draft.folder, self.draft.folder.parent)
        self.start = await self._try(task)
        if self.start.passed:
            return "its gates pass on the starting files, so it measures nothing"
        finished, is_exact = await self._finished()
        if finished is None:
            why = "The finished files are gone" if self.draft.run.passed else "The run did not pass its gates"
            notes.append(f"{why}, so nothing shows that the task can be done.")
            return None
        self.finish = await self._try(task, finished)
        if not self.finish.passed and (self.draft.workspace / ".git").exists():
            self.finish = await self._try(task, finished, and_commit=True)
        if self.finish.passed:
            return None
        said = f" ({clip_middle(' '.join(self.finish.output.split()), 300)})" if self.finish.output else ""
        if is_exact:
            lacks = f". It lacks {listing(list(self.draft.left_out))}" if self.draft.left_out else ""
            return f"its gates passed in the project, but fail on a copy of the finished files{said}{lacks}"
        notes.append(f"The project has changed since, and the gates fail on a copy of it now{said}.")
        return None

    async def _try(self, task: Task, finished: Snapshot | None = None, and_commit: bool = False) -> Trial:
        """Grade the starting files, or the finished ones, as an evaluation would."""
        redactor = self.draft.secrets
        env = {name: value for name, value in os.environ.items() if not redactor.holds(value)}
        hidden = (*with_history(task.hidden), self._home.location)
        with scratch_root_for(Path(task.hidden[0])) as scratch_root:
            scratch = Path(tempfile.mkdtemp(dir=scratch_root))
            workspace = scratch / "workspace"
            workspace.mkdir()
            readable = without_secrets(task.readable, self._home, env)
            sandbox = RolloutSandbox(scratch, workspace, workspace, env, hidden, readable)
            work = Work(None, sandbox, bool(self._settings.network), Run().grader_seconds)
            async with task.attempt(workspace) as attempt:
                if finished is not None:
                    await self._apply(finished, workspace)
                if and_commit:
                    await asyncio.to_thread(starting.commit, workspace)
                try:
                    score = await attempt.grade(work)
                except GraderFailure as error:
                    return Trial(False, str(error))
                finally:
                    await asyncio.to_thread(remove_folder, scratch)
                return Trial(score == 1, redactor.mask_strictly(attempt.details.get("grader_output", "")))

    async def _load(self, name: str) -> Snapshot:
        return starting.without(await self._store.load_start(name), self.draft.root, self._task_folders)

    async def _finished(self) -> tuple[Snapshot | None, bool]:
        """Return the nearest that there is to the files which passed, and whether it is exact."""
        run = self.draft.run
        if not run.passed:
            return None, False
        if run.after:
            with contextlib.suppress(StoreError):
                return await self._load(run.after), True
        if run.cwd.is_dir():
            private = {self._home.path.resolve(), run.log, folder_of(run.log), *self._task_folders}
            now = await asyncio.to_thread(fingerprint, project_root(run.cwd), private)
            is_exact = now is not None and now == run.results[run.gates[-1]].workspace
            with contextlib.suppress(StoreError):
                return await self._store.save(), is_exact
        return None, False

    async def _apply(self, finished: Snapshot, workspace: Path) -> None:
        """Change a copy of the starting files into the finished ones."""
        difference = await self._store.compare(await self._load(self._snapshot), finished)
        for path in (workspace / os.fsdecode(file.path) for file in difference.files):
            if path.is_file() and path.resolve() == path:
                path.unlink()  # it may have had a key cut out, and would then not be replaced
        await self._store.restore(difference.changes, workspace)


def _write_toml(draft: Draft, grading: dict[str, object]) -> None:
    run = draft.run
    outside = [path for path in run.guarded.paths if not Path(path).is_relative_to(draft.root)]
    if outside:
        draft.notes.append(f"It needs these, which are outside the project: {listing(outside)}.")
    readable = [*outside, *(str(draft.root / path) for path in draft.borrowed)]
    tables: dict[str, dict[str, object]] = {
        "grade": grading,
        "origin": {"session": run.session, "time": run.started.time},
        "capture": {"key": run.key},
        "paths": {"hide": [str(draft.root)], "read": readable},
    }
    text = "\n".join(_as_toml(name, table) for name, table in tables.items())
    (draft.folder / "task.toml").write_text(encodable(text), "utf-8")


def _as_toml(name: str, table: dict[str, object]) -> str:
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items()]
    return f"[{name}]\n{''.join(lines)}"
