"""Running a check on a private copy of the project, in any of its saved states."""

import asyncio
import contextlib
import itertools
import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.core import repository
from whorl.core.errors import WhorlError
from whorl.core.log.entries import Header, Lineage, ModelChosen
from whorl.core.log.location import Copy, WorksInCopy
from whorl.core.log.store import Log
from whorl.core.tasks import uninterrupted
from whorl.core.text import duration
from whorl.features.checkpoints.bisect.states import Files
from whorl.features.checkpoints.workspace import restoring
from whorl.features.checkpoints.workspace.snapshot import Change, Snapshot
from whorl.features.checkpoints.workspace.store import Store
from whorl.kernel.zygote import KernelError
from whorl.safety.copies import making
from whorl.safety.copies.feature import Copies

_NAME = "bisect"
_RUN = "whorl.features.checkpoints.bisect.in_kernel:run"
_NOT_COPIED = (b"../", b".git/config", b".git/objects/info", b".git/worktrees")
_LONGEST_OUTPUT = 4000
_SPARE_SECONDS = 60


class Verdict(Struct, frozen=True):
    """What one run of the check found."""

    passed: bool
    words: str
    output: str


class Checker:
    """Keeps one frozen copy of the project. Each run gets a new copy of that, so runs share nothing."""

    def __init__(self, agent: Agent, store: Store, copy: Copy, now: Snapshot, unsure: set[bytes]) -> None:
        """The `unsure` paths changed while the project was being copied."""
        self.now = Files(now)
        self.not_restored: dict[bytes, str] = {}
        """The files that some state could not be given, each with the reason."""
        self._agent = agent
        self._store = store
        self._copy = copy
        self._folder = copy.base / store.root.relative_to(copy.project)
        self._files = self.now
        self._unsure = unsure
        self._numbers = itertools.count(2)
        self._verdict: Verdict | None = None

    async def check(self, files: Files, command: str, timeout: float) -> Verdict:
        """Run the check on these files, unless it has just run on the same."""
        changes = await asyncio.to_thread(self._changes_to, files)
        self._files = files
        self._unsure = set()
        if changes or not self._verdict:
            making.delete(Path(self._copy.folder))
            left = await self._store.restore(changes, self._folder)
            self.not_restored |= {path: why for path, why in left.items() if not repository.split(path, b"")}
            self._copy = await making.another(self._copy, next(self._numbers))
            self._verdict = await self._run(command, timeout)
        return self._verdict

    def _changes_to(self, files: Files) -> list[Change]:
        """Return what to change in the frozen copy, and drop the bytecode of those files. This blocks."""
        paths = self._unsure.union(change.path for change in self._files.changes_to(files))
        changes = []
        for path in sorted(filter(self._is_copied, paths)):
            place = os.path.join(bytes(self._folder), path)
            wanted = files.get(path)
            found = restoring.item_at(place, Change(path, None, wanted))
            if found != wanted:
                changes.append(Change(path, found, wanted))
                folder = os.path.dirname(place)
                if path.endswith(b".py") and os.path.realpath(folder) == folder:
                    shutil.rmtree(os.fsdecode(folder + b"/__pycache__"), ignore_errors=True)
        return changes

    def _is_copied(self, path: bytes) -> bool:
        """A copy has git settings of its own, and neither a linked worktree's git folder nor hidden files."""
        if path.startswith(_NOT_COPIED) or path == b".git":
            return False
        return not self._agent.conceals(self._store.root / os.fsdecode(path))

    async def _run(self, command: str, timeout: float) -> Verdict:
        arguments = {"command": command, "timeout": timeout, "output_limit": _LONGEST_OUTPUT}
        async with self._agent_in_copy() as agent:
            try:
                answer = await agent.cells.apart(
                    _RUN, arguments, timeout + _SPARE_SECONDS, with_packages=True
                )
            except (KernelError, TimeoutError) as error:
                raise WhorlError(f"The check could not be run: {str(error) or 'it did not end'}.") from None
        code, timed_out, output = msgspec.convert(answer, tuple[int, bool, str])
        if timed_out:
            return Verdict(False, f"timed out after {duration(timeout)}", output)
        return Verdict(code == 0, f"fails with exit code {code}" if code else "passes", output)

    @contextlib.asynccontextmanager
    async def _agent_in_copy(self) -> AsyncIterator[Agent]:
        """Yield a sub-agent that is never started. It confines a kernel to the copy as an attempt's is."""
        root = self._agent
        lineage = Lineage(root.log.header.id, _NAME, 1)
        header = Header(id=os.urandom(6).hex(), cwd=str(root.cwd), time=root.clock.now(), lineage=lineage)
        path = root.log.folder / _NAME / f"{header.id}.jsonl"
        log = await asyncio.to_thread(Log.create, path, header, root.log.fold_kinds, root.clock)
        log.secrets = root.secrets
        log.append(WorksInCopy(self._copy), ModelChosen(root.calls.model))
        agent = root.child(log)
        try:
            yield agent
        finally:
            await uninterrupted(agent.close())


@contextlib.asynccontextmanager
async def checker_for(agent: Agent, store: Store) -> AsyncIterator[Checker]:
    """Copy the project, and remove the copy afterwards. A session may have only one at a time."""
    remove_leftovers(agent)
    try:
        before = await store.save()
        (copy,) = await agent.feature(Copies).make(1, _NAME)
        now = await store.save()
        unsure = {change.path for change in await store.differences(before, now)}
        yield Checker(agent, store, copy, now, unsure)
    finally:
        remove_leftovers(agent)


def remove_leftovers(agent: Agent) -> None:
    making.delete(agent.home.copies.resolve() / agent.log.header.id / _NAME)
    shutil.rmtree(agent.log.folder / _NAME, ignore_errors=True)
