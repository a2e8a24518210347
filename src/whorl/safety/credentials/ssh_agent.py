"""An ssh-agent of the session's, outside the sandbox: cells can sign in with a key, and cannot read it."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from whorl.core import processes
from whorl.core.errors import UsageError
from whorl.core.secrets.named_files import is_private_key

_SOCKET = "ssh-agent"
_LONGEST_SOCKET_PATH = 100
_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
# The agent ends when the host's end of the pipe closes, however the host ends.
# `-P` forbids it to load a library that a cell names.
_SCRIPT = f"ssh-agent -D -P '!*' -a {_SOCKET} </dev/null & exec >&-; read _; kill $!; wait"


class SshAgent:
    def __init__(self, folder: Path) -> None:
        """Keep the socket in `folder`. No cell may write there, or it could listen for the keys."""
        self._folder = folder
        self._process: processes.BlockingProcess | None = None
        self._keys: set[str] = set()
        self._loading = asyncio.Lock()
        self._shortcut: str | None = None

    @property
    def socket(self) -> str:
        """The path for `SSH_AUTH_SOCK`. One that is too long for a socket leads through a link."""
        path = self._folder / _SOCKET
        if len(bytes(path)) <= _LONGEST_SOCKET_PATH:
            return str(path)
        if self._shortcut is None:
            self._shortcut = tempfile.mkdtemp(prefix="whorl-", dir="/tmp")
            os.symlink(path, f"{self._shortcut}/{_SOCKET}")
        return f"{self._shortcut}/{_SOCKET}"

    async def add(self, key: str, env: Mapping[str, str]) -> None:
        """Load a key, starting the agent if need be. Raises `UsageError`."""
        async with self._loading:
            if key not in self._keys:
                await asyncio.to_thread(self._load, key, env)
                self._keys.add(key)

    async def keep_only(self, keys: Collection[str]) -> None:
        """End the agent if it holds any other key. The next `add` starts it again."""
        async with self._loading:
            if self._process and not self._keys.issubset(keys):
                await asyncio.to_thread(self._process.communicate)
                self._process = None
                self._keys.clear()

    def _load(self, key: str, env: Mapping[str, str]) -> None:
        if not (shutil.which("ssh-agent", path=env["PATH"]) and shutil.which("ssh-add", path=env["PATH"])):
            raise UsageError("ssh-agent is not installed. It comes with OpenSSH's client.")
        if self._process is None:
            self._start(env)
        added = processes.run_blocking(
            ["ssh-add", "-q", key],
            cwd=self._folder,
            env={"PATH": env["PATH"], "SSH_AUTH_SOCK": _SOCKET, "SSH_ASKPASS_REQUIRE": "never"},
            leads="session",  # so that it has no terminal on which to ask for a passphrase
        )
        if added.code:
            raise UsageError(
                f"ssh-add cannot load {key}. If it has a passphrase, add it to an ssh-agent of your own, "
                "and start Whorl where SSH_AUTH_SOCK is set."
            )

    async def close(self) -> None:
        if self._process:
            await asyncio.to_thread(self._process.communicate)
        if self._shortcut:
            shutil.rmtree(self._shortcut, ignore_errors=True)

    def _start(self, env: Mapping[str, str]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / _SOCKET).unlink(missing_ok=True)
        self._process = processes.start_blocking(
            ["/bin/sh", "-c", _SCRIPT],
            cwd=self._folder,
            env={"PATH": env["PATH"]},
            stdin=processes.PIPE,
            stdout=processes.PIPE,
            stderr=processes.DEVNULL,
        )
        assert self._process.stdout
        self._process.stdout.readline()  # which it writes once it listens


def private_keys(home: str) -> list[str]:
    """Return the keys in `~/.ssh`, starting with those that ssh tries unasked."""
    names = list(_USUAL_KEYS)
    with contextlib.suppress(OSError):
        names += sorted(os.listdir(f"{home}/.ssh"))
    paths = [f"{home}/.ssh/{name}" for name in dict.fromkeys(names)]
    return list(filter(is_private_key, paths))
