"""Parsing server-sent events, however the bytes are split and the lines end."""

from whorl.core.messages import Fault
from whorl.models.provider_errors import ProviderFault, page_fault

_LARGEST_EVENT = 64 << 20
_NOT_EVENTS = (b"<", b"{", b"[")


class EventParser:
    """Feed it bytes, and it returns the data of each event that they complete.

    A body that turns out to be plain JSON is one event, and a web page raises `ProviderFault`.
    So does an event that outgrows its limit.
    """

    def __init__(self) -> None:
        self._partial = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._opening = b""

    def feed(self, chunk: bytes) -> list[str]:
        if not self._opening:
            self._opening = (chunk := chunk.lstrip(b"\xef\xbb\xbf \t\r\n"))[:1]
        events = []
        if self._opening in _NOT_EVENTS:
            self._partial += chunk
        elif chunk:
            events = self._events(chunk)
        if len(self._partial) + len(self._data) > _LARGEST_EVENT:
            message = (
                f"The server sent an event of over {_LARGEST_EVENT >> 20} MiB, so its reply was dropped."
            )
            raise ProviderFault(Fault("empty", message))
        return events

    def finish(self) -> list[str]:
        """The last event of a stream that ends without a blank line."""
        if self._opening in _NOT_EVENTS:
            body = self._partial.decode("utf-8", "replace")
            if self._opening == b"<":
                raise ProviderFault(page_fault(body))
            return [body]
        self._after_cr = False
        return self._events(b"\n\n")

    def _events(self, chunk: bytes) -> list[str]:
        ended_in_cr, self._after_cr = self._after_cr, chunk.endswith(b"\r")
        if ended_in_cr:
            chunk = chunk.removeprefix(b"\n")
        *lines, rest = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines and self._partial:
            lines[0] = b"".join((self._partial, lines[0]))
            self._partial.clear()
        self._partial += rest
        events = []
        for line in lines:
            field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
            if field == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
            elif not line and self._data:
                events.append(self._data[:-1].decode("utf-8", "replace"))
                self._data.clear()
        return events
