"""Parsing server-sent events, however the bytes are split and the lines end."""

from codecs import BOM_UTF8

from whorl.core.messages import Fault
from whorl.models.provider_errors import ProviderFault, page_fault

_LARGEST_EVENT = 64 << 20
_TOO_LARGE = f"The server sent an event of over {_LARGEST_EVENT >> 20} MiB, so its reply was dropped."
_NOT_EVENTS = (b"<", b"{", b"[")


class EventParser:
    """Turns the bytes of a stream into the data of its events.

    A body that turns out to be plain JSON is one event, and a web page raises `ProviderFault`.
    So does an event that outgrows its limit.
    """

    def __init__(self) -> None:
        self._partial = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._first_byte = b""

    def feed(self, chunk: bytes) -> list[str]:
        if not self._first_byte:
            chunk = chunk.lstrip(BOM_UTF8 + b" \t\r\n")
            self._first_byte = chunk[:1]
        events = []
        if self._first_byte in _NOT_EVENTS:
            self._partial += chunk
        elif chunk:
            events = self._events(chunk)
        if len(self._partial) + len(self._data) > _LARGEST_EVENT:
            raise ProviderFault(Fault("empty", _TOO_LARGE))
        return events

    def finish(self) -> list[str]:
        """Return the last event of a stream that ends without a blank line."""
        if self._first_byte in _NOT_EVENTS:
            body = self._partial.decode("utf-8", "replace")
            if self._first_byte == b"<":
                raise ProviderFault(page_fault(body))
            return [body]
        self._after_cr = False
        return self._events(b"\n\n")

    def _events(self, chunk: bytes) -> list[str]:
        is_split_line_end = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if is_split_line_end:
            chunk = chunk[1:]
        *lines, rest = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines and self._partial:
            lines[0] = b"".join((self._partial, lines[0]))
            self._partial.clear()
        self._partial += rest
        events = []
        for line in lines:
            field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
            if field == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
            elif not line and self._data:
                events.append(self._data[:-1].decode("utf-8", "replace"))
                self._data.clear()
        return events
