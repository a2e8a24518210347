"""Removing the processes, files and links that an agent leaves behind. Every function here blocks."""

import contextlib
import os
import re
import shutil
import signal
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from whorl.core import processes

_MOST_LINKS = 40


def end_processes(folder: Path) -> None:
    """Kill the processes sandboxed in `folder`. They can leave a process group, but not their mounts."""
    mark = re.compile(re.escape(os.fsencode(f"/{folder.parent.name}/{folder.name}")) + rb"[/ ]")
    ended = {os.getpid()}
    ours = _namespace(os.getpid())

    def is_inside(pid: int) -> bool:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/mountinfo", "rb", buffering=0) as mounts:
            return bool(mark.search(mounts.read()))
        return False

    while os.path.isdir("/proc/self") and not is_inside(os.getpid()):
        others = set(processes.all_pids()) - ended
        apart = (pid for pid in others if not ours or _namespace(pid) != ours)  # mounts are slow to list
        found = list(filter(is_inside, apart))
        if not found:
            return
        for pid in found:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        ended.update(found)


def _namespace(pid: int) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/mnt")
    return None


def remove_folder(folder: Path) -> None:
    """Remove a folder, even if an agent has made parts of it read-only."""
    for above, names, _ in os.walk(folder):
        for path in (os.path.join(above, name) for name in names):
            if not os.path.islink(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def remove_paths(paths: Iterable[Path]) -> None:
    """Remove whatever is at each path, even from a folder that is read-only."""
    for path in paths:
        with _unlocked(path.parent):
            if path.is_dir() and not path.is_symlink():
                remove_folder(path)
            else:
                path.unlink(missing_ok=True)


def remove_prying_links(files: Path, workspace: Path, temporary: Iterable[str]) -> None:
    """Remove links that lead a grader, which sees `files` at `workspace`, to its open or temporary files."""
    temporary = tuple(f"{os.path.realpath(folder)}/" for folder in temporary if folder)

    def outside(path: Path) -> Path:
        return files / path.relative_to(workspace) if path.is_relative_to(workspace) else path

    def pries(link: Path) -> bool:
        place = link.parent
        left = [link.name]
        followed = 0
        while left and followed < _MOST_LINKS:
            place = Path(os.path.normpath(place / left.pop()).replace("//", "/"))
            if place == Path("/proc"):
                return True
            if os.path.islink(outside(place)):
                left += reversed(outside(place).readlink().parts)
                place = place.parent
                followed += 1
        is_to_come = not (place.is_relative_to(workspace) or os.path.exists(place))
        return bool(left) or (is_to_come and str(place).startswith(temporary))

    with unlocked_tree(files) as links:
        for link in [link for link in links if pries(workspace / link.relative_to(files))]:
            link.unlink()


@contextlib.contextmanager
def unlocked_tree(top: Path) -> Iterator[list[Path]]:
    """Make a folder and all the folders in it writable for a while, and yield the links that they hold."""
    with contextlib.ExitStack() as modes:
        folders = [top]
        links = []
        for folder in folders:
            modes.enter_context(_unlocked(folder))
            for entry in list(os.scandir(folder)):
                if entry.is_symlink():
                    links.append(Path(entry))
                elif entry.is_dir():
                    folders.append(Path(entry))
        yield links


@contextlib.contextmanager
def _unlocked(folder: Path) -> Iterator[None]:
    """Make a folder writable for a while. Its mode is put back, since a grader may check that."""
    if os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        yield
        return
    mode = stat.S_IMODE(folder.stat().st_mode)
    folder.chmod(mode | 0o700)
    try:
        yield
    finally:
        if folder.is_dir() and not folder.is_symlink():
            folder.chmod(mode)
