"""Private keys in files: which files may hold one, and how to recognise any part of one in a text."""

import re
from collections.abc import Iterator

_LIKELY_FILE = re.compile(
    r"(?i).*\.(?:pem|key|p8|pk8|ppk|asc|priv)(?:\.\w+)?|id_(?:rsa|dsa|ecdsa|ed25519)[^.]*"
    r"|[^.]*(?:key|priv|secret|credential|service.?account|adminsdk|_rsa|_ed25519)[^.]*(?:\.json|\.txt)?"
)
_BLOCK = re.compile(
    r"PRIVATE KEY(?: BLOCK)?-----((?:[^-]++|-(?!----))++)-----END|Private-Lines: \d++([^:]+?)Private-MAC"
)
_LINE_BREAK = re.compile(r"\\+[rn]|[\r\n]")
_BASE64 = re.compile(r"[A-Za-z0-9+/=]+")
_BODY = re.compile(r"[A-Za-z0-9+/=]{40,}[A-Za-z0-9+/=\n]*")
_PUBLIC = re.compile(
    r"BEGIN [A-Z ]*(?:CERTIFICATE|PUBLIC KEY)[A-Z ]*-----[A-Za-z0-9+/=\s]+-----END"
    r"|\b(?:ssh|ecdsa)-[\w-]+ AAAA[A-Za-z0-9+/=]+"
)
_SHORTEST_BODY = 64
_PIECE = 12
_STEP = 4
"""So any 15 characters in a row hold a whole piece."""
_LEAST_VARIETY = 7
"""Different characters in a piece. Padding, such as `AAAAAAAAAAAB`, is in much else."""
_SHORTEST_LINE = 4


def is_likely_file(name: str) -> bool:
    """Tell whether files of this name often hold a private key."""
    return _LIKELY_FILE.fullmatch(name) is not None


def bodies_in(text: str) -> Iterator[str]:
    """Yield the lines of base64 of each private key in a text, which may be indented or quoted."""
    if "PRIVATE KEY" not in text and "Private-Lines" not in text:  # far quicker than the pattern
        return
    for blocks in _BLOCK.findall(text):
        block = "".join(blocks).replace("\\/", "/")
        lines = (line.strip(" \t\"',") for line in _LINE_BREAK.split(block))
        body = "\n".join(filter(_BASE64.fullmatch, lines))
        if is_body(body):
            yield body


def is_body(value: str) -> bool:
    """Tell whether a secret is long base64, of which no part should be shown."""
    return len(value) >= _SHORTEST_BODY and _BODY.fullmatch(value) is not None


def short_lines_of(body: str) -> list[str]:
    """Return the lines of a body that are too short to be found by its pieces, as the last often is."""
    return [line for line in body.split("\n") if _SHORTEST_LINE <= len(line) < _PIECE + _STEP]


def pieces_of(body: str) -> set[str]:
    """Return overlapping pieces of a body, by which any slice of it is found."""
    pieces = (body[start : start + _PIECE] for start in range(0, len(body) - _PIECE + 1, _STEP))
    return {piece for piece in pieces if len(set(piece)) >= _LEAST_VARIETY}


def public_parts(text: str) -> list[tuple[int, int]]:
    """Return where a text has certificates and public keys, which share some pieces with the private key."""
    return [match.span() for match in _PUBLIC.finditer(text)]
