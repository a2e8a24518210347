"""The time from one snapshot to the next, and what is known of the session's writes in it."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from whorl.core import files
from whorl.features.checkpoints.workspace import diffs
from whorl.features.checkpoints.workspace.attribution import Evidence
from whorl.features.checkpoints.workspace.snapshot import Change, Item, Snapshot
from whorl.features.checkpoints.writes import journal, watch
from whorl.features.checkpoints.writes.journal import Record, Scope, status_of
from whorl.kernel.supervision.write_calls import Action

_SUFFIX = ".journal"
_THREADS_AWAITED = 64
_CRASH_MARGIN = 2.0
"""Seconds after a journal's last record in which a change still counts as that record's."""

Stamp = tuple[int, int] | None


class Period:
    """The time since one snapshot, with the journal of the writes in it."""

    def __init__(self, path: Path, root: Path) -> None:
        """`path` is its journal, whose name says which turn and snapshot it belongs to."""
        self.path = path
        self._root = bytes(root)
        began, prompt, self.snapshot = path.stem.split("-")
        self._began = int(began)
        self.prompt = int(prompt)
        self.still_open: dict[Record, Stamp] = {}
        """Files that were opened in an earlier period, and that can be written with no further record."""
        self.shown: dict[bytes, Item | None] = {}
        """What files held when their changes were shown, ahead of the snapshot that ends this period."""
        self.has_cell = False
        self.has_unwatched_cell = False
        self.has_unwatched_job = False

    @classmethod
    def begin(cls, folder: Path, root: Path, prompt: int, snapshot: str, began: int) -> "Period":
        path = folder / f"{began:020}-{prompt}-{snapshot}{_SUFFIX}"
        files.replace(path, b"", durable=False)
        return cls(path, root)

    @classmethod
    def left_in(cls, folder: Path, root: Path) -> list["Period"]:
        """Return the periods that a host did not live to finish, oldest first."""
        return [cls(path, root) for path in sorted(folder.glob(f"*{_SUFFIX}"))]

    @property
    def has_open_file_changed(self) -> bool:
        return bool(self._changed_open_files())

    @property
    def may_have_changes(self) -> bool:
        is_unwatched = self.has_unwatched_cell or self.has_unwatched_job
        found = status_of(bytes(self.path))  # there is none once the session has been deleted
        has_records = found is not None and found.st_size > 0
        return is_unwatched or has_records or self.has_open_file_changed

    def scope(self, saved: Snapshot, turn_began: int, allowed: tuple[bytes, ...]) -> Scope:
        """Return which writes to record in this period, which starts from the snapshot `saved`."""
        root = self._root
        outer = [os.path.normpath(os.path.join(root, saved.git_folder))] if saved.git_folder else []
        return Scope(
            roots=(root, *outer),
            skipped=frozenset(os.path.join(root, folder) for folder in saved.skipped - saved.left_out.keys()),
            allowed=allowed,
            journal=self.path.name,
            saved_at=saved.freshness.walked_at,
            saved_times=saved.freshness.times,
            turn_began=turn_began,
            smallest_unsaved=saved.freshness.smallest_unsaved,
        )

    def has_touched_unsaved(self, saved: Snapshot) -> bool:
        """Tell whether the session has written to an older file that `saved` lacks. This blocks."""
        with contextlib.suppress(FileNotFoundError):  # the period has ended meanwhile
            known = [self._relative(record) for record in journal.read(self.path) if record.action]
            for record in known:
                item = saved.get(record.path)
                is_large = item and item.unsaved_size is not None
                is_missing = is_large or saved.skipped_folder_of(record.path)
                if record.is_unsaved or (record.existed and is_missing):
                    return True
        return False

    def shown_writes(self, saved: Snapshot) -> list[Record]:
        """Return the records of the writes that may have changed a file which is shown. This blocks."""
        records = [*self._changed_open_files(), *journal.read(self.path)]
        in_scope = (self._relative(record) for record in records if _is_in_scope(record))
        return [record for record in in_scope if diffs.is_shown(record.path, saved)]

    def has_moved_folder(self, records: list[Record], saved: Snapshot) -> bool:
        """Tell whether these writes have changed files that they do not name. This blocks."""
        for record in records:
            item = saved.get(record.path)
            is_folder = (item and item.is_folder) or os.path.isdir(self._root + b"/" + record.path)
            if is_folder and record.action in (Action.MOVE, Action.MOVE_IN):
                return True
        return False

    def not_yet_shown(self, changes: Iterable[Change]) -> list[Change]:
        """Return how these files have changed since they were last shown, and count them as shown."""
        news = [Change(each.path, self.shown.get(each.path, each.old), each.new) for each in changes]
        self.shown.update((change.path, change.new) for change in news)
        return [change for change in news if change.old != change.new]

    def finish(self, written_earlier: frozenset[bytes]) -> tuple[Evidence, dict[Record, Stamp]]:
        """Return the evidence, and the files that are still open. Hold writes meanwhile. This blocks."""
        records = journal.read(self.path)
        latest_threads = list(dict.fromkeys(record.thread for record in reversed(records)))
        watch.wait_for_calls(latest_threads[:_THREADS_AWAITED])
        opened = [record for record in (*self.still_open, *records) if _is_in_scope(record)]
        open_now = watch.open_for_writing({record.session for record in opened}) if opened else set()
        by_path = {record.path: record for record in opened if record.path in open_now}
        still_open = {record: _stamp(path) for path, record in by_path.items()}

        own = [self._relative(record) for record in records if _is_in_scope(record)]
        earlier = [self._relative(replace(record, existed=True)) for record in self.still_open]
        doubted = {record.path for record in earlier} - {record.path for record in own}
        evidence = Evidence(
            records=own + earlier if self.has_cell else own,
            doubted=frozenset(() if self.has_cell else doubted),
            owns_all=self.has_unwatched_cell,
            doubts_all=self.has_unwatched_job or any(record.action is None for record in records),
            written_earlier=written_earlier,
            destroyed=self._destroyed(records),
        )
        return evidence, still_open

    def after_crash(self) -> Evidence:
        """Return the evidence, doubting each file that has changed since the host died. This blocks."""
        died = self.path.stat().st_mtime + _CRASH_MARGIN
        records = journal.read(self.path)
        known = [record for record in records if record.action]
        doubted = {self._relative(record).path for record in known if _has_changed_since(record.path, died)}
        return Evidence(
            records=[self._relative(record) for record in known if _is_in_scope(record)],
            doubted=frozenset(doubted),
            doubts_all=len(known) < len(records),
            destroyed=self._destroyed(records),
        )

    def note_unwatched_cell(self) -> None:
        """Note that a cell runs whose writes are not seen. The journal says so too, in case the host dies."""
        self.has_unwatched_cell = True
        with self.path.open("ab") as file:
            file.write(journal.encode(Record(None)))

    def _changed_open_files(self) -> list[Record]:
        return [record for record, stamp in self.still_open.items() if _stamp(record.path) != stamp]

    def _destroyed(self, records: list[Record]) -> dict[bytes, bool]:
        """Work out `Evidence.destroyed`. A call that failed or only opened a file has destroyed nothing."""
        destroyed = {}
        for record in records:
            if record.is_unsaved:
                is_gone = not os.path.lexists(record.path)
                if is_gone or _has_changed_since(record.path, self._began / 1e9):
                    destroyed[record.path.removeprefix(self._root + b"/")] = is_gone
        return destroyed

    def _relative(self, record: Record) -> Record:
        path = record.path.removeprefix(self._root + b"/")
        if os.path.isabs(path):
            path = os.path.relpath(path, self._root)
        return replace(record, path=path)


def _is_in_scope(record: Record) -> bool:
    return record.action is not None and not record.is_unsaved


def _stamp(path: bytes) -> Stamp:
    found = status_of(path)
    return (found.st_size, found.st_mtime_ns) if found else None


def _has_changed_since(path: bytes, moment: float) -> bool:
    found = status_of(path)
    return found is not None and found.st_ctime >= moment and not os.path.isdir(path)
