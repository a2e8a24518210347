"""Converting between entries and the lines of a log file, and reading those lines despite damage."""

import io
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.log import old_wording
from whorl.core.log.entries import VERSION, Entry, Header, Input, Preamble, Queued, Reply, Unknown
from whorl.core.secrets.redactor import Redactor, mask_strings

BRANCHING = "rewound"
"""The one type of entry whose parent is not the entry before it."""

_Id = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]

_BLOCK = 1 << 18
_CHECKED_BYTES = 4096
_NAME_FIELDS = {"type", "key", "call_id", "child", "model", "version", "path", "paths", "root", "directory"}
"""Fields that name something. Masking one would lose what it names."""
_encoder = msgspec.json.Encoder()
_decoders: dict[str, msgspec.json.Decoder[Any]] = {}


class Envelope(msgspec.Struct, frozen=True, gc=False):
    """The fields that every entry has, whatever its kind."""

    type: str
    id: _Id
    parent: _Id = 0
    time: float = 0.0


_envelope_decoder = msgspec.json.Decoder(Envelope)


def encode(entry: Entry | Header) -> bytes:
    return (entry.line if isinstance(entry, Unknown) else _encoder.encode(entry)) + b"\n"


def masked(entry: Entry, line: bytes, redactor: Redactor, is_sub_agent: bool = False) -> bytes:
    """Return an entry's line without its secrets. It is the same object if it holds none."""
    if not redactor.may_mask(line.decode()):
        return line
    mask = redactor.mask_known if _is_authored(entry, is_sub_agent) else redactor.mask
    fields = msgspec.json.decode(line)
    verbatim = _NAME_FIELDS.union(entry.verbatim)
    cleaned = {
        name: mask_strings(value, redactor.mask_keys if name in verbatim else mask)
        for name, value in fields.items()
    }
    return line if cleaned == fields else _encoder.encode(cleaned) + b"\n"


def _is_authored(entry: Entry, is_sub_agent: bool) -> bool:
    """Tell whether the user or the model wrote an entry. A key that they type is theirs to use."""
    if isinstance(entry, Queued | Input):
        return entry.source == "user" and not is_sub_agent  # whose task comes from a cell
    return isinstance(entry, Reply | Preamble)


def envelope(line: bytes) -> Envelope | None:
    """Decode only a line's envelope. Return None if the line is damaged."""
    try:
        return _envelope_decoder.decode(line)
    except (ValueError, RecursionError):
        return None


def decode(line: bytes, placed: Envelope | None = None) -> Entry | None:
    """Decode a line, or return None if it is damaged. `placed` is the envelope that `ordered` gave it."""
    placed = placed or envelope(line)
    if placed is None:
        return None
    if placed.type not in _decoders:
        _register_decoders(Entry)
    if placed.type not in _decoders:
        return Unknown(placed.type, line.rstrip(), id=placed.id, parent=placed.parent, time=placed.time)
    try:
        entry: Entry = _decoders[placed.type].decode(line)
    except (ValueError, RecursionError):
        return None
    entry = old_wording.with_causes(entry)
    return entry if entry.parent == placed.parent else replace(entry, parent=placed.parent)


def _register_decoders(family: type[Entry]) -> None:
    for kind in family.__subclasses__():
        tag = str(kind.__struct_config__.tag)
        if tag not in _decoders and kind is not Unknown:
            _decoders[tag] = msgspec.json.Decoder(kind)
        _register_decoders(kind)


def scan(descriptor: int, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and bytes of each line in a range of a file. Only the last may lack its line end."""
    pieces: list[bytes] = []
    position = start
    while block := os.pread(descriptor, max(0, min(_BLOCK, end - position)), position):
        position += len(block)
        for piece in io.BytesIO(block):
            pieces.append(piece)
            if piece.endswith(b"\n"):
                line = b"".join(pieces)
                yield start, line
                start += len(line)
                pieces.clear()
    if pieces:
        yield start, b"".join(pieces)


def ordered(descriptor: int, start: int, end: int, last: int) -> Iterator[tuple[int, bytes, Envelope | None]]:
    """Yield what `scan` does, and each line's envelope, or None if it has no place after the entry `last`.

    Damage can leave a line valid and change its id or parent. That must cost no other line.
    """
    found = ((offset, line, envelope(line)) for offset, line in scan(descriptor, start, end))
    pairs = itertools.pairwise(itertools.chain(found, [(end, b"", None)]))
    for (offset, line, current), (_, _, following) in pairs:
        if current is None or current.id <= last or _has_jumped(current, last, following):
            yield offset, line, None
            continue
        if current.parent != last and (current.type != BRANCHING or current.parent > last):
            current = replace(current, parent=last)
        last = current.id
        yield offset, line, current


def _has_jumped(current: Envelope, last: int, following: Envelope | None) -> bool:
    """Tell whether damage has raised an id. A fork's ids have gaps, so only the next line can show that."""
    if current.id <= last + 1 or following is None:
        return False
    return last < following.id <= current.id and following.parent != current.id


def entries(descriptor: int, end: int) -> Iterator[Entry]:
    """Yield every undamaged entry in the first `end` bytes of a log, on all branches."""
    for _, line, placed in ordered(descriptor, 0, end, 0):
        entry = decode(line, placed) if placed else None
        if entry:
            yield entry


def offset_after(descriptor: int, entry_id: int) -> int:
    """Return the start of a line shortly before the entries that follow `entry_id`, by binary search."""
    size = os.fstat(descriptor).st_size
    low, high = 0, size
    while high - low > _BLOCK:
        middle = (low + high) // 2
        whole_lines = itertools.islice(scan(descriptor, middle, size), 1, None)
        envelopes = ((offset, envelope(line)) for offset, line in whole_lines)
        offset, found = next((pair for pair in envelopes if pair[1]), (high, None))
        if found and offset < high and found.id <= entry_id:
            low = offset
        else:
            high = middle
    return low


def tail_checksum(descriptor: int, size: int) -> int:
    """Return a checksum that tells whether a log's first `size` bytes are likely to be unchanged."""
    return zlib.crc32(os.pread(descriptor, min(size, _CHECKED_BYTES), max(0, size - _CHECKED_BYTES)))


def read_header(path: Path) -> Header:
    """Read a log's first line. Raises `UsageError` if it is not a session that this Whorl can open."""
    try:
        with size_limits.open_file(path) as file:
            fields = msgspec.json.decode(file.readline(1 << 16).removeprefix(b"\xef\xbb\xbf"))
        if "timestamp" in fields and fields["type"] == "session":
            raise UsageError(f"{path} is not a Whorl session. Try `whorl session import` on it.")
        if fields["version"] > VERSION:
            raise UsageError(f"{path} was written by a later version of Whorl. Upgrade to open it.")
        header = msgspec.convert(fields, Header)
        if not re.fullmatch(r"[\w-]{1,100}", header.id):  # it names files
            raise ValueError
        return header
    except OSError as error:
        raise UsageError(f"Cannot read the session {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{path} is not a Whorl session: its first line is not a session header.") from None
