"""Between the lines of a log file and entries."""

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
_NAMES = {"type", "key", "call_id", "child", "model", "version", "path", "paths", "root", "directory"}
"""Fields that name something. Masking one would lose what it names."""
_encoder = msgspec.json.Encoder()
_decoders: dict[str, msgspec.json.Decoder[Any]] = {}


class Envelope(msgspec.Struct, frozen=True, gc=False):
    """What every entry has, whatever its kind."""

    type: str
    id: _Id
    parent: _Id = 0
    time: float = 0.0


_envelope = msgspec.json.Decoder(Envelope)


def encode(entry: Entry | Header) -> bytes:
    return (entry.line if isinstance(entry, Unknown) else _encoder.encode(entry)) + b"\n"


def masked(entry: Entry, line: bytes, redactor: Redactor, is_sub_agent: bool = False) -> bytes:
    """Return an entry's line without its secrets. It is the same object if it holds none."""
    if not redactor.may_mask(line.decode()):
        return line
    mask = redactor.mask_known if _is_authored(entry, is_sub_agent) else redactor.mask
    fields = msgspec.json.decode(line)
    verbatim = _NAMES.union(entry.verbatim)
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
    """None if the line is damaged."""
    try:
        return _envelope.decode(line)
    except (ValueError, RecursionError):
        return None


def decode(line: bytes, head: Envelope | None = None) -> Entry | None:
    """None if the line is damaged. `head` is what `ordered` gave with it."""
    if (head := head or envelope(line)) is None:
        return None
    if head.type not in _decoders:
        _learn(Entry)
    if head.type not in _decoders:
        return Unknown(head.type, line.rstrip(), id=head.id, parent=head.parent, time=head.time)
    try:
        entry: Entry = _decoders[head.type].decode(line)
    except (ValueError, RecursionError):
        return None
    entry = old_wording.with_causes(entry)
    return entry if entry.parent == head.parent else replace(entry, parent=head.parent)


def _learn(family: type[Entry]) -> None:
    for kind in family.__subclasses__():
        if (tag := str(kind.__struct_config__.tag)) not in _decoders and kind is not Unknown:
            _decoders[tag] = msgspec.json.Decoder(kind)
        _learn(kind)


def scan(descriptor: int, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Each line in a range of the file, with its offset and its line end, in flat memory."""
    pieces: list[bytes] = []
    position = start
    while position < end and (block := os.pread(descriptor, min(_BLOCK, end - position), position)):
        position += len(block)
        begin = 0
        while stop := block.find(b"\n", begin) + 1:
            line = b"".join((*pieces, block[begin:stop])) if pieces else block[begin:stop]
            yield start, line
            start += len(line)
            pieces.clear()
            begin = stop
        if begin < len(block):
            pieces.append(block[begin:])
    if pieces:
        yield start, b"".join(pieces)


def ordered(descriptor: int, start: int, end: int, last: int) -> Iterator[tuple[int, bytes, Envelope | None]]:
    """As `scan`, after the entry `last`, with the envelope of each line that has a place in the tree.

    Damage can leave a line valid and change its id or parent. That must cost no other line.
    """
    heads = ((offset, line, envelope(line)) for offset, line in scan(descriptor, start, end))
    for (offset, line, head), following in itertools.pairwise(itertools.chain(heads, [(end, b"", None)])):
        after = following[2]
        # A fork's ids have gaps, so only the next line can tell that an id has grown.
        if head and head.id > last + 1 and after and last < after.id <= head.id != after.parent:
            head = None
        if head is None or head.id <= last:
            yield offset, line, None
            continue
        if head.parent != last and (head.type != BRANCHING or head.parent > last):
            head = replace(head, parent=last)
        last = head.id
        yield offset, line, head


def offset_after(descriptor: int, entry_id: int) -> int:
    """The start of a line, before which no entry has a greater id. Ids rise, so this halves its way there."""
    low, high = 0, os.fstat(descriptor).st_size
    size = high
    while high - low > _BLOCK:
        middle = (low + high) // 2
        whole = itertools.islice(scan(descriptor, middle, size), 1, None)
        found = next(((offset, head) for offset, line in whole if (head := envelope(line))), None)
        if found and found[0] < high and found[1].id <= entry_id:
            low = found[0]
        else:
            high = middle
    return low


def seal(descriptor: int, size: int) -> int:
    """A checksum that tells whether the first `size` bytes of a log are likely to be as they were."""
    return zlib.crc32(os.pread(descriptor, min(size, 4096), max(0, size - 4096)))


def read_header(path: Path) -> Header:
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
