"""Sending a request over HTTP and streaming its events."""

import asyncio
import contextlib
import os
import ssl
import zlib
from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import urlsplit

import h11
import msgspec

from whorl import __version__
from whorl.core import jsondata
from whorl.core.messages import Fault
from whorl.core.text import clip
from whorl.models.connection import Connection
from whorl.models.faults import http_fault
from whorl.models.network import Certificates, Route, public, trust
from whorl.models.spec import Access
from whorl.models.sse import EventParser
from whorl.models.wire import Post, ProviderFault

_LONGEST_TEXT = 64 << 20
_INFLATED_AT_ONCE = 1 << 20
_GZIP = ("gzip", "x-gzip", "deflate")
_CODINGS = (*_GZIP, "br", "zstd")
_CONNECTING = 20.0
_KEEP_ALIVE = 30.0
_UNTRUSTED = "To trust its issuer, name the issuer's PEM file in SSL_CERT_FILE or NODE_EXTRA_CA_CERTS."


class Response:
    def __init__(self, head: h11.Response, chunks: AsyncIterator[bytes]) -> None:
        self.status = head.status_code
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        coding = self.headers.get("content-encoding", "").lower()
        self.chunks = _inflated(chunks, coding) if coding in _CODINGS else chunks

    async def text(self) -> str:
        """For an error, as much as can be had: its status says more than a broken connection would."""
        data = bytearray()
        try:
            async for chunk in self.chunks:
                data += chunk
                if len(data) > _LONGEST_TEXT:
                    break
        except (OSError, h11.RemoteProtocolError, ProviderFault):
            if self.status < 300:
                raise
        return data.decode(errors="replace")


class Transport:
    """One pool of connections for all the agents of a host. Only calls with the same `Route` share one."""

    def __init__(self) -> None:
        self._idle: dict[object, dict[Connection, asyncio.TimerHandle]] = {}
        self._contexts: dict[object, ssl.SSLContext] = {}
        self._loading = asyncio.Lock()

    async def stream(
        self, post: Post, feed: Callable[[dict[str, Any]], None], idle: float, access: Access
    ) -> None:
        """Give each event to `feed`. Raises `ProviderFault`, also after `idle` seconds of silence."""
        headers = {"Content-Type": "application/json", **post.headers}
        async with self.post(
            post.url, headers, msgspec.json.encode(post.body), access.route, idle
        ) as response:
            if response.status != 200:
                body = access.redact(await response.text())  # now, since clipping could halve a key
                raise ProviderFault(http_fault(response.status, body, response.headers))
            # The parser knows JSON and web pages by sight, since some servers get the content type wrong.
            parser = EventParser()
            async for chunk in response.chunks:
                _feed_all(parser.feed(chunk), feed)
            _feed_all(parser.finish(), feed)

    @contextlib.asynccontextmanager
    async def post(
        self, url: str, headers: dict[str, str], body: bytes, route: Route, idle: float
    ) -> AsyncIterator[Response]:
        """A response of any status. Trouble with the connection, now or later, is a `ProviderFault`."""
        target, tls = urlsplit(url), await self.prepare(url, route)
        key, headers = (target[:2], route.proxy, tls), {"User-Agent": f"whorl/{__version__}", **headers}
        # A pooled connection that the server had given up is no fault of the provider's: a new one follows.
        for pooled in (self._take(key), None):
            connection = pooled or await _connect(url, route, tls)
            try:
                head = await connection.post(target, headers, body, idle)
                if pooled and head.status_code == 408:
                    continue
                yield Response(head, connection.chunks(idle))
                return
            except TimeoutError:
                raise ProviderFault(Fault("incomplete", f"The server sent nothing for {idle:g} s.")) from None
            except (
                h11.LocalProtocolError,
                UnicodeEncodeError,
            ):  # their own words quote the value, which may be a key
                raise ProviderFault(
                    Fault("rejected", "A header has a character that HTTP forbids.")
                ) from None
            except (OSError, h11.RemoteProtocolError) as error:
                if not pooled or connection.has_heard:
                    cause = clip(str(error), 300)
                    raise ProviderFault(Fault("incomplete", f"The connection broke: {cause}")) from None
            finally:
                self._put_back(key, connection)

    async def prepare(self, url: str, route: Route) -> ssl.SSLContext | None:
        """Load the certificates that a call will need, if any. Raises `UsageError`."""
        if not any(address.lower().startswith("https:") for address in (url, route.proxy or "")):
            return None
        key = route.certificates, _versions(route.certificates)
        async with self._loading:
            if key not in self._contexts:
                self._contexts[key] = await asyncio.to_thread(trust, route.certificates)
        return self._contexts[key]

    async def close(self) -> None:
        for key, connections in list(self._idle.items()):
            for connection in list(connections):
                self._remove(key, connection).close()

    def _take(self, key: object) -> Connection | None:
        while key in self._idle:
            if (connection := self._remove(key, next(reversed(self._idle[key])))).is_open:
                return connection
            connection.close()
        return None

    def _put_back(self, key: object, connection: Connection) -> None:
        if connection.recycle():
            expiry = asyncio.get_running_loop().call_later(
                _KEEP_ALIVE, lambda: self._remove(key, connection).close()
            )
            self._idle.setdefault(key, {})[connection] = expiry
        else:
            connection.close()

    def _remove(self, key: object, connection: Connection) -> Connection:
        self._idle[key].pop(connection).cancel()
        if not self._idle[key]:
            del self._idle[key]
        return connection


async def _connect(url: str, route: Route, tls: ssl.SSLContext | None) -> Connection:
    place = public(url) + (f" through the proxy {public(route.proxy)}" if route.proxy else "")
    try:
        async with asyncio.timeout(_CONNECTING):
            return await Connection.open(urlsplit(url), route.proxy, tls)
    except ssl.SSLCertVerificationError as error:
        message = f"Cannot verify the certificate of {place}: {error.verify_message}. {_UNTRUSTED}"
    except (OSError, UnicodeError, h11.ProtocolError) as error:
        message = f"Cannot connect to {place}: {_why_not(error)}"
    raise ProviderFault(Fault("unreachable", message))


def _why_not(error: Exception) -> str:
    if isinstance(error, ssl.SSLError) and error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "the answer is not TLS. The address may need http:// in place of https://"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused, so nothing seems to listen there"
    is_silent = isinstance(error, TimeoutError)
    return clip(str(error), 300) or (
        f"no answer in {_CONNECTING:g} s" if is_silent else "the server closed it"
    )


async def _inflated(chunks: AsyncIterator[bytes], coding: str) -> AsyncIterator[bytes]:
    """Whorl asks for no compression, but some gateways compress anyway."""
    if coding not in _GZIP:
        message = (
            f"The answer is compressed as {coding!r}, which Whorl cannot read. Have the server send gzip."
        )
        raise ProviderFault(Fault("rejected", message))
    inflater = None
    async for chunk in chunks:
        data = b""
        while chunk or len(data) == _INFLATED_AT_ONCE:
            if inflater is None or inflater.eof:
                inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # with either kind of header
            try:
                yield (data := inflater.decompress(chunk, _INFLATED_AT_ONCE))
            except zlib.error:
                raise ProviderFault(Fault("incomplete", f"The answer is not valid {coding}.")) from None
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail


def _versions(certificates: Certificates) -> tuple[int, ...]:
    """A host outlives many a certificate file."""
    return tuple(os.stat(path).st_mtime_ns if os.path.exists(path) else 0 for _, path in certificates)


def _feed_all(events: list[str], feed: Callable[[dict[str, Any]], None]) -> None:
    for data in events:
        if data.strip() in ("", "[DONE]"):
            continue
        try:
            feed(jsondata.loads(data))
        except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError):
            raise ProviderFault(Fault("incomplete", f"A malformed event: {data[:200]!r}")) from None
