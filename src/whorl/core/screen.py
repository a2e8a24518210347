"""Reducing a program's output to the lines that a terminal would be left with."""

from __future__ import annotations

import re

# Not compiled here, since every command imports this module and few need them.
ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([AB0]|[78=>])"
_UNFINISHED_ESCAPE = rb"(?:\x1b\][^\x07\x1b\n]*\x1b?|\x1b\[[0-?]*[ -/]*|\x1b\(?)\Z"
_LONGEST_ESCAPE = 2000
# One backspace is not a move: it is more often a `\b` that was meant for a pattern, and must stay in view.
_MOVES = rb"(\r|\x08+ +\x08+|\x08\x08+|\x1b\[\d{0,4}[ABDEFGJK])"
_SPINNER = rb"(?:[-\\|/]\x08){2,}"
_PROGRESS = (
    r"\d ?%|(?<![\d/])\d+/\d+(?![\d/])|/s\b|\.\.\.|[#=]{3}|[\u2500-\u259f\u2800-\u28ff]|^\s*[-\\|/]\s*$"
)
_COUNTER = rb"[A-Za-z]{3}:? +\d|\d +[A-Za-z]{3}"
_ROWS_IN_REACH = 100
_LONGEST_ROW = 1 << 16


class Screen:
    """Drops colours, and progress that later output overwrites. It holds only the last rows in memory."""

    def __init__(self) -> None:
        self._rows = [bytearray()]
        self._cursor = 0
        """The row that the next text goes to."""
        self._is_at_start = False
        """Whether the next text replaces that row."""
        self._unfinished = b""

    def feed(self, data: bytes) -> bytes:
        """Take more output, and return the text that nothing can overwrite any more."""
        data, self._unfinished = split_unfinished(self._unfinished + data)
        if b"\r" in data or b"\x1b" in data or b"\b" in data:
            self._draw(data.replace(b"\r\n", b"\n"))
        else:
            self._write(data)
        if len(self._rows[self._cursor]) > _LONGEST_ROW:
            return self._release_all()
        out_of_reach = self._rows[:-_ROWS_IN_REACH]
        del self._rows[:-_ROWS_IN_REACH]
        self._cursor = max(0, self._cursor - len(out_of_reach))
        return b"\n".join([*out_of_reach, b""])

    def finish(self) -> bytes:
        """Return all the text that is still held."""
        self._write(self._unfinished)
        self._unfinished = b""
        return self._release_all()

    def _release_all(self) -> bytes:
        rows, self._rows = self._rows, [bytearray()]
        self._cursor = 0
        return b"\n".join(rows)

    def _draw(self, data: bytes) -> None:
        escapes = re.compile(ESCAPES.encode() + b"|" + _SPINNER)
        for position, part in enumerate(re.split(_MOVES, data)):
            if position % 2 == 0:
                self._write(escapes.sub(b"", part))
            elif part == b"\r":
                self._is_at_start = True
            elif part.startswith(b"\b"):
                self._back_up(part)
            else:
                self._move(part[-1:], int(part[2:-1] or 0))

    def _write(self, text: bytes) -> None:
        while self._cursor < len(self._rows) - 1 and b"\n" in text:
            line, _, text = text.partition(b"\n")
            self._put(line)
            self._cursor += 1
            self._is_at_start = True
        first, newline, rest = text.partition(b"\n")
        self._put(first)
        if newline:
            # The lines that are already out of reach stay in one piece, which is much faster.
            self._rows += map(bytearray, rest.rsplit(b"\n", _ROWS_IN_REACH))
            self._cursor = len(self._rows) - 1
            self._is_at_start = False

    def _put(self, text: bytes) -> None:
        if text and self._is_at_start:
            self._is_at_start = False
            row = self._rows[self._cursor]
            if row is self._rows[-1] and not _is_replaced(row, text):  # some files end lines with a bare CR
                self._rows.append(bytearray())
                self._cursor += 1
            else:
                row.clear()
        self._rows[self._cursor] += text

    def _back_up(self, backspaces: bytes) -> None:
        row = self._rows[self._cursor]
        length = len(backspaces) - len(backspaces.lstrip(b"\b"))
        if row[-length:].isascii() and _is_progress(row[-length:]):
            del row[-length:]
        else:
            self._put(backspaces)

    def _move(self, letter: bytes, number: int) -> None:
        """Obey an escape that moves the cursor or erases. Erasing the whole screen is not obeyed."""
        row = self._rows[self._cursor]
        if letter in b"ABEF":
            step = -max(number, 1) if letter in b"AF" else max(number, 1)
            highest = max(0, len(self._rows) - _ROWS_IN_REACH)
            self._cursor = min(max(self._cursor + step, highest), len(self._rows) - 1)
            self._is_at_start = True
        elif (letter == b"G" and number <= 1) or (letter == b"D" and number >= len(row)):
            self._is_at_start = True
        elif letter == b"K" and (number or self._is_at_start):
            row.clear()
        elif letter == b"J" and not number:
            del self._rows[self._cursor + 1 :]
            self._move(b"K", 0)


def split_unfinished(data: bytes) -> tuple[bytes, bytes]:
    """Split off an escape at the end of some output, if the rest of it has still to come."""
    found = b"\x1b" in data and re.search(_UNFINISHED_ESCAPE, data[-_LONGEST_ESCAPE:])
    return (data[: -len(found[0])], found[0]) if found else (data, b"")


def _is_progress(text: bytearray) -> bool:
    return not text.strip() or re.search(_PROGRESS, text.decode(errors="replace")) is not None


def _is_replaced(row: bytearray, text: bytes) -> bool:
    """Return whether a row is progress, or a count that `text` updates, as in "step 9" and "step 10"."""
    if _is_progress(row):
        return True
    return bool(re.search(_COUNTER, row)) and re.split(rb"\d+", bytes(row)) == re.split(rb"\d+", text)
