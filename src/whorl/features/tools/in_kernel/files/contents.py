"""Loading a file, which every read does, and turning a changed text back into the file's own bytes."""

import codecs
import difflib
import errno
import functools
import hashlib
import os
import re
from pathlib import Path

from whorl.core import size_limits
from whorl.core.errors import WhorlError
from whorl.core.images import is_image
from whorl.core.paths import as_on_disk
from whorl.core.text import Detection, decode_output, detect_encoding, unix_lines
from whorl.features.tools import stubs
from whorl.features.tools.in_kernel.files.arguments import PathName
from whorl.kernel.inside.link import link

LARGEST_FILE = 256 * size_limits.MIB
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_PRIVATE_KEY = re.compile(rb"(?s)-----BEGIN [A-Z ]*PRIVATE KEY.{1,16000}?-----END [A-Z ]*-----")
_MOST_KEYS = 200
_MANY_LINES = 500
_MOST_COMPARED_LINES = 20_000

_seen: dict[Path, bytes] = {}
"""A digest of each file, as the model last read or wrote it."""
_stated_encodings: dict[Path, str] = {}

Difference = tuple[int, int, int, int]
"""Where some old lines start and stop, and where the new lines that replace them do."""


class EditError(WhorlError, ValueError):
    pass


class Content:
    """A file as it was when it was loaded."""

    def __init__(self, name: str, data: bytes | None) -> None:
        self.name = name
        self.path = Path(os.path.realpath(os.path.expanduser(name)))
        self.exists = data is not None
        self.data = data or b""

    @property
    def is_pdf(self) -> bool:
        return self.data.startswith(b"%PDF-")

    @property
    def is_text(self) -> bool:
        return not (self.is_pdf or is_image(self.data)) and self.encoding.codec is not None

    @functools.cached_property
    def encoding(self) -> Detection:
        if self.path in _stated_encodings:
            return Detection(_stated_encodings[self.path], is_guess=False)
        return detect_encoding(self.data)

    @functools.cached_property
    def text(self) -> str:
        """The text, without its BOM and with `\\n` line ends."""
        return unix_lines(self._decoded.removeprefix("\ufeff"))

    def mark_seen(self) -> None:
        _seen[self.path] = hashlib.sha256(self.data).digest()

    def staleness(self) -> list[str]:
        """Return a warning if the file has changed since the model last read or wrote it."""
        if not self.exists or _seen.get(self.path) in (None, hashlib.sha256(self.data).digest()):
            return []
        return [f"Note: {self.name} had changed since you last read or wrote it."]

    def encoded(self, text: str) -> bytes:
        """Return the file's bytes with this text. A line that stays keeps its bytes, and any its line end."""
        old = _LINE.findall(self._decoded.removeprefix("\ufeff"))
        new = _LINE.findall(text.removeprefix("\ufeff") if self.exists else text)
        position = self._size(["\ufeff"]) if self._decoded.startswith("\ufeff") else 0
        pieces = [self.data[:position]]
        done = 0
        for start, stop, new_start, new_stop in differences(_LINE.findall(self.text), new):
            kept = self._size(old[done:start])
            pieces.append(self.data[position : position + kept])
            position += kept + self._size(old[start:stop])
            for offset, line in enumerate(new[new_start:new_stop]):
                if "\r" not in text:
                    line = line.replace("\n", _line_end(old, min(start + offset, max(start, stop - 1))))
                pieces.append(self._encode(line))
            done = stop
        return b"".join([*pieces, self.data[position:]])

    @functools.cached_property
    def _codec(self) -> str:
        """The codec, in a form that reads a BOM as a character and never writes one itself."""
        codec = self.encoding.codec
        if codec is None or not self.is_text:
            raise EditError(f"{self.name} is not a text file.")
        if codec in ("utf-16", "utf-32"):
            return f"{codec}-le" if self.data.startswith(b"\xff\xfe") else f"{codec}-be"
        return "utf-8" if codec == "utf-8-sig" else codec

    @functools.cached_property
    def _decoded(self) -> str:
        return self.data.decode(self._codec, "surrogateescape")

    @functools.cached_property
    def _characters(self) -> set[str]:
        return set(self._decoded)

    def _size(self, lines: list[str]) -> int:
        return len("".join(lines).encode(self._codec, "surrogateescape"))

    def _encode(self, line: str) -> bytes:
        """Encode a new line. Under a guessed encoding, only the file's own letters have known bytes."""
        doubtful = line if self.encoding.is_guess else ""
        for letter in doubtful:
            if not (letter.isascii() or letter in self._characters):
                raise EditError(
                    f"{self.name} is not UTF-8, and its encoding is unclear, so {letter!r} might be written "
                    f"wrongly. Find the one in which read({self.name!r}, encoding={self._codec!r}) shows "
                    "the right letters, and then repeat this change."
                )
        try:
            return line.encode(self._codec, "surrogateescape")
        except UnicodeEncodeError as error:
            letter = error.object[error.start]
            raise EditError(
                f"{self.name} is in {self._codec}, which has no {letter!r}. "
                "Write it as an escape, or convert the file to UTF-8 first."
            ) from None


def load(path: PathName, encoding: str | None = None, may_be_missing: bool = False) -> Content:
    """Load a file. An `encoding` holds for later loads too, until the file is converted."""
    name = as_on_disk(os.fspath(path))
    try:
        content = Content(name, size_limits.read(os.path.expanduser(name), LARGEST_FILE))
    except FileNotFoundError:
        if not may_be_missing:
            raise FileNotFoundError(errno.ENOENT, f"No such file: {name!r}.{_similar_names(name)}") from None
        content = Content(name, None)
    mask_private_keys(content.data)
    if encoding:
        _stated_encodings[content.path] = codecs.lookup(encoding).name
    elif content.path in _stated_encodings and not detect_encoding(content.data).is_legacy:
        del _stated_encodings[content.path]
    return content


def mask_private_keys(data: bytes) -> None:
    """Tell the host of the private keys in a file, since it would not recognise a few lines of one."""
    if link.connected and (keys := _PRIVATE_KEY.findall(data)):
        link.call(stubs.hold_keys(decode_output(b"\n".join(keys[:_MOST_KEYS])))).result()


def differences(old: list[str], new: list[str]) -> list[Difference]:
    """Compare two lists of lines. Their equal ends are passed over first, so a large file costs little."""
    most = min(len(old), len(new))
    head = next((index for index in range(most) if old[index] != new[index]), most)
    tail = next((index for index in range(most - head) if old[-1 - index] != new[-1 - index]), most - head)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) == len(new) > _MANY_LINES:  # as after a renaming, for which difflib takes quadratic time
        changed = [head + index for index, line in enumerate(old) if line != new[index]]
        if len(changed) <= len(old) * 0.6:
            return [(index, index + 1, index, index + 1) for index in changed]
    if len(old) > _MOST_COMPARED_LINES:
        return [(head, head + len(old), head, head + len(new))]
    return [
        (head + start, head + stop, head + new_start, head + new_stop)
        for kind, start, stop, new_start, new_stop in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if kind != "equal"
    ]


def lines_of(text: str) -> list[str]:
    """Split a text into lines, with their ends. Unlike for `splitlines`, a form feed ends none."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _line_end(lines: list[str], index: int) -> str:
    """Return the end of the line at `index`, or else of the file's last whole line."""
    for line in (*lines[index : index + 1], *reversed(lines[-2:])):
        if end := line[len(line.rstrip("\r\n")) :]:
            return end
    return "\n"


def _similar_names(name: str) -> str:
    folder, last = os.path.split(name)
    parent = os.path.expanduser(folder) or "."
    close = difflib.get_close_matches(last, os.listdir(parent), n=3) if os.path.isdir(parent) else []
    similar = ", ".join(repr(os.path.join(folder, other)) for other in close)
    return f" Similar: {similar}." if close else f" The working directory is {os.getcwd()}."
