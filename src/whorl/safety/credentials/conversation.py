"""Passing a cell's requests to one server, each signed in if a credential covers it."""

import asyncio
import base64
import contextlib
import re
from typing import Protocol

import h11

from whorl.core.tasks import stop
from whorl.safety.credentials import scopes
from whorl.safety.credentials.channel import Channel
from whorl.safety.credentials.credential import STAND_IN, Login, Origin
from whorl.safety.credentials.echoes import MASK, EchoFilter, Headers
from whorl.safety.credentials.upstream import Upstream

_FOR_ONE_HOP = {b"host", b"keep-alive", b"proxy-authorization", b"proxy-connection"}
_SWITCHING, _UNAUTHORIZED, _FORBIDDEN = 101, 401, 403
_REFUSALS = (401, 403, 404)
"""Many servers say of something private that it does not exist."""


class Signer(Protocol):
    async def login_for(self, origin: Origin, request: str, is_asked_for: bool) -> Login | None:
        """Return the login to add to a request, if any. `is_asked_for` says that it has the stand-in."""

    def login_was_rejected(self, origin: Origin) -> None: ...

    def login_was_missed(self, origin: Origin, request: str, is_asked_for: bool) -> None: ...


class Conversation:
    """A redirect goes back to the cell, so the request that follows is judged afresh."""

    def __init__(self, client: Channel, upstream: Upstream, origin: Origin, signer: Signer) -> None:
        self._client, self._upstream, self._origin, self._signer = client, upstream, origin, signer

    async def serve(self, only_once: bool = False) -> None:
        """Serve the connection to its end, or for one request."""
        try:
            while isinstance(request := await self._client.receive(), h11.Request):
                await self._exchange(request, only_once)
                if only_once or not self._client.is_reusable:
                    return
                self._client.start_again()
        except (OSError, h11.ProtocolError) as error:
            await self._fail(error)
        finally:
            self._client.close()

    async def _exchange(self, request: h11.Request, is_last: bool) -> None:
        method = request.method.decode()
        path = b"/" + re.sub(rb"^https?://[^/?]*", b"", request.target).removeprefix(b"/")
        fields = dict(request.headers)
        described = scopes.describe(method, path.decode("latin-1"), fields)
        given = fields.get(b"authorization")
        is_asked_for = given is not None and _is_stand_in(given)
        headers = _without(request.headers.raw_items(), _FOR_ONE_HOP)
        server = await self._upstream.channel()
        login = None
        if given is None or is_asked_for:  # a credential of the program's own is left alone
            headers = _without(headers, {b"authorization"})
            login = await self._signer.login_for(self._origin, described, is_asked_for)
        invites_gzip = b"gzip" in fields.get(b"accept-encoding", b"")
        if login:
            headers = _without(headers, {b"accept-encoding", b"upgrade"})
            headers.append((b"Accept-Encoding", b"gzip" if invites_gzip else b"identity"))
            headers.append((b"Authorization", _header_value(login)))
        target, headers = self._upstream.addressed(path, headers)
        await server.send(h11.Request(method=method, target=target, headers=headers))
        sending = asyncio.create_task(self._send_body(server))
        try:
            response = await self._await_response(server)
            status = response.status_code
            if login and status == _UNAUTHORIZED:
                self._signer.login_was_rejected(self._origin)
            elif not login and is_asked_for and status in _REFUSALS:
                self._signer.login_was_missed(self._origin, described, True)
            elif not login and given is None and status == _UNAUTHORIZED:
                self._signer.login_was_missed(self._origin, described, False)
            if is_asked_for and status == _UNAUTHORIZED:  # Git LFS would offer the stand-in again for ever
                response = h11.Response(status_code=_FORBIDDEN, headers=response.headers, reason="Forbidden")
            if status == _SWITCHING:
                await sending
                await self._client.send(response)
                await asyncio.gather(server.pass_rest_to(self._client), self._client.pass_rest_to(server))
            else:
                echoes = (
                    EchoFilter(login, list(response.headers.raw_items()), invites_gzip) if login else None
                )
                await self._return_response(server, response, echoes, is_last)
        finally:
            await stop(sending)

    async def _send_body(self, server: Channel) -> None:
        """A server may answer without reading all, and its answer must still arrive."""
        while server.http.our_state is h11.SEND_BODY:
            try:
                event = await self._client.receive()
            except (OSError, h11.ProtocolError):
                server.close()
                return
            try:
                await server.send(h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event)
            except (OSError, h11.ProtocolError):
                return

    async def _await_response(self, server: Channel) -> h11.Response | h11.InformationalResponse:
        while True:
            event = await server.receive()
            if not isinstance(event, h11.Response | h11.InformationalResponse):
                raise ConnectionResetError("the server closed the connection")
            if isinstance(event, h11.Response) or event.status_code == _SWITCHING:
                return event
            if self._client.http.they_are_waiting_for_100_continue:
                await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))

    async def _return_response(
        self,
        server: Channel,
        response: h11.Response | h11.InformationalResponse,
        echoes: EchoFilter | None,
        is_last: bool,
    ) -> None:
        headers = echoes.headers if echoes else response.headers.raw_items()
        headers = _without(headers, {b"connection", b"keep-alive"})
        if is_last:
            headers.append((b"Connection", b"close"))
        status = response.status_code
        await self._client.send(h11.Response(status_code=status, headers=headers, reason=response.reason))
        while isinstance(event := await server.receive(), h11.Data):
            for data in echoes.feed(bytes(event.data)) if echoes else [event.data]:
                await self._send_data(data)
        if echoes:
            await self._send_data(echoes.finish())
        await self._client.send(h11.EndOfMessage())

    async def _send_data(self, data: bytes) -> None:
        if data:  # an empty chunk would end the body
            await self._client.send(h11.Data(data))

    async def _fail(self, error: Exception) -> None:
        """h11's own messages may quote a header, and so are not passed on."""
        cause = "a message is not valid HTTP" if isinstance(error, h11.ProtocolError) else str(error)
        text = f"The sandbox's proxy got no answer: {cause or 'it timed out'}.\n".encode()
        headers = [
            ("Content-Type", "text/plain"),
            ("Content-Length", str(len(text))),
            ("Connection", "close"),
        ]
        with contextlib.suppress(OSError, h11.ProtocolError):
            await self._client.send(h11.Response(status_code=502, headers=headers, reason="Bad Gateway"))
            await self._client.send(h11.Data(text))


def _without(headers: Headers, names: set[bytes]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def _header_value(login: Login) -> bytes:
    return login.authorization.encode(errors="surrogateescape")


def _is_stand_in(authorization: bytes) -> bool:
    """A masked echo counts too: Git LFS signs a transfer with the header that the server sent back."""
    token = authorization.rpartition(b" ")[2]
    if token == STAND_IN.encode() or not token.strip(MASK):
        return True
    try:
        return base64.b64decode(token).partition(b":")[2] == STAND_IN.encode()
    except ValueError:
        return False
