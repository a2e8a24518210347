"""Noticing what code is about to do to the world outside its process, from Python's audit events.

This works on every system, but it does not see what C code does by itself. `syscalls` sees that, on Linux.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EVENTS = {
    "delete {}": ("os.remove", "os.rmdir", "shutil.rmtree"),
    "change {}": (
        *("os.rename", "os.link", "os.symlink", "os.truncate", "os.chmod", "os.chown", "os.utime"),
        *("os.chflags", "os.setxattr", "os.removexattr"),
    ),
    "start a process": (
        *("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.forkpty"),
    ),
    "signal a process": ("os.kill", "os.killpg"),
    "start a thread": ("_thread.start_new_thread", "_thread.start_joinable_thread"),
    "use the network": (
        *("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo"),
        "syslog.syslog",
    ),
}
_DESCRIPTIONS = {event: description for description, events in _EVENTS.items() for event in events}

in_trial = False
"""Whether this process is a fork that only tries code out."""

_watchers: dict[int, Callable[[str], None]] = {}


def is_watched() -> bool:
    return threading.get_ident() in _watchers


@contextlib.contextmanager
def watching(on_effect: Callable[[str], None]) -> Iterator[None]:
    """Call `on_effect` before each effect of this thread, with words that complete "it would ..."."""
    _install_hook()
    _watchers[threading.get_ident()] = on_effect
    try:
        yield
    finally:
        del _watchers[threading.get_ident()]


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Let the block have effects, even inside `watching`."""
    watcher = _watchers.pop(threading.get_ident(), None)
    try:
        yield
    finally:
        if watcher:
            _watchers[threading.get_ident()] = watcher


def is_harmless_open(path: Any, flags: int) -> bool:
    """Return whether opening a file changes nothing yet, as when a module opens its log to append."""
    if not flags & _WRITING or isinstance(path, int) or os.fsdecode(path) == os.devnull:
        return True
    only_appends = flags & (os.O_ACCMODE | os.O_APPEND | os.O_TRUNC | os.O_EXCL) == os.O_WRONLY | os.O_APPEND
    return only_appends and os.path.isfile(path) and os.access(path, os.W_OK)


def shown(path: Any) -> str:
    """Return a path as a message should give it."""
    if not isinstance(path, str | bytes | os.PathLike):
        return "a file"
    return os.fsdecode(path).removeprefix(os.getcwd() + os.sep)


@functools.cache
def _install_hook() -> None:
    """Add the audit hook. It cannot be removed, so only a kernel that loads the user's code gets it."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watchers or not is_watched():
        return
    if effect := _describe(event, arguments):
        _watchers[threading.get_ident()](effect)


def _describe(event: str, arguments: tuple[Any, ...]) -> str | None:
    if event in _DESCRIPTIONS:
        return _DESCRIPTIONS[event].format(shown(arguments[0] if arguments else None))
    if event == "open" and not is_harmless_open(arguments[0], arguments[2]):
        return f"write to {shown(arguments[0])}"
    if event == "os.mkdir" and not os.path.lexists(arguments[0]):
        return f"create {shown(arguments[0])}"
    if event == "sqlite3.connect":
        database = shown(arguments[0])
        if database != ":memory:" and "mode=ro" not in database:
            return f"open {database} for writing"
    return None
