"""Keeping a credential from a cell when the server repeats it in a reply, as Git LFS servers do."""

import re
import zlib
from collections.abc import Iterator

from whorl.safety.credentials.credential import Login
from whorl.safety.network.routing import Headers, without

MASK = b"*"
_SHORTEST = 12
"""A shorter password may well be an ordinary word, and masking it would damage the reply."""
_TEXT = re.compile(rb"text/|application/(?:[\w.+-]*\+)?(?:json|xml)")
_GZIP = zlib.MAX_WBITS | 16
_CHUNK_BYTES = 1 << 18


class ReplyMasker:
    """Masks the headers of one reply, and its body if that is text. Lengths stay as they are."""

    def __init__(self, login: Login, headers: Headers, may_unzip: bool) -> None:
        """`may_unzip` says that the request invited gzip, so that it is no part of the file itself."""
        secrets = [secret.encode(errors="surrogateescape") for secret in login.secrets]
        self._secrets = [secret for secret in secrets if len(secret) >= _SHORTEST]
        fields = {name.lower(): value.lower() for name, value in headers}
        encoding = fields.get(b"content-encoding", b"identity")
        is_text = _TEXT.match(fields.get(b"content-type", b"text/plain")) is not None
        self._unzipper = zlib.decompressobj(_GZIP) if is_text and may_unzip and encoding == b"gzip" else None
        self._masks_body = is_text and (encoding == b"identity" or self._unzipper is not None)
        self._held = b""
        dropped = {b"set-cookie"}  # a session's cookie would sign the cell in to everything
        if self._unzipper:
            dropped |= {b"content-encoding", b"content-length"}
        self.headers = [(name, self._masked(value)) for name, value in without(headers, dropped)]

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Yield what can be passed on. The end is held back, in case it starts a secret."""
        if not (self._masks_body and self._secrets) and not self._unzipper:
            yield data
            return
        longest = max(map(len, self._secrets), default=0)
        for piece in self._unzipped(data):
            text = self._masked(self._held + piece)
            cut = max(len(text) - longest, 0)
            self._held = text[cut:]
            yield text[:cut]

    def finish(self) -> bytes:
        return self._held

    def _unzipped(self, data: bytes) -> Iterator[bytes]:
        if self._unzipper is None:
            yield data
            return
        try:
            while piece := self._unzipper.decompress(data, _CHUNK_BYTES):
                data = self._unzipper.unconsumed_tail
                yield piece
        except zlib.error as error:
            raise ConnectionError(f"the reply is not valid gzip: {error}") from None

    def _masked(self, text: bytes) -> bytes:
        for secret in self._secrets:
            text = text.replace(secret, MASK * len(secret))
        return text
