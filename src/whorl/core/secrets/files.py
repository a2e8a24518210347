"""Reading the secrets in a project's `.env` files and key files, and in the user's credential stores."""

import base64
import functools
import io
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from whorl.core.secrets import notify_urls, private_keys, values
from whorl.core.secrets.named_files import paths_in, read_small
from whorl.core.secrets.project_search import ProjectSearch, Version, version_of
from whorl.core.text import decode

MOST_FOLDERS = 2000
_MOST_FOLLOWED = 500
_MOST_KEY_FILES = 200
_MOST_FILES_IN_A_STORE = 100

_CREDENTIALS_FILE = re.compile(
    r"\.env(?!\.(example|sample|template|dist)$)(\..*|rc)?|.*\.(env|p12|pfx|jks|keystore|kdbx)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.(netrc|pypirc|pgpass|htpasswd|git-credentials)|credentials(\.json)?"
)
_ENV_FILE = re.compile(r"\.env(?:rc)?(?:[._-].+)?|.+\.env|\.flaskenv|\.dev\.vars")
_PROJECT_STORES = {".npmrc", ".yarnrc.yml", ".pypirc", ".netrc", ".pgpass", ".git-credentials", "pip.conf"}
_EXAMPLE = re.compile(r"(?i)(?:^|[._-])(?:examples?|samples?|template|tmpl|tpl|dist|schema|defaults)\b")
_NO_SECRETS_IN_STORE = re.compile(r".*\.(?:pub|log|crt|db|lock)|known_hosts.*|authorized_keys.*")
_FOLDERS_WITH_SECRETS = re.compile(r"sso|cli|cache|legacy_credentials|.*@.*|keys|agent")
_FIELD = re.compile(
    r"""(?<![\w.-])(?=([\w.-]+)["']?(?:[ \t]*[:=>][ \t]*|[ \t]+)(?:"([^"\n]+)"|'([^'\n]+)'|([^\s<]+)))"""
)
"""A name and its value in any of the stores' formats: JSON, INI, TOML, YAML, XML and netrc."""
_PGPASS_LINE = re.compile(r"^[^\s:#]+:(?:\d+|\*):[^:\n]*:[^:\n]*:(.+)$", re.MULTILINE)
_LAST_WORD_ASSIGNED = re.compile(r"(?<![\w.-])([\w.-]+)[ \t]*[=:][ \t]*(\S+)[ \t]*$", re.MULTILINE)


class SecretFiles:
    """Follows the files that hold secrets. Looking again costs one `stat` for each file and folder."""

    def __init__(self, folders: Iterable[str] = (), stores: Iterable[str] = ()) -> None:
        self._project = ProjectSearch.shared(tuple(dict.fromkeys(folders)), _is_worth_reading)
        self._stores = list(stores)
        self._found_stores: list[str] = []
        self._above_stores: dict[str, Version] = {}
        self._followed: frozenset[str] = frozenset()
        self._named: deque[str] = deque()
        """Files to look in once for private keys, whatever their names."""
        self._named_by_latest_code: list[str] = []
        """These are looked in every time, since the code may write a key to one while it runs."""
        self.settings: Sequence[Path] = ()
        """Whorl's settings files, whose notification URLs are secrets."""
        self._versions: dict[str, Version] = {}
        self._key_versions: dict[str, Version] = {}
        """Apart from `_versions`, since a file that was only searched for keys may become a store."""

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
        for path in (*self._project.files(most_folders), *self._followed):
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
        if self._above_stores and all(version_of(path) == seen for path, seen in self._above_stores.items()):
            return self._found_stores
        self._above_stores = {}
        version = functools.cache(version_of)
        parents = {store: os.path.dirname(store) for store in self._stores}
        for folder in set(parents.values()):
            while version(folder) is None and folder != "/":
                folder = os.path.dirname(folder)
            self._above_stores[folder] = version(folder)
        self._found_stores = [
            store for store, parent in parents.items() if version(parent) and os.path.lexists(store)
        ]
        return self._found_stores


def _read_if_changed(path: str, versions: dict[str, Version]) -> str:
    version = version_of(path)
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
