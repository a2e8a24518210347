"""A job's output: keeping it, showing its end, and searching what is new in it."""

import codecs
import contextlib
import re
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from whorl.core import text
from whorl.core.screen import split_unfinished
from whorl.kernel.spool import KEPT, Spool

_QUIET = 0.05
"""Seconds to wait when a match reaches the end of the output, as "port 80" may become "port 8080"."""


class JobOutput:
    """One thread writes, while any other may read."""

    def __init__(self, path: Path) -> None:
        self._spool = Spool(path)
        self._lock = threading.Lock()
        self._written_at = 0.0
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._decoded = 0
        """How many bytes have been added to `_unmatched`."""
        self._unmatched = ""
        """The text since the last match. Progress is not collapsed in it, so that it only ever grows."""
        self._ends_with_return = False

    @property
    def size(self) -> int:
        return self._spool.size

    def write(self, data: bytes) -> None:
        with self._lock:
            self._spool.write(data)
            self._written_at = time.monotonic()

    def finish(self, as_shown: bool) -> str:
        """Return all the output. Unless `as_shown`, it is exact, since code may use it as data."""
        with self._lock:
            self._spool.close()
            whole = self._spool.whole()
        return text.as_shown(whole) if as_shown else whole

    def last_lines(self, number: int | None) -> str:
        """Return the last lines as a terminal would show them, or with None all of them."""
        if number is not None:
            with self._lock:
                recent = self._spool.since(max(0, self.size - KEPT))
            lines = text.as_shown(text.decode_output(recent)).rstrip().split("\n")
            if len(lines) > number or len(recent) < KEPT:
                return "\n".join(lines[-number:])
        with self._lock:
            whole = self._spool.whole()
        shown = text.as_shown(whole).rstrip()
        return shown if number is None else "\n".join(shown.rsplit("\n", number)[-number:])

    def excerpt(self, lines: int, length: int) -> tuple[str, str]:
        """Return the last lines, in at most `length` characters, and in words what that leaves out."""
        whole = self.last_lines(None)
        end = "\n".join(whole[-length - 1 :].split("\n")[-lines:])
        if len(end) > length:
            end = end.partition("\n")[2] or text.without_cut_words("", end[1:])[1]
        before = whole.count("\n", 0, len(whole) - len(end))
        missing = [f"lines 1-{before}" if before > 1 else "line 1"] if before else []
        if len(end) < len(whole) and whole[-len(end) - 1] != "\n":
            missing.append(f"the start of line {before + 1}")
        return end, " and ".join(missing)

    def is_mid_line(self) -> bool:
        """Return whether the output ends inside a line, as a prompt does."""
        with self._lock:
            recent = self._spool.since(max(0, self.size - 1000))
        return bool(text.as_shown(text.decode_output(recent)).rpartition("\n")[2].strip())

    def searcher(self, pattern: str | re.Pattern[str]) -> Callable[[bool], re.Match[str] | None]:
        """Return a function that takes the next match, if there is one. Pass it True on the last try."""
        readings = _readings(pattern)
        searched = -1

        def search(is_last_try: bool) -> re.Match[str] | None:
            nonlocal searched
            with self._lock:
                if searched == self.size:
                    return None
                size = self.size
                is_quiet = is_last_try or time.monotonic() - self._written_at > _QUIET
                self._decode()
            unmatched = self._unmatched
            match = next(filter(None, (reading.search(unmatched) for reading in readings)), None)
            if match is None:
                searched = size
                self._unmatched = unmatched[-KEPT:]
            elif is_quiet or match.end() < len(unmatched):
                self._unmatched = unmatched[match.end() :]
                return match
            return None

        return search

    def _decode(self) -> None:
        data, unfinished = split_unfinished(self._spool.since(self._decoded))
        self._decoded = self.size - len(unfinished)
        if new := text.without_escapes(self._decoder.decode(data)):
            is_second_half = self._ends_with_return and new.startswith("\n")
            self._ends_with_return = new.endswith("\r")
            self._unmatched += text.unix_lines(new[is_second_half:])


def _readings(pattern: str | re.Pattern[str]) -> list[re.Pattern[str]]:
    """Return the pattern as a regular expression if it is one, and then as plain text, such as "(Pdb) "."""
    if not isinstance(pattern, str):
        return [pattern]
    readings = [re.compile(re.escape(pattern))]
    with contextlib.suppress(re.error), warnings.catch_warnings(action="ignore"):
        readings.insert(0, re.compile(pattern, re.MULTILINE))
    return readings
