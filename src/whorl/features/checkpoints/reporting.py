"""Showing the files that a tree of agents has changed: to the user as diffs, and to the model as a line."""

import asyncio
import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.core.log.entries import ChangeSet, Entry, FileEdited
from whorl.core.text import clip, count, listed
from whorl.features.checkpoints.workspace import diffs, steps
from whorl.features.checkpoints.workspace.diffs import ChangedFile
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.snapshot import Change, shown
from whorl.features.checkpoints.workspace.steps import Step
from whorl.features.checkpoints.workspace.store import Store

_MOST_NAMED = 10
_MOST_PATHS = 1000
_MOST_FOLDERS = 3
_LONGEST_DIFF = 20_000
_LONGEST_NAME = 200


class Reporter:
    """Collects one agent's changes, and reports them when its cell ends, or at once if none is running."""

    def __init__(self, agent: Agent, parent: "Reporter | None", is_in_project: bool = True) -> None:
        """Changes that are not in the project are shown to the user, but do not count as the session's."""
        self.agent = agent
        self.parent = parent
        self._is_in_project = is_in_project
        self.is_closed = False
        self.is_in_cell = False
        self._store: Store | None = None
        self._unreported: list[Step] = []
        self._from_elsewhere: set[bytes] = set()
        """The absolute paths that its jobs and sub-agents have changed since the model was last told."""

    async def add(self, store: Store, changes: list[Change]) -> None:
        """Take the changes of one step. If this agent has been unloaded, they count as its parent's."""
        if self.is_closed and self.parent:
            return await self.parent.add(store, changes)
        self._store = store
        self._unreported.append(Step(changes))
        if not self.is_in_cell:
            await self._report(tell_model=self)
        return None

    async def end_cell(self, is_watched: bool) -> str:
        """Log what has changed during the cell, and return the lines for the model, if any."""
        self.is_in_cell = False
        lines = []
        if files := await self._report(tell_model=self.parent):
            heading = "Changed files" if is_watched else "Changed during the cell, by it or by someone else"
            named = [self._described(file) for file in files[:_MOST_NAMED]]
            lines.append(f"[{heading}: {listed(named, len(files))}{_folders(files[_MOST_NAMED:])}]")
        if paths := sorted(self._from_elsewhere):
            self._from_elsewhere = set()
            names = listed([self._name(path) for path in paths[:_MOST_NAMED]], len(paths))
            lines.append(f"[Changed by sub-agents or in the background: {names}]")
        return "\n".join(lines)

    async def _report(self, tell_model: "Reporter | None") -> list[ChangedFile]:
        """Log the unreported changes, and return their files. `tell_model` and those above it are told."""
        unreported, self._unreported = self._unreported, []
        store = self._store
        if not (store and unreported):
            return []
        changes = [change for change in steps.combined(unreported) if change.verb]
        files = await asyncio.to_thread(diffs.as_files, changes)
        if not files:
            return []
        await self._add_hunks(store, files[:_MOST_NAMED])
        relative = [path for file in files for path in (file.change.path, file.renamed_from) if path]
        paths = [self._absolute(path) for path in relative]
        self._log(files, paths)
        while tell_model:
            tell_model._from_elsewhere.update(paths)
            tell_model = tell_model.parent
        return files

    async def _add_hunks(self, store: Store, files: list[ChangedFile]) -> None:
        agent = self.agent
        paths = [Path(os.fsdecode(self._absolute(file.change.path))) for file in files]
        readable = [file for file, path in zip(files, paths, strict=True) if not agent.conceals(path)]
        await agent.secrets.learn()
        with contextlib.suppress(StoreError):  # the files are then only named
            await store.add_hunks(readable, agent.secrets.mask)

    def _log(self, files: list[ChangedFile], paths: list[bytes]) -> None:
        """Append the entries to this agent's log, and to the root's, which is the one that the user sees."""
        rest = files[_MOST_NAMED:]
        summary = f"{count(len(rest), 'more file')} changed{_folders(rest)}." if rest else ""
        if rest and self._is_in_project:
            summary += " See /diff."
        kept = tuple(path.decode(errors="backslashreplace") for path in paths[:_MOST_PATHS])
        readers: dict[Agent, str | None] = {} if self.is_closed else {self.agent: None}
        if lineage := self.agent.log.header.lineage:
            readers[self.agent.root] = lineage.name
        for reader, child in readers.items():
            edits: list[Entry] = [self._edit(file, child) for file in files[:_MOST_NAMED]]
            named, omitted = (kept, len(paths) - len(kept)) if self._is_in_project or not child else ((), 0)
            reader.log.append(*edits, ChangeSet(named, omitted, child, summary))
            reader.log.sync_soon()

    def _edit(self, file: ChangedFile, child: str | None) -> FileEdited:
        remarks = self._remarks(file)
        hunks = file.hunks
        if len(hunks) > _LONGEST_DIFF:
            hunks = hunks[:_LONGEST_DIFF].rpartition("\n")[0]
            remarks.append(f"cut from {_line_counts(file)}")
        if child:
            remarks.append(f"by {child}")
        path = self._absolute(file.change.path).decode(errors="backslashreplace")
        return FileEdited(path, hunks, ", ".join(remarks))

    def _described(self, file: ChangedFile) -> str:
        details = ", ".join(filter(None, (*self._remarks(file), _line_counts(file))))
        name = self._name(self._absolute(file.change.path))
        return f"{name} ({details})" if details else name

    def _remarks(self, file: ChangedFile) -> list[str]:
        if file.renamed_from:
            return [f"renamed from {self._name(self._absolute(file.renamed_from))}", *diffs.remarks(file)]
        return diffs.remarks(file)

    def _absolute(self, path: bytes) -> bytes:
        assert self._store
        return os.path.join(bytes(self._store.root), path)

    def _name(self, path: bytes) -> str:
        """Return an absolute path as the model would write it."""
        return clip(shown(os.path.relpath(path, bytes(self.agent.cwd))), _LONGEST_NAME)


def _line_counts(file: ChangedFile) -> str:
    signs = Counter(row[:1] for row in file.hunks.split("\n"))
    return " ".join(f"{sign}{signs[sign]}" for sign in "+-" if signs[sign])


def _folders(files: Sequence[ChangedFile]) -> str:
    """Say in which of the project's top folders most of these files are, as in " (900 in build/)"."""
    tops = (diffs.top_folder(file.change.path) for file in files)
    largest = Counter(top for top in tops if top.endswith(b"/")).most_common(_MOST_FOLDERS)
    parts = [f"{size:,} in {clip(shown(folder), _LONGEST_NAME)}" for folder, size in largest]
    return f" ({', '.join(parts)})" if parts else ""
