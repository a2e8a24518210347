"""Masking text that arrives in pieces, any of which may end in the middle of a secret."""

import asyncio
import re
from collections.abc import Callable

from whorl.core.secrets.redactor import Redactor
from whorl.core.text import without_escapes

_GATHERING_SECONDS = 0.02
_LONGEST_KEY = 8192
_MOST_BEFORE_A_GAP = 16 << 10
"""Nobody can read a flood, so no time goes into masking more of it than would fill some screens."""
_HARMLESS_WORD = re.compile(r"\W*+(?:[A-Za-z]{0,15}|[\d.,/]{0,9})\W*")
"""A word such as `Loading...` or `42%`, which is shown at once though more of it may follow."""
_FIRST_WORD = re.compile(rf"\S{{0,{_LONGEST_KEY}}}")


class MaskedStream:
    """Passes text on with its secrets masked. An end that could begin a secret waits for what follows."""

    def __init__(self, redactor: Redactor, emit: Callable[[str], None]) -> None:
        self._redactor, self._emit = redactor, emit
        self._waiting = ""
        self._is_after_gap = False
        self._sending: asyncio.Task[None] | None = None

    def write(self, text: str) -> None:
        if self._is_after_gap:
            text = _FIRST_WORD.sub("", text, count=1)
            self._is_after_gap = False
        self._waiting += text
        if self._sending is None:
            self._sending = asyncio.create_task(self._send())

    def skip(self) -> None:
        """Note that text is being left out here. The words on both sides go too: each may be half a key."""
        if not self._is_after_gap:
            kept = self._waiting[:_MOST_BEFORE_A_GAP]
            self._waiting = kept[: self._final_length(kept)]
            self._is_after_gap = True

    def stop(self) -> str:
        """Pass on nothing more until `flush` or `write`, and return the text that is waiting."""
        if self._sending:
            self._sending.cancel()
        self._sending = None
        return self._waiting

    def flush(self) -> None:
        """Pass on all that is waiting. The redactor must have learnt it."""
        self._pass_on(len(self.stop()))
        self._is_after_gap = False

    async def _send(self) -> None:
        held = None
        while self._waiting != held:
            await asyncio.sleep(_GATHERING_SECONDS)
            learnt = self._waiting
            await self._redactor.learn(learnt)
            length = self._final_length(self._waiting[: len(learnt)])
            self._pass_on(length)
            held = learnt[length:]
        self._sending = None

    def _pass_on(self, length: int) -> None:
        text, self._waiting = self._waiting[:length], self._waiting[length:]
        masked = self._redactor.mask_known(text)
        if "\x1b" in masked:  # `grep` may have highlighted part of a secret
            uncoloured = without_escapes(masked)
            if self._redactor.known_spans(uncoloured):
                masked = self._redactor.mask_known(uncoloured)
        if masked:
            self._emit(masked)

    def _final_length(self, text: str) -> int:
        """Return how much of a text reads the same whatever follows it."""
        start = max(0, len(text) - _LONGEST_KEY)
        end = text[start:]
        length = self._redactor.unfinished(end)
        last_word = end.rsplit(None, 1)[-1] if end[-1:].strip() else ""
        if len(last_word) < _LONGEST_KEY and not _HARMLESS_WORD.fullmatch(last_word):
            length = min(length, len(end) - len(last_word))
        header = end.rfind("-----BEGIN")
        if header > end.rfind("-----END") and "PRIVATE" in end[header:]:
            length = min(length, header)
        for secret_start, secret_stop in self._redactor.known_spans(end):
            if secret_start < length < secret_stop:
                length = secret_start
        return start + length
