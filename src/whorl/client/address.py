"""Where a home's daemon is found, and the lock that keeps it to one."""

import _socket
import contextlib
import os

from whorl.core.errors import UsageError
from whorl.core.home import Folder, Home, Inside

PROTOCOL = 1
GENERATION = 4
"""Raise it when modules move that a running daemon loads by name, or when front ends need a new method.

An older daemon can then still be asked to list, stop and hand over, but is given no session to run.
"""
_LONGEST_SOCKET_PATH = 100


class Address(Folder):
    """The daemon's socket, token and lock. They are in the home, where nothing cleans up after three days."""

    socket = Inside("socket")
    lock = Inside("lock")
    pid = Inside("pid")
    live = Inside("live")

    def __init__(self, home: Home) -> None:
        super().__init__(f"{home.location}/daemon")

    def token(self) -> str:
        with open(f"{self.location}/token", "rb") as file:
            return file.read().decode()

    def connect(self) -> _socket.socket | None:
        """Return a connection, or None if nothing listens. While a daemon starts, it waits in the queue."""
        try:
            return self._attach(bind=False)
        except PermissionError:
            raise UsageError(f"Cannot open {self.socket}: it belongs to another user.") from None
        except OSError:
            return None

    def take_lock(self) -> int | None:
        """Return the descriptor that holds the lock, or None if a daemon or its keeper has it."""
        import fcntl

        os.makedirs(self.location, mode=0o700, exist_ok=True)
        lock = os.open(f"{self.location}/lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return None
        return lock

    def is_taken(self) -> bool:
        if not self.lock.exists():
            return False
        lock = self.take_lock()
        if lock is not None:
            os.close(lock)
        return lock is None

    def listen(self) -> int:
        """Write a new token, and return a listening descriptor. The caller must hold the lock."""
        os.chmod(self.location, 0o700)
        for stale in {"socket", "token", "pid"} & set(os.listdir(self.location)):
            os.unlink(f"{self.location}/{stale}")
        with open(os.open(f"{self.location}/token", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(os.urandom(32).hex().encode())
        try:
            listener = self._attach(bind=True)
            os.chmod(f"{self.location}/socket", 0o600)
        except OSError as error:
            advice = "Set WHORL_HOME to a folder on a local disk."
            raise UsageError(f"Cannot make the socket {self.socket}: {error.strerror}. {advice}") from None
        listener.listen(_socket.SOMAXCONN)
        return listener.detach()

    def _attach(self, bind: bool) -> _socket.socket:
        """Return a socket that is bound or connected. A path that is too long is reached by a shorter one."""
        with contextlib.ExitStack() as cleanup:
            folder = os.open(self.location, os.O_RDONLY)
            cleanup.callback(os.close, folder)
            path = f"{self.location}/socket"
            if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
                path = f"/proc/self/fd/{folder}/socket"
                if not os.path.isdir("/proc/self/fd"):
                    link = f"/tmp/whorl-{os.urandom(8).hex()}"
                    os.symlink(self.location, link)
                    cleanup.callback(os.unlink, link)
                    path = f"{link}/socket"
            made = _socket.socket(_socket.AF_UNIX)
            attach = made.bind if bind else made.connect
            try:
                attach(path)
            except OSError:
                made.close()
                raise
            return made
