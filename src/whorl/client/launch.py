"""Starting a daemon under its keeper, and telling one installation of Whorl from another."""

from __future__ import annotations

import contextlib
import json
import os
import sys

from whorl import __version__
from whorl.client.address import Address
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.interpreter import python_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import NoReturn

# The daemon serves every caller, so it starts with none of the first one's keys.
_INHERITED = ("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_LONGEST_TRACE = 4 << 20
FOREGROUND = "WHORL_DAEMON_IN_FOREGROUND"
_HAS_ENVIRONMENT_ON_STDIN = "WHORL_STARTER_IS_ON_STDIN"
"""Set unless the keeper is from before an upgrade, and has no such pipe."""


def environment(home: Home, env: Mapping[str, str]) -> dict[str, str]:
    from whorl.core.search_paths import without_projects

    if "WHORL_CLOCK" in env:
        from whorl.core.clock import Clock

        Clock.from_environment(env)  # a bad value is the caller's error, and not the daemon's crash
    kept = {name: env[name] for name in (*_INHERITED, "WHORL_CLOCK") if name in env}
    kept["PATH"] = without_projects(env)["PATH"]
    # Or glibc would keep a heap for each thread, as large as the most that the thread ever needed.
    return kept | {"WHORL_HOME": home.location, "MALLOC_ARENA_MAX": "1", _HAS_ENVIRONMENT_ON_STDIN: "1"}


def _environment_pipe() -> int:
    """Return a pipe that holds this process's environment, less the longest values if it does not fit.

    After a reboot it may hold values that sessions need. It becomes the stdin of the keeper, and so of
    the daemon, which thus gets it in memory and only once.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    lines = sorted((json.dumps(pair) for pair in os.environ.items()), key=len)
    with contextlib.suppress(BlockingIOError):
        os.write(writing, "".join(f"{line}\n" for line in lines).encode())
    os.close(writing)
    return reading


def starters_environment() -> dict[str, str]:
    """Return the environment of the command that started this daemon. Only a keeper's first daemon has it."""
    if _HAS_ENVIRONMENT_ON_STDIN not in os.environ:
        return {}
    with open(0, "rb", closefd=False) as lines:
        return dict(json.loads(line) for line in lines if line.endswith(b"\n"))


def daemon_command() -> list[str]:
    return python_command("whorl.server.daemon.boot")


def keeper_command(listener: int, lock: int, channel: int | None = None) -> list[str]:
    """Return the command of a keeper. It keeps the daemon at the other end of `channel`, or starts one."""
    descriptors = map(str, (listener, lock, -1 if channel is None else channel))
    keeper = f"{_PACKAGE}/server/daemon/keeper.py"
    return [sys.executable, "-I", "-S", keeper, *descriptors, *daemon_command()]


def start(home: Home) -> bool:
    """Start a daemon. Return False if another process has, or is about to have, one in this home."""
    address = Address(home)
    env = environment(home, os.environ)
    home.create()
    lock = address.take_lock()
    if lock is None:
        return False
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, lock)
        listener = _listen(address, lock)
        cleanup.callback(os.close, listener)
        trace = os.open(f"{home.location}/daemon.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        cleanup.callback(os.close, trace)
        if os.fstat(trace).st_size > _LONGEST_TRACE:
            os.ftruncate(trace, 0)
        stdin = _environment_pipe()
        cleanup.callback(os.close, stdin)
        _spawn_detached(keeper_command(listener, lock), env, stdin, trace, (listener, lock))
    return True


def _listen(address: Address, lock: int) -> int:
    """Return a listening descriptor. The keeper inherits it, and the lock."""
    listener = address.listen()
    os.set_inheritable(listener, True)
    os.set_inheritable(lock, True)
    return listener


def _spawn_detached(
    command: list[str], env: dict[str, str], stdin: int, output: int, kept: tuple[int, ...]
) -> None:
    streams = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate((stdin, output, output))]
    try:
        os.posix_spawn(command[0], command, env, file_actions=streams, setsid=True)  # noqa: TID251
    except NotImplementedError:  # a Python that was built against an old C library, as conda's is
        from subprocess import Popen  # noqa: TID251 (it is slow to import)

        Popen(
            command, env=env, stdin=stdin, stdout=output, stderr=output, pass_fds=kept, start_new_session=True
        )


def run_in_foreground(home: Home) -> NoReturn:
    """Make this process the keeper, so that a service manager's process id holds through restarts."""
    address = Address(home)
    lock = address.take_lock()
    if lock is None:
        raise UsageError(f"A daemon already serves {home.path}. `whorl shutdown` ends it.")
    listener = _listen(address, lock)
    print(f"Serving {address.socket}", file=sys.stderr, flush=True)
    os.dup2(_environment_pipe(), 0)
    command = keeper_command(listener, lock)
    os.execve(command[0], command, environment(home, os.environ) | {FOREGROUND: "1"})


def build() -> str:
    """Return a name that changes with the version, the place of installation, and each installing."""
    place = int.from_bytes(os.fsencode(f"{sys.prefix} {_PACKAGE}")) % (2**61 - 1)
    return f"{__version__}+{place:x}.{os.stat(f'{_PACKAGE}/__init__.py').st_mtime_ns:x}"


def sources() -> int:
    """Return a number that changes with any source file, as after a pull. A client does not wait for it."""
    stamp = 0
    folders = [_PACKAGE]
    while folders:
        path = folders.pop()
        folder = os.open(path, os.O_RDONLY)
        for entry in os.scandir(folder):
            if entry.name.endswith((".py", ".md", ".json")):
                stamp += entry.stat().st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                folders.append(f"{path}/{entry.name}")
        os.close(folder)
    return stamp
