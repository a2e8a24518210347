"""Finding known values in a text, in the forms that programs print them."""

import base64
import bisect
import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import quote, quote_plus

from ahocorasick_rs import AhoCorasick

from whorl.core.secrets import private_keys
from whorl.core.secrets.values import looks_random
from whorl.core.text import decode_output

Span = tuple[int, int]

_END_LENGTH = 10
"""How many characters at either end of a key give it away, when the rest has been cut off."""
_SHORTEST_INSIDE_WORDS = 10
_LONGEST_WORD = 200
_ESCAPE = re.compile(r"\\(?:[bfnrt]|u[0-9a-f]{4})")
_REST_OF_WORD = re.compile(rf"[A-Za-z0-9_-]{{0,{_LONGEST_WORD}}}")
_REST_OF_BASE64 = re.compile(rf"[A-Za-z0-9+/=]{{0,{_LONGEST_WORD}}}")


class Matcher:
    """Searches for a fixed set of values, in one pass however many there are."""

    def __init__(self, values: Collection[str]) -> None:
        self._forms = sorted({form for value in values for form in _forms(value)})
        ends = {end for value in values for end in _ends(value)}
        bodies = filter(private_keys.is_body, values)
        pieces = {piece for body in bodies for piece in private_keys.pieces_of(body)}
        patterns = [*self._forms, *ends.difference(self._forms)]
        self._first_piece = len(patterns)
        self._automaton = AhoCorasick([*patterns, *pieces.difference(patterns)])
        self._longest = max(map(len, self._forms), default=0)
        self._beginnings = {form[:2] for form in self._forms} | {form[0] for form in self._forms}

    def spans(self, text: str) -> list[Span]:
        """Return where the values are. The spans may overlap."""
        if not text.isascii():
            text = text.encode(errors="replace").decode()  # each lone surrogate becomes one `?`
        whole, ends, pieces = [], [], []
        for index, start, stop in self._automaton.find_matches_as_indexes(text, overlapping=True):
            if index >= self._first_piece:
                pieces.append((start, stop))
            elif index >= len(self._forms):
                ends.append((start, stop))
            elif stop - start >= _SHORTEST_INSIDE_WORDS or _stands_alone(text, start, stop):
                whole.append((start, stop))
        whole = merged(whole)
        words = [_word_around(text, end, _REST_OF_WORD) for end in ends if not _is_within(end, whole)]
        if pieces:
            settled = merged([*whole, *private_keys.public_parts(text)])
            slices = merged(piece for piece in pieces if not _is_within(piece, settled))
            words += [_word_around(text, each, _REST_OF_BASE64) for each in slices]
        return whole + words

    def unfinished(self, text: str) -> int:
        """Return the position from which the text could be the beginning of a value, or else its length."""
        for start in range(max(0, len(text) - self._longest), len(text)):
            if text[start : start + 2] in self._beginnings:
                rest = text[start:]
                following = bisect.bisect_right(self._forms, rest)
                if following < len(self._forms) and self._forms[following].startswith(rest):
                    return start
        return len(text)


def merged(spans: Iterable[Span]) -> list[Span]:
    """Return the spans in order, with those that overlap joined."""
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
        else:
            joined.append((start, stop))
    return joined


def _forms(value: str) -> set[str]:
    """Return a value as it is, and as `repr`, JSON, a shell, a URL and base64 spell it."""
    data = value.encode()
    in_json = json.dumps(value)[1:-1]
    escaped = quote(value, safe="")
    forms = {value, repr(value)[1:-1], repr(data)[2:-1], value.replace("'", "\\'")}
    forms |= {in_json, in_json.replace("/", "\\/"), json.dumps(in_json)[1:-1]}
    forms |= {json.dumps(value, ensure_ascii=False)[1:-1], shlex.quote(value).strip("'")}
    forms |= {escaped, quote(value), quote_plus(value), quote(value, safe="!*'()")}
    forms.add(re.sub(r"%..", lambda escape: escape[0].lower(), escaped))
    # As it is shown when a program prints a Windows-1252 file.
    forms.add(decode_output(value.encode("cp1252", "backslashreplace")))
    forms.update(_in_base64(data))
    if "\n" in value:  # a private key, whose lines may be numbered, indented or printed one by one
        forms.update(line.strip() for line in value.split("\n") if looks_random(line, 16))
    if private_keys.is_body(value):
        forms.update(private_keys.short_lines_of(value))
    return forms - {""}


def _in_base64(data: bytes) -> Iterator[str]:
    """Yield the base64 of the data alone, and what stays the same at each offset within longer data."""
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        for offset, mixed_with_earlier in enumerate((0, 2, 3)):
            encoded = encode(bytes(offset) + data).decode()
            unmixed = encoded[mixed_with_earlier : (offset + len(data)) * 4 // 3]
            if len(unmixed) >= _SHORTEST_INSIDE_WORDS:
                yield unmixed


def _ends(value: str) -> Iterator[str]:
    """Yield the first and last random characters of a key. A prefix such as `sk-proj-` is not among them."""
    runs = re.findall(rf"[A-Za-z0-9]{{{_END_LENGTH},}}", value)
    if runs and "\n" not in value:
        yield from (end for end in (runs[0][:_END_LENGTH], runs[-1][-_END_LENGTH:]) if looks_random(end))


def _word_around(text: str, span: Span, rest: re.Pattern[str]) -> Span:
    """Widen a span to its whole word.

    Stopping where the text departs from the key would let a cell guess the key one character at a time.
    """
    start, stop = span
    before = rest.match(text[max(0, start - _LONGEST_WORD) : start][::-1])
    after = rest.match(text, stop)
    assert before and after
    start -= before.end()
    escape = _ESCAPE.match(text, start - 1) if start else None
    if escape:
        start = min(escape.end(), span[0])
    return start, after.end()


def _is_within(span: Span, ordered: list[Span]) -> bool:
    index = bisect.bisect_right(ordered, span[0], key=lambda other: other[0])
    return index > 0 and span[1] <= ordered[index - 1][1]


def _stands_alone(text: str, start: int, stop: int) -> bool:
    """Tell whether a span is no part of a longer word. An escape such as `\\n` or `%3A` ends a word."""
    is_joined_before = text[start - 1 : start].isalnum() and not re.search(
        r"(?:\\[nrt]|%\w\w|\[[\d;]*m)\Z", text[max(0, start - 12) : start]
    )
    return not (is_joined_before or text[stop : stop + 1].isalnum())
