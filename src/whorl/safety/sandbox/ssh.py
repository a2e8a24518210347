"""Keeping ssh working while `~/.ssh` is hidden."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from whorl.core.secrets.stores import homes
from whorl.safety.sandbox.confinement.ssh_config import read_settings
from whorl.safety.sandbox.system_paths import Env

_SHARES_CONNECTIONS = re.compile(rb"^\s*ControlPath", re.IGNORECASE | re.MULTILINE)
_WITHOUT_SHARING = str(Path(__file__).with_name("programs") / "ssh")


def needed_paths(env: Env) -> Iterator[str]:
    """Yield what ssh needs in order to sign in through the user's agent. None of it is a private key."""
    yield env.get("SSH_AUTH_SOCK", "")
    for home in homes(env):
        folder = f"{home}/.ssh"
        yield from (f"{folder}/known_hosts", f"{folder}/config")
        with contextlib.suppress(OSError):
            yield from (f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(".pub"))
    for path, content in _settings(env).items():
        is_in_folder = any(path.startswith(os.path.realpath(f"{home}/.ssh") + "/") for home in homes(env))
        if is_in_folder and b"PRIVATE KEY" not in content:
            yield path


def variables(env: Env) -> dict[str, str]:
    """Stop git's ssh from sharing connections, since ssh gives up if it cannot make the socket for that."""
    if "GIT_SSH" in env or not any(map(_SHARES_CONNECTIONS.search, _settings(env).values())):
        return {}
    return {"GIT_SSH": _WITHOUT_SHARING}


def _settings(env: Env) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for home in homes(env):
        found |= read_settings(f"{home}/.ssh/config", home)
    return found
