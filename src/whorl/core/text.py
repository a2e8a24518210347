"""Reading text as people save it, and showing text that nobody has vetted."""

from __future__ import annotations

import os
import re

from whorl.core.screen import ESCAPES, Screen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_UNICODE = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
)
# With other single-byte code pages to choose from, a Western file with few accents is often taken for one.
_OLDER_ENCODINGS = ("cp1252", "iso8859-1", "cp932", "euc-jp", "gb18030", "big5", "cp949")
_SURE = 0.5
"""The confidence from which chardet's choice among those is trusted."""
# Not compiled here, since every command imports this module and few need them.
_CUT_WORD = r"\A\S{1,200}(?=\s)"
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


class Detection:
    """The encoding of a file."""

    def __init__(self, codec: str | None, is_guess: bool = False) -> None:
        self.codec = codec
        """None if the file is binary."""
        self.is_legacy = codec not in (*_UNICODE, None)
        self.is_guess = is_guess
        """Whether the file's bytes could as well be other letters, in another encoding."""

    def remark(self) -> str:
        """Return a warning for whoever reads the text, or "" if it needs none."""
        if not self.is_guess:
            return ""
        return f"The file is not UTF-8. It was read as {self.codec}, a guess, so letters may be wrong."


def encoding_of(data: bytes) -> str | None:
    """Return the name of the codec that a file is written in, or None if it is binary."""
    return detect_encoding(data).codec


def detect_encoding(data: bytes) -> Detection:
    # ASCII is UTF-8. chardet calls some of it a code page, in which an edit would then add letters.
    if data.isascii() and b"\0" not in data:
        return Detection("utf-8")
    import chardet  # slow to load

    found = chardet.detect(
        data.replace(b"\x1b", b" "),  # it would take a log with colours for binary
        include_encodings=_UNICODE + _OLDER_ENCODINGS,
        max_bytes=len(data) + 1,  # the only letter beyond ASCII may be the last
        compat_names=False,
    )
    codec = "utf-8" if found["encoding"] == "ascii" else found["encoding"]
    return Detection(codec, codec not in (*_UNICODE, None) and found["confidence"] < _SURE)


def decode(data: bytes) -> str:
    """Return the text of a file, without its BOM and with `\\n` line ends."""
    return unix_lines(data.decode(encoding_of(data) or "utf-8", "replace"))


def decode_output(data: bytes | bytearray) -> str:
    """Return a program's output as text. It is UTF-8, and any other byte is spelled out, as in `\\xe9`."""
    return data.decode("utf-8", "backslashreplace")


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def encodable(text: str) -> str:
    """Make text encodable as UTF-8, by joining surrogate pairs and replacing lone ones. It masks nothing."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def without_escapes(text: str) -> str:
    return re.sub(ESCAPES, "", text)


def as_shown(text: str) -> str:
    """Return a command's output as a terminal would leave it: no colours, and a progress bar's last state."""
    screen = Screen()
    data = screen.feed(text.encode("utf-8", "surrogatepass")) + screen.finish()
    return escaped_controls(data.decode("utf-8", "surrogatepass"))


def escaped_controls(text: str) -> str:
    """Spell out control characters, so that a terminal shows them and does not obey them."""
    return re.sub(_CONTROLS, lambda match: f"\\x{ord(match[0]):02x}", text.replace("\r\n", "\n"))


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def clip_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head_length = limit * 2 // 3
    head, tail = without_cut_words(text[:head_length], text[len(text) - limit + head_length :])
    return f"{head}\n[... {len(text) - len(head) - len(tail):,} characters left out ...]\n{tail}"


def without_cut_words(head: str, tail: str) -> tuple[str, str]:
    """Drop the part of a word on each side of a gap, since half a secret would not be masked."""
    return re.sub(_CUT_WORD, "", head[::-1])[::-1], re.sub(_CUT_WORD, "", tail)


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in "1 file" or "2,000 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(shown: list[str], total: int) -> str:
    """Name the first few of `total` things, as in "a, b and 3 more"."""
    more = f" and {total - len(shown):,} more" if total > len(shown) else ""
    return ", ".join(shown) + more


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def short_duration(seconds: float) -> str:
    """Return a time in whole units, as an age is shown."""
    for size, letter in ((86_400, "d"), (3600, "h"), (60, "m")):
        if seconds >= size:
            return f"{seconds // size:.0f}{letter}"
    return f"{max(seconds, 0):.0f}s"


def short_path(path: str) -> str:
    user = os.path.expanduser("~/")
    return f"~/{path.removeprefix(user)}" if path.startswith(user) else path


def typed_name(name: str | None, session: str) -> str:
    """Return a session as the user would type it in a command: by its name, or else by its id."""
    import shlex

    return shlex.quote(name) if name and not name.startswith("-") else session


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay rows out in columns, and return a line for each."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
