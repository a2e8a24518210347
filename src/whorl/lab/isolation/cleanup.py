"""What an agent can leave behind that would sway its grader. All of this blocks."""

import contextlib
import os
import re
import shutil
import signal
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

_MOST_LINKS = 40


def end_processes(folder: Path) -> None:
    """All that are confined to a part of `folder`. They can leave a process group, but not their mounts."""
    mark = re.compile(re.escape(os.fsencode(f"/{folder.parent.name}/{folder.name}")) + rb"[/ ]")
    ended, ours = {os.getpid()}, _namespace(os.getpid())

    def is_inside(pid: int) -> bool:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/mountinfo", "rb", buffering=0) as mounts:
            return bool(mark.search(mounts.read()))
        return False

    while os.path.isdir("/proc/self") and not is_inside(os.getpid()):
        others = {int(name) for name in os.listdir("/proc") if name.isdigit()} - ended
        apart = (pid for pid in others if not ours or _namespace(pid) != ours)  # mounts are slow to list
        if not (found := list(filter(is_inside, apart))):
            return
        for pid in found:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        ended.update(found)


def _namespace(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/ns/mnt")
    except OSError:
        return None


def remove_folder(folder: Path) -> None:
    """Even what an agent has made read-only."""
    for above, names, _ in os.walk(folder):
        for path in (os.path.join(above, name) for name in names):
            if not os.path.islink(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def remove_files(folder: Path, names: Iterable[str]) -> None:
    with _unlocked(folder):
        for path in (folder / name for name in names):
            if path.is_symlink() or path.is_file():
                path.unlink()


def remove_prying_links(files: Path, workspace: Path, temporary: Iterable[str]) -> None:
    """Those that would lead a grader to its own open or temporary files. It sees `files` at `workspace`."""
    temporary = tuple(f"{os.path.realpath(each)}/" for each in temporary if each)

    def outside(path: Path) -> Path:
        return files / path.relative_to(workspace) if path.is_relative_to(workspace) else path

    def pries(link: Path) -> bool:
        place, left, followed = link.parent, [link.name], 0
        while left and followed < _MOST_LINKS:
            place = Path(os.path.normpath(place / left.pop()).replace("//", "/"))
            if place == Path("/proc"):
                return True
            if os.path.islink(outside(place)):
                left += reversed(outside(place).readlink().parts)
                place, followed = place.parent, followed + 1
        is_to_come = not (place.is_relative_to(workspace) or os.path.exists(place))
        return bool(left) or (is_to_come and str(place).startswith(temporary))

    with contextlib.ExitStack() as modes:
        folders, links = [files], []
        for folder in folders:
            modes.enter_context(_unlocked(folder))
            for entry in list(os.scandir(folder)):
                if entry.is_symlink():
                    links.append(Path(entry))
                elif entry.is_dir():
                    folders.append(Path(entry))
        for link in [each for each in links if pries(workspace / each.relative_to(files))]:
            link.unlink()


@contextlib.contextmanager
def _unlocked(folder: Path) -> Iterator[None]:
    """Its mode is put back, since a grader may check that."""
    if os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        yield
        return
    mode = stat.S_IMODE(folder.stat().st_mode)
    folder.chmod(mode | 0o700)
    try:
        yield
    finally:
        folder.chmod(mode)
