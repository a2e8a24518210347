"""Reading the arguments of a paused call out of its process."""

import os

from whorl.kernel.supervision import processes
from whorl.kernel.supervision.listener import Paused

_CURRENT_FOLDER = -100
_LONGEST_PATH = 4096
_MOST_LINKS = 40


def data(paused: Paused, position: int, size: int) -> bytes:
    """Return the bytes that an argument points to. Raises `OSError`."""
    return processes.memory(paused, paused.arguments[position], size)


def text(paused: Paused, position: int) -> bytes:
    """Return a string argument. A null pointer is an empty one."""
    return data(paused, position, _LONGEST_PATH).partition(b"\0")[0] if paused.arguments[position] else b""


def integer(paused: Paused, position: int) -> int:
    return int.from_bytes(paused.arguments[position].to_bytes(8, "little")[:4], "little", signed=True)


def path(paused: Paused, name: int | None, folder: int | None, follows_last_link: bool) -> bytes:
    """Return the real path that the arguments at these two positions lead to. Raises `OSError`.

    Without a `name`, it is the file of the descriptor at `folder`. For a pipe or a socket, that is no path.
    """
    descriptor = _CURRENT_FOLDER if folder is None else integer(paused, folder)
    return resolve(paused.pid, b"" if name is None else text(paused, name), follows_last_link, descriptor)


def resolve(pid: int, name: bytes, follows_last_link: bool, folder: int = _CURRENT_FOLDER) -> bytes:
    """Resolve a path as `os.path.realpath` would in the process `pid`, which has its own mounts."""
    own = b"/proc/%d" % pid
    if name.startswith(b"/"):
        start = b"/root"
    else:
        start = b"/cwd" if folder == _CURRENT_FOLDER else b"/fd/%d" % folder
    real = os.readlink(own + start).rstrip(b"/")
    links = 0
    waiting = name.rstrip(b"/").split(b"/")[::-1]
    follows_last_link |= name.endswith(b"/")
    while waiting:
        step = waiting.pop()
        if step in (b"", b"."):
            continue
        if step == b"..":
            real = real.rpartition(b"/")[0]
            continue
        here = real + b"/" + step
        if here in (b"/proc/self", b"/proc/thread-self"):
            here = own
        follows = (waiting or follows_last_link) and links < _MOST_LINKS
        target = _link_target(own + b"/root" + here) if follows else None
        if target is None:
            real = here
            continue
        links += 1
        waiting += target.split(b"/")[::-1]
        if target.startswith(b"/"):
            real = b""
    return real or b"/"


def _link_target(path: bytes) -> bytes | None:
    try:
        return os.readlink(path)
    except OSError:
        return None
