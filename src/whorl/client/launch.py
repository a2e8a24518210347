"""Starting a daemon under its keeper, and telling one installation of Whorl from another."""

from __future__ import annotations

import os
import sys

from whorl import __version__
from whorl.client import starter
from whorl.client.address import Address
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.interpreter import python_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, NoReturn

# The daemon serves every caller, so it starts with none of the first one's keys.
_INHERITED = ("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_LONGEST_TRACE = 4 << 20
FOREGROUND = "WHORL_DAEMON_IN_FOREGROUND"


def environment(home: Home, env: Mapping[str, str]) -> dict[str, str]:
    if "WHORL_CLOCK" in env:
        from whorl.core.clock import Clock

        Clock.from_environment(env)  # a bad value is the caller's error, and not the daemon's crash
    kept = {name: env[name] for name in (*_INHERITED, "WHORL_CLOCK") if name in env}
    # Or glibc would keep a heap for each thread, as large as the most that the thread ever needed.
    return kept | {"WHORL_HOME": home.location, "MALLOC_ARENA_MAX": "1", starter.IS_ON_STDIN: "1"}


def daemon_command() -> list[str]:
    return python_command("whorl.server.daemon.boot")


def keeper_command(listener: int, lock: int, channel: int | None = None) -> list[str]:
    """With a `channel`, it keeps the daemon at its other end. Without, it starts one."""
    descriptors = map(str, (listener, lock, -1 if channel is None else channel))
    return [
        sys.executable,
        "-I",
        "-S",
        f"{_PACKAGE}/server/daemon/keeper.py",
        *descriptors,
        *daemon_command(),
    ]


def start(home: Home) -> bool:
    """False if another process has, or is about to have, a daemon there."""
    address, env = Address(home), environment(home, os.environ)
    home.create()
    if (lock := address.take_lock()) is None:
        return False
    held = [lock]
    try:
        held.append(listener := address.listen())
        held.append(
            trace := os.open(f"{home.location}/daemon.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        )
        if os.fstat(trace).st_size > _LONGEST_TRACE:
            os.ftruncate(trace, 0)
        for descriptor in (listener, lock):
            os.set_inheritable(descriptor, True)
        stdin = starter.pipe(os.environ)
        held.append(stdin)
        _spawn_detached(keeper_command(listener, lock), env, stdin, trace, (listener, lock))
    finally:
        for descriptor in held:
            os.close(descriptor)
    return True


def _spawn_detached(
    command: list[str], env: dict[str, str], stdin: int, output: int, kept: tuple[int, ...]
) -> None:
    streams: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, stdin, 0)]
    streams += [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
    try:
        os.posix_spawn(command[0], command, env, file_actions=streams, setsid=True)  # noqa: TID251
    except NotImplementedError:  # a Python that was built against an old C library, as conda's is
        from subprocess import Popen  # noqa: TID251 (it is slow to import)

        Popen(
            command,
            env=env,
            stdin=stdin,
            stdout=output,
            stderr=output,
            pass_fds=kept,
            start_new_session=True,
        )


def run_in_foreground(home: Home) -> NoReturn:
    """This process becomes the keeper, so a service manager's process id holds through restarts."""
    address = Address(home)
    if (lock := address.take_lock()) is None:
        raise UsageError(f"A daemon already serves {home.path}. `whorl shutdown` ends it.")
    listener = address.listen()
    for descriptor in (listener, lock):
        os.set_inheritable(descriptor, True)
    print(f"Serving {address.socket}", file=sys.stderr, flush=True)
    os.dup2(starter.pipe(os.environ), 0)
    command = keeper_command(listener, lock)
    os.execve(command[0], command, environment(home, os.environ) | {FOREGROUND: "1"})


def build() -> str:
    """It changes with the version, with the place of installation, and with each installing."""
    place = int.from_bytes(os.fsencode(f"{sys.prefix} {_PACKAGE}")) % (2**61 - 1)
    return f"{__version__}+{place:x}.{os.stat(f'{_PACKAGE}/__init__.py').st_mtime_ns:x}"


def sources() -> int:
    """It changes with any source file, as in a clone after a pull. A client does not wait for it."""
    stamp, folders = 0, [_PACKAGE]
    while folders:
        folder = os.open(path := folders.pop(), os.O_RDONLY)
        for entry in os.scandir(folder):
            if entry.name.endswith((".py", ".md", ".json")):
                stamp += entry.stat().st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                folders.append(f"{path}/{entry.name}")
        os.close(folder)
    return stamp
