"""Reading the secrets in a project's `.env` files and key files, and in the user's credential stores."""

import base64
import functools
import io
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dotenv.parser import Binding, parse_stream

from whorl.core.files import version as file_version
from whorl.core.secrets import notify_urls, private_keys, values
from whorl.core.secrets.named_files import paths_in, read_small
from whorl.core.text import decode

MOST_FOLDERS = 2000
_MOST_FOLLOWED = 500
_MOST_KEY_FILES = 200
_CLOCK_TICK_NANOSECONDS = 10_000_000
_MOST_FILES_IN_A_STORE = 100

_CREDENTIALS_FILE = re.compile(
    r"\.env(?!\.(example|sample|template|dist)$)(\..*|rc)?|.*\.(env|p12|pfx|jks|keystore|kdbx)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.(netrc|pypirc|pgpass|htpasswd|git-credentials)|credentials(\.json)?"
)
_ENV_FILE = re.compile(r"\.env(?:rc)?(?:[._-].+)?|.+\.env|\.flaskenv|\.dev\.vars")
_PROJECT_STORES = {".npmrc", ".yarnrc.yml", ".pypirc", ".netrc", ".pgpass", ".git-credentials", "pip.conf"}
_EXAMPLE = re.compile(r"(?i)(?:^|[._-])(?:examples?|samples?|template|tmpl|tpl|dist|schema|defaults)\b")
_NOT_THE_PROJECTS_OWN = {
    *(".git", ".hg", "node_modules", "__pycache__", ".venv", "venv", "site-packages", ".tox", ".cache"),
    *(".mypy_cache", ".ruff_cache", ".pytest_cache", ".next", ".gradle", "target", "vendor", ".whorl"),
}
_NO_SECRETS_IN_STORE = re.compile(r".*\.(?:pub|log|crt|db|lock)|known_hosts.*|authorized_keys.*")
_FOLDERS_WITH_SECRETS = re.compile(r"sso|cli|cache|legacy_credentials|.*@.*|keys|agent")
_FIELD = re.compile(
    r"""(?<![\w.-])(?=([\w.-]+)["']?(?:[ \t]*[:=>][ \t]*|[ \t]+)(?:"([^"\n]+)"|'([^'\n]+)'|([^\s<]+)))"""
)
"""A name and its value in any of the stores' formats: JSON, INI, TOML, YAML, XML and netrc."""
_PGPASS_LINE = re.compile(r"^[^\s:#]+:(?:\d+|\*):[^:\n]*:[^:\n]*:(.+)$", re.MULTILINE)
_LAST_WORD_ASSIGNED = re.compile(r"(?<![\w.-])([\w.-]+)[ \t]*[=:][ \t]*(\S+)[ \t]*$", re.MULTILINE)

_Version = tuple[int, int, int, int] | None


class _Search(NamedTuple):
    """What a search of the project's folders found."""

    most_folders: int
    files: list[str]
    versions: dict[str, tuple[int, int, int] | None]
    """Each folder's version. None if it has to be looked at again in any case."""

    def still_holds(self, most_folders: int) -> bool:
        """Tell whether a new search would find the same. This runs after every cell, so it does no more."""
        seen = list(self.versions.values())
        if most_folders != self.most_folders or None in seen:
            return False
        return seen == list(map(file_version, self.versions))


class SecretFiles:
    """Follows the files that hold secrets. Looking again costs one `stat` for each file and folder."""

    def __init__(self, folders: Iterable[str] = (), stores: Iterable[str] = ()) -> None:
        self._folders = list(dict.fromkeys(folders))
        self._stores = list(stores)
        self._found_stores: list[str] = []
        self._above_stores: dict[str, _Version] = {}
        self._followed: frozenset[str] = frozenset()
        self._named: deque[str] = deque()
        """Files to look in once for private keys, whatever their names."""
        self._named_by_latest_code: list[str] = []
        """These are looked in every time, since the code may write a key to one while it runs."""
        self.settings: Sequence[Path] = ()
        """Whorl's settings files, whose notification URLs are secrets."""
        self._versions: dict[str, _Version] = {}
        self._key_versions: dict[str, _Version] = {}
        """Apart from `_versions`, since a file that was only searched for keys may become a store."""
        self._listings: dict[str, tuple[_Version, list[str], list[str]]] = {}
        self._search = _Search(0, [], {})

    def follow(self, path: str) -> None:
        """Follow one more file if it is a `.env` file or a store. It may lie outside the folders.

        Any other file is searched for private keys at the next look.
        """
        if _may_hold_secrets(os.path.basename(path)) and len(self._followed) < _MOST_FOLLOWED:
            self._followed |= {path}
        else:
            self._named.append(path)

    def follow_named_in(self, code: str, folder: Path) -> None:
        """Follow each file that some code or a command names, starting from a folder."""
        names = (os.path.expanduser(name) if name.startswith("~/") else name for name in paths_in(code))
        self._named_by_latest_code = [os.path.join(folder, name) for name in names if "\0" not in name]
        for path in self._named_by_latest_code:
            self.follow(path)

    def new_values(self, most_folders: int = MOST_FOLDERS) -> set[str]:
        """Return the secrets in the files that are new or have changed since the last call."""
        found: set[str] = set()
        key_files = []
        for path in (*self._project_files(most_folders), *self._followed):
            if not _may_hold_secrets(os.path.basename(path)):
                key_files.append(path)
            elif text := _read_if_changed(path, self._versions):
                is_store = os.path.basename(path) in _PROJECT_STORES
                found.update(in_store(text) if is_store else in_env_file(text))
        for settings in self.settings:
            if _read_if_changed(str(settings), self._versions):
                found.update(notify_urls.in_settings(settings))
        for store in self._existing_stores():
            for path in _files_of(store):
                if text := _read_if_changed(path, self._versions):
                    found.update(in_store(text))
        del key_files[_MOST_KEY_FILES:]
        while self._named:
            key_files.append(self._named.popleft())
        for path in {*key_files, *self._named_by_latest_code}:
            found.update(private_keys.bodies_in(_read_if_changed(path, self._key_versions)))
        return found

    def _existing_stores(self) -> list[str]:
        """Return the stores that exist. None can appear without changing the nearest folder above it."""
        if self._above_stores and all(_version(path) == seen for path, seen in self._above_stores.items()):
            return self._found_stores
        self._above_stores = {}
        version_of = functools.cache(_version)
        parents = {store: os.path.dirname(store) for store in self._stores}
        for folder in set(parents.values()):
            while version_of(folder) is None and folder != "/":
                folder = os.path.dirname(folder)
            self._above_stores[folder] = version_of(folder)
        self._found_stores = [
            store for store, parent in parents.items() if version_of(parent) and os.path.lexists(store)
        ]
        return self._found_stores

    def _project_files(self, most_folders: int) -> list[str]:
        """Return the project's `.env` files, stores and likely key files, nearest first."""
        if not self._search.still_holds(most_folders):
            self._search = self._search_project(most_folders)
        return self._search.files

    def _search_project(self, most_folders: int) -> _Search:
        waiting = deque(self._folders)
        search = _Search(most_folders, [], {})
        while waiting and len(search.versions) < most_folders:
            folder = waiting.popleft()
            if folder not in search.versions:
                version = _version(folder)
                files, subfolders = self._listing(folder, version)
                is_listed = folder in self._listings and self._listings[folder][0] == version
                search.versions[folder] = _settled(version) if is_listed else None
                search.files.extend(files)
                waiting += subfolders
        return search

    def _listing(self, folder: str, version: _Version) -> tuple[list[str], list[str]]:
        try:
            if folder not in self._listings or self._listings[folder][0] != version:
                with os.scandir(folder) as listing:
                    entries = list(listing)
                files = [entry.path for entry in entries if _is_worth_reading(entry.name)]
                subfolders = [entry.path for entry in entries if is_own_folder(entry)]
                self._listings[folder] = (version, files, subfolders)
        except OSError:
            return [], []
        return self._listings[folder][1:]


def _read_if_changed(path: str, versions: dict[str, _Version]) -> str:
    version = _version(path)
    if versions.get(path) == version:
        return ""
    versions[path] = version
    return decode(read_small(path))


def is_credentials_file(name: str) -> bool:
    """Tell whether a file of this name exists to hold secrets, so that no part of it may be shared."""
    return _CREDENTIALS_FILE.fullmatch(name) is not None


def is_env_file(name: str) -> bool:
    """Tell whether a file of this name holds real settings, as `.env.local` does and `.env.example` not."""
    return bool(_ENV_FILE.fullmatch(name)) and not _EXAMPLE.search(name)


def _may_hold_secrets(name: str) -> bool:
    return is_env_file(name) or name in _PROJECT_STORES


def _is_worth_reading(name: str) -> bool:
    return _may_hold_secrets(name) or private_keys.is_likely_file(name)


def is_own_folder(entry: os.DirEntry[str]) -> bool:
    """Tell whether an entry is a folder of the project's own, and not one of packages or caches."""
    return entry.name not in _NOT_THE_PROJECTS_OWN and entry.is_dir(follow_symlinks=False)


def in_env_file(text: str) -> set[str]:
    """Return the secrets in a `.env` file, with those that are commented out or on a malformed line."""
    bindings = list(parse_stream(io.StringIO(text)))
    names = values.account_names((binding.key or "", binding.value or "") for binding in bindings)
    return set(_in_bindings(bindings)) - names


def _in_bindings(bindings: Iterable[Binding]) -> Iterator[str]:
    for binding in bindings:
        if binding.key and binding.value:
            yield from values.secrets_of(binding.key, binding.value)
            if _is_token(binding.value) and not re.search(r"(?i)public|publishable|(?:^|_)id$", binding.key):
                yield binding.value
        # Programs disagree about escapes and comments, so the value counts as it is written too.
        for name, written in _LAST_WORD_ASSIGNED.findall(binding.original.string):
            yield from values.secrets_of(name, written.strip("\"'"))


def in_store(text: str) -> Iterator[str]:
    """Yield the secrets in a credential store, whatever its format."""
    if bodies := list(private_keys.bodies_in(text)):
        yield from bodies
        return
    yield from values.url_passwords(text)
    for name, *spellings in _FIELD.findall(text):
        value = "".join(spellings)
        yield from values.secrets_of(name, value)
        if name in ("auth", "_auth"):  # Docker and npm keep `user:password` in base64
            yield from filter(values.is_password, (value, _password_in_base64(value)))
        elif _is_token(value):
            yield value
    for password in _PGPASS_LINE.findall(text):
        yield from filter(values.is_password, (password, re.sub(r"\\(.)", r"\1", password)))
    if re.fullmatch(r"[\w.+/=-]+", text.strip()) and values.is_key(text.strip()):
        yield text.strip()


def _is_token(value: str) -> bool:
    """Tell whether a value is a secret whatever its name. A hash or a UUID, which has one case, is not."""
    has_both_cases = value not in (value.lower(), value.upper())
    is_one_word = re.fullmatch(r"[\w+=-][\w.+/=-]*", value) is not None
    return has_both_cases and is_one_word and values.looks_random(value, 16)


def _password_in_base64(encoded: str) -> str:
    try:
        return base64.b64decode(encoded).decode().partition(":")[2]
    except ValueError:
        return ""


def _files_of(store: str) -> list[str]:
    """Return a store's files. Of a folder such as `~/.aws`, they are its own and its caches of tokens."""
    if not os.path.isdir(store):
        return [store]
    if os.path.basename(store) in (".whorl", ".prime"):  # these hold sessions too
        return [f"{store}/auth.json", f"{store}/agent/auth.json"]
    found: list[str] = []
    for folder, subfolders, names in os.walk(store):
        subfolders[:] = filter(_FOLDERS_WITH_SECRETS.fullmatch, subfolders)
        found += [f"{folder}/{name}" for name in names if not _NO_SECRETS_IN_STORE.fullmatch(name)]
    return found[:_MOST_FILES_IN_A_STORE]


def _settled(version: _Version) -> tuple[int, int, int] | None:
    """Return a version as `file_version` gives it, unless a later change could have the same."""
    if version is None:
        return None
    inode, size, changed, recent_mark = version
    return None if recent_mark else (inode, size, changed)


def _version(path: str) -> _Version:
    """Return something that changes whenever a file or folder does, or None if there is none."""
    version = file_version(path)
    if version is None:
        return None
    # The file system's clock is coarse, so a second change soon after the first may leave the same time.
    is_recent = abs(time.time_ns() - version[-1]) < _CLOCK_TICK_NANOSECONDS
    return *version, time.monotonic_ns() if is_recent else 0
