"""Files and folders as variables: the value that a kernel gets, and the few lines that the model is shown."""

import io
import os
from pathlib import Path

from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.folders import files_in
from whorl.core.text import clip, count, decode, detect_encoding, encoding_of, escaped_controls

_PREVIEW_LINES = 5
_PREVIEW_FILES = 20


def load(path: Path) -> str | bytes | dict[str, str | bytes]:
    if path.is_dir():
        return {name: _load_file(path / name) for name in files_in(path)}
    return _load_file(path)


def describe(path: Path) -> str:
    """Describe what `load` would give, as the end of a sentence. Raises `UsageError` if it would fail."""
    try:
        return _describe_folder(path) if path.is_dir() else _describe_file(path)
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _load_file(path: Path) -> str | bytes:
    with size_limits.open_file(path) as file:  # it may have changed since it was described
        _within_limit(path, os.fstat(file.fileno()).st_size)
        data = file.read()
    return data if encoding_of(data) is None else decode(data)


def _describe_file(path: Path) -> str:
    size = _within_limit(path, path.stat().st_size)
    with size_limits.open_file(path) as file:
        head = file.read(1 << 16)
        encoding = detect_encoding(head)
        codec = encoding.codec
        if codec is None:
            return f"{count(size, 'byte')} of binary data, as `bytes`. It starts: {head[:40]!r}"
        file.seek(0)
        text = io.TextIOWrapper(file, codec, "replace")
        characters = lines = 0
        last = "\n"
        while block := text.read(1 << 20):
            characters += len(block)
            lines += block.count("\n")
            last = block[-1]
    lines += last != "\n"
    first = decode(head).split("\n")[: min(lines, _PREVIEW_LINES)]
    preview = _preview([escaped_controls(clip(line, 200)) for line in first], lines)
    summary = f"a str of {count(characters, 'character')} in {count(lines, 'line')}."
    summary = f"{summary} {encoding.remark()}".rstrip()
    return f"{summary} It starts:{preview}" if characters else summary


def _describe_folder(path: Path) -> str:
    sizes = {}
    for name in files_in(path):
        with (path / name).open("rb") as file:
            sizes[name] = os.fstat(file.fileno()).st_size
    total = _within_limit(path, sum(sizes.values()))
    shown = list(sizes.items())[:_PREVIEW_FILES]
    rows = [f"{clip(repr(name), 200)}: {count(size, 'byte')}" for name, size in shown]
    return (
        f"a dict from relative path to content (str, or bytes if binary), with {count(len(sizes), 'file')} "
        f"and {count(total, 'byte')}.{_preview(rows, len(sizes))}"
    )


def _preview(rows: list[str], total: int) -> str:
    shown = [*rows, "..."] if total > len(rows) else rows
    return "".join(f"\n{row}" for row in shown)


def _within_limit(path: Path, size: int) -> int:
    try:
        size_limits.check_size(size, size_limits.LARGEST_VARIABLE, str(path))
    except UsageError as error:
        raise UsageError(f"{error} No variable takes that much, so name it in your message.") from None
    return size
