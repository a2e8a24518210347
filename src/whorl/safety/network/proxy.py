"""The proxy that a session's programs use: HTTP tunnels, plain HTTP requests and SOCKS5."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

import h11

from whorl.core.hosts import patterns
from whorl.safety.network import relay, tunnels
from whorl.safety.network.access import Refused, Target
from whorl.safety.network.routing import FOR_THE_PROXY, HttpRoute, Routing, without

_FOR_ONE_HOP = (b"connection", b"upgrade", *FOR_THE_PROXY)
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_SOCKS, _SOCKS_CONNECT = 5, 1
_SOCKS_DONE, _SOCKS_NOT_ALLOWED, _SOCKS_UNREACHABLE = 0, 2, 4
_SOCKS_ADDRESSES = {1: (socket.AF_INET, 4), 4: (socket.AF_INET6, 16)}


class Interceptor:
    """Takes part in the connections to some hosts. It is asked only about hosts that are allowed."""

    async def claims(self, target: Target) -> bool:
        """Tell whether it is to have the tunnels and the plain HTTP requests for this target."""
        return False

    async def serve(self, client: socket.socket, target: Target, routing: Routing) -> None:
        """Be the far end of a tunnel, whose first byte is still unread. `routing.open` reaches the server.

        The socket is non-blocking, and is closed afterwards. This may raise `OSError`.
        """

    async def forward(self, client: socket.socket, head: bytes, target: Target, routing: Routing) -> None:
        """Answer one plain HTTP request, of which only the head has been read. This may raise `OSError`."""


class Proxy:
    """Serves one connection."""

    def __init__(self, client: socket.socket, interceptors: Sequence[Interceptor]) -> None:
        self._client, self._interceptors = client, interceptors
        self._http = h11.Connection(h11.SERVER, relay.LONGEST_HEAD)
        self._loop = asyncio.get_running_loop()
        self._has_answered = False

    async def serve_http(self, admit: Callable[[bytes], Routing | None]) -> None:
        """Serve an HTTP client. `admit` maps its `Proxy-Authorization` to a routing, or to None to refuse."""
        try:
            head = await relay.read_head(self._client)
            self._http.receive_data(head)
            request = self._http.next_event()
            if not isinstance(request, h11.Request):
                raise ValueError("it is empty")
            routing = admit(dict(request.headers).get(b"proxy-authorization", b""))
            if routing is None:
                await self._fail(407, "Use the whole address in HTTPS_PROXY, with its password.")
            elif request.method == b"CONNECT":
                await self._tunnel(_target(f"//{request.target.decode()}", 443), routing, _ESTABLISHED)
            else:
                await self._forward(request, head, routing)
        except Refused as error:
            await self._fail(403, str(error))
        except OSError as error:
            await self._fail(502, f"The sandbox's proxy got no answer: {str(error) or 'it timed out'}.")
        except (h11.ProtocolError, ValueError) as error:
            await self._fail(400, f"The sandbox's proxy cannot read the request: {error}.")

    async def serve_socks(self, routing: Routing) -> None:
        """Serve a SOCKS5 client. It is asked for no password, so it must be known already."""
        _, methods = await relay.read_exactly(self._client, 2)
        await relay.read_exactly(self._client, methods)
        await self._loop.sock_sendall(self._client, bytes([_SOCKS, 0]))
        _, command, _, kind = await relay.read_exactly(self._client, 4)
        if kind in _SOCKS_ADDRESSES:
            family, size = _SOCKS_ADDRESSES[kind]
            host = socket.inet_ntop(family, await relay.read_exactly(self._client, size))
        else:
            (size,) = await relay.read_exactly(self._client, 1)
            host = (await relay.read_exactly(self._client, size)).decode("latin-1")
        port = int.from_bytes(await relay.read_exactly(self._client, 2))
        name = patterns.canonical(host)
        try:
            if command != _SOCKS_CONNECT or name is None:
                raise ConnectionError("only connections to a host are served")
            await self._tunnel(Target(name, port), routing, _socks_reply(_SOCKS_DONE))
        except OSError as error:
            code = _SOCKS_NOT_ALLOWED if isinstance(error, Refused) else _SOCKS_UNREACHABLE
            await self._answer(_socks_reply(code))

    async def _tunnel(self, target: Target, routing: Routing, established: bytes) -> None:
        routing.check_host(target.host)
        if interceptor := await self._interceptor_for(target, routing):
            await self._answer(established)
            await interceptor.serve(self._client, target, routing)
            return
        with await routing.open(target) as server:
            await self._answer(established)
            await tunnels.join(self._client, server, target, routing)

    async def _forward(self, request: h11.Request, as_read: bytes, routing: Routing) -> None:
        """Pass on one request and no more, since the next could be for another host."""
        url = request.target.decode()
        parts = urlsplit(url)
        if parts.scheme != "http":
            raise ValueError("it needs a whole http:// address, or CONNECT")
        target = _target(url, 80)
        routing.check_host(target.host)
        if interceptor := await self._interceptor_for(target, routing):
            self._has_answered = True
            await interceptor.forward(self._client, as_read, target, routing)
            return
        path = b"/" + url.partition(parts.netloc)[2].removeprefix("/").encode()
        headers = without(request.headers.raw_items(), (b"host", *_FOR_ONE_HOP))
        headers.append((b"Connection", b"close"))
        route = HttpRoute(routing, target, "http")
        with await route.open() as server:
            head = route.request(request.method, path, headers)
            await relay.run_both_ways(self._send_request(head, server), self._return_response(server))

    async def _send_request(self, head: h11.Request, server: socket.socket) -> None:
        onward = h11.Connection(h11.CLIENT)
        await self._loop.sock_sendall(server, onward.send(head))
        while onward.our_state is h11.SEND_BODY:
            event = self._http.next_event()
            if isinstance(event, h11.Event):
                await self._loop.sock_sendall(server, onward.send(event) or b"")
            else:
                self._http.receive_data(await self._loop.sock_recv(self._client, relay.LONGEST_HEAD))
        # Read on, to notice when the client leaves a server that keeps the connection open.
        while await self._loop.sock_recv(self._client, relay.LONGEST_HEAD):
            await asyncio.sleep(0)
        server.shutdown(socket.SHUT_WR)

    async def _return_response(self, server: socket.socket) -> None:
        while True:
            head = await relay.read_head(server)
            if not head.partition(b" ")[2].startswith(b"1"):
                break
            await self._loop.sock_sendall(self._client, head)  # such as 100 Continue
        lines = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
        kept = [line for line in lines if line.partition(b":")[0].lower() not in _FOR_ONE_HOP]
        await self._answer(b"\r\n".join([*kept, b"Connection: close", b"", b""]))
        await relay.copy(server, self._client)

    async def _interceptor_for(self, target: Target, routing: Routing) -> Interceptor | None:
        if routing.any_public:  # Whorl's own requests for web pages get none of the user's credentials
            return None
        for interceptor in self._interceptors:
            if await interceptor.claims(target):
                return interceptor
        return None

    async def _answer(self, answer: bytes) -> None:
        """Send an answer, unless one was sent already. A later failure can only end the connection."""
        if not self._has_answered:
            self._has_answered = True
            await self._loop.sock_sendall(self._client, answer)

    async def _fail(self, status: int, text: str) -> None:
        """Send an error. Its text is in the status line too, which is all that most programs show."""
        line = " ".join(text.split()).encode("ascii", "replace")
        head = [b"HTTP/1.1 %d %b" % (status, line), b"Content-Type: text/plain", b"Connection: close"]
        head.append(b"Content-Length: %d" % (len(line) + 1))
        if status == 407:
            head.append(b'Proxy-Authenticate: Basic realm="whorl"')
        with contextlib.suppress(OSError):
            await self._answer(b"\r\n".join([*head, b"", line + b"\n"]))


def _target(url: str, usual_port: int) -> Target:
    host = patterns.host_of(url)
    if host is None:
        raise ValueError("it names no valid host")
    return Target(host, urlsplit(url).port or usual_port)


def _socks_reply(code: int) -> bytes:
    return bytes([_SOCKS, code, 0, 1]) + bytes(6)
