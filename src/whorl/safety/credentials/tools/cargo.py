"""Cargo: the tokens of private registries, and registries whose index is a git repository."""

import os
from collections.abc import Collection

from msgspec import Struct

from whorl.core.secrets.named_files import read_small
from whorl.core.text import decode
from whorl.core.tool_paths import tool_path
from whorl.safety.credentials import scopes
from whorl.safety.credentials.credential import STAND_IN, Login, Origin, path_of
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.credentials.tools.git import GitSettings

_CRATES = scopes.downloads(r"(?:/[\w-]+/\d[^/?]*/download|\.crate)")


class _Registry(Struct):
    index: str = ""
    token: str = ""


class _Http(Struct, frozen=True):
    cainfo: str = ""


class _Settings(Struct):
    registries: dict[str, _Registry] = {}
    http: _Http = _Http()


def find(scan: ConfigScan, git: GitSettings, allowed: Collection[str]) -> None:
    """Record Cargo's logins. An index in the project's settings, which cells write, must be `allowed`."""
    folder = tool_path(scan.env, "CARGO_HOME")
    config, store = _file(folder, "config"), _file(folder, "credentials")
    settings = scan.parse_toml(config, scan.read(config), _Settings)
    tokens = scan.parse_toml(store, scan.read_store(store), _Settings)
    scan.trust(settings.http.cainfo)
    if os.path.isfile(store) and not scan.is_shown(store):
        scan.give_file("cargo-credentials.toml", "", in_place_of=store)
    indexes = project_indexes(scan) if allowed else {}
    indexes = {name: index for name, index in indexes.items() if address_of(index) in allowed}
    indexes |= {name: registry.index for name, registry in settings.registries.items() if registry.index}
    for name in {*indexes, *tokens.registries}:
        prefix = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}"
        index = scan.env.get(f"{prefix}_INDEX") or indexes.get(name, "")
        url = address_of(index)
        if Origin.of(url) is None:
            continue
        if index.startswith("sparse+"):
            requests = scopes.any_of(scopes.reads_under(path_of(url)), _CRATES)
        else:
            requests = _CRATES
            fetches = scopes.git_fetches(scopes.repository(path_of(url)))
            git.add(url, fetches)
            scan.add(url, fetches, git.login_for(url))  # for the git that is built into Cargo
        token = tokens.registries.get(name, _Registry()).token
        if token and f"{prefix}_TOKEN" not in scan.env:
            scan.add(url, requests, Login.token(token, scheme=""), store)
            scan.variables[f"{prefix}_TOKEN"] = STAND_IN  # without a token, Cargo would not even ask


def project_indexes(scan: ConfigScan) -> dict[str, str]:
    """Return the index of each registry in the project's own settings, by name."""
    path = _file(f"{scan.project}/.cargo", "config")
    settings = scan.parse_toml(path, decode(read_small(path)), _Settings)
    return {name: registry.index for name, registry in settings.registries.items()}


def address_of(index: str) -> str:
    return index.removeprefix("sparse+").rstrip("/")


def _file(folder: str, name: str) -> str:
    """Return the path of one of Cargo's files. It prefers the old name, which has no extension."""
    return f"{folder}/{name}" if os.path.isfile(f"{folder}/{name}") else f"{folder}/{name}.toml"
