"""Writing files so that a crash leaves the old content or the new, never a mixture; locks; versions."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterable
from pathlib import Path


def replace(path: Path, data: bytes | Iterable[bytes], mode: int = 0o600, durable: bool = True) -> None:
    """Write a file atomically. Unless `durable`, do not wait for it to reach the disk."""
    partial = path.with_name(f".{path.name[:200]}.{os.urandom(4).hex()}.tmp")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            file.flush()
            os.fchmod(file.fileno(), mode)
            if durable:
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def share(source: Path, target: Path, pattern: str = "*") -> None:
    """Copy a folder whose files are only ever replaced whole, so that a link is as good as a copy."""
    for path in sorted(source.rglob(pattern)):
        if path.is_file() and not path.name.startswith("."):
            copy = target / path.relative_to(source)
            copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError, shutil.SameFileError):
                try:
                    os.link(path, copy)
                except OSError:
                    shutil.copy(path, copy)


def try_lock(descriptor: int) -> bool:
    """Lock a file if it is free, and return whether it was. The lock lasts until the descriptor closes."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def version(path: str | Path | int) -> tuple[int, int, int] | None:
    """Return a file's inode, size and time of change, which differ once it changes. None if it is missing."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
