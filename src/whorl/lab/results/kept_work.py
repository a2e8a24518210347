"""A rollout's answer and its changes to the workspace, kept so that it can be graded again.

The file is a tar archive. It holds `work.json`, and the new and changed files under `workspace/`.
Every function here blocks.
"""

import gzip
import io
import os
import stat
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from whorl.core import files, size_limits
from whorl.core.errors import WhorlError
from whorl.core.text import encodable
from whorl.lab.isolation.cleanup import remove_folder
from whorl.lab.results.row import Outcome

FILE = "work.tar.gz"

Snapshot = dict[str, os.stat_result]
"""The status of each file, folder and link in a workspace, by its relative path."""

_MOST_BYTES = 32 * size_limits.MIB
_MOST_FILES = 10_000
_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_RECORD = "work.json"
_CHANGED = "workspace/"
_DELETED = "deleted/"


class NotKept(WhorlError):
    """A rollout's work cannot be kept, or cannot be read back."""


class Ending(Struct, frozen=True):
    """How the agent ended, before any grading."""

    outcome: Outcome
    problem: str
    answer: str | None
    workspace: str
    """The path that its workspace had, which its work may mention."""


def snapshot(workspace: Path) -> Snapshot:
    return dict(_entries(workspace))


def keep(folder: Path, ending: Ending, start: Snapshot, secrets: Collection[str], is_bounded: bool) -> None:
    """Save the ending, and how the workspace differs from `start`, in `folder`. Raises `NotKept`."""
    workspace = Path(ending.workspace)
    packed = io.BytesIO()
    try:
        now = snapshot(workspace)
        changed = {name: now[name] for name in now if name not in start or _differ(start[name], now[name])}
        if is_bounded:
            _require_small(changed)
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
            for member, data in _members(ending, sorted(start.keys() - now.keys()), changed):
                if any(os.fsencode(secret) in data for secret in secrets):
                    name = "Its answer" if member.name == _RECORD else member.name.removeprefix(_CHANGED)
                    raise NotKept(f"{encodable(name)} held one of your secrets, so its work was not kept.")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        files.replace(folder / FILE, packed.getvalue(), 0o600)
    except OSError as error:
        raise NotKept(encodable(f"Its work could not be kept: {error}.")) from None


def read(folder: Path) -> bytes:
    """Return the work that is kept in a rollout's folder. Raises `NotKept` if it is missing or damaged."""
    try:
        packed = (folder / FILE).read_bytes()
        with tarfile.open(fileobj=io.BytesIO(gzip.decompress(packed))) as archive:  # which checks it all
            _ending_in(archive)
    except Exception as error:  # tarfile, gzip and zlib each have errors of their own
        raise NotKept(f"Its {FILE} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    return packed


def restore(packed: bytes, workspace: Path) -> Ending:
    """Make the kept changes to a workspace that holds the starting files, and return how the agent ended."""
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        ending = _ending_in(archive)
        folders = []
        for member in archive.getmembers()[1:]:
            path = workspace / member.name.partition("/")[2]
            if member.name.startswith(_DELETED):
                _remove(_inside(workspace, path))
                continue
            if not (member.isdir() and path.is_dir() and not path.is_symlink()):
                _remove(_inside(workspace, path))
            if member.issym():
                path.symlink_to(member.linkname.replace(ending.workspace, str(workspace)))
            elif member.isdir():
                _inside(workspace, path).mkdir(exist_ok=True)
                folders.append((path, member.mode))
            else:
                path.write_bytes(_relocated(_data(archive, member), ending.workspace, workspace))
                path.chmod(member.mode)
                os.utime(path, (member.mtime, member.mtime))
    for path, mode in reversed(folders):  # last, since a mode may forbid writing
        _inside(workspace, path, is_followed=True).chmod(mode)
    return replace(ending, answer=ending.answer and ending.answer.replace(ending.workspace, str(workspace)))


def _entries(workspace: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield what a workspace holds, each folder before its contents, without caches, pipes and sockets."""
    folders = [""]
    for folder in folders:
        for entry in sorted(os.scandir(workspace / folder), key=lambda entry: entry.name):
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode) and entry.name not in _CACHES:
                folders.append(f"{folder}{entry.name}/")
            elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                continue
            yield folder + entry.name, status


def _differ(before: os.stat_result, after: os.stat_result) -> bool:
    """Tell whether an entry has changed. No program can set a file's ctime."""
    fields = ["st_mode"] if stat.S_ISDIR(before.st_mode) else ["st_mode", "st_size", "st_ino", "st_ctime_ns"]
    return any(getattr(before, field) != getattr(after, field) for field in fields)


def _require_small(changed: Snapshot) -> None:
    size = sum(status.st_size for status in changed.values() if stat.S_ISREG(status.st_mode))
    if size > _MOST_BYTES or len(changed) > _MOST_FILES:
        limit = f"{_MOST_BYTES // size_limits.MIB} MiB or {_MOST_FILES:,} files"
        raise NotKept(f"It changed over {limit}, which is kept only with run.keep_workspaces.")


def _members(
    ending: Ending, deleted: list[str], changed: Snapshot
) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Yield each member of the archive with its content. What was deleted is an empty file."""
    yield tarfile.TarInfo(_RECORD), msgspec.json.encode(ending)
    for name in reversed(deleted):
        yield tarfile.TarInfo(_DELETED + name), b""
    for name, status in changed.items():
        path = Path(ending.workspace, name)
        member = tarfile.TarInfo(_CHANGED + name)
        member.mode = stat.S_IMODE(status.st_mode) & 0o777
        member.mtime = status.st_mtime
        if stat.S_ISLNK(status.st_mode):
            member.type = tarfile.SYMTYPE
            member.linkname = os.readlink(path)
        elif stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
        yield member, path.read_bytes() if member.isfile() else b""


def _ending_in(archive: tarfile.TarFile) -> Ending:
    return msgspec.json.decode(_data(archive, archive.getmember(_RECORD)), type=Ending)


def _data(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    return file.read() if file else b""


def _inside(workspace: Path, path: Path, is_followed: bool = False) -> Path:
    """Return `path`, unless a link or `..` would take a change to it out of the workspace."""
    folder = path if is_followed or path.name == ".." else path.parent
    if not folder.resolve().is_relative_to(workspace.resolve()):
        raise NotKept(f"Its {FILE} names a path outside the workspace.")
    return path


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_folder(path)
    else:
        path.unlink(missing_ok=True)


def _relocated(data: bytes, before: str, workspace: Path) -> bytes:
    """Put the workspace's new path in the place of its old one, if that cannot break a binary file."""
    old, new = os.fsencode(before), os.fsencode(workspace)
    return data.replace(old, new) if len(old) == len(new) or b"\0" not in data else data
