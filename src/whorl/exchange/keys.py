"""The keys that must not travel with a session."""

import os
from collections.abc import Iterable, Mapping

from whorl.harness.screening import secrets_in
from whorl.home import Home
from whorl.log.lines import is_key
from whorl.models.credentials.keyring import Keyring
from whorl.models.providers import Providers
from whorl.models.transport import Transport


def keyring(home: Home, env: Mapping[str, str]) -> Keyring:
    return Keyring(home, env, Providers(home.models, env), Transport())


def known_keys(
    home: Home | None = None, env: Mapping[str, str] = os.environ, more: Iterable[str] = ()
) -> set[str]:
    """Those of `auth.json`, `models.json` and the environment. It runs no key command."""
    known = {*keyring(home or Home.locate(env), env).secrets, *more}
    return {*filter(is_key, known), *secrets_in(env, ())}
