"""`auth.json`: what `whorl login` has stored, by provider."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from whorl.core import files, jsonfile
from whorl.core.errors import UsageError, WhorlError

_VERSION = 1
_LONGEST_WAIT = 120.0


class _Entry(Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class StoredKey(_Entry, frozen=True, tag="api_key"):
    key: str
    """Written like an `apiKey`: the key, a variable's name or a `!command`."""
    base_url: str | None = None
    """The address that it was stored for, if a variable had moved the provider there."""


class Grant(_Entry, frozen=True, tag="chatgpt"):
    """The tokens of a ChatGPT sign-in."""

    client_id: str
    access: str
    refresh: str
    expires: float


Stored = StoredKey | Grant


class Logins:
    """A reading of `auth.json`. An entry of another program's type is kept, and never used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fields = jsonfile.read_object(path, _VERSION)
        self.entries: dict[str, Stored] = {}
        for name, value in self._fields.items():
            source = f"{path}, provider {name!r}"
            if not isinstance(value, str | dict):
                raise UsageError(f'{source}: write a key between quotes, or {{"key": "..."}}.')
            fields = {"type": "api_key", **({"key": value} if isinstance(value, str) else value)}
            if fields["type"] == "chatgpt":
                self.entries[name] = jsonfile.convert(fields, Grant, source)
            elif fields["type"] != "oauth":
                self.entries[name] = jsonfile.convert(fields, StoredKey, source)

    @property
    def names(self) -> list[str]:
        return list(self._fields)

    def tokens(self) -> Iterator[str]:
        """Yield the tokens of every sign-in, whichever program made it."""
        for value in self._fields.values():
            if isinstance(value, dict):
                yield from (value[key] for key in ("access", "refresh") if isinstance(value.get(key), str))

    async def put(self, name: str, entry: Stored | None) -> None:
        """Store an entry or remove one. Only for a `Logins` that `editing` gave."""
        if entry is None:
            del self._fields[name]
            self.entries.pop(name, None)
        else:
            self._fields[name] = msgspec.to_builtins(entry)
            self.entries[name] = entry
        await asyncio.to_thread(_write, self.path, {"version": _VERSION, **self._fields})


@contextlib.asynccontextmanager
async def editing(path: Path) -> AsyncIterator[Logins]:
    """Lock the file against other writers, and yield its contents. Readers need no lock."""
    descriptor = os.open(path.with_name(f".{path.name}.lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        # Polled, because a thread that waits in flock cannot be cancelled.
        deadline = asyncio.get_running_loop().time() + _LONGEST_WAIT
        while not files.try_lock(descriptor):
            if asyncio.get_running_loop().time() > deadline:
                raise WhorlError(f"Another process has kept {path} locked for {_LONGEST_WAIT:g} s.")
            await asyncio.sleep(0.02)
        yield Logins(path)
    finally:
        os.close(descriptor)


def _write(path: Path, fields: dict[str, Any]) -> None:
    target = path.resolve()  # a link into someone's dotfiles stays a link
    files.replace(target, json.dumps(fields, indent=2).encode() + b"\n")
    files.sync_folder(target.parent)
