"""A project's git remotes, and the record of those that appeared while a session's programs could write.

A session notes the remotes before its first program starts. Any other that is there when it ends, or when
the next session looks, may be a cell's. It counts only once the user has trusted it.
"""

import contextlib
import fcntl
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from whorl.core import files, jsonfile
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.hosts import formats, package_settings, patterns
from whorl.core.repository import git_folder

_ADDRESS_KEY = re.compile(r"(remote|submodule)\..*\.(url|pushurl|lfsurl)|lfs\.(url|pushurl)")
_REWRITING_KEY = re.compile(r"url\.(.*)\.(?:push)?insteadof")
_SCP_ADDRESS = re.compile(r"(?:[^/@]+@)?(\[[^]/]+\]|[^/:]+):(?!:|//).*")
_USERS_CONFIG = "/etc/gitconfig $XDG_CONFIG_HOME/git/config ~/.gitconfig $GIT_CONFIG_GLOBAL"


class Remote(Struct, frozen=True):
    host: str
    """For SSH, this may be an alias."""
    is_ssh: bool


class _Watch(Struct):
    pid: int
    project: str
    before: set[str]
    """The digests of the remotes' addresses, which may hold passwords."""


class _Record(Struct):
    watches: dict[str, _Watch] = {}
    """By session, those whose programs may be running."""
    doubted: dict[str, set[str]] = {}
    """By project, as digests."""
    version: int = 1


def begin(home: Home, project: Path, session: str) -> list[str]:
    """Start to watch the remotes for a session, and return the addresses of those that are the user's own."""
    addresses = _addresses(project)
    with _changing(home) as record:
        for name, watch in list(record.watches.items()):
            is_over = name == session or not _is_alive(watch.pid)
            if is_over or _are_related(watch.project, project):
                _doubt_new_ones(record, watch)
            if is_over:
                del record.watches[name]
        record.watches[session] = _Watch(os.getpid(), str(project), set(map(_digest, addresses)))
        doubted = _doubted(record, project)
    return [address for address in addresses if _digest(address) not in doubted]


def end(home: Home, session: str) -> None:
    """End a session's watch. The remotes that appeared during it stay in doubt."""
    with _changing(home) as record:
        if watch := record.watches.pop(session, None):
            _doubt_new_ones(record, watch)


def asked_for(home: Home, project: Path) -> dict[str, bool]:
    """Return the hosts of the remotes that a cell may have set, as claims for the user to trust."""
    record = _read(home)
    addresses = _addresses(project)
    doubted = _doubted(record, project)
    for watch in record.watches.values():
        if _are_related(watch.project, project):
            doubted |= set(map(_digest, addresses)) - watch.before
    sure = {remote_at(address) for address in addresses if _digest(address) not in doubted}
    unsure = set(map(remote_at, addresses)) - sure
    hosts = sorted(remote.host for remote in unsure if remote)
    return {package_settings.claim(host): True for host in hosts}


def rewritten(addresses: Iterable[str], env: Mapping[str, str]) -> set[str]:
    """Return the addresses, and what `insteadOf` in the user's own git config makes of them."""
    found = set(addresses)
    for path in package_settings.paths(_USERS_CONFIG, env):
        for key, prefix in _config(path):
            if match := _REWRITING_KEY.fullmatch(key):
                found |= {match[1] + url.removeprefix(prefix) for url in found if url.startswith(prefix)}
    return found


def remote_at(address: str) -> Remote | None:
    """Return the host of a remote's address, or None for a path."""
    if match := _SCP_ADDRESS.fullmatch(address):
        host = patterns.canonical(match[1])
        return Remote(host, is_ssh=True) if host else None
    host = patterns.host_of(address)
    return Remote(host, is_ssh="ssh" in address.partition("://")[0]) if host else None


def _addresses(project: Path) -> list[str]:
    folder = git_folder(str(project))
    addresses = []
    for key, value in _config(Path(folder, "config")) if folder else []:
        if _ADDRESS_KEY.fullmatch(key):
            addresses.append(value)
        elif match := _REWRITING_KEY.fullmatch(key):
            addresses.append(match[1])
    return [address for address in addresses if remote_at(address) or ":" in address]


def _config(path: Path) -> list[tuple[str, str]]:
    try:
        return formats.read(path, formats.git_config)
    except UsageError:  # git will say what is wrong with it
        return []


def _doubt_new_ones(record: _Record, watch: _Watch) -> None:
    if new := set(map(_digest, _addresses(Path(watch.project)))) - watch.before:
        record.doubted.setdefault(watch.project, set()).update(new)


def _doubted(record: _Record, project: Path) -> set[str]:
    """Return the digests in doubt for a project, and for projects that have gone and may have moved here."""
    found = set[str]()
    for other, digests in record.doubted.items():
        if _are_related(other, project) or not os.path.exists(other):
            found |= digests
    return found


def _are_related(other: str, project: Path) -> bool:
    """Tell whether they are one checkout, or worktrees of one repository."""
    return (git_folder(other) or other) == (git_folder(str(project)) or str(project))


def _digest(address: str) -> str:
    return hashlib.sha256(address.encode(errors="replace")).hexdigest()[:32]


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _read(home: Home) -> _Record:
    path = home.path / "remotes.json"
    return jsonfile.convert(jsonfile.read_object(path), _Record, str(path))


@contextlib.contextmanager
def _changing(home: Home) -> Iterator[_Record]:
    with open(home.path / "remotes.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        record = _read(home)
        yield record
        files.replace(home.path / "remotes.json", msgspec.json.encode(record), durable=False)
