"""Entries as plain text: for summaries, for searching, and for the model's `history`."""

import json
import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from whorl.core.log.entries import CellResult, Compacted, Entry, Input, Notice, Reply
from whorl.core.messages import Content, Image, ToolCall, text_of, words_of
from whorl.core.text import encodable

Role = Literal["user", "assistant", "tool", "notice", "summary"]


class Passage(Struct, frozen=True):
    """An entry as text."""

    role: Role
    text: str
    """The whole text. For a reply, that is its prose and then its code."""
    code: str = ""


def passage(entry: Entry | None) -> Passage | None:
    """Return an entry as text, or None if the model never sees it."""
    match entry:
        case Input():
            return Passage("user" if entry.source == "user" else "notice", _shown(entry.content))
        case Notice():
            return Passage("notice", entry.text)
        case Compacted():
            return Passage("summary", f"{entry.summary}\n\n{entry.state}".strip())
        case Reply(message=message):
            code = "\n\n".join(map(code_of, message.calls))
            mark = "[The reply was cut off here.]" if message.is_cut else ""
            return Passage("assistant", "\n".join(filter(None, (text_of(message.content), code, mark))), code)
        case CellResult():
            return Passage("tool", _shown(entry.content))
    return None


def shown_text(entry: Entry) -> str:
    """Return an entry's text for the user, who sees their own words and not the files that they attached."""
    if isinstance(entry, Input) and entry.source == "user":
        return words_of(entry.content)
    said = passage(entry)
    return said.text if said else ""


def code_of(call: ToolCall) -> str:
    """Return the code in a call, or its raw arguments if they are malformed."""
    try:
        return encodable(str(json.loads(call.arguments, strict=False)["code"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        return call.arguments


def excerpt(text: str, words: Iterable[str] = (), width: int = 160) -> str:
    """Return a one-line part of `text`, around the first of `words` that it holds."""
    found = next(filter(None, (re.search(re.escape(word), text, re.IGNORECASE) for word in words)), None)
    start = max(0, found.start() - width // 3) if found else 0
    piece = " ".join(text[start : start + width].split())
    before = "..." if start > 0 else ""
    after = "..." if start + width < len(text) else ""
    return before + piece + after


def _shown(content: Content) -> str:
    return "\n".join("(image)" if isinstance(block, Image) else block.text for block in content)
