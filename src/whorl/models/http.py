"""The HTTP client for every request that Whorl makes for itself, built on aiohttp."""

import asyncio
import contextlib
import os
import re
import ssl
import zlib
from collections.abc import AsyncIterator, Mapping
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from whorl import __version__
from whorl.core.messages import Fault
from whorl.core.text import clip, encodable
from whorl.models.network import Route, public, socks_options, trust
from whorl.models.provider_errors import ProviderFault, http_fault

_CONNECTING = 20.0
_KEEP_ALIVE = 30.0
_LONGEST_HEADER = 1 << 18
_LONGEST_TEXT = 64 << 20
_INFLATED_AT_ONCE = 1 << 20
_GZIP = ("gzip", "x-gzip", "deflate")
_CODINGS = (*_GZIP, "br", "zstd")
_USUAL_HEADERS = {"User-Agent": f"whorl/{__version__}", "Accept-Encoding": "identity"}
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-zA-Z]+")
_NOT_IN_HEADER = re.compile("[\0-\x08\n-\x1f\x7f\ud800-\udfff]")
_UNTRUSTED = "To trust its issuer, name the issuer's PEM file in SSL_CERT_FILE or NODE_EXTRA_CA_CERTS."
_SOCKS_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, EOFError)
_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, ValueError, *_SOCKS_ERRORS)


class Unreachable(ProviderFault):
    """No connection could be made. `reason` says why, without the address."""

    def __init__(self, url: str, route: Route, error: Exception) -> None:
        self.reason = _explain(error)
        place = public(url).partition("?")[0]
        if route.proxy:
            place += f" through the proxy {public(route.proxy)}"
        message = f"Cannot connect to {place}: {self.reason}"
        if isinstance(error, ssl.SSLCertVerificationError):
            message = f"Cannot verify the certificate of {place}: {self.reason}. {_UNTRUSTED}"
        super().__init__(Fault("unreachable", message))


class Response:
    """An answer whose body is still to be read. Reading it raises `ProviderFault` if it breaks off."""

    def __init__(self, answer: aiohttp.ClientResponse, idle: float) -> None:
        self.status = answer.status
        self.reason = encodable(answer.reason or "")
        self.headers = {name.lower(): encodable(value) for name, value in answer.headers.items()}
        self.content_type = answer.content_type
        self.charset = answer.charset
        self.chunks = _chunks(answer, idle)
        coding = self.headers.get("content-encoding", "").lower()
        if coding in _CODINGS:
            self.chunks = _inflated(self.chunks, coding)

    async def read(self, limit: int) -> bytes:
        """Return the body, stopping once it is longer than `limit`.

        An error's body may be cut short, since its status says more than a broken connection would.
        """
        data = bytearray()
        try:
            async for chunk in self.chunks:
                data += chunk
                if len(data) > limit:
                    break
        except ProviderFault:
            if self.status < 300:
                raise
        return bytes(data)

    async def text(self) -> str:
        data = await self.read(_LONGEST_TEXT)
        return data.decode(errors="replace")

    async def successful_text(self) -> str:
        """Return the body as text. Raises `ProviderFault`, with the status, unless that is 200."""
        text = await self.text()
        if self.status != 200:
            raise ProviderFault(http_fault(self.status, text, self.headers))
        return text


class HttpClient:
    """Makes requests, and pools their connections. Only requests with the same `Route` share a connection."""

    def __init__(self) -> None:
        self._pools: dict[object, aiohttp.ClientSession] = {}
        self._contexts: dict[object, ssl.SSLContext] = {}
        self._loading = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def request(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        route: Route,
        idle: float,
        pooled: bool = True,
    ) -> AsyncIterator[Response]:
        """POST `body`, or GET if there is none, and yield the response whatever its status.

        Redirects are not followed. Raises `ProviderFault`, also after `idle` seconds of silence.
        """
        tls = await self.prepare(url, route)
        async with contextlib.AsyncExitStack() as stack:
            answer = None
            if pooled:
                answer = await _Attempt(route, tls, idle).send(self._pool(route, tls), url, headers, body)
            if answer is None:
                session = await stack.enter_async_context(_new_session(route))
                answer = await _Attempt(route, tls, idle).send(session, url, headers, body)
            assert answer, "a new connection is never stale"
            stack.callback(answer.close)  # a connection that was read to its end is in the pool by then
            yield Response(answer, idle)

    async def prepare(self, url: str, route: Route) -> ssl.SSLContext | None:
        """Load the certificates that a request will need, if any. Raises `UsageError`."""
        if not any(address.lower().startswith("https:") for address in (url, route.proxy or "")):
            return None
        # A certificate file may be replaced while the host runs.
        versions = [os.stat(path).st_mtime_ns for _, path in route.certificates if os.path.exists(path)]
        key = (route.certificates, *versions)
        async with self._loading:
            if key not in self._contexts:
                self._contexts[key] = await asyncio.to_thread(trust, route.certificates)
        return self._contexts[key]

    async def close(self) -> None:
        while self._pools:
            _, session = self._pools.popitem()
            await session.close()

    def _pool(self, route: Route, tls: ssl.SSLContext | None) -> aiohttp.ClientSession:
        key = (route.proxy, tls)
        if key not in self._pools:
            self._pools[key] = _new_session(route)
        return self._pools[key]


class _Attempt:
    """One try at a request. What a failure means depends on how far the try had come."""

    def __init__(self, route: Route, tls: ssl.SSLContext | None, idle: float) -> None:
        self._route = route
        self._tls = tls
        self._idle = idle
        self._deadline = asyncio.timeout(_CONNECTING)
        self._is_connected = False
        self._is_reused = False

    def connected(self, is_reused: bool) -> None:
        self._is_connected = True
        self._is_reused = is_reused
        if not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + self._idle)

    async def send(
        self, session: aiohttp.ClientSession, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse | None:
        """Return the answer, or None if the server had given up the pooled connection that was used."""
        fields = _checked_headers(headers)
        has_key = any(name.lower() == "authorization" for name in fields)
        try:
            async with self._deadline:
                answer = await session.request(
                    "GET" if body is None else "POST",
                    _as_written(public(url) if has_key else url),  # a key wins over the address's password
                    headers=fields,
                    data=body,  # in one piece, or a failed write could hide the refusal of a large one
                    proxy=None if self._route.is_socks else self._route.proxy,
                    ssl=self._tls or True,
                    allow_redirects=False,
                    trace_request_ctx={"attempt": self},
                )
        except _ERRORS as error:
            if not self._is_connected:
                raise Unreachable(url, self._route, _root_cause(error)) from None
            if self._is_reused and isinstance(error, aiohttp.ClientConnectionError):
                return None
            raise _broken(error, self._idle) from None
        if self._is_reused and answer.status == 408:
            answer.close()
            return None
        return answer


class _AbortingResponse(aiohttp.ClientResponse):
    """Drops a connection on which an upload may be unfinished, where aiohttp would keep it or finish it."""

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        transport = connection.transport
        await super().start(connection)
        # After a refusal, the rest of the request may still be waiting for a server that no longer reads.
        if self.status >= 300 and connection.protocol is not None:  # it is a queue, so false while empty
            connection.protocol.force_close()
        elif self.status >= 300 and transport:  # the whole answer has come, and the pool has it already
            transport.abort()
        return self

    def close(self) -> None:
        if self.connection and self.connection.transport:
            self.connection.transport.abort()
        super().close()


def _new_session(route: Route) -> aiohttp.ClientSession:
    """Return a pool that keeps no cookies, and reads nothing from this process's environment."""
    connector: aiohttp.TCPConnector
    if route.proxy and route.is_socks:
        options = socks_options(urlsplit(route.proxy))
        connector = aiohttp_socks.ProxyConnector(**options, limit=0, keepalive_timeout=_KEEP_ALIVE)
    else:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE, use_dns_cache=False)
    tracing = aiohttp.TraceConfig()
    tracing.on_connection_create_end.append(_on_connection)
    tracing.on_connection_reuseconn.append(_on_connection)
    return aiohttp.ClientSession(
        connector=connector,
        response_class=_AbortingResponse,
        trace_configs=[tracing],
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),  # its own would not cover an upload that stalls
        auto_decompress=False,  # it would lose the status of an answer whose coding it cannot read
        skip_auto_headers=["Accept"],
        max_line_size=_LONGEST_HEADER,
        max_field_size=_LONGEST_HEADER,
    )


async def _on_connection(_: aiohttp.ClientSession, trace: SimpleNamespace, event: object) -> None:
    is_reused = isinstance(event, aiohttp.TraceConnectionReuseconnParams)
    trace.trace_request_ctx["attempt"].connected(is_reused)


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers to send, among them the usual ones that the caller has not replaced."""
    by_name = {name.lower(): (name, value.strip()) for name, value in (_USUAL_HEADERS | {**headers}).items()}
    for name, value in by_name.values():
        if not _HEADER_NAME.fullmatch(name) or _NOT_IN_HEADER.search(value):
            # The value is not quoted, since it may be a key.
            raise ProviderFault(Fault("rejected", "A header has a character that HTTP forbids."))
    return dict(by_name.values())


def _as_written(url: str) -> URL:
    """Parse an address without respelling its escapes, which a signature may cover."""
    parts = urlsplit(quote(url, safe="%/:=&?#~+!$,;'@()*[]"))
    authority = URL(url).raw_authority
    return URL.build(
        scheme=parts.scheme, authority=authority, path=parts.path, query_string=parts.query, encoded=True
    )


async def _chunks(answer: aiohttp.ClientResponse, idle: float) -> AsyncIterator[bytes]:
    while True:
        try:
            async with asyncio.timeout(idle):
                chunk = await answer.content.readany()
        except _ERRORS as error:
            raise _broken(error, idle) from None
        if not chunk:
            return
        yield chunk


async def _inflated(chunks: AsyncIterator[bytes], coding: str) -> AsyncIterator[bytes]:
    """Decompress a body. Whorl asks for no compression, but some gateways compress anyway."""
    if coding not in _GZIP:
        advice = "which Whorl cannot read. Have the server send gzip."
        raise ProviderFault(Fault("rejected", f"The answer is compressed as {coding!r}, {advice}"))
    inflater = None
    async for chunk in chunks:
        data = b""
        while chunk or len(data) == _INFLATED_AT_ONCE:
            if inflater is None or inflater.eof:
                inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # with either kind of header
            try:
                data = inflater.decompress(chunk, _INFLATED_AT_ONCE)
            except zlib.error:
                raise ProviderFault(Fault("incomplete", f"The answer is not valid {coding}.")) from None
            yield data
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail


def _broken(error: Exception, idle: float) -> ProviderFault:
    if isinstance(error, TimeoutError):
        return ProviderFault(Fault("incomplete", f"The server sent nothing for {idle:g} s."))
    return ProviderFault(Fault("incomplete", f"The connection broke: {_explain(error)}"))


def _root_cause(error: Exception) -> Exception:
    """Return the system's error behind one of aiohttp's, if there is one."""
    while isinstance(error.__cause__, OSError):
        error = error.__cause__
    return error


def _explain(error: Exception) -> str:
    """Say what went wrong. aiohttp's own words may quote an address with its password."""
    match error:
        case ssl.SSLCertVerificationError():
            return error.verify_message
        case ssl.SSLError(reason="WRONG_VERSION_NUMBER" | "RECORD_LAYER_FAILURE"):
            return "the answer is not TLS. The address may need http:// in place of https://"
        case ConnectionRefusedError():
            return "the connection was refused, so nothing seems to listen there"
        case TimeoutError():
            return f"no answer in {_CONNECTING:g} s"
        case aiohttp.ClientHttpProxyError():
            return encodable(f"the proxy answered {error.status} {error.message}")
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return encodable(clip(" ".join(error.message.split()), 300))
        case aiohttp.ServerDisconnectedError():
            return "the server closed it without an answer"
        case aiohttp.ClientPayloadError():
            return "the answer is incomplete"
        case aiohttp.InvalidURL():
            return "the address is not valid"
    return clip(str(error), 300) or "the server closed it"
