"""Finding the secrets that Whorl does not know, by their shape or by the words before them."""

import re
import string
from collections.abc import Iterator

from whorl.core.secrets import scanner, values
from whorl.core.secrets.matching import Span

_WORD_CHARACTERS = (string.ascii_letters + string.digits + "_-").encode()
_AS_WORDS = bytes(ord("w") if byte in _WORD_CHARACTERS else ord(" ") for byte in range(256))
_SHORTEST_KEY = b"w" * 20
_HASH_CHARACTERS = (string.hexdigits + "-").encode()
_LABELLED_HASH = re.compile(r"(?!sk-|key-|xox)[a-z]+-[0-9a-f-]+")
_NAMED_HASHES = {word: re.compile(rf"{word}\W{{1,6}}[0-9a-f-]{{20}}") for word in ("key", "token", "secret")}
_INTEGRITY = re.compile(r"(?:sha\d+[-=]|h1:)[\w+/=-]*\Z")

_FAMILIAR_KEY = re.compile(
    r"(?:(?:sk|rk)[-_]|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza|hf_|npm_|pypi-|gsk_)[\w-]{16,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
)
"""The scanner wants a key's exact length and checksum, which one that is cut short or new does not have."""
_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----(?:\s|\\n)+((?:[A-Za-z0-9+/=]{16,}(?:\s|\\n)*)+[A-Za-z0-9+/=]*)")
_PRIVATE_KEY_BLOCK = re.compile(r"(?s)BEGIN [A-Z ]*PRIVATE KEY-----(.{0,8000}?)-----END")
_LINE_OF_PRIVATE_KEY = re.compile(r"[A-Za-z0-9+/=]{40,}")

_SUSPECTS = {
    ("-----begin",): r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z))",
    ("eyj",): r"\b(eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})",
    ("://",): r"(?<=://)[^\s/:@]+:(?![$<{*\[]|pass(?:word)?@)([^\s/@]{6,})@",
    ("bearer ",): r"(?i)\bbearer (?=[\w.~+/-]*\d)([\w.~+/-]{20,})",
    ("machine ",): r"\bmachine\s+\S+\s+(?:login\s+\S+\s+)?password\s+([^\s\[]{6,})",
    (":5432:", ":*:"): r"(?m)^[^\s:#]+:(?:5432|\*):[^\s:]+:[^\s:]+:([^\s\[]{6,})$",
    ("auth",): r'(?:"auth": ?"|\b_auth ?= ?)([A-Za-z0-9+/=]{12,})',
    ("pass", "secret", "token", "key"): (
        r"(?i)(?:password|passwd|_pass|secret|token|api[_ -]?key)[\"']? ?(?:[:=]|\bis\b) ?(?P<quote>[\"']?)"
        r"(?=[\w+/!#%-]*\d)(?=[\w+/!#%-]*[a-z])([\w+/!#%-]{10,})(?![\w(.\[])"
    ),
}
"""Patterns whose last group is the secret, each under the words of which a match must hold one."""


def may_hold_keys(text: str) -> bool:
    """Tell quickly whether `keys_in` could find anything."""
    return ("://" in text and "@" in text) or _needs_scanner(text)


def _needs_scanner(text: str) -> bool:
    """Tell whether a text has a word that could be a key. Most texts have none, so no scanner need start."""
    lowered = text.lower()
    if any(keyword in lowered and pattern.search(lowered) for keyword, pattern in _NAMED_HASHES.items()):
        return True
    return any(_could_be_key(text, start, stop) for start, stop in _long_words(text))


def keys_in(text: str) -> set[str]:
    """Return the keys in a text that are sure enough to be masked even in source code."""
    found: set[str] = set()
    if "://" in text and "@" in text:
        found.update(filter(values.looks_random, values.url_passwords(text)))
    if not _needs_scanner(text):
        return found
    for start, stop in _long_words(text):
        if text[start - 1 : start + 1] == "\\n":
            start += 1
        if _FAMILIAR_KEY.fullmatch(text, start, stop) and _could_be_key(text, start, stop):
            found.add(text[start:stop])
    found.update(body.strip().removesuffix("\\n") for body in _PRIVATE_KEY.findall(text))
    for block in _PRIVATE_KEY_BLOCK.findall(text):  # its lines may be numbered or quoted
        found.update(_LINE_OF_PRIVATE_KEY.findall(block.replace("\\n", " ")))
    found.update(key for key in scanner.shared.scan(text) if _is_generated(key))
    return found


def suspects_in(text: str, is_code: bool) -> Iterator[Span]:
    """Yield what the words around it call a secret. In code, a value without quotes is a name, not a key."""
    folded = text.casefold()
    for keywords, pattern in _SUSPECTS.items():
        if any(keyword in folded for keyword in keywords):
            for match in re.finditer(pattern, text):
                if not (is_code and match.groupdict().get("quote") == ""):
                    yield match.span(match.re.groups)


def _long_words(text: str) -> Iterator[Span]:
    """Yield the words that are as long as a key, except hashes and UUIDs.

    This is many times quicker than a regular expression.
    """
    data = text.encode("ascii", "replace")
    classes = data.translate(_AS_WORDS) + b" "
    start = classes.find(_SHORTEST_KEY)
    while start >= 0:
        stop = classes.index(b" ", start)
        if data[start:stop].strip(_HASH_CHARACTERS):
            yield start, stop
        start = classes.find(_SHORTEST_KEY, stop)


def _could_be_key(text: str, start: int, stop: int) -> bool:
    word = text[start : min(stop, start + 200)]
    if _LABELLED_HASH.fullmatch(word) or not _is_generated(word):
        return False
    return not _INTEGRITY.search(text[max(0, start - 100) : start + 8])


def _is_generated(word: str) -> bool:
    return values.looks_random(word) or (word.startswith(("AKIA", "ASIA")) and word.isalnum())
