"""Reads the settings at the start of a GGUF file. The `gguf` package would take seconds over it."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from whorl.core.errors import WhorlError

_STRING = 8
_ARRAY = 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LONGEST_STRING = 1 << 26


def read_header(gguf: Path) -> dict[str, Any]:
    """Return every setting. Arrays are skipped, and have the value None."""
    with gguf.open("rb") as file:
        try:
            magic, _version, _tensors, count = _unpack(file, "4sIQQ")
            if magic == b"GGUF":
                return {_value(file, _STRING): _value(file, *_unpack(file, "I")) for _ in range(count)}
        except (struct.error, KeyError, ValueError, OverflowError, OSError, RecursionError):
            pass
    raise WhorlError(f"{gguf} is damaged or is not a GGUF file. Delete it and download it again.")


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        (length,) = _unpack(file, "Q")
        if length > _LONGEST_STRING:
            raise ValueError(length)
        return file.read(length).decode(errors="replace")
    if kind != _ARRAY:
        return _unpack(file, _SCALARS[kind])[0]
    element, count = _unpack(file, "IQ")
    if element in _SCALARS:
        file.seek(count * struct.calcsize(_SCALARS[element]), 1)
    else:
        for _ in range(count):
            _value(file, element)
    return None
