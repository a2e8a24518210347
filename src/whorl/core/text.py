"""Reading text as people save it, and showing text that nobody has vetted."""

from __future__ import annotations

import codecs
import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SNIFFED = 8192
# Not compiled here, since every command imports this module and few need them.
_ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([AB0])"
_CUT_WORD = r"\A\S{1,200}(?=\s)"
_PROGRESS = (
    r"\d ?%|(?<![\d/])\d+/\d+(?![\d/])|/s\b|\.\.\.|[#=]{3}|[\u2500-\u259f\u2800-\u28ff]|^\s*[-\\|/]\s*$"
)
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def _as_western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error("whorl.western", _as_western)


def sniff(data: bytes) -> tuple[str | None, int]:
    """The codec of a file that starts with `data` (None if it is binary), and the length of its BOM."""
    for bom, codec in _BOMS:
        if data.startswith(bom):
            return codec, len(bom)
    sample = data[:_SNIFFED]
    if b"\0" not in sample:
        return "utf-8", 0
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 5 and min(even, odd) <= len(sample) / 100:
        codec = "utf-16-le" if odd > even else "utf-16-be"
        if not re.search(_CONTROLS, sample.decode(codec, "ignore").replace("\r", "")):
            return codec, 0
    is_stray = even + odd <= max(1, len(sample) / 1000) and len(sample) > 16
    return "utf-8" if is_stray and not re.search(rb"[\x01-\x08\x0e-\x1a]", sample) else None, 0


def error_handler(codec: str) -> str:
    """Bytes that are not UTF-8 read as Windows-1252, which covers Latin-1 files and mixed ones."""
    return "whorl.western" if codec == "utf-8" else "replace"


def decode(data: bytes) -> str:
    """The text of a file, without its BOM and with `\\n` line ends."""
    codec, bom = sniff(data)
    codec = codec or "utf-8"
    return unix_lines(data[bom:].decode(codec, error_handler(codec)))


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def scrub(text: str) -> str:
    """`text` in a form that can be encoded: surrogate pairs are joined, and lone ones replaced."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def without_escapes(text: str) -> str:
    return re.sub(_ESCAPES, "", text)


def plain(text: str) -> str:
    """A command's output as a terminal would leave it: no colours, and only a progress bar's last state."""
    text = without_escapes(text)
    if "\r" in text:
        text = "\n".join(map(_overwritten, text.split("\n")))
    return inert(text)


def _overwritten(line: str) -> str:
    """What does not look like progress is kept: some files end their lines with a bare CR."""
    *earlier, last = line.rstrip("\r").split("\r")
    return "\n".join((*(each for each in earlier if each.strip() and not re.search(_PROGRESS, each)), last))


def inert(text: str) -> str:
    """`text` with its control characters spelled out, so that a terminal shows it and does not obey it."""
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
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(shown: list[str], total: int) -> str:
    """The first few of `total` things."""
    return ", ".join(shown) + f" and {total - len(shown):,} more" * (total > len(shown))


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def short_path(path: str) -> str:
    user = os.path.expanduser("~/")
    return f"~/{path.removeprefix(user)}" if path.startswith(user) else path


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """A line for each row, in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
