"""The log of one session: its single writer, and the folds that follow it."""

import asyncio
import functools
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar, cast

from msgspec import Raw, to_builtins
from msgspec.structs import replace

from whorl.core import disk_full, files
from whorl.core.clock import Clock
from whorl.core.errors import UsageError
from whorl.core.log import fold, lines
from whorl.core.log.entries import Entry, Header, Rewound
from whorl.core.log.fold import Fold
from whorl.core.log.tree import Tree
from whorl.core.secrets.redactor import Redactor
from whorl.core.tasks import Signal
from whorl.core.text import encodable

F = TypeVar("F", bound=Fold)

_CACHE_AFTER = 1 << 20
_sync_data = getattr(os, "fdatasync", os.fsync)


class SessionBusy(UsageError):
    """Another process is writing this log."""


class Log:
    """An open session log. Only one process at a time can have it open.

    `append` cannot fail, and the folds see the entry at once. But it is on disk only after `sync`, and
    nothing may act on it before then.
    """

    def __init__(self, path: Path, folds: Iterable[type[Fold]] = (), clock: Clock | None = None) -> None:
        """Lock, repair and read a log. This blocks, so a host calls it in a thread."""
        self.path = path
        self.folder = folder_of(path)
        """The folder for what belongs to the session and is too bulky for its log."""
        self.header = lines.read_header(path)
        self.head = 0  # the id of the newest entry
        self.problems: list[str] = []
        """Damage that was found on opening, for the user."""
        self.followers: list[Callable[[Entry], None]] = []
        """Functions that are called with every entry, once it is on disk."""
        self.grew = Signal()
        """Fires after the followers have been called."""
        self.warn: Callable[[str], None] = self.problems.append
        self.secrets = Redactor()
        """Masks the secrets in whatever is appended."""
        self._clock = clock or Clock()
        self._folds: dict[type[Fold], Fold] = {kind: kind() for kind in folds}
        self._unsynced: list[tuple[Entry, bytes]] = []
        self._flush: asyncio.Task[None] | None = None
        self._closing = False
        self._tree = Tree()
        self._tree_lock = threading.Lock()
        self._size = self._lines = self._cached_size = 0
        self._descriptor = _lock(path)
        try:
            self._load()
        except BaseException:
            os.close(self._descriptor)
            raise

    @classmethod
    def create(
        cls, path: Path, header: Header, folds: Iterable[type[Fold]] = (), clock: Clock | None = None
    ) -> "Log":
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.replace(path, lines.encode(header))
        files.sync_folder(path.parent)
        return cls(path, folds, clock)

    @property
    def fold_kinds(self) -> list[type[Fold]]:
        return list(self._folds)

    @property
    def size(self) -> int:
        """The bytes that are on disk, and whose entries the followers have been given."""
        return self._size

    @property
    def is_synced(self) -> bool:
        return not self._unsynced

    def lacks_only(self, *kinds: type[Entry]) -> bool:
        """Whether there are entries that are not yet durable, and all are of these kinds."""
        return bool(self._unsynced) and all(isinstance(entry, kinds) for entry, _ in self._unsynced)

    def fold(self, kind: type[F]) -> F:
        """Return a fold's current state. A kind that was not named on opening costs a reading of the file."""
        if kind not in self._folds:
            state = kind()
            for entry in self.entries() if kind.whole_file else self.branch():
                state.apply(entry)
            self._folds[kind] = state
        return cast(F, self._folds[kind])

    def append(self, *entries: Entry) -> list[Entry]:
        """Add entries at the head, and return them with their ids."""
        now = round(self._clock.now(), 3)
        stamped = [
            replace(entry, id=number + 1, parent=number, time=now)
            for number, entry in enumerate(entries, self.head)
        ]
        encoded = [self._encode(entry) for entry in stamped]  # all first, so that none is added if one fails
        return [self._add(entry, line) for entry, line in encoded]

    async def sync(self) -> None:
        """Return once all that has been appended is on disk. While the disk is full, wait."""
        wanted = self.head
        while self._unsynced and self._unsynced[0][0].id <= wanted:
            await asyncio.shield(self.sync_soon())

    def sync_soon(self) -> asyncio.Task[None]:
        """Start writing, for a caller that will not act on what it appended."""
        if self._flush is None or self._flush.done():
            self._flush = asyncio.create_task(self._write_all())
            # A failure is for the next `sync` to meet again and raise.
            self._flush.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._flush

    async def commit(self, *entries: Entry) -> list[Entry]:
        """Append entries, and wait until they are on disk."""
        stamped = self.append(*entries)
        await self.sync()
        return stamped

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for a condition on the folds."""
        while not condition():
            await self.grew.next()

    async def branch_from(self, parent: int, start: Rewound, *more: Entry) -> Entry:
        """Continue from an earlier entry, with `start` as its new child. No other task may be acting."""
        await self.sync()
        rebuilt = await asyncio.to_thread(self._fold_branch, self.fold_kinds, parent)
        now = round(self._clock.now(), 3)
        stamped = replace(start, id=self.head + 1, parent=parent, time=now, followed_by=len(more))
        entry, line = self._encode(stamped)
        self._folds.update(rebuilt)
        self._add(entry, line)
        self.append(*more)
        self._cached_size = -_CACHE_AFTER  # or the next opening would have to walk the tree
        await self.sync()
        return entry

    def entries(self) -> Iterator[Entry]:
        """Yield every entry of every branch, oldest first. This reads the file."""
        unsynced = [entry for entry, _ in self._unsynced]
        last = 0
        for entry in lines.entries(self._descriptor, self._size):
            last = entry.id
            yield entry
        yield from (entry for entry in unsynced if entry.id > last)

    def tree(self) -> Tree:
        """Return the index of the entries that are on disk."""
        with self._tree_lock:
            self._tree.extend(self._descriptor, self._size)
        return self._tree

    def read(self, entry_id: int) -> Entry | None:
        unsynced = next((entry for entry, _ in self._unsynced[:] if entry.id == entry_id), None)
        return unsynced or self.tree().read(self._descriptor, entry_id)

    def branch(self, head: int | None = None) -> Iterator[Entry]:
        """Yield the entries from the root to `head`, by default the newest."""
        head = self.head if head is None else head
        newest: list[Entry] = []
        for entry, _ in reversed(self._unsynced[:]):
            if entry.id == head:
                newest.insert(0, entry)
                head = entry.parent
        tree = self.tree()
        yield from filter(None, (tree.read(self._descriptor, number) for number in tree.branch(head)))
        yield from newest

    async def close(self) -> None:
        """Write what can be written, and release the lock."""
        if self._closing:
            return
        self._closing = True
        try:
            await self.sync()
            if self._flush:
                await self._flush
        except OSError as error:
            self.warn(f"The last entries of {self.path} could not be written: {error.strerror}.")
        finally:
            os.close(self._descriptor)
            self._descriptor = -1

    def _add(self, entry: Entry, line: bytes) -> Entry:
        self._unsynced.append((entry, line))
        self.head = entry.id
        for state in self._folds.values():
            state.apply(entry)
        return entry

    def _encode(self, entry: Entry) -> tuple[Entry, bytes]:
        """Return the entry as a later reading of the file will find it, and its line."""
        try:
            line = lines.encode(entry)
        except UnicodeEncodeError:  # a client has cut a string between the halves of a character
            line = encodable(json.dumps(to_builtins(entry), ensure_ascii=False)).encode() + b"\n"
            entry = lines.decode(line) or entry
        cleaned = lines.masked(entry, line, self.secrets, is_sub_agent=self.header.lineage is not None)
        if cleaned is line:
            return entry, line
        return lines.decode(cleaned) or entry, cleaned

    async def _write_all(self) -> None:
        while self._unsynced:
            await self._write_batch()

    async def _write_batch(self) -> None:
        batch = self._unsynced[:]
        data = b"".join(line for _, line in batch)
        # Packed now, while the folds stand exactly at the end of this batch.
        due = self._folds and self._size + len(data) - self._cached_size >= _CACHE_AFTER
        packed = fold.pack(self._folds.values()) if due else None
        write = functools.partial(self._write, data)
        await disk_full.write_when_there_is_room(write, self.warn, lambda: not self._closing, self.path)
        self._size += len(data)
        self._lines += len(batch)
        del self._unsynced[: len(batch)]
        for entry, _ in batch:
            for follower in self.followers[:]:
                follower(entry)
        self.grew.fire()
        if packed is not None:
            await asyncio.to_thread(self._cache, batch[-1][0].id, packed)

    def _write(self, data: bytes) -> None:
        try:
            written = 0
            while written < len(data):
                written += os.pwrite(self._descriptor, data[written:], self._size + written)
            _sync_data(self._descriptor)
        except OSError:
            os.ftruncate(self._descriptor, self._size)
            raise

    def _cache(self, head: int, packed: dict[str, Raw]) -> None:
        fold.save(self.folder / "folds.cache", self._descriptor, self._size, head, self._lines, packed)
        # Spaced by the cache's own size, so that its cost stays proportional to what is appended.
        self._cached_size = self._size + sum(len(raw) for raw in packed.values()) // 2

    def _load(self) -> None:
        """Bring the folds up to the end of the file, and repair the last line."""
        self._size = os.fstat(self._descriptor).st_size
        self._restore_cache()
        branched = False
        rewind_began = rewind_ends = 0  # the offset of the last rewind's write, and the id of its last entry
        for offset, line, envelope in lines.ordered(
            self._descriptor, self._cached_size, self._size, self.head
        ):
            entry = lines.decode(line, envelope) if envelope else None
            is_header = offset == 0
            if not line.endswith(b"\n"):
                if not (entry or is_header):
                    self._drop_last_line(offset)
                    break
                self._write(b"\n")
                self._size += 1
            self._lines += 1
            if envelope:
                branched |= envelope.parent < self.head
                self.head = envelope.id
            if isinstance(entry, Rewound):
                rewind_began, rewind_ends = offset, entry.id + entry.followed_by
            if entry:
                for state in self._folds.values():
                    if state.whole_file or not branched:
                        state.apply(entry)
            elif line.strip() and not is_header:
                self.problems.append(f"Line {self._lines} of {self.path} is damaged and was skipped.")
        if self.head < rewind_ends:
            return self._drop_rewind(rewind_began)
        if branched:
            self._folds.update(self._fold_branch(self.fold_kinds, self.head))
        if self._folds and self._size - self._cached_size >= _CACHE_AFTER:
            self._cache(self.head, fold.pack(self._folds.values()))
        return None

    def _drop_rewind(self, offset: int) -> None:
        """Remove a rewind that was only partly written, which nothing has acted on. Read the log again."""
        os.ftruncate(self._descriptor, offset)
        self._folds = {kind: kind() for kind in self._folds}
        self.head = self._lines = self._cached_size = 0
        self.problems[:] = ["A crash stopped a rewind before it had begun, so the session is as it was."]
        self._load()

    def _restore_cache(self) -> None:
        cache = fold.load(self.folder / "folds.cache", self._descriptor)
        if cache is None:
            return
        restored = {type(state): state for state in map(cache.restore, self._folds) if state is not None}
        if len(restored) == len(self._folds):
            self._folds = restored
            self.head = cache.head
            self._lines = cache.lines
            self._cached_size = cache.size

    def _drop_last_line(self, offset: int) -> None:
        os.ftruncate(self._descriptor, offset)
        self._size = offset
        self.problems.append(f"Line {self._lines + 1} of {self.path} was half written and was dropped.")

    def _fold_branch(self, kinds: list[type[Fold]], head: int) -> dict[type[Fold], Fold]:
        """Compute again, for the branch that ends at `head`, those of these folds that follow one branch."""
        states = {kind: kind() for kind in kinds if not kind.whole_file}
        for entry in self.branch(head):
            for state in states.values():
                state.apply(entry)
        return states


def folder_of(log: Path) -> Path:
    """Return the folder beside a log that holds the rest of its session's files."""
    return log.with_suffix("") if log.suffix else log.with_name(log.name + ".d")


def _lock(path: Path) -> int:
    try:
        descriptor = os.open(path, os.O_RDWR)
    except OSError as error:
        raise UsageError(f"Cannot open the session {path}: {error.strerror}.") from None
    if not files.try_lock(descriptor):
        os.close(descriptor)
        raise SessionBusy(f"The session {path.stem} is in use by another Whorl process.")
    return descriptor
