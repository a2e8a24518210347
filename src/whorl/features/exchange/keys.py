"""The keys that must not travel with a session."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from whorl.core import mcp_servers
from whorl.core.home import Home, project_root
from whorl.core.log import session_summary
from whorl.core.secrets.redactor import Redactor
from whorl.models.credentials.keyring import Keyring
from whorl.models.providers import Providers
from whorl.models.transport import Transport


def keyring(home: Home, env: Mapping[str, str]) -> Keyring:
    return Keyring(home, env, Providers(home.models, env), Transport())


def known_keys(
    home: Home | None = None,
    env: Mapping[str, str] = os.environ,
    more: Iterable[str] = (),
    log: Path | None = None,
) -> set[str]:
    """Return the secrets of the home, the environment, the credential stores and `log`'s project.

    This blocks. It runs no key command.
    """
    home = home or Home.locate(env)
    directory = session_summary.directory_of(log) if log else None
    root = project_root(directory) if directory else home.path
    keys = keyring(home, env).secrets
    for server in mcp_servers.defined(home, root, lambda _: None):
        keys |= server.secrets(env, root)
    redactor = Redactor.for_session(env, directory, keys)
    redactor.add(*more)
    redactor.refresh()
    return redactor.known
