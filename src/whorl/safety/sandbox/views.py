"""Reaching the files of a private copy from outside the sandbox.

Cells see a layered copy at its project's own path. At that path, the daemon would find the project itself.
"""

import threading
from pathlib import Path

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.interpreter import python_command
from whorl.core.log.location import Copy
from whorl.core.text import decode_output
from whorl.safety.sandbox.confinement import joining, layering

_holders: dict[str, processes.BlockingProcess] = {}
"""The process that keeps each copy mounted, by the copy's folder. They all end with this process."""
_lock = threading.Lock()


def on_disk(copy: Copy | None, path: Path) -> Path:
    """Return where this process finds what the copy's cells see at `path`.

    The result may lead through /proc. So never store it, resolve it, or run git in it.
    """
    if copy is None or not copy.is_layered or not path.is_relative_to(copy.project):
        return path
    return Path(f"/proc/{holder(copy)}/root{path}")


def command(copy: Copy | None, *words: str) -> list[str]:
    """Return the command for a program that is not confined, and sees the copy where cells do."""
    if copy is None or not copy.is_layered:
        return list(words)
    return python_command(joining.__name__, str(holder(copy)), *words, site=False)


def holder(copy: Copy) -> int:
    """Return the process that has a layered copy mounted. If there is none, block while one starts."""
    with _lock:
        process = _holders.get(copy.folder)
        if process is None or process.poll() is not None:
            _end(copy.folder)
            process = _holders[copy.folder] = _start(copy)
        return process.pid


def close_all_in(folder: Path) -> None:
    """Unmount the copies at or below a folder, once the programs that are in them have ended."""
    with _lock:
        for name in [name for name in _holders if Path(name).is_relative_to(folder)]:
            _end(name)


def _start(copy: Copy) -> processes.BlockingProcess:
    if not copy.files.is_dir():
        raise WhorlError(f"The private copy at {copy.folder} has been removed.")
    process = processes.start_blocking(
        python_command(layering.__name__, copy.project, *copy.shared, site=False),
        cwd=copy.folder,
        env={},
        stdin=processes.PIPE,
        stdout=processes.PIPE,
        stderr=processes.STDOUT,
    )
    assert process.stdout
    said = process.stdout.readline()
    if said != b"\n":
        process.communicate()
        raise WhorlError(
            f"The private copy at {copy.folder} cannot be mounted: {decode_output(said).strip()}"
        )
    return process


def _end(folder: str) -> None:
    if process := _holders.pop(folder, None):
        process.kill()
        threading.Thread(target=process.communicate, daemon=True).start()  # unmounting may wait for the disk
