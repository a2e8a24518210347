"""The keys that must not travel with a session."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from whorl import mcp_servers
from whorl.harness.screening import secrets_in
from whorl.home import Home, project_root
from whorl.log import card
from whorl.models.credentials.keyring import Keyring
from whorl.models.providers import Providers
from whorl.models.transport import Transport
from whorl.secrets.values import is_key


def keyring(home: Home, env: Mapping[str, str]) -> Keyring:
    return Keyring(home, env, Providers(home.models, env), Transport())


def known_keys(
    home: Home | None = None,
    env: Mapping[str, str] = os.environ,
    more: Iterable[str] = (),
    log: Path | None = None,
) -> set[str]:
    """Those of the home, the environment, and the MCP servers of `log`'s project. It runs no key command."""
    home = home or Home.locate(env)
    known, root = (
        {*keyring(home, env).secrets, *more},
        project_root(card.directory_of(log)) if log else home.path,
    )
    for server in mcp_servers.defined(home, root, lambda _: None):
        known |= server.secrets(env, root)
    return {*filter(is_key, known), *secrets_in(env, ())}
