"""Making one gated run into a task folder, and finding out whether that measures anything."""

import asyncio
import contextlib
import json
import os
from pathlib import Path

from whorl.core import settings
from whorl.core.home import Home, project_root
from whorl.core.log.store import folder_of
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import clip_middle, scrub
from whorl.features.autonomy.file_digests import fingerprint
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.snapshot import Snapshot
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.exchange.keys import known_keys
from whorl.lab.capture import grader, instruction, secrets, starting, trial
from whorl.lab.capture.draft import Draft, listing
from whorl.lab.capture.runs import GatedRun, Unfit
from whorl.lab.tasks import folders
from whorl.safety.sandbox.confinement.abilities import abilities


class Making:
    """Raises `Unfit` and `StoreError`."""

    def __init__(self, run: GatedRun, home: Home, folder: Path, apart: list[Path]) -> None:
        """The folders in `apart` hold tasks, and are no part of this one."""
        if not run.prompts:
            raise Unfit("it did not begin with a message of yours, so it has no checkpoint")
        if not (run.checkpoint and run.checkpoint.snapshot):
            raise Unfit(
                "it has no checkpoint" + (f", because {run.checkpoint.note}" if run.checkpoint else "")
            )
        redactor = Redactor.of(known_keys(home, log=run.log))
        self.draft = Draft(run, Path(run.checkpoint.root), folder, redactor)
        self.start: trial.Trial | None = None
        self.finish: trial.Trial | None = None
        self._run, self._home, self._apart, self._snapshot = run, home, apart, run.checkpoint.snapshot
        self._settings = settings.load(home, run.cwd, run.flags)
        private = [run.log, folder_of(run.log), *apart]
        self._store = Store(self.draft.root, home, os.environ, self._settings, private)

    async def write(self) -> None:
        draft = self.draft
        await starting.write(draft, self._store, await self._load(self._snapshot))
        for step in (instruction.write, secrets.screen, grader.write, starting.add_repository, _describe):
            await asyncio.to_thread(step, draft)

    async def flaw(self) -> str | None:
        """Why it is of no use, as its grader shows."""
        notes = self.draft.notes
        if not (await asyncio.to_thread(abilities)).confines:
            notes.append("The grader was not tried, since this system has no sandbox.")
            return None
        task = await asyncio.to_thread(folders.read, self.draft.folder, self.draft.folder.parent)
        terms = (task, self._home, self.draft.secrets, bool(self._settings.network))
        self.start = await trial.run(*terms)
        if self.start.passed:
            return "its gates pass on the starting files, so it measures nothing"
        finished, is_exact = await self._finished()
        if finished is None:
            why = "The finished files are gone" if self._run.passed else "The run did not pass its gates"
            notes.append(f"{why}, so nothing shows that the task can be done.")
            return None
        self.finish = await trial.run(*terms, lambda workspace: self._bring(finished, workspace))
        if not self.finish.passed and (self.draft.workspace / ".git").exists():
            self.finish = await trial.run(*terms, lambda workspace: self._bring(finished, workspace, True))
        if self.finish.passed:
            return None
        said = f" ({clip_middle(' '.join(self.finish.output.split()), 300)})" if self.finish.output else ""
        if is_exact:
            lacks = f". It lacks {listing(list(self.draft.left_out))}" if self.draft.left_out else ""
            return f"its gates passed in the project, but fail on a copy of the finished files{said}{lacks}"
        notes.append(f"The project has changed since, and the gates fail on a copy of it now{said}.")
        return None

    async def _load(self, name: str) -> Snapshot:
        return starting.without(await self._store.load(name), self.draft.root, self._apart)

    async def _finished(self) -> tuple[Snapshot | None, bool]:
        """The nearest that there is to the files which passed, and whether nothing is known to differ."""
        run = self._run
        if run.passed and run.after:
            with contextlib.suppress(StoreError):
                return await self._load(run.after), True
        if run.passed and run.cwd.is_dir():
            private = {self._home.path.resolve(), run.log, folder_of(run.log), *self._apart}
            now = await asyncio.to_thread(fingerprint, project_root(run.cwd), private)
            with contextlib.suppress(StoreError):
                return await self._store.save(), now is not None and now == run.results[
                    run.gates[-1]
                ].workspace
        return None, False

    async def _bring(self, finished: Snapshot, workspace: Path, and_commit: bool = False) -> None:
        difference = await self._store.compare(await self._load(self._snapshot), finished)
        for path in (workspace / os.fsdecode(each.path) for each in difference.files):
            if path.is_file() and path.resolve() == path:
                path.unlink()  # it may have had a key cut out, and would then not be replaced
        await self._store.restore(difference.changes, workspace)
        if and_commit:
            await asyncio.to_thread(starting.commit, workspace)


def _describe(draft: Draft) -> None:
    run = draft.run
    outside = [each for each in run.guarded.paths if not Path(each).is_relative_to(draft.root)]
    if outside:
        draft.notes.append(f"It needs these, which are outside the project: {listing(outside)}.")
    tables: dict[str, dict[str, object]] = {
        "origin": {"session": run.session},
        "capture": {"key": run.key},
        "paths": {
            "hide": [str(draft.root)],
            "read": [*outside, *(str(draft.root / each) for each in draft.borrowed)],
        },
    }
    text = "\n".join(
        f"[{name}]\n"
        + "".join(f"{key} = {json.dumps(each, ensure_ascii=False)}\n" for key, each in table.items())
        for name, table in tables.items()
    )
    (draft.folder / "task.toml").write_text(scrub(text), "utf-8")
