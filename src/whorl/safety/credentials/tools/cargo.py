"""Cargo: the tokens of private registries, and registries whose index is a git repository."""

import os
from collections.abc import Collection

from msgspec import Struct

from whorl.core.secrets.named_files import read_small
from whorl.core.text import decode
from whorl.safety.credentials import scopes
from whorl.safety.credentials.credential import STAND_IN, Login, Origin, path_of
from whorl.safety.credentials.survey import Survey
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


def find(survey: Survey, git: GitSettings, project: str, allowed: Collection[str]) -> None:
    """A cell can change the project's settings, so an index that they name counts only if it is `allowed`."""
    folder = survey.env.get("CARGO_HOME") or f"{survey.home}/.cargo"
    config, store = _file(folder, "config"), _file(folder, "credentials")
    settings = survey.parse_toml(config, survey.read(config), _Settings)
    tokens = survey.parse_toml(store, survey.read_store(store), _Settings)
    survey.trust(settings.http.cainfo)
    if os.path.isfile(store) and not survey.is_shown(store):
        survey.give_file("cargo-credentials.toml", "", in_place_of=store)
    indexes = project_indexes(survey, project) if allowed else {}
    indexes = {name: index for name, index in indexes.items() if address_of(index) in allowed}
    indexes |= {name: registry.index for name, registry in settings.registries.items() if registry.index}
    for name in {*indexes, *tokens.registries}:
        prefix = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}"
        index = survey.env.get(f"{prefix}_INDEX") or indexes.get(name, "")
        url = address_of(index)
        if Origin.of(url) is None:
            continue
        if index.startswith("sparse+"):
            requests = scopes.any_of(scopes.reads_under(path_of(url)), _CRATES)
        else:
            requests = _CRATES
            fetches = scopes.git_fetches(scopes.repository(path_of(url)))
            git.add(url, fetches)
            survey.add(url, fetches, git.login_for(url))  # for the git that is built into Cargo
        token = tokens.registries.get(name, _Registry()).token
        if token and f"{prefix}_TOKEN" not in survey.env:
            survey.add(url, requests, Login.token(token, scheme=""), store)
            survey.variables[f"{prefix}_TOKEN"] = STAND_IN  # without a token, Cargo would not even ask


def project_indexes(survey: Survey, project: str) -> dict[str, str]:
    """Return the index of each registry in the project's own settings, by name."""
    path = _file(f"{project}/.cargo", "config")
    settings = survey.parse_toml(path, decode(read_small(path)), _Settings)
    return {name: registry.index for name, registry in settings.registries.items()}


def address_of(index: str) -> str:
    return index.removeprefix("sparse+").rstrip("/")


def _file(folder: str, name: str) -> str:
    """Cargo prefers the old name of each file, which has no extension."""
    return f"{folder}/{name}" if os.path.isfile(f"{folder}/{name}") else f"{folder}/{name}.toml"
