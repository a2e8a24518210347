"""A store on disk: its lock, and the refs by which it keeps snapshots and steps.

Each commit has a ref, whose modification time says when it was last used. Whorl writes those itself,
and the one lock is `flock`, so a killed process leaves nothing that stands in the next one's way.

| Refs | What they keep | For how long |
|---|---|---|
| `refs/kept/ID` | A snapshot that a log names | `checkpointDays`, and only the newest `checkpointsKept` |
| `refs/cells/ID` | The snapshot after a cell | `checkpointDays` |
| `refs/steps/ID` | A step that a log names | `checkpointDays` |
| `refs/latest/NAME` | The newest snapshot of a session, or of any | The same, or until it is replaced |
| `refs/starts/ID` | The files of a gated run's checkpoint | A year, and only the newest `gatedRunsKept` |
"""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from whorl.core import files
from whorl.features.checkpoints.workspace.git import StoreGit

SNAPSHOTS, CELLS, STEPS, LATEST, STARTS = "kept", "cells", "steps", "latest", "starts"
NAMED_BY_LOGS = (SNAPSHOTS, CELLS, STEPS)
ANY_SESSION = "any"
START_DAYS = 365

_FOLDERS = ("objects/pack", *(f"refs/{group}" for group in (*NAMED_BY_LOGS, LATEST, STARTS)))
_DAY = 86_400
_CONFIG = b"""\
[core]
    bare = true
    compression = 1
    protectNTFS = false
    protectHFS = false
    quotePath = false
[fastimport]
    unpackLimit = 0
[pack]
    threads = 1
    windowMemory = 64m
[repack]
    writeBitmaps = false
[whorl]
    version = 1
"""


@contextlib.contextmanager
def locked(git: StoreGit, days: float) -> Iterator[None]:
    """Lock the store, making it if need be. It then stays for `days`, used or not."""
    while True:
        git.raise_if_stopped()
        git.store.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _try_lock(git.store) as descriptor:
            if descriptor is not None:
                git.lock = (descriptor,)
                _initialize(git.store, time.time() + days * _DAY)
                yield
                return
        time.sleep(0.02)


@contextlib.contextmanager
def locked_if_there(store: Path) -> Iterator[None]:
    """Lock a store for a moment of upkeep. Raises `FileNotFoundError` if it has been removed."""
    while True:
        store.stat()
        with _try_lock(store) as descriptor:
            if descriptor is not None:
                yield
                return
        time.sleep(0.02)


def file_time(store: Path) -> int:
    """Return the time in nanoseconds, by the clock that files' times come from."""
    (store / "clock").touch()
    return (store / "clock").stat().st_ctime_ns


def keep(store: Path, name: str, group: str = SNAPSHOTS) -> None:
    """Give a commit a ref, or count it as just used if it has one."""
    if not renew(store, name, group):
        files.replace(_refs(store, group) / name, f"{name}\n".encode())
        files.sync_folder(_refs(store, group))


def keep_latest(store: Path, holder: str, name: str) -> None:
    """Keep this snapshot as a holder's latest, and the one that it replaces as `before(holder)`."""
    if latest(store, holder) == name:
        return
    refs = _refs(store, LATEST)
    if holder != ANY_SESSION:  # a step has yet to be made from it
        with contextlib.suppress(FileNotFoundError):
            (refs / holder).replace(refs / before(holder))
    files.replace(refs / holder, f"{name}\n".encode())


def before(holder: str) -> str:
    return f"{holder}-before"


def latest(store: Path, holder: str) -> str | None:
    """Return the id of the snapshot that `holder` keeps, if any."""
    try:
        return (_refs(store, LATEST) / holder).read_text().strip()
    except FileNotFoundError:
        return None


def keep_start(store: Path, checkpoint: str, name: str) -> None:
    """Keep the commit `name` as the start of a gated run. The ref is named after the run's checkpoint."""
    files.replace(_refs(store, STARTS) / checkpoint, f"{name}\n".encode())


def start_of(store: Path, checkpoint: str) -> str | None:
    """Return the commit that `keep_start` has kept for a checkpoint, if any."""
    try:
        return (_refs(store, STARTS) / checkpoint).read_text().strip()
    except FileNotFoundError:
        return None


def starts_expire(store: Path) -> float:
    """Return the time at which the last of a store's starts expires."""
    return max(map(last_change, refs_of(store, STARTS)), default=0.0) + START_DAYS * _DAY


def renew(store: Path, name: str, group: str = SNAPSHOTS) -> bool:
    """Count a commit as just used. Return False if the store does not have it."""
    if not re.fullmatch("[0-9a-f]{40}", name):
        return False
    now = time.time_ns()
    try:
        os.utime(_refs(store, group) / name, ns=(now, now))
    except FileNotFoundError:
        return False
    return True


def renew_snapshot(store: Path, name: str) -> bool:
    return renew(store, name) or renew(store, name, CELLS)


def refs_of(store: Path, group: str) -> list[Path]:
    return list(_refs(store, group).glob("[!.]*"))


def discard(store: Path) -> None:
    """Remove a whole store. It is moved first, so that half a store is never taken for a whole one."""
    moved = store.rename(store.with_name(f"removed-{os.urandom(4).hex()}"))
    shutil.rmtree(moved, ignore_errors=True)


def adopt(store: Path, other: Path) -> None:
    """Take over all that another store holds, as after the project has moved. The other stays as it is."""
    for folder in (*_FOLDERS, "large", "chunks"):
        for path in sorted(other.glob(f"{folder}/[!.]*"), key=lambda path: path.suffix == ".idx"):
            (store / folder).mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                os.link(path, store / folder / path.name)


def remove_unused(stores: Path) -> list[Path]:
    """Remove the stores that have expired. Return those that stay for their starts, with no other ref left.

    Each store says when it expires, so that one project's settings cannot cost another its store.
    """
    now = time.time()
    emptied = []
    for store in stores.iterdir():
        if last_change(store / "expires") < now and store.is_dir():
            with _try_lock(store) as descriptor:
                if descriptor is None or last_change(store / "expires") >= now:
                    continue
                if starts_expire(store) < now:
                    discard(store)
                else:
                    _drop_all_but_starts(store)
                    emptied.append(store)
    return emptied


def _drop_all_but_starts(store: Path) -> None:
    for group in (*NAMED_BY_LOGS, LATEST):
        for ref in refs_of(store, group):
            ref.unlink()
    for folder in ("large", "chunks"):
        shutil.rmtree(store / folder, ignore_errors=True)
    os.utime(store / "expires", (starts_expire(store),) * 2)


@contextlib.contextmanager
def _try_lock(store: Path) -> Iterator[int | None]:
    """Yield the descriptor that holds a store's lock, or None if the lock cannot be had now."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(store, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = os.path.samestat(os.fstat(descriptor), store.stat())  # it may have been removed meanwhile
        except (BlockingIOError, FileNotFoundError):
            held = False
        yield descriptor if held else None


def _initialize(store: Path, expires: float) -> None:
    """Make what the store lacks, without `git init`, which costs a process and copies templates."""
    (store / "expires").touch()
    os.utime(store / "expires", (expires, expires))
    if not any(store.glob("objects/pack/*.pack")):  # someone has freed the space
        shutil.rmtree(store / "refs", ignore_errors=True)
    for folder in _FOLDERS:
        (store / folder).mkdir(parents=True, exist_ok=True)
    for name, content in (("config", _CONFIG), ("HEAD", b"ref: refs/heads/none\n")):
        if not (store / name).exists():
            files.replace(store / name, content)


def _refs(store: Path, group: str = SNAPSHOTS) -> Path:
    return store / "refs" / group


def last_change(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
