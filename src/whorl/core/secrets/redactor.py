"""The one redactor: it knows a session's secrets, and puts the marker in their place."""

import asyncio
import base64
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from whorl.core.home import project_root
from whorl.core.secrets import shapes, stores, values
from whorl.core.secrets.files import MOST_FOLDERS, SecretFiles
from whorl.core.secrets.marker import MARKER
from whorl.core.secrets.matching import Matcher, Span, merged
from whorl.core.text import encodable

_FOLDERS_AT_FIRST = 30
_SHORTEST = 6
_SHORTEST_DISGUISED = 12
_QUICK_SECONDS = 0.001
_QUICK_LENGTH = 64 << 10
_BURST_SECONDS = 0.25
_SHARE_OF_TIME = 0.05


class Redactor:
    """Masks the values that it knows and the keys that it detects, which it knows from then on."""

    def __init__(self, keys: Collection[str] = ()) -> None:
        """`keys` are those of providers and servers. The collection may grow later."""
        self.files = SecretFiles()
        self._keys = keys
        self._directory = ""
        self._added: set[str] = set()
        self._matcher = ((0, 0), Matcher(()))
        self._reading = threading.Lock()
        self._paid_off_at = 0.0
        self._is_quick = False

    @classmethod
    def of(cls, secrets: Iterable[str]) -> "Redactor":
        """Make one that knows just these values."""
        redactor = cls()
        redactor.add(*secrets)
        return redactor

    @classmethod
    def for_session(cls, env: Mapping[str, str], cwd: Path | None, keys: Collection[str] = ()) -> "Redactor":
        """Make one that knows the environment's secrets. `refresh` reads the stores and the `.env` files."""
        folders = [str(cwd), str(project_root(cwd))] if cwd else []
        redactor = cls(keys)
        redactor.files = SecretFiles(folders, stores.paths(env))
        redactor._directory = str(cwd or "")
        found = {secret for name, value in env.items() for secret in values.secrets_of(name, value)}
        redactor.add(*found - values.account_names(env.items()))
        return redactor

    @classmethod
    async def open(
        cls, env: Mapping[str, str], cwd: Path, keys: Collection[str], settings: Sequence[Path] = ()
    ) -> "Redactor":
        """Make one for a session's first request, which must not wait for a search of a large project."""
        redactor = cls.for_session(env, cwd, keys)
        redactor.files.settings = settings
        await asyncio.to_thread(redactor.refresh, _FOLDERS_AT_FIRST)
        return redactor

    @property
    def known(self) -> set[str]:
        """All the values that it masks."""
        keys = filter(values.is_key, list(self._keys))
        return {*map(encodable, keys), *self._added.copy()}

    def add(self, *secrets: str) -> None:
        """Mask these values from now on, except any that is very short or part of the project's own path."""
        for secret in secrets:
            if len(secret) >= _SHORTEST and secret not in self._directory:
                self._added.add(encodable(secret))

    def holds(self, text: str) -> bool:
        """Tell whether a text holds a known secret, as it is or encoded for a URL, JSON or base64."""
        decoded = unquote(text)
        return any(self._current().spans(form) for form in {text, decoded, unquote(decoded)})

    def holds_disguised(self, text: str) -> bool:
        """Tell what `holds` does, and also find a secret that is respelled, reversed, or in hex or base32."""
        bare_text = _bare(unquote(text))
        disguises = (form for secret in self.known for form in _disguises(secret))
        return self.holds(text) or any(form in bare_text for form in disguises)

    def refresh(self, most_folders: int = MOST_FOLDERS) -> None:
        """Learn the secrets of the `.env` files and stores that have changed. This blocks."""
        with self._reading:
            began = time.thread_time()
            self.add(*self.files.new_values(most_folders))
            self._is_quick = most_folders == MOST_FOLDERS and time.thread_time() - began < _QUICK_SECONDS

    def refresh_within_budget(self) -> None:
        """Refresh, unless calls come so fast that refreshing would take over a twentieth of the time."""
        began = time.monotonic()
        if self._paid_off_at - began < _BURST_SECONDS / _SHARE_OF_TIME:
            self.refresh()
            self._paid_off_at = max(self._paid_off_at, began) + (time.monotonic() - began) / _SHARE_OF_TIME

    async def learn(self, text: str = "") -> None:
        """Refresh, and detect the keys in a text, off the event loop. `mask_known` then masks all of them."""

        def work() -> None:
            self.refresh()
            self._detect(text)

        if self._is_quick and len(text) <= _QUICK_LENGTH and not shapes.may_hold_keys(text):
            self.refresh()  # handing this to a thread would take longer
        else:
            await asyncio.to_thread(work)

    def mask(self, text: str) -> str:
        """Mask known values and detected keys. On an event loop, `learn` the text first: this may block."""
        return _masked(text, self.spans(text))

    def mask_known(self, text: str) -> str:
        """Mask known values alone."""
        return _masked(text, self.known_spans(text))

    def mask_keys(self, text: str) -> str:
        """Mask the keys of providers and servers alone."""
        return Redactor(self._keys).mask_known(text) if self.known_spans(text) else text

    def mask_strictly(self, text: str, is_code: bool = False) -> str:
        """Mask also what merely looks like a password. This is for text that is shared or kept for good."""
        if len(text) < _SHORTEST:
            return text
        return _masked(text, merged([*self.spans(text), *shapes.suspects_in(text, is_code)]))

    def spans(self, text: str) -> list[Span]:
        """Return what `mask` would replace, in order."""
        self._detect(text)
        return self.known_spans(text)

    def known_spans(self, text: str) -> list[Span]:
        """Return what `mask_known` would replace, in order."""
        return merged(self._current().spans(text))

    def may_mask(self, text: str) -> bool:
        """Tell quickly, and without the scanner, whether `mask` could change a text."""
        return bool(self.known_spans(text)) or shapes.may_hold_keys(text)

    def unfinished(self, text: str) -> int:
        """Return the position from which more text could complete a known value, or else the length."""
        return self._current().unfinished(text)

    def _detect(self, text: str) -> None:
        if shapes.may_hold_keys(text):
            self.add(*shapes.keys_in(self.mask_known(text)))

    def _current(self) -> Matcher:
        sizes = (len(self._keys), len(self._added))  # neither ever shrinks
        built_for, matcher = self._matcher
        if sizes != built_for:
            matcher = Matcher(self.known)
            self._matcher = (sizes, matcher)
        return matcher


def mask_strings(value: Any, mask: Callable[[str], str]) -> Any:
    """Apply `mask` to every string in JSON data. Images stay as they are."""
    match value:
        case str():
            return mask(value)
        case {"type": "image", "data": str()}:
            return value
        case dict():
            return {mask_strings(name, mask): mask_strings(member, mask) for name, member in value.items()}
        case list() | tuple():
            return [mask_strings(item, mask) for item in value]
    return value


def _disguises(secret: str) -> list[str]:
    """Return the other forms of a secret, as `_bare` spells them."""
    data = secret.encode()
    forms = map(_bare, (secret, secret[::-1], data.hex(), base64.b32encode(data).decode()))
    return [form for form in forms if len(form) >= _SHORTEST_DISGUISED]


def _bare(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _masked(text: str, spans: Iterable[Span]) -> str:
    pieces, position = [], 0
    for start, stop in spans:
        pieces.append(text[position:start])
        position = stop
    return MARKER.join([*pieces, text[position:]])
