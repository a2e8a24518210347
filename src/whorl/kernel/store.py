"""A session's folder of saved variables. Files are numbered, and none changes once it has its final name.

`N-CELL.snapshot` is the namespace after a cell, and `N.taken` one that came from another session. They may
refer by number to other files in the folder: to `N.evicted` for a value, and to any file for its chunks.
`N.chunks` is there only for that. A draft, `.N.*.tmp`, is locked for as long as any process may write to it.

Sessions share files as hard links, and a number means the same file in all of them.
"""

import contextlib
import fcntl
import os
import re
import shutil
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from whorl.core import files
from whorl.core.chunks import digest
from whorl.kernel import saved
from whorl.kernel.saved import Chunk, Manifest, Unreadable

Kind = Literal["snapshot", "evicted", "chunks"]

_NAME = re.compile(r"\.?(\d+)(?:-(\d+))?\.(snapshot|taken|chunks|evicted|unreadable)(\.tmp)?")
_MOST_STATES = 1000
_STATES_AFTER_THINNING = 800
_MOST_PACKS = 48
"""A restore opens every file that a snapshot has chunks in."""
_LEAST_USE = 0.25
"""Chunks that fill less of a file than this are written again, so that the file can go."""
_SMALL_FILE = 4 << 20
_SHORTEST_REUSED = 8 << 10
"""A shorter chunk is written again, so that it does not keep an old file on disk."""

_last_number = 0
_whole: set[tuple[int, ...]] = set()
"""The files that this process has committed or checked, so that it does not read them through again."""


class File(NamedTuple):
    number: int
    name: str
    kind: str
    """Its suffix, or `draft`."""
    cell: int | None


class Store:
    """Reads and changes one folder. Its methods block."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = threading.RLock()
        """Held to remove files, and to keep them from being removed."""
        self._highest: int | None = None
        self._needs: dict[int, set[int]] = {}

    def next_number(self) -> int:
        """Return a rising number. It comes from the clock, so that no other session has it."""
        global _last_number
        if self._highest is None:
            self._highest = max((file.number for file in self._files()), default=0)
        _last_number = max(time.time_ns(), _last_number + 1, self._highest + 1)
        return _last_number

    def draft(self, kind: Kind) -> tuple[Path, int]:
        """Create a locked draft, and return it with a descriptor. The lock goes with the descriptor."""
        if not self.folder.exists():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / f".{self.next_number()}.{kind}.tmp"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return path, descriptor

    def path(self, number: int, kind: Kind) -> Path:
        return self.folder / f"{number}.{kind}"

    def paths(self) -> dict[int, Path]:
        """Return by number the files that can be used."""
        usable = (file for file in self._files() if file.kind not in ("draft", "unreadable"))
        return {file.number: self.folder / file.name for file in usable}

    def read(self, path: Path, verify: bool = False, sync: bool = False) -> Manifest:
        """Read a manifest. Raises `Unreadable` for a fault of the file, and `OSError` for a passing one."""
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
                manifest = saved.read_manifest(file.fileno(), verify and identity not in _whole)
                if sync:
                    os.fsync(file.fileno())
                if (verify or sync) and status.st_size > _SMALL_FILE:
                    _whole.add(identity)
                return manifest
        except FileNotFoundError:
            raise Unreadable("is gone") from None

    def commit(self, draft: Path, verify: bool = False, sync: bool = True) -> Path:
        """Name a snapshot, and with `sync` make it durable. Raises `Unreadable` if it is not whole."""
        try:
            manifest = self.read(draft, verify, sync)
            if manifest.packs and not self.paths().keys() >= set(manifest.packs):
                raise Unreadable("lacks some of its chunks")
        except Unreadable:
            draft.unlink(missing_ok=True)
            raise
        path = draft.rename(self.folder / f"{number_of(draft)}-{abs(manifest.cell)}.snapshot")
        if sync:
            files.sync_folder(self.folder)
        return path

    def adopt(self, patience: float) -> None:
        """Finish what a host that was killed left behind. This waits for its forks while they write."""
        for file in reversed(self._files()):
            draft = self.folder / file.name
            if file.name.endswith(".snapshot.tmp"):
                with contextlib.suppress(Unreadable, FileNotFoundError):
                    _wait_for_writer(draft, patience)
                    self.commit(draft, verify=True)
            elif file.kind == "draft":
                draft.unlink(missing_ok=True)

    def snapshots(self) -> list[tuple[int, Path]]:
        """Return each snapshot of this session's kernels, after the cell that it follows. Newest first."""
        found = []
        for file in self._files():
            if file.kind == "snapshot":
                path = self.folder / file.name
                found.append((self._cell_in(path) if file.cell is None else file.cell, path))
        return found

    def needs(self, number: int, paths: dict[int, Path]) -> set[int]:
        """Return the numbers of a snapshot and of all the files that it needs. Raises `Unreadable`."""
        if number not in paths:
            raise Unreadable("is gone")
        if number not in self._needs:
            manifest = self.read(paths[number])
            needed = {number} | manifest.needs
            for older in paths.keys() & {variable.stranded for variable in manifest.variables}:
                with contextlib.suppress(Unreadable):
                    needed.update(self.read(paths[older]).packs)
            self._needs[number] = needed
        return self._needs[number]

    def check(self, number: int) -> None:
        """Raise `Unreadable` unless a snapshot is whole, with all that it needs."""
        paths = self.paths()
        for needed in self.needs(number, paths):
            if needed not in paths:
                raise Unreadable("is gone")
            self.read(paths[needed], verify=True)

    def reusable(self, number: int) -> list[Chunk]:
        """Return those of a snapshot's chunks that the next may refer to instead of writing them."""
        paths = self.paths()
        try:
            with paths[number].open("rb") as file:
                table = saved.read_chunks(file.fileno(), number)
            chunks = {chunk for chunk in table if chunk.length >= _SHORTEST_REUSED}
            used: Counter[int] = Counter()
            for chunk in chunks:
                used[chunk.file] += chunk.length
            packs = {
                pack
                for pack, length in used.most_common(_MOST_PACKS)
                if paths[pack].stat().st_size < max(_SMALL_FILE, length / _LEAST_USE)
            }
        except (KeyError, OSError, Unreadable):
            return []
        return [chunk for chunk in chunks if chunk.file in packs]

    def receive(self, source: "Store", number: int, ending: str = ".taken") -> None:
        """Durably link another session's snapshot here, with all that it needs. Raises `Unreadable`."""
        with self.lock:
            self.borrow(source, source.needs(number, source.paths()) - {number})
            self.borrow(source, {number}, ending)
            files.sync_folder(self.folder)
            files.sync_folder(self.folder.parent)

    def start_from(self, source: "Store", numbers: Iterable[int]) -> None:
        """Make the first whole one of another session's snapshots the state before this one's first cell."""
        for number in numbers:
            with contextlib.suppress(Unreadable):
                return self.receive(source, number, "-0.snapshot")
        return None

    def borrow(self, source: "Store", numbers: Collection[int], ending: str = ".chunks") -> None:
        """Link here those of another session's files that it has and this one lacks."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        theirs = source.paths()
        for number in theirs.keys() & numbers - self.paths().keys():
            path = theirs[number]
            link = self.folder / (path.name if path.suffix == ".evicted" else f"{number}{ending}")
            try:
                os.link(path, link)
            except OSError:
                with path.open("rb") as file:
                    files.replace(link, iter(lambda: file.read(1 << 20), b""))

    def vouch_for(self, path: Path) -> list[Chunk]:
        """Take in a file that another session's kernel wrote, and return its rightly named chunks.

        That kernel may still be able to write to the file. So this makes a copy, checks the copy, and puts
        it in the original's place too.
        """
        number = number_of(path)
        draft = self.folder / f".{number}.chunks.tmp"
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            shutil.copy(path, draft)
            self.read(draft, verify=True, sync=True)
            with draft.open("rb") as file:
                chunks = [
                    chunk
                    for chunk in set(saved.read_chunks(file.fileno(), number))
                    if chunk.file == number
                    and chunk.digest == digest(os.pread(file.fileno(), chunk.length, chunk.offset))
                ]
            os.link(draft, self.path(number, "chunks"))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return chunks

    def thin(self, newest: int, kept: Collection[int], room: int) -> None:
        """Remove old states until they take at most `room` bytes beyond the files of `newest` and `kept`.

        They also take no more than the disk has free, so that they never fill it.
        Files that are newer than the snapshot `newest` stay, since a snapshot in flight may refer to them.
        """
        with self.lock:
            room = min(room, shutil.disk_usage(self.folder).free)
            paths = self.paths()
            sizes = {number: path.stat().st_size for number, path in paths.items()}
            states = [number for number, path in paths.items() if path.suffix in (".snapshot", ".taken")]
            if len(states) == len(paths) <= _MOST_STATES and sum(sizes.values()) <= room:
                return
            staying = {number for number in paths if number > newest}
            for number in paths.keys() & {newest, *kept}:
                staying |= self.needs(number, paths)
            for number in states[: _STATES_AFTER_THINNING if len(states) > _MOST_STATES else None]:
                try:
                    more = self.needs(number, paths) - staying
                except Unreadable:
                    staying.add(number)
                    continue
                if more <= sizes.keys():
                    room -= sum(sizes[needed] for needed in more)
                    if room < 0:
                        break
                    staying |= more
            for number in paths.keys() - staying:
                paths[number].unlink(missing_ok=True)
                self._needs.pop(number, None)

    def set_aside(self, path: Path) -> Path:
        """Keep a file that cannot be read from ever being used or removed."""
        return path.rename(path.with_suffix(".unreadable"))

    def _cell_in(self, path: Path) -> int:
        """Return the cell of a snapshot from an earlier release, whose name does not have it."""
        try:
            return self.read(path).cell
        except Unreadable:
            return 0

    def _files(self) -> list[File]:
        """Return the files, newest first."""
        try:
            names = os.listdir(self.folder)
        except FileNotFoundError:
            return []
        found = []
        for match in filter(None, map(_NAME.fullmatch, names)):
            number, cell, kind, is_draft = match.groups()
            found.append(
                File(int(number), match[0], "draft" if is_draft else kind, int(cell) if cell else None)
            )
        return sorted(found, reverse=True)


def number_of(path: Path) -> int:
    return int(re.split(r"[.-]", path.name.lstrip("."))[0])


def _wait_for_writer(draft: Path, patience: float) -> None:
    """Wait until a draft is unlocked, or has not grown for `patience` seconds."""
    with draft.open("rb") as file:
        last_size = -1
        give_up = 0.0
        while True:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            size = os.fstat(file.fileno()).st_size
            if size != last_size:
                last_size = size
                give_up = time.monotonic() + patience
            if time.monotonic() > give_up:
                return None
            time.sleep(0.01)
