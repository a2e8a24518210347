"""One HTTP/1.1 connection: h11, which the providers' own SDKs speak through, over an asyncio stream.

A full client would take a third of a daemon's cold start just to load.
"""

import asyncio
import base64
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from urllib.parse import SplitResult, quote, unquote, urlsplit

import h11

_SLICE = 1 << 18
_LONGEST_HEAD = 1 << 18


class Connection:
    """Its methods raise `OSError`, which includes a timeout, or `h11.ProtocolError`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.CLIENT, _LONGEST_HEAD)
        self._forwarding: SplitResult | None = None
        self._was_refused = False
        self.has_heard = False
        """Whether any of an answer to the latest request has come."""

    @classmethod
    async def open(cls, target: SplitResult, proxy: str | None, tls: ssl.SSLContext | None) -> "Connection":
        via = urlsplit(proxy) if proxy else None
        if via and via.scheme.startswith("socks"):
            connection = cls(*await asyncio.open_connection(sock=await through_socks(via, target)))
        else:
            connection = cls(*await asyncio.open_connection(*place(via or target), happy_eyeballs_delay=0.25))
        try:
            if via and via.scheme == "https":
                await connection._secure(via, tls)
            if via and via.scheme.startswith("http"):
                await connection._through_proxy(via, target)
            if target.scheme == "https":
                await connection._secure(target, tls)
        except BaseException:
            connection.close()
            raise
        return connection

    async def post(
        self, target: SplitResult, headers: Mapping[str, str], body: bytes, idle: float
    ) -> h11.Response:
        path = quote(
            (target.path or "/") + (f"?{target.query}" if target.query else ""), safe="%/:=&?~+!$,;'@()*[]"
        )
        fields = {
            "host": _authority(target),
            "accept-encoding": "identity",
            **_basic("authorization", target),
        }
        fields |= {name.lower(): value for name, value in headers.items()} | {
            "content-length": str(len(body))
        }
        if self._forwarding:
            path = f"http://{_authority(target)}{path}"
            fields |= _basic("proxy-authorization", self._forwarding)
        spelled = {name.lower(): name for name in headers}
        return await self._ask(
            "POST", path, {spelled.get(name, name.title()): fields[name] for name in fields}, body, idle
        )

    async def chunks(self, idle: float) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next(idle), h11.Data):
            yield bytes(event.data)

    def recycle(self) -> bool:
        """Make it ready for another request, if the last was read to its end and the server allows."""
        is_done = self._http.our_state is self._http.their_state is h11.DONE
        # After a refusal, the rest of the request may still be waiting for a server that no longer reads.
        if not is_done or self._was_refused or self._http.trailing_data[0]:
            return False
        self._http.start_next_cycle()
        return True

    @property
    def is_open(self) -> bool:
        return not (self._reader.at_eof() or self._writer.is_closing())

    def close(self) -> None:
        self._writer.transport.abort()

    async def _ask(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, idle: float
    ) -> h11.Response:
        self.has_heard = False
        request = h11.Request(
            method=method, target=path, headers=[(n.encode(), v.strip().encode()) for n, v in headers.items()]
        )
        data = b"".join(
            self._http.send(each) or b"" for each in (request, h11.Data(body), h11.EndOfMessage())
        )
        # Not drained first: a server that refuses a large request may answer without reading it.
        self._writer.write(data)
        while not isinstance(event := await self._next(idle), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                raise ConnectionResetError("the server closed it without an answer")
        self._was_refused = event.status_code >= 300
        return event

    async def _next(self, idle: float) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(idle):
                data = await self._reader.read(_SLICE)
            if not (data or self.has_heard):
                raise ConnectionResetError("the server closed it without an answer")
            self.has_heard = True
            self._http.receive_data(data)
        return event

    async def _through_proxy(self, proxy: SplitResult, target: SplitResult) -> None:
        if target.scheme != "https":
            self._forwarding = proxy
            return
        authority = _authority(target, with_port=True)
        answer = await self._ask(
            "CONNECT", authority, {"Host": authority, **_basic("Proxy-Authorization", proxy)}, b"", 30
        )
        if not 200 <= answer.status_code < 300:
            raise ConnectionError(
                f"the proxy answered {answer.status_code} {answer.reason.decode('latin-1')}"
            )
        self._http = h11.Connection(h11.CLIENT, _LONGEST_HEAD)

    async def _secure(self, peer: SplitResult, tls: ssl.SSLContext | None) -> None:
        assert tls
        await self._writer.start_tls(tls, server_hostname=place(peer)[0].rstrip("."))


async def through_socks(proxy: SplitResult, target: SplitResult) -> socket.socket:
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy

    kind = ProxyType.SOCKS4 if proxy.scheme.startswith("socks4") else ProxyType.SOCKS5
    user, password = (unquote(part) if part else None for part in (proxy.username, proxy.password))
    client = Proxy(kind, *place(proxy), user, password, rdns=proxy.scheme != "socks4")
    try:
        return await client.connect(*place(target))
    except (ProxyError, EOFError) as error:
        raise ConnectionError(str(error)) from None


def place(url: SplitResult) -> tuple[str, int]:
    host = url.hostname or ""
    with contextlib.suppress(UnicodeError):
        host = host if host.isascii() else host.encode("idna").decode()
    return host, url.port or {"http": 80, "https": 443}.get(url.scheme, 1080)


def _authority(url: SplitResult, with_port: bool = False) -> str:
    host, port = place(url)
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if with_port or url.port else "")


def _basic(header: str, url: SplitResult) -> dict[str, str]:
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return {} if pair == ":" else {header: f"Basic {base64.b64encode(pair.encode()).decode()}"}
